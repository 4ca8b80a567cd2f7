"""labelmill.read"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from labelmill.api.convert import Location, as_locations
from labelmill.beam.faults import explaining_faults
from labelmill.export import review
from labelmill.formats.base import Context
from labelmill.formats.reading import list_units, read_unit
from labelmill.formats.source import Source, locate_sources
from labelmill.model import codes
from labelmill.model.findings import Finding, group_findings
from labelmill.model.notes import Notes
from labelmill.model.schema import Sample
from labelmill.model.summary import Counts, DataError, Summary, Tally
from labelmill.prepare.classes import map_classes
from labelmill.prepare.objects import MaskPolicy
from labelmill.prepare.repair import fetch_image, repair
from labelmill.settings.options import Settings, make_settings
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch


def read(
    sources: Location | Iterable[Location],
    *,
    on_finding: Callable[[Finding], object] | None = None,
    **options: Any,
) -> Iterator[Sample]:
    """Iterate over a source's samples in this process, repaired and with true image sizes.

    Options are those of `convert`. What is repaired or left out is passed to `on_finding`.
    Past the error budget, DataError is raised after the last sound sample.
    """
    settings = make_settings(options)
    return read_samples(sources, settings, on_finding or (lambda finding: None))


def read_samples(
    sources: Location | Iterable[Location],
    settings: Settings,
    report: Callable[[Finding], object],
    labels_only: bool = False,
) -> Iterator[Sample]:
    storage = Storage(settings.storage_options)
    with explaining_faults():
        located = locate_sources(as_locations(sources), settings.images, storage)
    return _samples(located, settings, storage, report, labels_only)


def _samples(
    sources: list[Source],
    settings: Settings,
    storage: Storage,
    report: Callable[[Finding], object],
    labels_only: bool,
) -> Iterator[Sample]:
    notes, policy = Notes(), MaskPolicy(settings.masks != "off", None)
    findings, reported = notes.findings, 0
    seen: dict[object, str] = {}
    with explaining_faults(), tempfile.TemporaryDirectory(prefix="labelmill-") as folder:
        context = Context(settings, Scratch(storage, folder), notes, labels_only)
        units = (unit for source in sources for unit in list_units(source, context))
        for parsed in (sample for unit in units for sample in read_unit(unit, context)):
            file, sample = parsed.image.span or (parsed.image.root, parsed.image.path), None
            if file in seen:
                message = f"{parsed.key} was read with the labels of {seen[file]}"
                findings.append(codes.IMAGE_REPEATED.at(parsed.where(), message))
            else:
                seen[file] = parsed.where()
                sample = map_classes(parsed, settings, findings)
            # Without a root it has labels but no pixels.
            if sample and sample.image.root:
                data = fetch_image(sample, storage)
                repaired = repair(sample, data, settings, policy, findings, settings.resize)
                sample = repaired.sample if repaired else None
            for finding in findings[reported:]:
                report(finding)
            reported = len(findings)
            if sample:
                yield sample
    for finding in findings[reported:]:
        report(finding)
    counts = Counts(read=Tally(notes.images, notes.objects))
    findings += review.over_budget(counts.read, findings, settings)
    if any(finding.effect == "fatal" for finding in findings):
        raise DataError(Summary(status="failed", counts=counts, findings=group_findings(findings)))
