"""The graph of a check: List -> Inspect -> Judge. Only names of scratch files are shuffled."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import msgspec

from labelmill.beam.faults import marking_faults
from labelmill.checks.inspection import inspect_unit, list_check_units
from labelmill.checks.job import CheckJob
from labelmill.checks.verdict import VERDICT, judge
from labelmill.formats.reading import UnitName
from labelmill.sources.source import Source

_SURVEYS = "surveys"


def check_sources(start: Any, job: CheckJob) -> Any:
    listing = beam.FlatMap(_list, job).with_outputs(_SURVEYS, main="units")
    listed = start | "Sources" >> beam.Create(job.sources) | "List" >> listing
    inspected = (
        listed.units | "SpreadUnits" >> beam.Reshuffle() | "Inspect" >> beam.Map(_inspect, job)
    )
    surveys = (listed.surveys, inspected) | "Surveys" >> beam.Flatten()
    once = start | "Once" >> beam.Create([None])
    return once | "Judge" >> beam.Map(_judge, job, beam.pvalue.AsList(surveys))


def _list(source: Source, job: CheckJob) -> Iterator[Any]:
    with marking_faults():
        units, stats = list_check_units(source, job)
    yield from units
    yield beam.pvalue.TaggedOutput(_SURVEYS, stats)


def _inspect(unit: UnitName, job: CheckJob) -> str:
    with marking_faults():
        return inspect_unit(unit, job)


def _judge(_: None, job: CheckJob, surveys: list[str]) -> str:
    with marking_faults():
        job.scratch.folder.write(VERDICT, msgspec.msgpack.encode(judge(job, surveys)))
    return VERDICT
