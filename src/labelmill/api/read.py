"""labelmill.read"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import structs

from labelmill.api.convert import Location, as_locations
from labelmill.beam.faults import explaining_faults
from labelmill.export import review
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import list_units, read_unit
from labelmill.model import codes
from labelmill.model.findings import Finding, group_findings
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample
from labelmill.model.summary import Counts, DataError, Summary, Tally
from labelmill.samples.classes import map_classes
from labelmill.samples.objects import MaskPolicy, repair_objects
from labelmill.samples.prepare import fetch_image, repair
from labelmill.settings.options import Settings, make_settings
from labelmill.sources.source import Source, locate_sources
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
    log, policy = ReadLog(), MaskPolicy(settings.masks != "off", None)
    findings, reported = log.findings, 0
    with explaining_faults(), tempfile.TemporaryDirectory(prefix="labelmill-") as folder:
        context = ReadContext(settings, Scratch(storage, folder), log, labels_only)
        units = (unit for source in sources for unit in list_units(source, context))
        claims = (sample for unit in units for sample in read_unit(unit, context))
        for parsed in _once_each(_surest_first(claims), findings):
            sample = map_classes(parsed, settings, findings)
            if sample and sample.image.root:
                data = fetch_image(sample, storage)
                repaired = repair(sample, data, settings, policy, findings, settings.resize)
                sample = repaired.sample if repaired else None
            elif sample:
                # It has labels but no pixels, so its declared size has to be trusted.
                objects = repair_objects(sample, policy, findings)[0]
                sample = structs.replace(sample, objects=objects)
            for finding in findings[reported:]:
                report(finding)
            reported = len(findings)
            if sample:
                yield sample
    for finding in findings[reported:]:
        report(finding)
    counts = Counts(read=Tally(log.images, log.objects))
    findings += review.over_budget(counts.read, findings, settings)
    if any(finding.effect == "fatal" for finding in findings):
        raise DataError(Summary(status="failed", counts=counts, findings=group_findings(findings)))


def _surest_first(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Only doubtful matches wait, so that an ordinary source still streams."""
    doubtful = []
    for sample in samples:
        if sample.image.match_distance:
            doubtful.append(sample)
        else:
            yield sample
    yield from sorted(doubtful, key=lambda sample: sample.image.match_distance)


def _once_each(samples: Iterable[Sample], findings: list[Finding]) -> Iterator[Sample]:
    owners: dict[object, tuple[int, str]] = {}
    for sample in samples:
        image = sample.image
        if (file := image.span or (image.root, image.path)) not in owners:
            owners[file] = (image.match_distance, sample.where())
            yield sample
            continue
        match_distance, owner = owners[file]
        if match_distance < image.match_distance:
            kind = codes.IMAGE_MISSING
            message = f"no image of its own: {sample.key} belongs to {owner}"
        else:
            kind = codes.IMAGE_REPEATED
            message = f"{sample.key} was read with the labels of {owner}"
        findings.append(kind.at(sample.where(), message, images=1, objects=len(sample.objects)))
