"""A check's List, Parse and Select steps. They call what convert's do, and add to it."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, structs

from labelmill.export.verify import list_export_units, verify_files
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, counted, list_units, read_unit
from labelmill.formats.sources.folders import Listed
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.trainer import RecordLayout
from labelmill.rules.check_job import CheckJob
from labelmill.rules.copies import IMAGES_PER_BUCKET
from labelmill.rules.inspection import InspectTask
from labelmill.rules.records import CheckedRecordFile
from labelmill.rules.severity import as_it_stands
from labelmill.rules.statistics import Statistics
from labelmill.samples.logs import StoredLog, growing_log, load_log, store_log
from labelmill.samples.select import choose_classes, label_policy, select_samples
from labelmill.samples.stage import stage_all
from labelmill.storage.blocks import load_blocks, store_blocks
from labelmill.storage.spill import Taken, spilling

_MANIFEST_UNIT = "manifest"


class Parsed(Struct):
    """What listing a source, or parsing a unit, gave."""

    log: StoredLog
    stats: Statistics
    findings: list[str]
    """The scratch files that hold those that only a check gives."""
    staged: list[str] = []


def list_check_units(
    source: Source, job: CheckJob, listed: Listed = ()
) -> tuple[list[UnitName], str]:
    context, findings = ReadContext(job.settings, job.scratch, growing_log(), True), list[Finding]()
    units = list(list_units(source, context, listed))
    if source.root in job.exports and not (source.only or source.matched):
        units += [(_MANIFEST_UNIT, name) for name in list_export_units(source, job, findings)]
    return units, _stored(job, context.log, Statistics(), findings, [])


def parse_unit(unit: UnitName, job: CheckJob) -> str:
    log, stats, findings = growing_log(), Statistics(), list[Finding]()
    context = ReadContext(job.settings, job.scratch, log, True)
    samples: Iterable[Sample] = ()
    if unit[0] == _MANIFEST_UNIT:
        findings = verify_files(unit[1], job)
        stats.done.add("manifest")
    elif unit[0] == "tfrecord":
        file = CheckedRecordFile(job.scratch.get(unit[1], RecordUnit), context, job, stats)
        samples, findings = counted(file.samples(), log), file.findings
    else:
        samples = read_unit(unit, context)
        stats.done.add("annotations")
        if _validates_on_folders(job):
            samples = (_as_mapped(sample, job.spec.mapping or {}, log) for sample in samples)
    return _stored(job, log, stats, findings, stage_all(samples, job))


def _stored(
    job: CheckJob, log: ReadLog, stats: Statistics, findings: list[Finding], staged: list[str]
) -> str:
    scratch = job.scratch
    return scratch.put(
        Parsed(store_log(log, scratch), stats, store_blocks(findings, scratch), staged)
    )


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
    scratch, stats, own_findings = job.scratch, Statistics(), list[str]()
    staged, by_file = list[str](), dict[str, tuple[Statistics, list[str]]]()
    log = growing_log()
    for part in scratch.folder.each(lambda name: scratch.get(name, Parsed), names):
        log.extend(load_log(part.log, scratch))
        stats.merge(part.stats)
        staged += part.staged
        own_findings += part.findings
        by_file |= {file.where: (part.stats, part.findings) for file in part.stats.files}
    selection = select_samples(job, staged, [log])
    choose_classes(job, selection)
    policy = label_policy(job, selection)

    def layout_at(place: Place) -> RecordLayout | None:
        layouts = by_file[place.file][0].layouts if place.file in by_file else ()
        return min(layouts, key=list(RecordLayout).index, default=None)

    log = selection.log
    log.findings = spilling(
        Finding, (as_it_stands(f, job, layout_at(f.place)) for f in log.findings)
    )
    batches, tasks = defaultdict[str, "array[int]"](lambda: array("q")), []
    for position, summary in enumerate(selection.summaries):
        batches[summary.slot.file].append(position)
    buckets = -(-len(selection.summaries) // IMAGES_PER_BUCKET)
    for members in (list(Taken(selection.summaries, each)) for each in batches.values()):
        place, places = members[0].place, {summary.place for summary in members if job.examples}
        own, blocks = by_file.get(place.file) or (Statistics(), [])
        found = load_blocks(blocks if places else (), list[Finding], scratch)
        earlier = [finding for finding in found if finding.place in places]
        slots, used_tensorflow = [summary.slot for summary in members], own.did("tensorflow")
        task = InspectTask(slots, policy, layout_at(place), used_tensorflow, earlier, buckets)
        tasks.append(job.scratch.put(task))
    return tasks, scratch.put(Parsed(store_log(log, scratch), stats, own_findings))
