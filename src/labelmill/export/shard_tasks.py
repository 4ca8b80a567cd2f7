"""The shards of an export, and the task for each one's writer."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.export.index import ShardEntry
from labelmill.export.job import Job
from labelmill.export.previous import Previous, intact_shards
from labelmill.export.sharding import assign_shards, shard_count
from labelmill.formats.writer import ExportPlan
from labelmill.model.fingerprint import fingerprint
from labelmill.samples.slots import Slot
from labelmill.samples.statistics import split_order
from labelmill.storage.commit import staging_folder
from labelmill.storage.tables import (
    Flags,
    Positions,
    Table,
    as_text,
    counts_of,
    distinct,
    flags_of,
    packed,
    rows_of,
    to_column,
    unpacked,
    with_columns,
)

_MASK_BYTES = 1000


class PlannedImage(Struct, array_like=True, gc=False):
    batch: str
    start: int
    end: int
    name: str
    source_id: int
    order: int
    reuse: int
    """The number of the earlier shard that already holds this very record, or -1."""

    @property
    def slot(self) -> Slot:
        return Slot(self.batch, self.start, self.end)


class PlannedShard(Struct):
    number: int
    """Its place among all the shards of the export."""
    split: str
    fingerprint: str
    kept: ShardEntry | None
    """The earlier shard that holds these very records, if there is one."""
    images: int
    objects: int


class ShardTask(Struct, dict=True):
    plan: ExportPlan
    shard: PlannedShard
    images: bytes
    """A packed table of PlannedImage, which is empty if the shard is kept."""
    earlier: dict[int, ShardEntry]
    """The shards that the items reuse."""
    was_begun: bool
    """Whether a run that was cut short has left files of this shard."""

    @cached_property
    def items(self) -> list[PlannedImage]:
        return list(rows_of(PlannedImage, unpacked(self.images)))


def shard_tasks(
    job: Job, plan: ExportPlan, images: Table, previous: Previous, before: Table, is_same: Flags
) -> Iterator[tuple[Positions, ShardTask]]:
    """Yield each shard's rows with its task. `is_same` tells which records have not changed."""
    fingerprints = to_column(shard.fingerprint for shard in previous.shards)
    was_in = np.array(pc.index_in(before["shard"], fingerprints).fill_null(-1), np.int64)
    intact = intact_shards(previous, job.destination.previous_folder)
    is_intact = np.array([*(shard.fingerprint in intact for shard in previous.shards), False])
    reuse = np.where(is_same & is_intact[was_in], was_in, -1)
    begun = set(job.destination.folder.names(staging_folder(plan.sequence)))
    held = counts_of(previous.images["shard"])
    items = with_columns(images, reuse=reuse).select([*PlannedImage.__struct_fields__, "record"])
    in_order, number = np.array(images["order"]).argsort(kind="stable"), 0
    for split in sorted(distinct(images["split"]), key=split_order):
        members = in_order[flags_of(pc.equal(as_text(images["split"]), split))[in_order]]
        numbers = _shard_numbers(job, plan, split, images, members, previous, was_in[members])
        edges = np.bincount(numbers).cumsum()[:-1]
        for rows in np.split(members[numbers.argsort(kind="stable")], edges):
            own, reused = items.take(rows), sorted(set(reuse[rows].tolist()))
            earlier = {n: previous.shards[n] for n in reused if n >= 0}
            only = earlier.get(reused[0]) if len(reused) == 1 else None
            kept = only if only and held[only.fingerprint] == len(rows) else None
            name = fingerprint(own["record"].to_pylist())
            objects = pc.sum(images["objects"].take(rows)).as_py()
            shard = PlannedShard(number, split, name, kept, len(rows), objects)
            listed = own.drop_columns("record").slice(0, 0 if kept else None)
            # The dictionary of batches is that of the whole dataset.
            listed = with_columns(listed, batch=as_text(listed["batch"]))
            yield rows, ShardTask(plan, shard, packed(listed), earlier, name in begun)
            number += 1


def _shard_numbers(
    job: Job,
    plan: ExportPlan,
    split: str,
    images: Table,
    members: Positions,
    previous: Previous,
    was_in: Positions,
) -> Positions:
    """Give a shard to each of a split's `members`, which are in their stored order."""
    orders, sizes, objects, corners = (
        np.asarray(images[name])[members] for name in ("order", "size", "objects", "corner")
    )
    before = [n for n, shard in enumerate(previous.shards) if shard.split == split]
    # An image's tiles follow each other in one shard, so that it is decoded once.
    is_first = np.r_[True, (orders[1:] != orders[:-1]) | (corners[1:] == 0) | (corners[:-1] == 0)]
    size = int(sizes[is_first].sum() + _MASK_BYTES * plan.labels.write * objects.sum())
    asked = job.partitioner.shards_asked(split, job.settings)
    was_asked = previous.manifest and previous.manifest.settings.get("shards")
    count = shard_count(split, int(is_first.sum()), size, asked, 0 if was_asked else len(before))
    numbers = {shard: n for n, shard in enumerate(before)} if count == len(before) else {}
    assigned = assign_shards(list(map(numbers.get, was_in[is_first].data)), count)
    of_tiles: Positions = np.array(assigned)[is_first.cumsum() - 1]
    return of_tiles
