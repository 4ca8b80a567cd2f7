"""A check's Parse step. It reads as convert does, and applies the rules for one record."""

from collections.abc import Iterator

from labelmill.formats.base import ReadContext
from labelmill.formats.own_options import samples_of
from labelmill.formats.reading import UnitName, counted, read_unit
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample
from labelmill.model.trainer import RecordLayout
from labelmill.rules.check_job import CheckJob
from labelmill.rules.records import CheckedRecordFile
from labelmill.samples.notes import Notes


def parse_for_check(unit: UnitName, job: CheckJob, notes: Notes) -> Iterator[Sample]:
    context = job.read_context(notes.log)
    if unit[0] == "tfrecord":
        records = job.scratch.get(unit[1], RecordUnit)

        def read(own: ReadContext) -> Iterator[Sample]:
            file = CheckedRecordFile(records, own, job, notes.stats)
            yield from file.samples()
            notes.own_findings += file.findings

        yield from counted(samples_of(records.source, context, read), notes.log)
        return
    notes.stats.done.add("annotations")
    mapping = job.spec.mapping if _validates_on_folders(job) else None
    for sample in read_unit(unit, context):
        yield _as_mapped(sample, mapping, notes.log) if mapping else sample


def _validates_on_folders(job: CheckJob) -> bool:
    has_records = (job.exports and job.spec.train) or any(
        source.format == "tfrecord" for source in job.sources
    )
    return bool(job.trainer.layout is RecordLayout.FRAME_IMAGE and has_records)


def _as_mapped(sample: Sample, mapping: dict[str, str], log: ReadLog) -> Sample:
    """The records went through the mapping at conversion, and the folders do in training."""
    named = ((item, mapping.get(item.name.lower())) for item in sample.objects)
    objects = tuple(item.replace(name=name.lower()) for item, name in named if name)
    log.objects -= len(sample.objects) - len(objects)
    return sample.replace(objects=objects)
