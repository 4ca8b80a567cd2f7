"""labelmill.read"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from labelmill.beam.faults import explaining_faults
from labelmill.commands.api.arguments import Locations, as_locations
from labelmill.formats.reading import list_units, read_unit
from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model import codes
from labelmill.model.findings import Finding, Report, group_findings
from labelmill.model.options import Settings, make_settings
from labelmill.model.schema import Place, Sample
from labelmill.model.summary import Counts, DataError, Summary, Tally
from labelmill.model.trainer import ANY_TRAINER, TrainerFacts
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext
from labelmill.samples import slots
from labelmill.samples.image_rows import Repaired
from labelmill.samples.inspect import inspect_batch
from labelmill.samples.inventory import Gathered, chooses_after_repair, take_inventory
from labelmill.samples.job import ReadJob, with_listed_files
from labelmill.samples.notes import Findings, Notes
from labelmill.samples.repair import repair_batch
from labelmill.samples.select import History, Selection, select_images
from labelmill.samples.slots import Slot
from labelmill.samples.stage import SAMPLES_PER_BATCH, stage_all
from labelmill.samples.statistics import Statistics
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import Table, in_blocks, rows_of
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
            job = ReadJob(command="read", settings=settings, scratch=scratch, sources=located)
            job = with_listed_files(replace(job, trainer=trainer, labels_only=labels_only))
            yield from _samples(located, job, report)

    return samples()


def _samples(sources: list[Source], job: ReadJob, report: Report) -> Iterator[Sample]:
    """Call the graph's steps in turn, and yield each batch as soon as it is repaired."""
    scratch, notes, names, parts = job.scratch, Notes(), list[str](), list[Statistics]()
    context = job.read_context(notes.log)
    units = (unit for source in sources for unit in list_units(source, context))
    staged = stage_all((sample for unit in units for sample in read_unit(unit, context)), job)
    tasks, selected = select_images(job, staged, [notes], History())
    early = Findings(scratch.get_table(scratch.get(selected, Selection).findings))
    told = _tell(early, report)
    # Without the masks that were asked for, no sample would be of use.
    lacks_masks = len(early.having(code=[codes.MASKS_MISSING.code])) > 0
    for task in () if lacks_masks else tasks:
        batch, stats, _ = repair_batch(inspect_batch(task, job), job, is_mixed=False)
        names.append(scratch.put(batch))
        parts.append(stats)
        if not chooses_after_repair(job):
            told += _tell(batch.findings, report)
            yield from _sound(scratch.get_table(batch.images), batch.findings, job)
    inventory = take_inventory(job, selected, Gathered(names, parts, ()))
    _tell(islice(inventory.findings, told, None), report)
    if chooses_after_repair(job):
        yield from _sound(inventory.images, inventory.findings, job)
    apply_rules(rules := RuleContext(job, inventory))
    if rules.has_failed:
        counts = Counts(read=Tally(inventory.log.images, inventory.log.objects))
        groups = group_findings(inventory.findings)
        raise DataError(Summary(status="failed", counts=counts, findings=groups))


def _tell(findings: Iterable[Finding], report: Report) -> int:
    """Returns how many there were."""
    return sum(1 for _ in map(report, findings))


def _sound(images: Table, findings: Iterable[Finding], job: ReadJob) -> Iterator[Sample]:
    unsound = {Place(f.place.file, f.place.entry) for f in findings if f.effect == "fatal"}
    for block in in_blocks(rows_of(Slot, images), SAMPLES_PER_BATCH):
        samples = (repaired.sample for repaired in slots.load(Repaired, block, job.scratch))
        yield from (sample for sample in samples if sample.place_of() not in unsound)
