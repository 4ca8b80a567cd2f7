"""The shards of an export, and the task for each one's writer."""

from array import array

import numpy as np
from msgspec import Struct

from labelmill.export.index import Assignment, Previous
from labelmill.export.job import Job
from labelmill.export.sharding import assign_shards, shard_count
from labelmill.formats.writer import ExportPlan
from labelmill.model.fingerprint import fingerprint
from labelmill.rules.statistics import split_order
from labelmill.samples.stage import ByteRange, SampleSummary
from labelmill.storage.hashed import as_array
from labelmill.storage.spill import Positions, SpillList, Taken

_MASK_BYTES = 1000


class PlannedImage(Struct, array_like=True, gc=False):
    slot: ByteRange
    name: str
    source_id: int
    record: str
    reuse: str
    """The earlier shard that already holds this very record, if any."""


class PlannedShard(Struct):
    number: int
    """Among all the shards of the export."""
    split: str
    fingerprint: str
    kept: bool
    earlier_file: str | None


class ShardTask(Struct):
    plan: ExportPlan
    shard: PlannedShard
    items: list[PlannedImage]
    """None of them if the shard is kept."""
    earlier_files: dict[str, str | None]
    only_source: str
    """The source's name, if there is just one."""


class Dealer:
    """Takes the images one by one, and keeps a row of numbers for each."""

    def __init__(self, job: Job, plan: ExportPlan, previous: Previous, only_source: str) -> None:
        self._job, self._plan, self._previous, self._only_source = job, plan, previous, only_source
        self._items = SpillList[PlannedImage](PlannedImage)
        self._orders, self._rows = bytearray(), array("q")
        self._splits: dict[str, int] = {}
        self._earlier = {shard.fingerprint: n for n, shard in enumerate(previous.shards)}

    def add(self, summary: SampleSummary, image: Assignment, before: Assignment | None) -> None:
        is_there = (
            before and before.record == image.record and before.shard in self._previous.intact
        )
        reuse = before.shard if before and is_there else ""
        self._items.append(
            PlannedImage(summary.slot, image.name, image.source_id, image.record, reuse)
        )
        self._orders += summary.order
        split = self._splits.setdefault(image.split, len(self._splits))
        was_in = self._earlier.get(before.shard, -1) if before else -1
        self._rows.extend((split, was_in, image.size, summary.objects, summary.window is not None))

    def deal(self) -> tuple[list[str], list[str]]:
        """The scratch names of the shards' tasks, and each image's shard."""
        orders = np.frombuffer(self._orders, ">u8").astype(np.uint64)
        rows, in_order = np.asarray(self._rows).reshape(-1, 5), orders.argsort(kind="stable")
        tasks, shards, to_write = list[str](), np.empty(len(orders), object), 0
        for split in sorted(self._splits, key=split_order):
            members = in_order[rows[in_order, 0] == self._splits[split]]
            numbers = self._shard_numbers(split, rows[members], orders[members])
            edges = np.bincount(numbers).cumsum()[:-1]
            for group in np.split(members[numbers.argsort(kind="stable")], edges):
                task = self._task(len(tasks), split, list(Taken(self._items, group)))
                shards[group] = task.shard.fingerprint
                tasks.append(self._job.scratch.put(task))
                to_write += len(task.items)
        self._job.progress.add("planned", to_write)
        return tasks, shards.tolist()

    def _shard_numbers(self, split: str, rows: Positions, orders: np.ndarray) -> Positions:
        """For the images of a split, in their stored order."""
        _, was_in, sizes, objects, is_tile = rows.T
        manifest, shards = self._previous.manifest, self._previous.shards
        before = [n for n, shard in enumerate(shards) if shard.split == split]
        # An image's tiles follow each other in one shard, so that it is decoded once.
        is_first = np.r_[True, (orders[1:] != orders[:-1]) | (is_tile[1:] & is_tile[:-1] == 0)]
        size = int(sizes[is_first].sum() + _MASK_BYTES * self._plan.labels.write * objects.sum())
        asked = self._job.partitioner.shards_asked(split, self._job.settings)
        was_asked = manifest and manifest.settings.get("shards")
        count = shard_count(
            split, int(is_first.sum()), size, asked, 0 if was_asked else len(before)
        )
        numbers = {shard: n for n, shard in enumerate(before)} if count == len(before) else {}
        dealt = assign_shards(list(map(numbers.get, as_array(was_in[is_first]))), count)
        of_tiles: Positions = np.array(dealt)[is_first.cumsum() - 1]
        return of_tiles

    def _task(self, number: int, split: str, items: list[PlannedImage]) -> ShardTask:
        name, entries = fingerprint([item.record for item in items]), self._previous.shards
        entry = entries[self._earlier[name]] if name in self._previous.intact else None
        kept = bool(entry and entry.settled and entry.verified >= self._job.settings.verify)
        items = [] if kept else items
        files = {i.reuse: entries[self._earlier[i.reuse]].file for i in items if i.reuse}
        shard = PlannedShard(number, split, name, kept, entry.file if entry and kept else None)
        return ShardTask(self._plan, shard, items, files, self._only_source)
