"""The one step that sees every image: classes, splits, ids, and which image goes in which shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

import msgspec
from msgspec import Struct, structs

from labelmill.export.assign import assign_images, gone_images
from labelmill.export.destination import Destination
from labelmill.export.identity import match_earlier, recover_checksums
from labelmill.export.index import IMAGES, Assignment, Previous, json_lines, load_previous
from labelmill.export.job import Job
from labelmill.export.manifest import Manifest, later_options
from labelmill.export.sharding import assign_shards, shard_count
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.read_log import ReadLog
from labelmill.model.summary import Changes, Tally
from labelmill.model.text import clean_name, plural
from labelmill.rules.statistics import split_order
from labelmill.samples.classes import check_fixed_ids, number_classes, sorted_ids
from labelmill.samples.probe import image_home, target_size
from labelmill.samples.select import (
    Selection,
    choose_classes,
    choose_skeletons,
    label_policy,
    select_samples,
)
from labelmill.samples.stage import ByteRange, SampleSummary
from labelmill.settings.options import Settings
from labelmill.sources import paths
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
    changed_images: dict[str, list[str]]


def make_plan(job: Job, staged: Iterable[str], logs: Iterable[str]) -> tuple[int, str, list[str]]:
    """Returns the sequence number, and the scratch names of the commit's and the shards' tasks."""
    sequence = commit.finish_pending(job.destination.folder)
    previous = _previous(job.destination)
    read = job.scratch.folder.each(lambda url: job.storage.read(url, MAX_JSON_BYTES), logs)
    recover_checksums(previous.images, job.former_roots, job.storage)

    def written(summaries: list[SampleSummary]) -> list[int]:
        return [n for n, e in enumerate(match_earlier(summaries, previous.images)) if e and e.shard]

    logged = (msgspec.msgpack.decode(data, type=ReadLog) for data in read)
    selection = select_samples(job, staged, logged, written)
    log, findings = selection.log, selection.log.findings
    selection.summaries = summaries = job.partitioner.arrange(selection, job.storage)
    probes = [summary.probe for summary in summaries if summary.probe]
    supports = writer_class(job.settings).supports
    plan = ExportPlan(
        _class_ids(job, selection, previous.manifest),
        label_policy(job, selection, "mask" in supports),
        target_size(probes, job, findings),
        image_home(probes, job, findings),
        sequence,
        _supercategories(log, job.settings.map),
        choose_skeletons(job, selection) if "keypoint" in supports else {},
    )
    writer = job.partitioner.make_writer(job.settings, plan)
    images, earlier = assign_images(job, selection, previous, writer)
    style, tokens = _style(writer), {name: writer.class_token(name) for name in plan.ids}
    for summary, image in zip(summaries, images, strict=True):
        own = [tokens[name] for name in summary.classes]
        facts = summary.digest, summary.key, image.name, image.split, image.source_id, own
        # The key is the same in either Unicode form, but a record that names the file is not.
        path = summary.image.path
        spelling = [path] if plan.images and plan.images.root and paths.normal(path) != path else []
        image.record = fingerprint(style, *facts, *spelling)
    planned, tasks = _plan_shards(job, plan, summaries, images, earlier, previous)

    gone = gone_images(previous, earlier)
    named = {"added": [], "changed": [], "removed": [image.key for image in gone if image.shard]}
    for image, before in zip(images, earlier, strict=True):
        if before is None or not before.shard:
            named["added"].append(image.key)
        elif before.record != image.record:
            named["changed"].append(image.key)
    changes = Changes(*map(len, named.values()))
    retired = (structs.replace(image, record="", shard="") for image in gone)
    with job.scratch.folder.create(IMAGES.rpartition("/")[2]) as file:
        file.writelines(json_lines([*images, *retired]))
    findings += _lost_unseen(log, changes, job.settings)
    log.classes, log.supercategories, log.skeletons = [], [], []
    held = previous.manifest.counts.written if previous.manifest else None
    return (
        sequence,
        job.scratch.put(CommitTask(plan, log, planned, changes, held, named if held else {})),
        tasks,
    )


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
    # Release 0.1.0 kept no-break spaces. Such a class keeps its id under the plain name.
    earlier = {n if clean_name(n) in earlier else clean_name(n): id for n, id in earlier.items()}
    found = choose_classes(job, selection, earlier)
    if job.settings.renumber and not job.trainer.sorts_classes:
        used = {name: found[name] for name in selection.used_classes if name in found}
        if manifest and manifest.settings.get("renumber"):
            return number_classes(used, earlier, [])
        return {name: n for n, name in enumerate(number_classes(used, {}, []), 1)}
    was_sorted = manifest and find_trainer(manifest.settings["trainer"]).facts.sorts_classes
    if job.trainer.sorts_classes and job.fixed_ids:
        fixed = {name.lower(): id for name, id in job.fixed_ids.items()}
        return sorted_ids(fixed, fixed, "reorder --label-map or leave it out")
    if job.trainer.sorts_classes:
        known = selection.used_classes.union(earlier if was_sorted else ())
        return sorted_ids(known, earlier, "start over with --fresh, and train anew")
    if job.fixed_ids:
        return check_fixed_ids(job.fixed_ids)
    if was_sorted:
        spellings = {name.lower(): name for name in found}
        earlier = {spellings.get(name, name): id for name, id in earlier.items()}
    ids = number_classes(found, earlier, selection.log.findings)
    if job.trainer.renumbers and not earlier:
        return {name: number for number, name in enumerate(ids, 1)}
    return ids


def _supercategories(log: ReadLog, renames: Mapping[str, str]) -> dict[str, str]:
    """A merged class takes that of its namesake, or else the first in name order."""
    pairs = sorted(log.supercategories, key=lambda pair: (pair[0] in renames, pair), reverse=True)
    return {renames.get(name, name): parent for name, parent in pairs}


def _lost_unseen(log: ReadLog, changes: Changes, settings: Settings) -> Iterator[Finding]:
    """Images may be gone only because the way to them is."""
    unreached = [finding for finding in log.findings if finding.code == codes.LINK_BROKEN.code]
    if unreached and changes.removed and settings.max_errors.is_percent:
        message = f"it leads nowhere, and {plural(changes.removed, 'image')} would leave the export"
        yield codes.SOURCE_INCOMPLETE.at(min(unreached).place, message)


def _style(writer: Writer) -> str:
    """All that reaches a record other than through its sample."""
    settings, plan, home = writer.settings, writer.plan, writer.plan.images
    masks = {"write": plan.labels.write, "missing": plan.labels.missing}
    return fingerprint(
        _RECORD_VERSION,
        writer.stored_name,
        (settings.exif, settings.drop_empty, settings.letterbox, settings.voc_origin),
        (masks, plan.size, home and (bool(home.root), home.extension)),
        *["fractions"] * plan.labels.fractions,
        *later_options(settings, "read", "prepare").items(),
        *writer.shared_token(),
    )


def _whole_image(summaries: Sequence[SampleSummary], n: int) -> object:
    return summaries[n].order if summaries[n].window else n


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
        mask_bytes = _MASK_BYTES * plan.labels.write
        size = sum(summaries[n].size + mask_bytes * summaries[n].objects for n in members)
        asked = job.partitioner.shards_asked(split, job.settings)
        # An image's tiles follow each other in one shard, so that it is decoded once.
        wholes = [list(run) for _, run in groupby(members, partial(_whole_image, summaries))]
        size -= sum(summaries[n].size for whole in wholes for n in whole[1:])
        count = shard_count(split, len(wholes), size, asked, 0 if was_asked else len(numbers))
        if count != len(numbers):
            numbers = {}
        was_in = [numbers.get(before.shard) if (before := earlier[w[0]]) else None for w in wholes]
        dealt: list[list[int]] = [[] for _ in range(count)]
        for whole, number in zip(wholes, assign_shards(was_in, count), strict=True):
            dealt[number] += whole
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
            entry = entries[name] if name in previous.intact else None
            kept = bool(entry and entry.settled and entry.verified >= job.settings.verify)
            planned.append(PlannedShard(split, name, kept, entries[name].file if kept else None))
            if not kept:
                files = {item.reuse: entries[item.reuse].file for item in items if item.reuse}
                tasks.append(job.scratch.put(ShardTask(plan, split, name, items, files)))
                to_write += len(items)
    job.progress.add("planned", to_write)
    return planned, tasks
