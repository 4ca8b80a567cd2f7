"""The functions that the transforms run. Each hands its work to a plain function."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from labelmill.beam.faults import marking_faults
from labelmill.export.job import Job, Progress
from labelmill.export.plan import make_plan
from labelmill.export.publish import publish
from labelmill.export.stage import SAMPLES_PER_BATCH, stage_samples
from labelmill.export.write_shard import Attempt, write_shard
from labelmill.formats.base import ReadContext
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample
from labelmill.settings.options import Settings
from labelmill.storage.scratch import Scratch

NOTES, TASKS = "notes", "tasks"


def with_notes(
    element: Any,
    function: Callable[[Any, ReadContext], Iterable[object]],
    settings: Settings,
    scratch: Scratch,
    progress: Progress,
) -> Iterator[Any]:
    """Run a reading function, and send the URL of its notes to a second output."""
    context = ReadContext(settings, scratch, ReadLog())
    with marking_faults():
        yield from function(element, context)
        url = f"{scratch.url}/{scratch.put(context.log)}"
    progress.add("read", context.log.images)
    _count(images_read=context.log.images, objects_read=context.log.objects)
    _count(**_by_severity(context.log.findings))
    yield beam.pvalue.TaggedOutput(NOTES, url)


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


def plan(_: None, job: Job, staged: list[str], log: list[str]) -> Iterator[Any]:
    with marking_faults():
        sequence, plan_name, tasks = make_plan(job, staged, log)
    yield sequence, plan_name
    for task in tasks:
        yield beam.pvalue.TaggedOutput(TASKS, task)


def write(task: str, job: Job) -> tuple[str, str]:
    with marking_faults():
        attempt, receipt = write_shard(job, task)
    rows = receipt.rows
    objects = sum(count for row in rows for count in row.classes.values())
    _count(
        images_written=sum(row.written for row in rows), objects_written=objects, shards_written=1
    )
    _count(**_by_severity([finding for row in rows for finding in row.findings]))
    return attempt.shard, attempt.stem


def commit(planned: tuple[int, str], job: Job, written: list[tuple[str, str]]) -> str:
    """The runner hands over one attempt at each shard, however many it made."""
    with marking_faults():
        publish(job, *planned, list(map(Attempt._make, written)))
    return job.output


def _count(**counts: int) -> None:
    for name, count in counts.items():
        beam.metrics.Metrics.counter("labelmill", name).inc(count)


def _by_severity(findings: Iterable[Finding]) -> Counter[str]:
    # Not by code or by class: Dataflow allows a project only 100 counters.
    return Counter(f"findings_{finding.severity}" for finding in findings)
