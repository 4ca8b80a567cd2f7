"""A check's List, Parse and Select steps. They call what convert's do, and add to it."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, structs

from labelmill.checks.copies import IMAGES_PER_BUCKET
from labelmill.checks.exports import list_export_units, verify_files
from labelmill.checks.inspection import InspectTask
from labelmill.checks.job import CheckJob
from labelmill.checks.records import CheckedRecordFile
from labelmill.checks.severity import as_it_stands
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, counted, list_units, read_unit
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.trainer import RecordLayout
from labelmill.rules.statistics import Statistics
from labelmill.samples.select import choose_classes, label_policy, select_samples
from labelmill.samples.stage import stage_all
from labelmill.sources.folders import Listed
from labelmill.sources.source import Source
from labelmill.storage.spill import Taken

_MANIFEST_UNIT = "manifest"


class Parsed(Struct):
    """What listing a source, or parsing a unit, gave."""

    log: ReadLog
    stats: Statistics
    findings: list[Finding] = []
    """Those that only a check gives."""
    staged: list[str] = []


def list_check_units(
    source: Source, job: CheckJob, listed: Listed = ()
) -> tuple[list[UnitName], str]:
    parsed = Parsed(ReadLog(), Statistics())
    units = list(
        list_units(source, ReadContext(job.settings, job.scratch, parsed.log, True), listed)
    )
    if source.root in job.exports and not source.only:
        units += [(_MANIFEST_UNIT, n) for n in list_export_units(source, job, parsed.findings)]
    return units, job.scratch.put(parsed)


def parse_unit(unit: UnitName, job: CheckJob) -> str:
    parsed = Parsed(ReadLog(), Statistics())
    context = ReadContext(job.settings, job.scratch, parsed.log, True)
    samples: Iterable[Sample] = ()
    if unit[0] == _MANIFEST_UNIT:
        parsed.findings = verify_files(unit[1], job)
        parsed.stats.done.add("manifest")
    elif unit[0] == "tfrecord":
        file = CheckedRecordFile(job.scratch.get(unit[1], RecordUnit), context, job, parsed.stats)
        samples = counted(file.samples(), parsed.log)
        parsed.findings = file.findings
    else:
        samples = read_unit(unit, context)
        parsed.stats.done.add("annotations")
        if _validates_on_folders(job):
            samples = (_as_mapped(sample, job.spec.mapping or {}, parsed.log) for sample in samples)
    parsed.staged = stage_all(samples, job)
    return job.scratch.put(parsed)


def _validates_on_folders(job: CheckJob) -> bool:
    has_records = (job.exports and job.spec.train) or any(
        source.format == "tfrecord" for source in job.sources
    )
    return bool(job.trainer.layout is RecordLayout.FRAME_IMAGE and job.spec.mapping and has_records)


def _as_mapped(sample: Sample, mapping: dict[str, str], log: ReadLog) -> Sample:
    """The records went through the mapping at conversion, and the folders do in training."""
    named = ((item, mapping.get(item.name.lower())) for item in sample.objects)
    objects = tuple(structs.replace(item, name=name.lower()) for item, name in named if name)
    log.objects -= len(sample.objects) - len(objects)
    return structs.replace(sample, objects=objects)


def select_for_check(job: CheckJob, names: Iterable[str]) -> tuple[list[str], str]:
    """Returns the scratch names of the tasks for Inspect, and of all that was parsed, merged."""
    parts = list(job.scratch.folder.each(lambda name: job.scratch.get(name, Parsed), names))
    staged = [name for part in parts for name in part.staged]
    selection = select_samples(job, staged, (part.log for part in parts))
    choose_classes(job, selection)
    policy, merged = label_policy(job, selection), Parsed(selection.log, Statistics())
    by_file: dict[str, Parsed] = {}
    for part in parts:
        merged.stats.merge(part.stats)
        merged.findings += part.findings
        by_file |= {file.where: part for file in part.stats.files}

    def layout_at(place: Place) -> RecordLayout | None:
        layouts = by_file[place.file].stats.layouts if place.file in by_file else ()
        return min(layouts, key=list(RecordLayout).index, default=None)

    log = selection.log
    log.findings = [as_it_stands(each, job, layout_at(each.place)) for each in log.findings]
    batches, tasks = defaultdict[str, "array[int]"](lambda: array("q")), []
    for position, summary in enumerate(selection.summaries):
        batches[summary.slot.file].append(position)
    buckets = -(-len(selection.summaries) // IMAGES_PER_BUCKET)
    for members in (list(Taken(selection.summaries, each)) for each in batches.values()):
        place, places = members[0].place, {summary.place for summary in members if job.examples}
        own = by_file.get(place.file) or Parsed(ReadLog(), Statistics())
        earlier = [finding for finding in own.findings if finding.place in places]
        slots, used_tensorflow = [summary.slot for summary in members], own.stats.did("tensorflow")
        task = InspectTask(slots, policy, layout_at(place), used_tensorflow, earlier, buckets)
        tasks.append(job.scratch.put(task))
    return tasks, job.scratch.put(merged)
