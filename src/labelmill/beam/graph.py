"""The one graph. Transforms only wire.

List -> Parse -> Stage -> Select -> Inspect -> Repair -> Compare -> Plan -> Write -> Commit
A check runs the same steps, and ends with Judge in place of Plan.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsList

from labelmill.beam import steps
from labelmill.beam.exchange import (
    SIDE,
    GroupBytes,
    Spread,
    fan_out,
    is_on_cluster,
    list_sources,
    merge,
    run,
    run_large,
    serial,
)
from labelmill.export.job import Job
from labelmill.export.routing import ask_for_samples
from labelmill.export.verify import list_with_exports, parse_with_exports
from labelmill.formats.sources.source import Source
from labelmill.rules.check_job import CheckJob
from labelmill.samples.inspect import inspect_batch
from labelmill.samples.job import ReadJob
from labelmill.samples.near_duplicates import compare_bucket
from labelmill.samples.statistics import Statistics


class Dataset(NamedTuple):
    samples: Any
    """A PCollection of Sample. From ReadDataset, sizes are true and coordinates are pixels."""
    notes: Any
    """What the readers found and counted, for WriteDataset."""


def read_sources(
    start: Any,
    sources: Sequence[Source],
    job: ReadJob,
    list_source: Callable[..., object] = steps.list_source,
    parse_unit: Callable[..., object] = steps.parse_unit,
) -> Dataset:
    def listing(folders: Any) -> Any:
        step = beam.FlatMap(steps.with_notes, list_source, job, folders)
        return serial(step, getattr(start, "pipeline", start)).with_outputs(SIDE, main="tasks")

    units, notes = list_sources(start, sources, job.scratch, listing)
    parsing = beam.FlatMap(steps.with_notes, parse_unit, job).with_outputs(SIDE, main="samples")
    read = units | "SpreadUnits" >> Spread() | "Parse" >> parsing
    return Dataset(read.samples, (*notes, read[SIDE]) | "Notes" >> beam.Flatten())


def check_sources(pipeline: Any, job: CheckJob) -> Any:
    dataset = read_sources(pipeline, job.sources, job, list_with_exports, parse_with_exports)
    selected, repaired = _inspect_and_repair(dataset, job)
    return selected | "Judge" >> serial(beam.Map(run_large, steps.judge, job, *repaired), pipeline)


def write_dataset(dataset: Dataset, job: Job) -> Any:
    pipeline = dataset.samples.pipeline
    selected, repaired = _inspect_and_repair(dataset, job)
    planned = selected | "Plan" >> fan_out(steps.plan, job, *repaired, on=pipeline)
    shards = AsList(_write_shards(planned.tasks, job))
    claimed = planned.side | "Commit" >> fan_out(steps.claim, job, shards, on=pipeline)
    parts = claimed.tasks | "SpreadMoves" >> Spread()
    moved = parts | "MoveFiles" >> beam.Map(run, steps.move, job)
    return claimed.side | "Publish" >> beam.Map(run, steps.finish, job, AsList(moved))


def _inspect_and_repair(dataset: Dataset, job: ReadJob) -> tuple[Any, tuple[Any, ...]]:
    """Returns the selection, and side inputs with the fields of a Gathered."""
    pipeline = dataset.samples.pipeline
    staged = dataset.samples | "Stage" >> beam.ParDo(steps.StageSamples(job))
    selecting = fan_out(steps.select, job, AsList(staged), AsList(dataset.notes), on=pipeline)
    selected = pipeline | "Once" >> beam.Create([None]) | "Select" >> selecting
    tasks = selected.tasks | "SpreadBatches" >> Spread()
    inspected = tasks | "Inspect" >> beam.Map(run, inspect_batch, job)
    # Repair waits for the whole of Inspect only if it has to.
    everything = AsList(inspected) if job.needs_one_size else ()
    repaired = inspected | "Repair" >> fan_out(steps.repair, job, everything)
    batches = repaired.side | "Batches" >> beam.Keys()
    stats = repaired.side | "Statistics" >> beam.Values() | "MergeStatistics" >> merge(Statistics)
    buckets = repaired.tasks | "ByBucket" >> GroupBytes(job.scratch)
    links = buckets | "Compare" >> beam.Map(run_large, compare_bucket, job)
    return selected.side, (AsList(batches), AsList(stats), AsList(links))


def _write_shards(tasks: Any, job: Job) -> Any:
    tasks = tasks | "SpreadShards" >> Spread()
    if not is_on_cluster(tasks.pipeline):
        return tasks | "Write" >> beam.Map(run_large, steps.write, job)
    asked = tasks | "AskForSamples" >> fan_out(ask_for_samples, job)
    sent = (
        asked.tasks | "ByFile" >> beam.GroupByKey() | "SendSamples" >> beam.FlatMap(steps.send, job)
    )
    shards = (sent, asked.side) | "Samples" >> beam.Flatten() | "ByShard" >> beam.GroupByKey()
    return shards | "Write" >> beam.Map(run_large, steps.write_received, job)
