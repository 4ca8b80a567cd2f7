"""The Plan step: classes, splits and ids; then the rules; then which image goes in which shard."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.export import index
from labelmill.export.assign import ASSIGNED_FROM, assign_images, drawn_images, fresh_splits
from labelmill.export.class_ids import class_ids, earlier_ids, skeletons, supercategories
from labelmill.export.failure import record_failure
from labelmill.export.identity import match_earlier, written_splits
from labelmill.export.job import Job
from labelmill.export.known_facts import load_facts, save_facts
from labelmill.export.manifest import Manifest, recorded_settings
from labelmill.export.predicted import settle_predicted, without_replaced
from labelmill.export.previous import Previous, previous_of
from labelmill.export.record_fingerprints import record_fingerprints
from labelmill.export.shard_tasks import shard_tasks
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Size
from labelmill.model.summary import Changes, Counts, Tally
from labelmill.model.text import plural
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext
from labelmill.samples.image_home import image_home
from labelmill.samples.inspect import sizes_in
from labelmill.samples.inventory import Gathered, Inventory, take_inventory
from labelmill.samples.notes import Findings, Notes
from labelmill.samples.repair import UNIFORM_SIZE
from labelmill.samples.select import History, select_images
from labelmill.samples.slots import Slot
from labelmill.storage import commit
from labelmill.storage.tables import (
    Column,
    Flags,
    Table,
    flags_of,
    json_lines,
    release_memory,
    to_column,
    to_table,
    values_of,
    with_columns,
    write_parquet,
)

# The plan leaves these files of the index in the scratch folder.
PLANNED_IMAGES, PLANNED_CHANGES = "images", "changes"
_NAMES_SHOWN = 5
_CARRIED_ON = ["key", "source", "name", "split", "source_id", "fold", "record", "shard"]
# The shards' tasks and the index are made from these columns.
_STILL_NEEDED = sorted(
    {*index.Assignment.__struct_fields__, *Slot.__struct_fields__, "order", "objects"} - {"shard"}
)


class _Change(Struct, gc=False):
    change: str
    image: str


class CommitTask(Struct):
    plan: ExportPlan
    manifest: Manifest
    """It lacks only what depends on the files."""
    findings: str
    """The scratch name of their table."""
    largest_size: Size
    changed_images: dict[str, list[str]] | None
    """The first few of each kind, or None for a first export."""


def select_for_export(
    job: Job, staged: Iterable[str], notes: Iterable[Notes]
) -> tuple[list[str], str]:
    commit.finish_pending(job.destination.folder)
    # Only --sample asks which images were written before.
    previous = previous_of(job, with_index=bool(job.settings.sample))
    written, classes = partial(written_splits, previous=previous), earlier_ids(previous)
    history = History(load_facts(job), written, classes, previous.is_format_1)
    return select_images(job, staged, notes, history)


def make_plan(job: Job, selected: str, found: Gathered) -> tuple[list[str], tuple[int, str]]:
    """Returns the shards' tasks, then the commit's number and task. All are scratch names.

    A dataset that fails the rules gets no tasks, and a summary that says why.
    """
    job.progress.begin("Planning")
    sequence = commit.finish_pending(job.destination.folder)
    previous = previous_of(job)
    inventory = take_inventory(job, selected, found, partial(written_splits, previous=previous))
    inventory = without_replaced(inventory)
    save_facts(job, inventory.inspected)
    job.partitioner.arrange(inventory, job.storage)
    writer = job.partitioner.make_writer(
        job.settings, _export_plan(job, inventory, previous, sequence)
    )
    before, gone = _earlier_rows(inventory.images, previous)
    own = inventory.images["split"]
    with inventory.narrowed_to(ASSIGNED_FROM):
        inventory.images = assign_images(job, inventory, previous, before, gone, writer)
    if not (remains := settle_predicted(inventory, job.settings)).all():
        inventory, own = (
            replace(inventory, images=inventory.images.filter(remains)),
            own.filter(remains),
        )
        before, gone = _earlier_rows(inventory.images, previous)
    is_drawn = drawn_images(job, own, inventory.images["source"])
    context = RuleContext(job, inventory, is_drawn=is_drawn, needs_val=writer.divides)
    if previous.manifest:
        context.draw_fresh = cache(partial(fresh_splits, job, inventory, own))
    records = to_column(record_fingerprints(inventory.images, writer))
    inventory.images = images = with_columns(inventory.images, record=records)
    is_same = _are_unchanged(images, before, previous, writer)
    # An export that is made again is a first export.
    is_new = flags_of(before["shard"].is_null()) | previous.is_recipe
    gone = gone.slice(0, 0) if previous.is_recipe else gone
    changed = {
        "added": images["key"] if is_new.all() else images["key"].filter(is_new),
        "changed": images["key"].filter(~is_new & ~is_same),
        "removed": gone["key"].filter(gone["shard"].is_valid()),
    }
    before = before.select(["shard"])
    release_memory()
    manifest = _judge(job, context, previous, writer, Changes(*map(len, changed.values())))
    if manifest is None:
        return [], (sequence, "")

    inventory.images = images = images.select(_STILL_NEEDED)
    release_memory()
    tasks, names, numbers, to_write = list[str](), [], np.zeros(len(images), np.int32), 0
    is_current = bool(previous.manifest and previous.manifest.revision == writer.revision)
    for rows, task in shard_tasks(job, writer.plan, images, previous, before, is_same & is_current):
        numbers[rows] = len(tasks)
        to_write += 0 if task.shard.kept else len(rows)
        tasks.append(job.scratch.put(task))
        names.append(task.shard.fingerprint)
    shards = pa.DictionaryArray.from_arrays(numbers, to_column(names))
    _save_index(job, with_columns(images, shard=shards), gone, changed)
    if to_write:
        job.progress.begin("Writing", to_write)
    shown = {kind: keys[:_NAMES_SHOWN].to_pylist() for kind, keys in changed.items() if len(keys)}
    width, height = (max(size[axis] for size in inventory.stats.sizes) for axis in (0, 1))
    findings = job.scratch.put_table(inventory.findings.table)
    shown_if_any = shown if previous.manifest and not previous.is_recipe else None
    closing = CommitTask(writer.plan, manifest, findings, (width, height), shown_if_any)
    return tasks, (sequence, job.scratch.put(closing))


def _earlier_rows(images: Table, previous: Previous) -> tuple[Table, Table]:
    """Returns each image's row of the previous index, or nulls, and the rows that none has."""
    matched, is_gone = match_earlier(images, previous), np.ones(len(previous.images), bool)
    is_gone[matched[matched >= 0]] = False
    before = previous.images.select(_CARRIED_ON).take(pa.array(matched, mask=matched < 0))
    return before, previous.images.filter(is_gone)


