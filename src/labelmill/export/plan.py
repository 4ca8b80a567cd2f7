"""The one step that sees every image: classes, splits, ids, and who goes in which shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from labelmill.export import identity
from labelmill.export import sharding as shards
from labelmill.export.choices import class_ids, mask_policy
from labelmill.export.folds import arrange_folds
from labelmill.export.gather import gather
from labelmill.export.images import image_home, target_size
from labelmill.export.index import IMAGES, Assignment, Previous, json_lines, load_previous
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.splits import Member, assign_splits
from labelmill.export.stage import ByteRange, SampleSummary
from labelmill.export.writers import make_writer
from labelmill.formats.writer import Choices, Writer
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import Changes, Tally
from labelmill.model.text import list_briefly, plural
from labelmill.samples.objects import MaskPolicy
from labelmill.storage import commit
from labelmill.trainers.tao_convert_spec import fold_number

# Raise this when the same sample and settings would give another record.
_RECORD_VERSION = 1
_MASK_BYTES = 1000
_SPLIT_ORDER = ("train", "val", "test", UNSPLIT)


class Recipe(Struct):
    """What the whole dataset decides for each record."""

    sequence: int
    choices: Choices
    masks: MaskPolicy


class Item(Struct, array_like=True, gc=False):
    slot: ByteRange
    name: str
    source_id: int
    record: str
    reuse: str
    """The earlier shard that already holds this very record, if any."""


class ShardTask(Struct):
    recipe: Recipe
    split: str
    fingerprint: str
    items: list[Item]
    earlier_files: dict[str, str | None]


class PlannedShard(Struct):
    split: str
    fingerprint: str
    kept: bool
    earlier_file: str | None


class Plan(Struct):
    recipe: Recipe
    log: ReadLog
    shards: list[PlannedShard]
    changes: Changes
    before: Tally | None
    """What the previous export holds, if there is one."""


def make_plan(job: Job, staged: Iterable[str], noted: Iterable[str]) -> tuple[int, str, list[str]]:
    """Returns the sequence number, and the scratch names of the plan and of the shards' tasks."""
    sequence = commit.finish_pending(job.folder)
    previous = _previous(job)
    summaries, log, names = gather(job, staged, noted)
    if job.folds:
        summaries = arrange_folds(summaries, job.folds, job.storage, log)
    findings = log.findings
    ids = class_ids(job, summaries, log, names, previous)
    masks = mask_policy(summaries, job.settings, findings)
    probes = [summary.probe for summary in summaries if summary.probe]
    size = target_size(probes, job.settings, findings)
    home = image_home(probes, job.settings, findings)
    recipe = Recipe(sequence, Choices(ids, masks.write, size, home), masks)
    writer = make_writer(job, recipe.choices)
    images, earlier = _assign(job, summaries, previous, writer, findings)

    style, tokens = _style(recipe, writer), {name: writer.class_token(name) for name in ids}
    for summary, image in zip(summaries, images, strict=True):
        own = [tokens[name] for name in summary.classes]
        image.record = fingerprint(
            style, summary.digest, summary.key, image.name, image.split, image.source_id, own
        )
    planned, tasks = _plan_shards(job, recipe, summaries, images, earlier, previous)

    gone = _gone(previous, earlier)
    changes = Changes(removed=sum(bool(image.shard) for image in gone))
    for image, before in zip(images, earlier, strict=True):
        if before is None or not before.shard:
            changes.added += 1
        elif before.record != image.record:
            changes.changed += 1
    retired = (structs.replace(image, record="", shard="") for image in gone)
    with job.scratch.folder.create(IMAGES.rpartition("/")[2]) as file:
        file.writelines(json_lines([*images, *retired]))
    log.classes, log.unlabelled = [], []
    before_run = previous.manifest.counts.written if previous.manifest else None
    plan = Plan(recipe, log, planned, changes, before_run)
    return sequence, job.scratch.put(plan), tasks


def _previous(job: Job) -> Previous:
    if job.previous is None:
        return Previous()
    folder = job.storage.folder(job.previous)
    previous = load_previous(folder)
    if job.previous != job.output and (previous.manifest is None or commit.is_unfinished(folder)):
        raise UsageError(f"--previous: {job.previous} is not a finished labelmill export")
    return previous


def _gone(previous: Previous, earlier: Sequence[Assignment | None]) -> list[Assignment]:
    carried = {id(before) for before in earlier}
    return [image for image in previous.images if id(image) not in carried]


