"""Options that choose among the images. A seeded rank decides, and earlier choices stand."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.schema import SPLITS
from labelmill.model.text import list_briefly
from labelmill.samples.job import ReadJob
from labelmill.samples.stage import SampleSummary
from labelmill.samples.twins import identical_files, no_contents
from labelmill.sources import paths

Summaries = Sequence[SampleSummary]
_Rank = Callable[[SampleSummary], tuple[bool, bytes]]


def choose_images(
    job: ReadJob, summaries: Summaries, written: Collection[int], findings: list[Finding]
) -> list[SampleSummary]:
    """`written` are the positions of those that the previous export holds."""
    settings, kept = job.settings, list(summaries)
    earlier = {id(summaries[n]) for n in written}

    def rank(summary: SampleSummary) -> tuple[bool, bytes]:
        digest = hashlib.blake2b(f"sample {settings.seed} {summary.key}".encode(), digest_size=8)
        return id(summary) not in earlier, digest.digest()

    def leave_out(kind: FindingType, dropped: list[tuple[SampleSummary, str]]) -> None:
        gone = {id(summary) for summary, _ in dropped}
        kept[:] = [summary for summary in kept if id(summary) not in gone]
        findings.extend(kind.at(s.place, why, images=1, objects=s.objects) for s, why in dropped)

    if job.excluded:
        listed = _excluded(kept, job.excluded, findings)
        leave_out(codes.IMAGE_EXCLUDED, [(s, f"{s.key} is listed") for s in listed])
    if settings.dedupe:
        leave_out(codes.DUPLICATE_DROPPED, _copies(kept, earlier, job))
    if settings.sample:
        amount = settings.sample
        size = (
            max(round(amount.amount * len(kept) / 100), 1)
            if amount.is_percent
            else amount.allows(0)
        )
        chosen = _sample(kept, size, settings.max_background, rank)
        leave_out(
            codes.IMAGE_UNSAMPLED,
            [(s, f"{s.key} is not drawn") for s in kept if id(s) not in chosen],
        )
    if (share := settings.max_background) is not None:
        empty = sorted((summary for summary in kept if not summary.classes), key=rank)
        most = int(round((len(kept) - len(empty)) * share / (1 - share), 6))
        leave_out(codes.BACKGROUND_CAPPED, [(s, f"{s.key} has no object") for s in empty[most:]])
    return kept


def chooses_images(job: ReadJob) -> bool:
    settings = job.settings
    return (
        bool(job.excluded or settings.dedupe or settings.sample)
        or settings.max_background is not None
    )


def _endings(path: str) -> list[str]:
    parts = paths.foreign_parts(paths.folded(path))
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _excluded(
    summaries: Summaries, lines: Collection[str], findings: list[Finding]
) -> list[SampleSummary]:
    """A line is the end of an image's path, with or without its extension, or ends in that path."""
    whole, ends = (defaultdict[str, list[str]](list) for _ in range(2))
    for line in lines:
        for number, ending in enumerate(_endings(line)):
            (ends if number else whole)[ending].append(line)
    listed, unused = [], set(lines)
    for summary in summaries:
        keys = {summary.key, summary.window.of if summary.window else summary.key}
        own = [e for key in keys for e in _endings(f"{summary.source}/{key}")]
        own += map(paths.without_suffix, list(own))
        found = [line for ending in own for line in whole.get(ending, [])]
        found += [line for key in keys for line in ends.get(paths.folded(key), ())]
        listed += [summary] if found else []
        unused.difference_update(found)
    if unused:
        message = f"no image is {list_briefly(sorted(unused))}"
        findings.append(codes.EXCLUDE_UNUSED.at("--exclude", message, count=len(unused)))
    return listed


def _copies(
    summaries: Summaries, earlier: Collection[int], job: ReadJob
) -> list[tuple[SampleSummary, str]]:
    """The one that was written before stays, else one with objects, else the one in train."""
    images, groups = [summary.image for summary in summaries], defaultdict(list)
    for summary, name in zip(
        summaries,
        identical_files(images, no_contents(len(images)), job.storage).tolist(),
        strict=True,
    ):
        if name:
            groups[name, summary.window and (summary.window.left, summary.window.top)].append(
                summary
            )

    def precedence(summary: SampleSummary) -> tuple[object, ...]:
        split = SPLITS.index(summary.split) if summary.split in SPLITS else 0
        return id(summary) not in earlier, not summary.objects, split, len(summary.key), summary.key

    ranked = (sorted(group, key=precedence) for group in groups.values())
    return [
        (s, f"{s.key} is the same image as {first.key}") for first, *rest in ranked for s in rest
    ]


def _sample(summaries: Summaries, size: int, background: float | None, rank: _Rank) -> set[int]:
    """Each class, the rarest first, and each split gets an image before any gets more."""
    ranked, chosen = sorted(summaries, key=rank), dict[int, SampleSummary]()
    room = size if background is None else int(round(size * background, 6))

    def signs(summary: SampleSummary) -> list[tuple[str, object]]:
        return [*(("class", name) for name in summary.learnable), ("split", summary.split)]

    def take(candidates: Summaries) -> None:
        nonlocal room
        for summary in candidates:
            if len(chosen) < size and id(summary) not in chosen and (summary.classes or room):
                chosen[id(summary)], room = summary, room - (not summary.classes)

    earlier = [summary for summary in ranked if not rank(summary)[0]]
    take(earlier if len(earlier) <= size else ())
    first = {sign: s for s in reversed(ranked) if s.classes for sign in signs(s)}
    counts = Counter(sign for summary in ranked for sign in signs(summary))
    covered = {sign for summary in chosen.values() for sign in signs(summary)}
    for sign in sorted(first, key=lambda sign: (counts[sign], str(sign))):
        if sign not in covered:
            take([first[sign]])
            covered.update(signs(first[sign]))
    take(ranked)
    return set(chosen)
