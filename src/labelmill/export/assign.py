"""Each image's split, name and id, carried on from the previous export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from labelmill.export import identity
from labelmill.export.index import Assignment, Previous
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.splits import Member, assign_folds, assign_splits
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.model.text import list_briefly, plural
from labelmill.samples.select import Selection
from labelmill.samples.stage import SampleSummary
from labelmill.samples.twins import augmented_from, identical_files, leaks
from labelmill.settings.options import Settings
from labelmill.storage.roots import Storage


def gone_images(previous: Previous, earlier: Sequence[Assignment | None]) -> list[Assignment]:
    carried = {id(before) for before in earlier}
    return [image for image in previous.images if id(image) not in carried]


def assign_images(
    job: Job, selection: Selection, previous: Previous, writer: Writer
) -> tuple[list[Assignment], list[Assignment | None]]:
    summaries, findings = selection.summaries, selection.log.findings
    settings = writer.settings
    was = previous.manifest.settings if previous.manifest else {}
    now = recorded_settings(settings)
    earlier = identity.match_earlier(summaries, previous.images)
    pairs = list(zip(summaries, earlier, strict=True))

    known = [e.content if e and e.digest == s.digest else "" for s, e in pairs]
    is_split = writer.divides or settings.val_split or settings.test_split or settings.fold
    has_splits = is_split or any(s.split or (e and e.split != UNSPLIT) for s, e in pairs)
    twins = _twins(summaries, known, job.storage) if has_splits else [None] * len(pairs)
    members = [
        Member(s.key, s.learnable, s.group, s.split, e.split if e else None, twin)
        for (s, e), twin in zip(pairs, twins, strict=True)
    ]
    shares = ("val_split", "test_split")
    changed = any(now[share] not in (None, was.get(share)) for share in shares)
    gone = gone_images(previous, earlier)
    deleted = [Member(e.key, (), e.group, None, e.split, augmented_from(e.key)) for e in gone]
    folds = [0] * len(members)
    if settings.fold:
        is_same = was.get("fold", [0, 0])[1] == settings.fold[1]
        folds = assign_folds(members, [e.fold if e and is_same else 0 for e in earlier], settings)
        splits = ["val" if n == settings.fold[0] else "train" if n else "test" for n in folds]
    else:
        splits = assign_splits(
            members, settings, divide=writer.divides, shares_changed=changed, deleted=deleted
        )
    outcomes = zip(members, splits, strict=True)
    moved = [member.key for member, s in outcomes if member.earlier not in (None, UNSPLIT, s)]
    if moved:
        message = f"{plural(len(moved), 'image')} moved, as the source or the settings now ask"
        findings.append(codes.SPLIT_MOVED.at(list_briefly(moved), message, count=len(moved)))

    findings += leaks(
        zip(twins, splits, (s.key for s in summaries), (s.place for s in summaries), strict=True)
    )
    findings += _unused_seed(settings, was, members, bool(is_split), changed)
    same_kind = all(was.get(name) == now[name] for name in ("to", "trainer"))
    kept = [e.name if e and e.key == c.key and e.shard and same_kind else None for c, e in pairs]
    names = identity.unique_names(summaries, kept, writer.names_for)
    ids = identity.source_ids(summaries, earlier, (image.source_id for image in previous.images))
    rounds_ids = job.trainer and job.trainer.source_ids and job.trainer.source_ids.as_float32
    if rounds_ids and max(ids, default=0) > MAX_SOURCE_ID:
        message = f"ids pass {MAX_SOURCE_ID:,}, which {settings.trainer} cannot tell apart"
        findings.append(codes.SOURCE_ID.at("records", message))
    images = [
        Assignment(s.key, s.source, name, split, id, s.size, s.digest, s.group, content=content)
        for s, name, split, id, content in zip(summaries, names, splits, ids, known, strict=True)
    ]
    for image, summary, fold in zip(images, summaries, folds, strict=True):
        image.checksum, image.fold = summary.checksum, fold
    return images, earlier


def _twins(
    summaries: Sequence[SampleSummary], known: list[str], storage: Storage
) -> list[str | None]:
    """For each image, a name that it shares with all its copies, identical or augmented."""
    identical = identical_files([summary.image for summary in summaries], known, storage)
    originals = [
        augmented_from(summary.window.of if summary.window else summary.key)
        for summary in summaries
    ]
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders.setdefault(name, name) != name:
            leaders[name] = name = leaders[leaders[name]]
        return name

    for content, original in zip(identical, originals, strict=True):
        if content and original:
            # The original's name leads, since deleted images are known only by that.
            leaders[leader(content)] = leader(original)
    names = (original or content for content, original in zip(identical, originals, strict=True))
    wholes = (f"tiles {s.source} {s.window.of}" if s.window else None for s in summaries)
    return [leader(name) if name else whole for name, whole in zip(names, wholes, strict=True)]


def _unused_seed(
    settings: Settings,
    was: Mapping[str, Any],
    members: Sequence[Member],
    is_split: bool,
    is_redrawn: bool,
) -> Iterator[Finding]:
    if settings.seed == was.get("seed", 0) or settings.sample or settings.max_background:
        return
    asks = any(
        each is not None for each in (settings.val_split, settings.test_split, settings.fold)
    )
    if not (asks or (is_split and any(member.own is None for member in members))):
        yield codes.SEED_UNUSED.at("--seed", "no split is drawn")
    elif not is_redrawn and any(member.earlier in SPLITS for member in members):
        yield codes.SEED_UNUSED.at("--seed", "the images of the previous export keep their splits")
