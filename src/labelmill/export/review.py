"""Counting what the shards hold, and judging whether it may be published."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.prepared import ImageResult
from labelmill.model.summary import Counts, SplitCounts, Tally
from labelmill.model.text import plural
from labelmill.settings.options import Settings
from labelmill.trainers.table import TRAINERS


def count_rows(rows: Iterable[ImageResult], counts: SplitCounts) -> None:
    classes = Counter(counts.classes)
    for row in rows:
        objects = sum(row.classes.values())
        counts.images += 1
        counts.objects += objects
        counts.masks += row.masks
        counts.crowds += row.crowds
        counts.most_objects = max(counts.most_objects, objects)
        classes.update(row.classes)
    counts.classes = dict(sorted(classes.items()))


def total_counts(
    read: Tally, splits: Mapping[str, SplitCounts], findings: Sequence[Finding]
) -> Counts:
    written = Tally(sum(s.images for s in splits.values()), sum(s.objects for s in splits.values()))
    left_out = Tally(sum(f.images for f in findings), sum(f.objects for f in findings))
    if read != Tally(written.images + left_out.images, written.objects + left_out.objects):
        raise AssertionError(f"read {read}, but wrote {written} and left out {left_out}")
    return Counts(read, written, left_out, dict(splits))


def judge(
    counts: Counts, findings: Sequence[Finding], settings: Settings, trainer: str | None
) -> list[Finding]:
    """Why the run must fail, beyond what is fatal already."""
    verdicts = over_budget(counts.read, findings, settings)
    if any(finding.effect == "fatal" for finding in findings):
        return verdicts
    crowds = sum(split.crowds for split in counts.splits.values())
    if not counts.written.objects:
        lacking = "object" if counts.written.images else "image"
        verdicts.append(codes.NOTHING_TO_WRITE.at("output", f"no {lacking} is left to write"))
    elif crowds == counts.written.objects and trainer and TRAINERS[trainer].skips_crowds:
        message = f"every object is a crowd, which {trainer} skips, so it would learn nothing"
        verdicts.append(codes.NOTHING_TO_WRITE.at("output", message, codes.CLEAR_CROWDS))
    return verdicts


def over_budget(read: Tally, findings: Sequence[Finding], settings: Settings) -> list[Finding]:
    rejected = [finding for finding in findings if finding.effect == "rejected"]
    images = sum(finding.images for finding in rejected)
    annotations = sum(not finding.images for finding in rejected)
    verdicts = []
    for noun, count, total in (
        ("image", images, read.images),
        ("annotation", annotations, read.objects),
    ):
        if count > (allowed := settings.max_errors.allows(total)):
            message = (
                f"{count:,} of {plural(total, noun)} rejected, "
                f"and --max-errors {settings.max_errors} allows {allowed:,}"
            )
            verdicts.append(codes.TOO_MANY_ERRORS.at("--max-errors", message))
    return verdicts


def missing_splits(counts: Counts) -> list[Finding]:
    messages = {
        "train": "there are no training images",
        "val": "there are no validation images"
        + (", so the spec evaluates on test" if "test" in counts.splits else ""),
    }
    missing = {split: text for split, text in messages.items() if split not in counts.splits}
    for split, held in counts.splits.items():
        if held.objects == held.crowds:
            missing[split] = f"its images have no objects{' but crowds' if held.crowds else ''}"
    # Dividing anew would not help then.
    all_crowds = all(held.objects == held.crowds for held in counts.splits.values())
    hint = codes.CLEAR_CROWDS if all_crowds else None
    return [
        codes.SPLIT_MISSING.at(split, message, hint if split in counts.splits else None)
        for split, message in missing.items()
    ]


def losses(lost: Mapping[str, int]) -> list[Finding]:
    if not lost:
        return []
    listed = ", ".join(f"{attribute} ({count:,})" for attribute, count in sorted(lost.items()))
    return [codes.NOT_CARRIED.at("output", f"it has no place for: {listed}")]


def shrinkage(before: Tally, now: Tally) -> list[Finding]:
    """An unattended run must not replace a good export with what is left after an accident."""
    return [
        codes.EXPORT_SHRUNK.at("output", f"it would go from {plural(was, noun)} to {left:,}")
        for noun, was, left in (
            ("image", before.images, now.images),
            ("object", before.objects, now.objects),
        )
        if 2 * left < was
    ][:1]
