"""labelmill.read"""

import tempfile
from collections.abc import Iterator
from typing import Any

from labelmill.beam.faults import explaining_faults
from labelmill.commands.api.arguments import Locations, as_locations
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import list_units, read_unit
from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model import codes
from labelmill.model.findings import Finding, Report, group_findings
from labelmill.model.options import Settings, make_settings
from labelmill.model.schema import Sample
from labelmill.model.summary import Counts, DataError, Summary, Tally
from labelmill.model.trainer import ANY_TRAINER, TrainerFacts
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext
from labelmill.rules.statistics import Statistics
from labelmill.samples.job import ReadJob, with_listed_files
from labelmill.samples.logs import growing_log
from labelmill.samples.prepare import prepare, with_images
from labelmill.samples.select import choose_classes, label_policy, select_samples
from labelmill.samples.stage import StagedBatch, load_staged, stage_all
from labelmill.storage.hashed import HashSet, Lookup
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from labelmill.trainers.base import find_trainer


def read(
    sources: Locations, *, on_finding: Report | None = None, **options: Any
) -> Iterator[Sample]:
    """Iterate over a source's samples in this process, repaired and with true image sizes.

    Options are those of `convert`. What is repaired or left out is passed to `on_finding`. All
    labels are parsed before the first sample. Past the error budget, or with a fault that would
    stop `convert`, DataError is raised after the last sound sample.
    """
    settings = make_settings(options)
    trainer = find_trainer(settings.trainer).facts if options.get("trainer") else ANY_TRAINER
    return read_samples(sources, settings, on_finding or (lambda finding: None), trainer, False)


def read_samples(
    sources: Locations, settings: Settings, report: Report, trainer: TrainerFacts, labels_only: bool
) -> Iterator[Sample]:
    storage = Storage(settings.storage_options)
    with explaining_faults():
        located = locate_sources(as_locations(sources), settings.images, storage)

    def samples() -> Iterator[Sample]:
        with explaining_faults(), tempfile.TemporaryDirectory(prefix="labelmill-") as folder:
            scratch = Scratch(storage, folder)
            job = ReadJob(command="read", settings=settings, scratch=scratch, trainer=trainer)
            yield from _samples(located, with_listed_files(job), report, labels_only)

    return samples()


def _samples(
    sources: list[Source], job: ReadJob, report: Report, labels_only: bool
) -> Iterator[Sample]:
    context = ReadContext(job.settings, job.scratch, growing_log(), labels_only)
    units = (unit for source in sources for unit in list_units(source, context))
    staged = [name for unit in units for name in stage_all(read_unit(unit, context), job)]
    selection = select_samples(job, staged, [context.log])
    choose_classes(job, selection)
    policy, log = label_policy(job, selection), selection.log
    for finding in log.findings:
        report(finding)
    lacks_masks = any(finding.code == codes.MASKS_MISSING.code for finding in log.findings)
    stats, kept, met = Statistics(), Lookup(selection.summaries, lambda s: s.file), HashSet()
    for name in () if lacks_masks else staged:
        files = (summary.file for summary in job.scratch.get(name, StagedBatch).summaries)
        slots = [summary.slot for file in files if met.add(file) for summary in kept.get(file)]
        for sample, data in with_images(load_staged(slots, job.scratch), job.storage):
            found: list[Finding] = []
            repaired, signs = prepare(sample, data, job, policy, found)
            stats.add_signs(signs)
            log.findings += found
            for finding in found:
                report(finding)
            if repaired and all(finding.effect != "fatal" for finding in found):
                yield repaired.sample.replace(framing=repaired.framing)
    apply_rules(rules := RuleContext(job, stats, log))
    if rules.has_failed:
        counts, groups = Counts(read=Tally(log.images, log.objects)), group_findings(log.findings)
        raise DataError(Summary(status="failed", counts=counts, findings=groups))
