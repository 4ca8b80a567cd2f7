"""A whole dataset after Repair, as every command plans, counts and judges it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import Leakage, SplitCounts
from labelmill.model.text import list_briefly
from labelmill.model.trainer import ObjectLimit
from labelmill.samples.duplicates import copies_of_one_picture
from labelmill.samples.image_rows import ImageRow
from labelmill.samples.inspect import InspectedBatch
from labelmill.samples.job import ReadJob
from labelmill.samples.leaks import measure_leakage, split_numbers
from labelmill.samples.near_duplicates import distinct_links
from labelmill.samples.notes import Findings
from labelmill.samples.repair import RepairedBatch
from labelmill.samples.select import Selection
from labelmill.samples.statistics import Statistics, split_order
from labelmill.samples.subset import Subset, Written, none_written
from labelmill.storage.tables import (
    Positions,
    Table,
    add_rows,
    as_text,
    counts_of,
    distinct,
    joined,
    packed,
    release_memory,
    rows_of,
    to_column,
    to_table,
    unpacked,
    with_columns,
)

_PLACES_KEPT = 3


class Gathered(NamedTuple):
    """What the workers made of the selection."""

    repaired: Iterable[str]
    """The scratch name of each RepairedBatch."""
    stats: Iterable[Statistics]
    links: Iterable[str]
    """The scratch name of each table of Link."""


@dataclass
class Inventory:
    images: Table
    """A table of ImageRow, in an order that does not depend on which worker read what."""
    selection: Selection
    findings: Findings
    inspected: list[InspectedBatch]
    clues: list[Finding]
    picture_links: Table
    role_of: Callable[[str], str] = str
    """It tells which of train, val and test a split with another name serves as."""

    @cached_property
    def links(self) -> Table:
        """The links between rows. Ask for them only once the rows are in their final order."""
        numbers = self.images["number"].combine_chunks()
        ends = {n: pc.index_in(self.picture_links[n], numbers) for n in ("first", "second")}
        return with_columns(self.picture_links, **ends).drop_null()

    @cached_property
    def copies(self) -> Positions:
        return copies_of_one_picture(self.images)

    @cached_property
    def roles(self) -> Positions:
        """Each row's split as a number. Ask for it only once the splits are settled."""
        names = distinct(self.images["split"])
        places = pc.index_in(self.images["split"], to_column(names))
        return split_numbers(to_column(map(self.role_of, names)).take(places))

    @contextmanager
    def narrowed_to(self, names: Iterable[str]) -> Iterator[None]:
        """Keep the other columns compressed meanwhile. The rows must stay in their order."""
        others, waiting = sorted(set(self.images.column_names).difference(names)), []
        for name in others:
            waiting.append(packed(self.images.select([name]), "zstd"))
            self.images = self.images.drop_columns(name)
        release_memory()
        yield
        release_memory()
        for name in reversed(others):
            self.images = self.images.append_column(name, unpacked(waiting.pop())[name])
        release_memory()

    def leakage(self) -> dict[str, Leakage]:
        return measure_leakage(self.roles, self.copies, np.array(self.images["number"]), self.links)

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
        is_background = objects + np.array(images["regions"]) == 0
        by_source = counts_of(images["source"].filter(is_background))
        self.log.detected = [
            structs.replace(each, background=by_source.pop(each.name, 0))
            for each in self.log.detected
        ]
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
    found: Gathered,
    written: Written = none_written,
) -> Inventory:
    """Gather what Select and Repair left in scratch files, and make the choices that remain."""
    scratch, settings = job.scratch, job.settings
    selection = scratch.get(selected, Selection)
    for part in found.stats:
        selection.stats.merge(part)
    selection.stats.put_in_order()
    findings = Findings(scratch.get_table(selection.findings))

    def load(name: str) -> tuple[RepairedBatch, Table]:
        return (batch := scratch.get(name, RepairedBatch)), scratch.get_table(batch.images)

    tables, inspected, clues = [to_table(ImageRow, ())], [], []
    for batch, table in scratch.folder.each(load, found.repaired):
        add_rows(tables, table)
        inspected.append(batch.inspected)
        clues += batch.clues
        findings.extend(batch.findings)
        selection.log.images += batch.gained.images
        selection.log.objects += batch.gained.objects
    subset = Subset(joined(tables, ("key", "source", "place")), settings, findings, written)
    unused = set(selection.unused_lines)
    if settings.tile:
        unused = subset.exclude(unused)
    if unused:
        message = f"no image is {list_briefly(sorted(unused))}"
        findings.append(codes.EXCLUDE_UNUSED.at("--exclude", message, count=len(unused)))
    if settings.dedupe:
        subset.dedupe()
    if settings.tile and settings.sample and not settings.sample.is_percent:
        subset.sample(settings.sample.allows(0))
    if settings.max_background is not None:
        subset.cap_background(settings.max_background)
    links = distinct_links(scratch.folder.each(scratch.get_table, filter(None, found.links)))
    return Inventory(subset.images, selection, findings, inspected, clues, links)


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
