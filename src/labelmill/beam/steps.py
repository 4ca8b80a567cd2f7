"""The functions that the transforms run. Each hands its work to a plain function."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.transforms.window import GlobalWindows

from labelmill.beam.exchange import SIDE
from labelmill.beam.faults import marking_faults
from labelmill.export.job import Job
from labelmill.export.plan import make_plan, select_for_export
from labelmill.export.publish import claim_commit, move_files, publish
from labelmill.export.routing import receive_samples, send_samples
from labelmill.export.write_shard import FinishedShard, write_shard
from labelmill.formats.reading import UnitName, list_units, read_unit
from labelmill.formats.sources.folders import Listed
from labelmill.formats.sources.source import Source
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.rules import verdict
from labelmill.rules.check_job import CheckJob
from labelmill.samples import stage
from labelmill.samples.classes import map_classes, map_declared
from labelmill.samples.inspect import InspectedBatch, sizes_in
from labelmill.samples.inventory import Gathered
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Notes
from labelmill.samples.repair import repair_batch
from labelmill.samples.select import History, select_images
from labelmill.samples.slots import Encoded
from labelmill.samples.statistics import Statistics
from labelmill.storage.roots import split_url
from labelmill.storage.scratch import Scratch


def with_notes(
    element: Any, function: Callable[..., Iterable[object]], job: ReadJob, *more: Any
) -> Iterator[Any]:
    """Run a reading function, and send the URL of its notes to a second output."""
    log = (notes := Notes()).log
    with marking_faults():
        yield from function(element, job, notes, *more)
        url = f"{job.scratch.url}/{job.scratch.put(notes)}"
    job.progress.add(log.images)
    _count(log.findings, images_read=log.images, objects_read=log.objects)
    yield beam.pvalue.TaggedOutput(SIDE, url)


def list_source(source: Source, job: ReadJob, notes: Notes, listed: Listed) -> Iterator[UnitName]:
    return list_units(source, job.read_context(notes.log), listed)


def parse_unit(unit: UnitName, job: ReadJob, notes: Notes) -> Iterator[Sample]:
    return read_unit(unit, job.read_context(notes.log))


def list_mapped(source: Source, job: ReadJob, notes: Notes, listed: Listed) -> Iterator[UnitName]:
    yield from list_source(source, job, notes, listed)
    map_declared(notes.log, job.settings)


def parse_mapped(unit: UnitName, job: ReadJob, notes: Notes) -> Iterator[Sample]:
    """The steps of a user's own pipeline should see the classes as the user asked."""
    for sample in parse_unit(unit, job, notes):
        if mapped := map_classes(sample, job.settings, notes.log.findings):
            yield mapped
    map_declared(notes.log, job.settings)


class StageSamples(beam.DoFn):
    def __init__(self, job: ReadJob) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._samples: list[Sample] = []

    def process(self, sample: Sample) -> Iterator[Any]:
        self._samples.append(sample)
        if len(self._samples) >= stage.SAMPLES_PER_BATCH:
            yield self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        if self._samples:
            yield GlobalWindows.windowed_value(self._flush())

    def _flush(self) -> str:
        samples, self._samples = self._samples, []
        with marking_faults():
            return stage.stage_samples(samples, self._job)


def select(_: None, job: ReadJob, staged: list[str], urls: list[str]) -> tuple[list[str], str]:
    def load(url: str) -> Notes:
        # A reader in a user's own pipeline has a scratch folder of its own.
        folder, name = split_url(url)
        return Scratch(job.storage, folder).get(name, Notes)

    notes = job.scratch.folder.each(load, urls)
    if isinstance(job, Job):
        return select_for_export(job, staged, notes)
    return select_images(job, staged, notes, History())


def repair(
    batch: InspectedBatch, job: ReadJob, everything: Iterable[InspectedBatch]
) -> tuple[list[object], tuple[str, Statistics]]:
    repaired, stats, signatures = repair_batch(batch, job, is_mixed=len(sizes_in(everything)) > 1)
    _count(repaired.findings, images_inspected=batch.opened)
    return [signatures], (job.scratch.put(repaired), stats)


def judge(selected: str, job: CheckJob, *gathered: Any) -> None:
    result = verdict.judge(job, selected, Gathered(*gathered))
    job.scratch.folder.write(verdict.VERDICT, msgspec.msgpack.encode(result))


def plan(selected: str, job: Job, *gathered: Any) -> tuple[list[str], tuple[int, str]]:
    return make_plan(job, selected, Gathered(*gathered))


def send(asked: tuple[str, Iterable[bytes]], job: Job) -> Iterator[tuple[int, bytes]]:
    with marking_faults():
        yield from send_samples(*asked, job)


def write_received(shard: tuple[int, Iterable[bytes]], job: Job) -> FinishedShard:
    task, encoded = receive_samples(shard[1])
    return write(task, job, encoded)


def write(task: str, job: Job, encoded: Encoded | None = None) -> FinishedShard:
    shard = write_shard(job, task, encoded)
    if not (planned := shard.planned).kept:
        _count((), images_written=planned.images, objects_written=planned.objects, shards_written=1)
    return shard


def claim(planned: tuple[int, str], job: Job, shards: list[FinishedShard]) -> tuple[list[str], int]:
    """The runner hands over one attempt at each shard, however many it made."""
    return claim_commit(job, *planned, shards), planned[0]


def move(part: str, job: Job) -> str:
    move_files(job, part)
    return part


def finish(sequence: int, job: Job, moved: list[str]) -> str:
    publish(job, sequence)
    return job.destination.url


def _count(findings: Iterable[Finding], **counts: int) -> None:
    # Findings are not counted by code or by class: Dataflow allows a project only 100 counters.
    by_severity = Counter(f"findings_{finding.severity}" for finding in findings)
    for name, count in (counts | by_severity).items():
        beam.metrics.Metrics.counter("labelmill", name).inc(count)
