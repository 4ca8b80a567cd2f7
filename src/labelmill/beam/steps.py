"""The functions that the transforms run. Each hands its work to a plain function."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from labelmill.beam.exchange import SIDE
from labelmill.beam.faults import marking_faults
from labelmill.export.index import IMAGES
from labelmill.export.job import Job
from labelmill.export.plan import make_plan
from labelmill.export.publish import claim_commit, move_files, publish
from labelmill.export.routing import receive_samples, send_samples
from labelmill.export.write_shard import write_shard
from labelmill.export.written import Written
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, list_units, read_unit
from labelmill.formats.sources.folders import Listed
from labelmill.formats.sources.source import Source
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.samples.classes import map_classes, map_declared
from labelmill.samples.contents import Sizes, sizes_in
from labelmill.samples.job import ReadJob
from labelmill.samples.logs import growing_log, store_log
from labelmill.samples.stage import SAMPLES_PER_BATCH, Staged, stage_samples


def with_log(
    element: Any, function: Callable[..., Iterable[object]], job: ReadJob, *more: Any
) -> Iterator[Any]:
    """Run a reading function, and send the URL of its log to a second output."""
    context = ReadContext(job.settings, job.scratch, growing_log())
    with marking_faults():
        yield from function(element, context, *more)
        url = f"{job.scratch.url}/{job.scratch.put(store_log(context.log, job.scratch))}"
    job.progress.add("read", context.log.images)
    _count(images_read=context.log.images, objects_read=context.log.objects)
    _count(**_by_severity(context.log.findings))
    yield beam.pvalue.TaggedOutput(SIDE, url)


def list_mapped(source: Source, context: ReadContext, listed: Listed) -> Iterator[UnitName]:
    yield from list_units(source, context, listed)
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

    def process(self, sample: Sample) -> Iterator[Any]:
        self._samples.append(sample)
        if len(self._samples) >= SAMPLES_PER_BATCH:
            yield self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        if self._samples:
            yield GlobalWindows.windowed_value(self._flush())

    def _flush(self) -> tuple[str, Sizes]:
        samples, self._samples = self._samples, []
        with marking_faults():
            batch = stage_samples(samples, self._job)
            return self._job.scratch.put(batch), sizes_in(batch)


def sizes_to_compare(sizes: Sizes, job: Job) -> bytes:
    """There are none after an earlier export, whose index tells what was read of each image."""
    is_first = not (job.destination.previous and job.destination.previous_folder.size(IMAGES))
    return sizes.shared() if is_first and (job.draws_splits or sizes.has_splits) else b""


def plan(
    _: None, job: Job, staged: list[str], logs: list[str]
) -> tuple[list[str], tuple[int, str]]:
    sequence, plan_name, tasks = make_plan(job, staged, logs)
    return tasks, (sequence, plan_name)


def send(asked: tuple[str, Iterable[bytes]], job: Job) -> Iterator[tuple[int, bytes]]:
    with marking_faults():
        yield from send_samples(*asked, job)


def write_received(shard: tuple[int, Iterable[bytes]], job: Job) -> Written:
    task, staged = receive_samples(shard[1])
    return write(task, job, staged)


def write(task: str, job: Job, staged: Staged | None = None) -> Written:
    written = write_shard(job, task, staged)
    if not written.shards[0].planned.kept:
        total = written.stats.total()
        _count(images_written=total.images, objects_written=total.objects, shards_written=1)
        _count(**{f"findings_{name}": count for name, count in written.severities.items()})
    return written


def claim(planned: tuple[int, str], job: Job, written: list[Written]) -> tuple[list[str], int]:
    """The runner hands over one attempt at each shard, however many it made."""
    # A step must leave its side input as it is, and the commit adds to what it is given.
    return claim_commit(job, *planned, deepcopy(written[0]) if written else Written()), planned[0]


def move(part: str, job: Job) -> str:
    move_files(job, part)
    return part


def finish(sequence: int, job: Job, moved: list[str]) -> str:
    publish(job, sequence)
    return job.destination.url


def _count(**counts: int) -> None:
    for name, count in counts.items():
        beam.metrics.Metrics.counter("labelmill", name).inc(count)


def _by_severity(findings: Iterable[Finding]) -> Counter[str]:
    # Not by code or by class: Dataflow allows a project only 100 counters.
    return Counter(f"findings_{finding.severity}" for finding in findings)
