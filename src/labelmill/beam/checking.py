"""The graph of a check: List -> Parse -> Select -> Inspect -> Judge."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import msgspec

from labelmill.beam.faults import marking_faults
from labelmill.checks.inspection import inspect_batch
from labelmill.checks.job import CheckJob
from labelmill.checks.reading import list_check_units, parse_unit, select_for_check
from labelmill.checks.verdict import VERDICT, judge

_SIDE = "side"


def check_sources(start: Any, job: CheckJob) -> Any:
    def fan_out(function: object, *more: object) -> Any:
        return beam.FlatMap(_fan_out, function, job, *more).with_outputs(_SIDE, main="tasks")

    as_list = beam.pvalue.AsList
    listed = start | "Sources" >> beam.Create(job.sources) | "List" >> fan_out(list_check_units)
    units = listed.tasks | "SpreadUnits" >> beam.Reshuffle()
    parsed = units | "Parse" >> beam.Map(_run, parse_unit, job)
    parts = (listed.side, parsed) | "Parts" >> beam.Flatten()
    selected = start | "Once" >> beam.Create([None]) | "Select" >> fan_out(_select, as_list(parts))
    batches = selected.tasks | "SpreadBatches" >> beam.Reshuffle()
    inspected = batches | "Inspect" >> beam.Map(_run, inspect_batch, job)
    return selected.side | "Judge" >> beam.Map(_run, _judge, job, as_list(inspected))


def _run(element: object, function: Callable[..., Any], *more: object) -> Any:
    with marking_faults():
        return function(element, *more)


def _fan_out(element: object, function: Callable[..., Any], *more: object) -> Iterator[Any]:
    tasks, side = _run(element, function, *more)
    yield from tasks
    yield beam.pvalue.TaggedOutput(_SIDE, side)


def _select(_: None, job: CheckJob, parts: list[str]) -> tuple[list[str], str]:
    return select_for_check(job, parts)


def _judge(selected: str, job: CheckJob, inspected: list[str]) -> None:
    job.scratch.folder.write(VERDICT, msgspec.msgpack.encode(judge(job, selected, inspected)))
