"""A whole dataset after Repair, as every command plans, counts and judges it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import SplitCounts
from labelmill.model.text import list_briefly
from labelmill.model.trainer import ObjectLimit
from labelmill.samples.image_rows import ImageRow
from labelmill.samples.inspect import InspectedBatch
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings
from labelmill.samples.repair import RepairedBatch
from labelmill.samples.select import Selection
from labelmill.samples.statistics import Statistics, split_order
from labelmill.samples.subset import Subset, Written, none_written
from labelmill.storage.tables import Table, as_text, distinct, joined, rows_of, to_table

_PLACES_KEPT = 3


@dataclass
class Inventory:
    images: Table
    """A table of ImageRow, in an order that does not depend on which worker read what."""
    selection: Selection
    findings: Findings
    inspected: list[InspectedBatch]
    clues: list[Finding]

    @property
    def log(self) -> ReadLog:
        return self.selection.log

    @property
    def stats(self) -> Statistics:
        return self.selection.stats

    def count(self, limit: ObjectLimit | None) -> None:
        """Fill in the statistics from the table, once its splits are settled."""
        images, stats = self.images, self.stats
        splits = as_text(images["split"]).fill_null(UNSPLIT)
        for split in sorted(distinct(splits), key=split_order):
            counted = images.select(["objects", "masks", "crowds", "classes", "counts"])
            stats.splits[split] = _split_counts(counted.filter(pc.equal(splits, split)))
        sizes = images.select(["width", "height"]).group_by(["width", "height"], use_threads=False)
        rows = sorted(sizes.aggregate([([], "count_all")]).to_pylist(), key=_commonest_first)
        stats.sizes = {(row["width"], row["height"]): row["count_all"] for row in rows}
        objects, crowds = np.array(images["objects"]), np.array(images["crowds"])
        stats.segmented = int(np.count_nonzero(np.array(images["regions"])))
        unmasked = np.flatnonzero(np.array(images["masks"]) < objects)[:_PLACES_KEPT]
        stats.unmasked = [str(row.image_place) for row in rows_of(ImageRow, images.take(unmasked))]
        if limit:
            taken = objects if limit.counts_crowds else objects - crowds
            crowded = np.flatnonzero(taken > limit.most)
            pairs = zip(rows_of(ImageRow, images.take(crowded)), taken[crowded], strict=True)
            stats.crowded = [(r.key if r.picture else str(r.image_place), int(n)) for r, n in pairs]


def take_inventory(
    job: ReadJob,
    selected: str,
    repaired: Iterable[str],
    stats: Iterable[Statistics],
    written: Written = none_written,
) -> Inventory:
    """Gather what Select and Repair left in scratch files, and make the choices that remain."""
    scratch, settings = job.scratch, job.settings
    selection = scratch.get(selected, Selection)
    for part in stats:
        selection.stats.merge(part)
    selection.stats.put_in_order()
    findings = Findings(scratch.get_table(selection.findings))

    def load(name: str) -> tuple[RepairedBatch, Table]:
        return (batch := scratch.get(name, RepairedBatch)), scratch.get_table(batch.images)

    tables, inspected, clues = [to_table(ImageRow, ())], [], []
    for batch, table in scratch.folder.each(load, repaired):
        tables.append(table)
        inspected.append(batch.inspected)
        clues += batch.clues
        findings.extend(batch.findings)
        selection.log.images += batch.gained.images
        selection.log.objects += batch.gained.objects
    subset = Subset(joined(tables, ("key", "source", "place")), settings, findings, written)
    unused = set(selection.unused_lines)
    if settings.tile:
        unused &= subset.exclude(job.excluded)
    if unused:
        message = f"no image is {list_briefly(sorted(unused))}"
        findings.append(codes.EXCLUDE_UNUSED.at("--exclude", message, count=len(unused)))
    if settings.dedupe:
        subset.dedupe()
    if settings.tile and settings.sample and not settings.sample.is_percent:
        subset.sample(settings.sample.allows(0))
    if settings.max_background is not None:
        subset.cap_background(settings.max_background)
    return Inventory(subset.images, selection, findings, inspected, clues)


def chooses_after_repair(job: ReadJob) -> bool:
    settings = job.settings
    among_tiles = settings.tile and (job.excluded or settings.sample)
    return bool(among_tiles or settings.dedupe or settings.max_background is not None)


def _split_counts(images: Table) -> SplitCounts:
    objects, masks, crowds = (pc.sum(images[n]).as_py() for n in ("objects", "masks", "crowds"))
    pairs = pa.table({name: pc.list_flatten(images[name]) for name in ("classes", "counts")})
    sums = pairs.group_by("classes", use_threads=False).aggregate([("counts", "sum")])
    classes = sorted(zip(sums["classes"].to_pylist(), sums["counts_sum"].to_pylist(), strict=True))
    most = pc.max(images["objects"]).as_py()
    held = {name: count for name, count in classes if count}
    return SplitCounts(len(images), objects, masks, crowds, most_objects=most, classes=held)


def _commonest_first(row: dict[str, int]) -> tuple[int, ...]:
    return -row["count_all"], row["width"], row["height"]