def _export_plan(job: Job, inventory: Inventory, previous: Previous, sequence: int) -> ExportPlan:
    size, sizes = job.settings.resize, sizes_in(inventory.inspected)
    if len(sizes) > 1:
        size, needs = UNIFORM_SIZE, f"{job.settings.trainer} needs one size"
        message = "{} and there are {:,}, so all become {}x{}".format(needs, len(sizes), *size)
        inventory.findings.append(codes.MIXED_IMAGE_SIZES.at("images", message))
    return ExportPlan(
        class_ids(job, inventory, previous),
        inventory.selection.policy,
        size,
        image_home(inventory.stats.image_files, job, inventory.findings),
        sequence,
        supercategories(inventory.log, job.settings.map),
        skeletons(job, inventory) if "keypoint" in (job.supports or ()) else {},
    )


def _are_unchanged(images: Table, before: Table, previous: Previous, writer: Writer) -> Flags:
    if previous.is_format_1:
        return flags_of(
            pc.equal(to_column(record_fingerprints(images, writer, True)), before["record"])
        )
    return flags_of(pc.equal(images["record"], before["record"]))


def _judge(
    job: Job, context: RuleContext, previous: Previous, writer: Writer, changes: Changes
) -> Manifest | None:
    """Count and apply the rules. If they fail the run, record that and return None."""
    inventory = context.inventory
    log, findings, stats = inventory.log, inventory.findings, inventory.stats
    inventory.count(job.trainer.object_limit)
    findings.extend(_lost_unseen(findings, changes, job))
    read, total, left_out = Tally(log.images, log.objects), stats.total(), findings.left_out()
    if read != Tally(total.images + left_out.images, total.objects + left_out.objects):
        raise AssertionError(f"read {read}, but planned {total} and left out {left_out}")
    if job.refuses_shrinking and previous.manifest:
        context.must_not_shrink_from = previous.manifest.counts.written
    apply_rules(context)
    manifest = Manifest(
        revision=writer.revision,
        settings=recorded_settings(job.settings),
        sources=sorted(log.detected, key=msgspec.structs.astuple),
        labels=writer.ids,
        masks=writer.masks,
        keypoints=writer.skeleton.points or msgspec.UNSET,
        counts=Counts(read, Tally(total.images, total.objects), left_out, stats.splits),
        leakage=inventory.leakage(),
        changes=changes,
    )
    if not context.has_failed:
        return manifest
    record_failure(job, manifest, findings)
    return None


def _save_index(job: Job, images: Table, gone: Table, changed: Mapping[str, Column]) -> None:
    schema = to_table(index.Assignment, ()).schema
    removed = {name: pa.nulls(len(gone), schema.field(name).type) for name in ("record", "shard")}
    tables = images, with_columns(gone, **removed)
    with job.scratch.folder.create(PLANNED_IMAGES) as file:
        write_parquet(file, (table.select(schema.names) for table in tables))
    lines = (_Change(kind, key) for kind, keys in changed.items() for key in values_of(keys))
    with job.scratch.folder.create(PLANNED_CHANGES) as file:
        file.writelines(json_lines(lines))


def _lost_unseen(findings: Findings, changes: Changes, job: Job) -> Iterator[Finding]:
    """Images may be gone only because the way to them is."""
    unreached = Findings(findings.having(code=[codes.LINK_BROKEN.code]))
    if (
        changes.removed
        and job.settings.max_errors.is_percent
        and (first := min(unreached, default=None))
    ):
        message = f"it leads nowhere, and {plural(changes.removed, 'image')} would leave the export"
        yield codes.SOURCE_INCOMPLETE.at(first.place, message)
