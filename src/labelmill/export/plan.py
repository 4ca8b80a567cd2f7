"""The one step that sees every image: classes, splits, ids, and which image goes in which shard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct, structs

from labelmill.export import identity
from labelmill.export.destination import Destination
from labelmill.export.index import IMAGES, Assignment, Previous, json_lines, load_previous
from labelmill.export.job import Job
from labelmill.export.manifest import Manifest, later_options, recorded_settings
from labelmill.export.sharding import assign_shards, shard_count
from labelmill.export.splits import Member, assign_splits
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.limits import MAX_JSON_BYTES, MAX_SOURCE_ID
from labelmill.model.prepared import MaskPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import Changes, Tally
from labelmill.model.text import list_briefly, plural
from labelmill.rules.statistics import split_order
from labelmill.samples.classes import check_fixed_ids, number_classes, sorted_ids
from labelmill.samples.probe import image_home, target_size
from labelmill.samples.select import Selection, choose_classes, mask_policy, select_samples
from labelmill.samples.stage import ByteRange, SampleSummary
from labelmill.storage import commit
from labelmill.trainers.base import find_trainer, writer_class

# Raise this when the same sample and settings would give another record.
_RECORD_VERSION = 1
_MASK_BYTES = 1000


class PlannedImage(Struct, array_like=True, gc=False):
    slot: ByteRange
    name: str
    source_id: int
    record: str
    reuse: str
    """The earlier shard that already holds this very record, if any."""


class ShardTask(Struct):
    plan: ExportPlan
    split: str
    fingerprint: str
    items: list[PlannedImage]
    earlier_files: dict[str, str | None]


class PlannedShard(Struct):
    split: str
    fingerprint: str
    kept: bool
    earlier_file: str | None


class CommitTask(Struct):
    plan: ExportPlan
    log: ReadLog
    shards: list[PlannedShard]
    changes: Changes
    before: Tally | None
    """What the previous export holds, if there is one."""


def make_plan(job: Job, staged: Iterable[str], logs: Iterable[str]) -> tuple[int, str, list[str]]:
    """Returns the sequence number, and the scratch names of the commit's and the shards' tasks."""
    sequence = commit.finish_pending(job.destination.folder)
    previous = _previous(job.destination)
    read = job.scratch.folder.each(lambda url: job.storage.read(url, MAX_JSON_BYTES), logs)
    selection = select_samples(job, staged, (msgspec.msgpack.decode(d, type=ReadLog) for d in read))
    log, findings = selection.log, selection.log.findings
    selection.summaries = summaries = job.partitioner.arrange(selection, job.storage)
    probes = [summary.probe for summary in summaries if summary.probe]
    holds_masks = "mask" in writer_class(job.settings).supports
    plan = ExportPlan(
        _class_ids(job, selection, previous.manifest),
        mask_policy(job, selection) if holds_masks else MaskPolicy(),
        target_size(probes, job, findings),
        image_home(probes, job, findings),
        sequence,
    )
    writer = job.partitioner.make_writer(job.settings, plan)
    images, earlier = _assign(job, selection, previous, writer)
    style, tokens = _style(writer), {name: writer.class_token(name) for name in plan.ids}
    for summary, image in zip(summaries, images, strict=True):
        own = [tokens[name] for name in summary.classes]
        image.record = fingerprint(
            style, summary.digest, summary.key, image.name, image.split, image.source_id, own
        )
    planned, tasks = _plan_shards(job, plan, summaries, images, earlier, previous)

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
    log.classes = []
    held = previous.manifest.counts.written if previous.manifest else None
    return sequence, job.scratch.put(CommitTask(plan, log, planned, changes, held)), tasks


def _previous(destination: Destination) -> Previous:
    if destination.previous is None:
        return Previous()
    url, folder = destination.previous, destination.previous_folder
    previous = load_previous(folder)
    if url != destination.url and (previous.manifest is None or commit.is_unfinished(folder)):
        raise UsageError(f"--previous: {url} is not a finished labelmill export")
    return previous


def _class_ids(job: Job, selection: Selection, manifest: Manifest | None) -> dict[str, int]:
    earlier = manifest.labels if manifest else {}
    found = choose_classes(job, selection, earlier)
    was_sorted = manifest and find_trainer(manifest.settings["trainer"]).facts.sorts_classes
    if job.trainer.sorts_classes and job.fixed_ids:
        fixed = {name.lower(): id for name, id in job.fixed_ids.items()}
        return sorted_ids(fixed, fixed, "reorder --label-map or leave it out")
    if job.trainer.sorts_classes:
        used = selection.used_classes.union(earlier if was_sorted else ())
        return sorted_ids(used, earlier, "start over with --fresh, and train anew")
    if job.fixed_ids:
        return check_fixed_ids(job.fixed_ids)
    if was_sorted:
        spellings = {name.lower(): name for name in found}
        earlier = {spellings.get(name, name): id for name, id in earlier.items()}
    return number_classes(found, earlier, selection.log.findings)


def _gone(previous: Previous, earlier: Sequence[Assignment | None]) -> list[Assignment]:
    carried = {id(before) for before in earlier}
    return [image for image in previous.images if id(image) not in carried]


def _assign(
    job: Job, selection: Selection, previous: Previous, writer: Writer
) -> tuple[list[Assignment], list[Assignment | None]]:
    summaries, findings = selection.summaries, selection.log.findings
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
    deleted = [Member(e.key, (), e.group, None, e.split) for e in _gone(previous, earlier)]
    splits = assign_splits(
        members, settings, divide=writer.divides, shares_changed=changed, deleted=deleted
    )
    outcomes = zip(members, splits, strict=True)
    moved = [member.key for member, s in outcomes if member.earlier not in (None, UNSPLIT, s)]
    if moved:
        message = f"{plural(len(moved), 'image')} moved, as the source or the settings now ask"
        findings.append(codes.SPLIT_MOVED.at(list_briefly(moved), message, count=len(moved)))

    same_kind = all(was.get(name) == now[name] for name in ("to", "trainer"))
    kept = [e.name if e and e.key == c.key and e.shard and same_kind else None for c, e in pairs]
    names = identity.unique_names(summaries, kept, writer.names_for)
    ids = identity.source_ids(summaries, earlier, (image.source_id for image in previous.images))
    rounds_ids = job.trainer and job.trainer.source_ids and job.trainer.source_ids.as_float32
    if rounds_ids and max(ids, default=0) > MAX_SOURCE_ID:
        message = f"ids pass {MAX_SOURCE_ID:,}, which {settings.trainer} cannot tell apart"
        findings.append(codes.SOURCE_ID.at("records", message))
    images = [
        Assignment(s.key, s.source, name, split, id, s.size, s.digest, s.group)
        for s, name, split, id in zip(summaries, names, splits, ids, strict=True)
    ]
    return images, earlier


def _style(writer: Writer) -> str:
    """All that reaches a record other than through its sample."""
    settings, plan, home = writer.settings, writer.plan, writer.plan.images
    masks = {"write": plan.masks.write, "missing": plan.masks.missing}
    return fingerprint(
        _RECORD_VERSION,
        writer.stored_name,
        (settings.exif, settings.drop_empty, settings.letterbox, settings.voc_origin),
        (masks, plan.size, home and (bool(home.root), home.extension)),
        *later_options(settings, "read", "prepare").items(),
    )


def _plan_shards(
    job: Job,
    plan: ExportPlan,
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
    for split in sorted(by_split, key=split_order):
        members = by_split[split]
        before_run = (shard for shard in previous.shards if shard.split == split)
        numbers = {shard.fingerprint: n for n, shard in enumerate(before_run)}
        mask_bytes = _MASK_BYTES * plan.masks.write
        size = sum(summaries[n].size + mask_bytes * summaries[n].objects for n in members)
        asked = job.partitioner.shards_asked(split, job.settings)
        count = shard_count(split, len(members), size, asked, 0 if was_asked else len(numbers))
        if count != len(numbers):
            numbers = {}
        was_in = [numbers.get(before.shard) if (before := earlier[n]) else None for n in members]
        dealt: list[list[int]] = [[] for _ in range(count)]
        for n, number in zip(members, assign_shards(was_in, count), strict=True):
            dealt[number].append(n)
        for group in dealt:
            name = fingerprint([images[n].record for n in group])
            items = []
            for n in group:
                image, before = images[n], earlier[n]
                image.shard = name
                same = before and before.record == image.record and before.shard in previous.intact
                reuse = before.shard if before and same else ""
                slot = summaries[n].slot
                items.append(PlannedImage(slot, image.name, image.source_id, image.record, reuse))
            kept = name in previous.intact and entries[name].settled
            planned.append(PlannedShard(split, name, kept, entries[name].file if kept else None))
            if not kept:
                files = {item.reuse: entries[item.reuse].file for item in items if item.reuse}
                tasks.append(job.scratch.put(ShardTask(plan, split, name, items, files)))
                to_write += len(items)
    job.progress.add("planned", to_write)
    return planned, tasks
