"""The graph of a check. Transforms only wire."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import msgspec

from labelmill.beam.exchange import GroupBytes, fan_out, list_sources, merge, run, serial
from labelmill.rules.check_job import CheckJob
from labelmill.rules.copies import Key, Keyed, find_alike, find_identical
from labelmill.rules.inspection import Inspected, inspect_batch
from labelmill.rules.reading import list_check_units, parse_unit, select_for_check
from labelmill.rules.verdict import VERDICT, judge


def check_sources(start: Any, job: CheckJob) -> Any:
    as_list = beam.pvalue.AsList
    units, listed = list_sources(
        start,
        job.sources,
        job.scratch,
        lambda known: fan_out(list_check_units, job, known, on=start),
    )
    parsed = units | "SpreadUnits" >> beam.Reshuffle() | "Parse" >> beam.Map(run, parse_unit, job)
    parts = (*listed, parsed) | "Parts" >> beam.Flatten()
    once = start | "Once" >> beam.Create([None])
    selected = once | "Select" >> fan_out(_select, job, as_list(parts), on=start)
    batches = selected.tasks | "SpreadBatches" >> beam.Reshuffle()
    inspected = batches | "Inspect" >> fan_out(_inspect, job)
    by_digest = inspected.tasks | "ByDigest" >> GroupBytes(job.scratch)
    identical = by_digest | "FindIdentical" >> fan_out(_identical, job)
    by_likeness = identical.tasks | "ByLikeness" >> GroupBytes(job.scratch)
    alike = by_likeness | "FindAlike" >> beam.Map(run, _alike, job)
    copies = as_list((identical.side, alike) | "Copies" >> beam.Flatten())
    merged = as_list(inspected.side | "MergeStatistics" >> merge(Inspected))
    judging = beam.Map(run, _judge, job, merged, copies)
    return selected.side | "Judge" >> serial(judging, start)


def _select(_: None, job: CheckJob, parts: list[str]) -> tuple[list[str], str]:
    return select_for_check(job, parts)


def _inspect(name: str, job: CheckJob) -> tuple[list[Keyed], Inspected]:
    keyed, inspected = inspect_batch(name, job)
    return [keyed], inspected


def _identical(bucket: tuple[Key, Iterable[bytes]], job: CheckJob) -> tuple[list[Keyed], str]:
    keyed, copies = find_identical(*bucket, job)
    return [keyed], copies


def _alike(bucket: tuple[Key, Iterable[bytes]], job: CheckJob) -> str:
    return find_alike(*bucket, job)


def _judge(selected: str, job: CheckJob, inspected: list[Inspected], copies: list[str]) -> None:
    verdict = judge(job, selected, inspected[0] if inspected else Inspected(), copies)
    job.scratch.folder.write(VERDICT, msgspec.msgpack.encode(verdict))
