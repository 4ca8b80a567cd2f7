"""Ways to share work among workers, and to bring together what they made."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, Self

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from msgspec import msgpack

from labelmill.beam.faults import marking_faults
from labelmill.formats.reading import MATCHING, UnitName
from labelmill.formats.sources.folders import divide_roots, list_folders
from labelmill.formats.sources.label_folders import match_task, matched_source
from labelmill.formats.sources.source import Source
from labelmill.samples import slots
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import release_memory

# These hold a whole shuffle in the launcher's memory, at five times its size.
_IN_ONE_PLACE = {"LocalRunner", "FnApiRunner", "SwitchingDirectRunner", "BundleBasedDirectRunner"}
# Enough to list, plan and judge ten million images. docs/runners.md has the estimate.
_SERIAL_RAM = "8GB"
SIDE = "side"
# The launcher holds each shuffled element, so the slots of one file travel in at most so many.
_PARCELS = 32
_Key = tuple[int, ...]
_decode_parcel = msgpack.Decoder(tuple[str, list[tuple[_Key, int, int]]]).decode


class Mergeable(Protocol):
    def merge(self, other: Self) -> None: ...


def is_on_cluster(pipeline: Any) -> bool:
    return type(pipeline.runner).__name__ not in _IN_ONE_PLACE


def serial(step: Any, pipeline: Any) -> Any:
    """Ask for a larger worker. Other runners ignore the hint, but start processes for it."""
    is_heeded = type(pipeline.runner).__name__ == "DataflowRunner"
    # A hint turns on Dataflow's right fitting, which does not support FlexRS.
    if is_heeded and not pipeline.options.view_as(GoogleCloudOptions).flexrs_goal:
        return step.with_resource_hints(min_ram=_SERIAL_RAM)
    return step


def fan_out(function: object, *more: Any, on: Any = None) -> Any:
    """Run a function that returns a list, as `.tasks`, and one more value, as `.side`.

    `on` is the pipeline, if the step is a serial one.
    """
    step = beam.FlatMap(_fan_out, run_large if on else run, function, *more)
    return (serial(step, on) if on else step).with_outputs(SIDE, main="tasks")


class Spread(beam.PTransform):
    """Share the elements among the workers."""

    def expand(self, elements: Any) -> Any:
        if is_on_cluster(elements.pipeline):
            return elements | beam.Reshuffle()
        # Reshuffle also keeps timestamps, in three more steps that each slow the start.
        return elements | beam.Map(_with_own_key) | beam.GroupByKey() | beam.FlatMap(_values)


def _with_own_key(element: object) -> tuple[bytes, object]:
    return os.urandom(8), element


def _values(group: tuple[object, Iterable[object]]) -> Iterable[object]:
    return group[1]


def run(element: object, function: Callable[..., Any], *more: Any) -> Any:
    with marking_faults():
        return function(element, *more)


def run_large(element: object, function: Callable[..., Any], *more: Any) -> Any:
    """Give the memory back afterwards. A step with many small tasks would only ask for it again."""
    result = run(element, function, *more)
    release_memory()
    return result


def _fan_out(element: object, call: Callable[..., Any], *more: Any) -> Iterator[Any]:
    tasks, side = call(element, *more)
    yield from tasks
    yield beam.pvalue.TaggedOutput(SIDE, side)


def list_sources(
    start: Any, sources: Sequence[Source], scratch: Scratch, step: Callable[[Any], Any]
) -> tuple[Any, list[Any]]:
    """Returns the units, and the side outputs of `step`, which is given what others have listed.

    On one machine, a single worker lists and matches as quickly as several.
    """
    is_spread = is_on_cluster(getattr(start, "pipeline", start))
    folders = _list_by_folder(start, sources, scratch) if is_spread else ()
    first = start | "Sources" >> beam.Create(sources) | "List" >> step(folders)
    if not is_spread:
        return first.tasks, [first[SIDE]]
    units, matching = first.tasks | "Matching" >> beam.Partition(_is_matching, 2)
    tasks = matching | "MatchTasks" >> beam.Values() | "SpreadMatching" >> beam.Reshuffle()
    second = (
        tasks
        | "MatchImages" >> beam.Map(run_large, match_task, scratch)
        | "BySource" >> beam.GroupByKey()
        | "MatchedSources" >> beam.Map(matched_source)
        | "ListMatched" >> step(folders)
    )
    return (units, second.tasks) | "Units" >> beam.Flatten(), [first[SIDE], second[SIDE]]


def _is_matching(unit: UnitName, _: int) -> int:
    return int(unit[0] == MATCHING)


def _list_by_folder(start: Any, sources: Sequence[Source], scratch: Scratch) -> Any:
    roots = start | "Roots" >> beam.Create([list(sources)])
    divided = roots | "FindFolders" >> fan_out(divide_roots, scratch)
    folders = divided.tasks | "SpreadFolders" >> beam.Reshuffle()
    listed = folders | "ListFolders" >> beam.Map(run_large, list_folders, scratch)
    parts = (divided.side, listed) | "Listings" >> beam.Flatten()
    return beam.pvalue.AsList(parts | "Listed" >> beam.FlatMap(_each))


def merge(empty: Callable[[], Any]) -> Any:
    """Merge all the parts into one, or give nothing if there are none."""
    return beam.CombineGlobally(_Merge(empty)).without_defaults()


class _Merge(beam.CombineFn):
    def __init__(self, empty: Callable[[], Mergeable]) -> None:
        self._empty = empty

    def create_accumulator(self) -> Mergeable:
        return self._empty()

    def add_input(self, accumulator: Mergeable, part: Mergeable) -> Mergeable:
        accumulator.merge(part)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Mergeable]) -> Mergeable:
        total = self._empty()
        for part in accumulators:
            total.merge(part)
        return total

    def extract_output(self, accumulator: Mergeable) -> Mergeable:
        return accumulator


class GroupBytes(beam.PTransform):
    """From lists of keys with bytes, to each key with all its bytes.

    On one machine the bytes wait in scratch files, and only their slots are shuffled.
    """

    def __init__(self, scratch: Scratch) -> None:
        super().__init__()
        self._scratch = scratch

    def expand(self, lists: Any) -> Any:
        if is_on_cluster(lists.pipeline):
            return lists | beam.FlatMap(_each) | beam.GroupByKey()
        places = lists | "Store" >> beam.FlatMap(run, _store, self._scratch) | beam.GroupByKey()
        return places | "Load" >> beam.FlatMap(_load, self._scratch)


def _each(items: Any) -> Any:
    return items


def _store(pairs: list[tuple[_Key, bytes]], scratch: Scratch) -> list[tuple[int, bytes]]:
    stored = slots.store([data for _, data in pairs], scratch) if pairs else []
    parcels = defaultdict(list)
    for (key, _), slot in zip(pairs, stored, strict=True):
        parcels[zlib.crc32(repr(key).encode()) % _PARCELS].append((key, slot.start, slot.end))
    return [(n, msgpack.encode((stored[0].batch, spans))) for n, spans in parcels.items()]


def _load(group: tuple[int, Iterable[bytes]], scratch: Scratch) -> Iterator[Any]:
    by_key = defaultdict(list)
    for file, spans in map(_decode_parcel, group[1]):
        for key, start, end in spans:
            by_key[key].append(slots.Slot(file, start, end))
    for key, own in by_key.items():
        with marking_faults():
            loaded = list(slots.load(bytes, own, scratch))
        yield key, loaded
