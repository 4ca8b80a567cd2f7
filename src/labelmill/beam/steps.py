"""The functions that the transforms run. Each hands its work to a plain function."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from labelmill.beam.faults import marking_faults
from labelmill.export.job import Job
from labelmill.export.plan import make_plan
from labelmill.export.publish import publish
from labelmill.export.write_shard import Attempt, write_shard
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, list_units, read_unit
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample
from labelmill.samples.classes import map_classes, map_declared
from labelmill.samples.job import ReadJob
from labelmill.samples.stage import SAMPLES_PER_BATCH, stage_samples
from labelmill.sources.source import Source

LOGS, TASKS = "logs", "tasks"


def with_log(
    element: Any, function: Callable[[Any, ReadContext], Iterable[object]], job: ReadJob
) -> Iterator[Any]:
    """Run a reading function, and send the URL of its log to a second output."""
    context = ReadContext(job.settings, job.scratch, ReadLog())
    with marking_faults():
        yield from function(element, context)
        url = f"{job.scratch.url}/{job.scratch.put(context.log)}"
    job.progress.add("read", context.log.images)
    _count(images_read=context.log.images, objects_read=context.log.objects)
    _count(**_by_severity(context.log.findings))
    yield beam.pvalue.TaggedOutput(LOGS, url)


def list_mapped(source: Source, context: ReadContext) -> Iterator[UnitName]:
    yield from list_units(source, context)
    map_declared(context.log, context.settings)


def parse_mapped(unit: UnitName, context: ReadContext) -> Iterator[Sample]:
    """For a pipeline of the user's own, whose steps should see the classes as they asked."""
    for sample in read_unit(unit, context):
        if mapped := map_classes(sample, context.settings, context.log.findings):
            yield mapped
    map_declared(context.log, context.settings)


class StageSamples(beam.DoFn):
    def __init__(self, job: Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._samples: list[Sample] = []

    def process(self, sample: Sample) -> Iterator[str]:
        self._samples.append(sample)
        if len(self._samples) >= SAMPLES_PER_BATCH:
            yield self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        if self._samples:
            yield GlobalWindows.windowed_value(self._flush())

    def _flush(self) -> str:
        samples, self._samples = self._samples, []
        with marking_faults():
            return stage_samples(samples, self._job)


def plan(_: None, job: Job, staged: list[str], logs: list[str]) -> Iterator[Any]:
    with marking_faults():
        sequence, plan_name, tasks = make_plan(job, staged, logs)
    yield sequence, plan_name
    for task in tasks:
        yield beam.pvalue.TaggedOutput(TASKS, task)


def write(task: str, job: Job) -> tuple[str, str]:
    with marking_faults():
        attempt, result = write_shard(job, task)
    rows = result.rows
    objects = sum(count for row in rows for count in row.classes.values())
    _count(images_written=sum(row.written for row in rows), objects_written=objects)
    _count(shards_written=1)
    _count(**_by_severity([finding for row in rows for finding in row.findings]))
    return attempt.shard, attempt.stem


def commit(planned: tuple[int, str], job: Job, written: list[tuple[str, str]]) -> str:
    """The runner hands over one attempt at each shard, however many it made."""
    with marking_faults():
        publish(job, *planned, list(map(Attempt._make, written)))
    return job.destination.url


def _count(**counts: int) -> None:
    for name, count in counts.items():
        beam.metrics.Metrics.counter("labelmill", name).inc(count)


def _by_severity(findings: Iterable[Finding]) -> Counter[str]:
    # Not by code or by class: Dataflow allows a project only 100 counters.
    return Counter(f"findings_{finding.severity}" for finding in findings)