def _assign(
    job: Job,
    summaries: Sequence[SampleSummary],
    previous: Previous,
    writer: Writer,
    findings: list[Finding],
) -> tuple[list[Assignment], list[Assignment | None]]:
    settings = writer.settings
    was = previous.manifest.settings if previous.manifest else {}
    now = recorded_settings(settings)
    earlier = identity.match_earlier(summaries, previous.images)
    pairs = list(zip(summaries, earlier, strict=True))

    members = [
        Member(c.key, c.learnable, c.group, c.split, e.split if e else None) for c, e in pairs
    ]
    shares = ("val_split", "test_split")
    changed = any(now[share] not in (None, was.get(share)) for share in shares)
    divide = writer.feeds_trainer and not job.folds
    deleted = [Member(e.key, (), e.group, None, e.split) for e in _gone(previous, earlier)]
    splits = assign_splits(
        members, settings, divide=divide, shares_changed=changed, deleted=deleted
    )
    moved = [
        m.key for m, s in zip(members, splits, strict=True) if m.earlier not in (None, UNSPLIT, s)
    ]
    if moved:
        message = f"{plural(len(moved), 'image')} moved, as the source or the settings now ask"
        findings.append(codes.SPLIT_MOVED.at(list_briefly(moved), message, count=len(moved)))

    same_kind = all(was.get(name) == now[name] for name in ("to", "trainer"))
    kept = [e.name if e and e.key == c.key and e.shard and same_kind else None for c, e in pairs]
    names = identity.unique_names(summaries, kept, writer.names_for)
    ids = identity.source_ids(summaries, earlier, (image.source_id for image in previous.images))
    if max(ids, default=0) > MAX_SOURCE_ID and settings.trainer.startswith("tao-"):
        message = f"ids pass {MAX_SOURCE_ID:,}, which {settings.trainer} cannot tell apart"
        findings.append(codes.SOURCE_ID.at("records", message))
    images = [
        Assignment(
            summary.key,
            summary.source,
            name,
            split,
            id,
            summary.size,
            summary.digest,
            summary.group,
        )
        for summary, name, split, id in zip(summaries, names, splits, ids, strict=True)
    ]
    return images, earlier


def _style(recipe: Recipe, writer: Writer) -> str:
    """All that reaches a record other than through its sample."""
    settings, home = writer.settings, recipe.choices.images
    return fingerprint(
        _RECORD_VERSION,
        type(writer).__name__,
        (settings.exif, settings.drop_empty, settings.letterbox, settings.voc_origin),
        (recipe.masks, recipe.choices.size, home and (bool(home.root), home.extension)),
    )


def _plan_shards(
    job: Job,
    recipe: Recipe,
    summaries: Sequence[SampleSummary],
    images: Sequence[Assignment],
    earlier: Sequence[Assignment | None],
    previous: Previous,
) -> tuple[list[PlannedShard], list[str]]:
    by_split = defaultdict(list)
    for n in sorted(range(len(summaries)), key=lambda n: summaries[n].order):
        by_split[images[n].split].append(n)
    entries = {shard.fingerprint: shard for shard in previous.shards}
    was_asked = previous.manifest.settings.get("shards") if previous.manifest else None
    planned, tasks, to_write = [], [], 0
    for split in sorted(by_split, key=None if job.folds else _SPLIT_ORDER.index):
        members = by_split[split]
        slots = {
            s.fingerprint: n for n, s in enumerate(s for s in previous.shards if s.split == split)
        }
        size = sum(
            summaries[n].size + _MASK_BYTES * summaries[n].objects * recipe.masks.write
            for n in members
        )
        asked = (job.folds.shards[fold_number(split)] or 1) if job.folds else job.settings.shards
        count = shards.shard_count(split, len(members), size, asked, 0 if was_asked else len(slots))
        if count != len(slots):
            slots = {}
        was_in = [slots.get(before.shard) if (before := earlier[n]) else None for n in members]
        dealt: list[list[int]] = [[] for _ in range(count)]
        for n, slot in zip(members, shards.assign_shards(was_in, count), strict=True):
            dealt[slot].append(n)
        for group in dealt:
            name = fingerprint([images[n].record for n in group])
            items = []
            for n in group:
                image, before = images[n], earlier[n]
                image.shard = name
                same = before and before.record == image.record and before.shard in previous.intact
                reuse = before.shard if before and same else ""
                items.append(
                    Item(summaries[n].slot, image.name, image.source_id, image.record, reuse)
                )
            kept = name in previous.intact and entries[name].settled
            planned.append(PlannedShard(split, name, kept, entries[name].file if kept else None))
            if not kept:
                files = {item.reuse: entries[item.reuse].file for item in items if item.reuse}
                tasks.append(job.scratch.put(ShardTask(recipe, split, name, items, files)))
                to_write += len(items)
    job.progress.add("planned", to_write)
    return planned, tasks
