"""The part of a check that workers share: one unit of a source at a time."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from labelmill.checks import codes as check_codes
from labelmill.checks.exports import list_export_units, verify_files
from labelmill.checks.job import CheckJob
from labelmill.checks.records import inspect_record_file
from labelmill.checks.severity import as_it_stands
from labelmill.checks.survey import Exhibit, SeenImage, SeenObject, Survey
from labelmill.formats.base import Context
from labelmill.formats.reading import UnitName, list_units, read_unit
from labelmill.formats.source import Source
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.prepare.classes import map_classes
from labelmill.prepare.objects import MaskPolicy, repair_objects
from labelmill.prepare.pixels import image_place
from labelmill.prepare.repair import fetch_image, repair
from labelmill.storage.folder import ahead
from labelmill.storage.images import decode_image

GALLERY_SIZE, EXHIBITS_PER_CODE = 24, 4
_MANIFEST_UNIT = "manifest"
_TINY_SIDE, _SAME_BOX = 3, 0.95
_POLICY = MaskPolicy(True, None)


def list_check_units(source: Source, job: CheckJob) -> tuple[list[UnitName], str]:
    """The units, and the scratch name of what listing them showed."""
    survey = Survey()
    units = list(list_units(source, Context(job.settings, job.scratch, survey.notes, True)))
    findings = survey.notes.findings
    findings[:] = [as_it_stands(finding, job, None) for finding in findings]
    if source.root in job.exports and not source.only:
        units += [(_MANIFEST_UNIT, name) for name in list_export_units(source, job, findings)]
    return units, job.scratch.put(survey)


def inspect_unit(unit: UnitName, job: CheckJob) -> str:
    survey, layout = Survey(), None
    if unit[0] == _MANIFEST_UNIT:
        survey.notes.findings += verify_files(unit[1], job)
        return job.scratch.put(survey)
    settings, own = job.settings, Survey()
    if unit[0] == "tfrecord":
        inspect_record_file(job.scratch.get(unit[1], RecordUnit), job, own)
        layout = min(own.files[0].layouts, default="C")
        settings = replace(settings, masks="off") if job.quick else settings
    samples = read_unit(unit, Context(settings, job.scratch, survey.notes, labels_only=True))
    findings, shown = survey.notes.findings, Counter[str]()
    for sample, data in _with_images(samples, job, findings):
        found: list[Finding] = []
        standing = _inspect_sample(sample, data, job, survey, found)
        findings += found
        if standing and job.exhibits and sample.image.root:
            survey.exhibits = _keep_gallery([*survey.exhibits, Exhibit(standing)])
            for finding in found + [f for f in own.notes.findings if f.where == sample.origin]:
                shown[finding.code] += 1
                if shown[finding.code] <= EXHIBITS_PER_CODE:
                    own.exhibits.append(Exhibit(standing, finding))
    findings[:] = [as_it_stands(finding, job, layout) for finding in findings]
    survey.extend(own)
    job.progress.add("read", len(survey.images))
    return job.scratch.put(survey)


def gallery_order(exhibit: Exhibit) -> tuple[bool, bytes]:
    return not exhibit.sample.objects, hashlib.sha256(exhibit.sample.key.encode()).digest()


def _keep_gallery(exhibits: list[Exhibit]) -> list[Exhibit]:
    return sorted(exhibits, key=gallery_order)[:GALLERY_SIZE]


def _with_images(
    samples: Iterator[Sample], job: CheckJob, findings: list[Finding]
) -> Iterator[tuple[Sample, bytes | Finding | None]]:
    def fetch(sample: Sample) -> tuple[Sample, bytes | Finding | None]:
        return sample, fetch_image(sample, job.storage) if sample.image.root else None

    mapped = filter(None, (map_classes(sample, job.settings, findings) for sample in samples))
    is_remote = any(job.storage.root(source.images_root).remote for source in job.sources)
    return ahead(fetch, mapped) if is_remote else map(fetch, mapped)


def _inspect_sample(
    sample: Sample,
    data: bytes | Finding | None,
    job: CheckJob,
    survey: Survey,
    found: list[Finding],
) -> Sample | None:
    """Apply convert's rules, and return the sample unrepaired but for its size."""
    if data is None:
        kept, digest = repair_objects(sample, _POLICY, found)[0], b""
    else:
        repaired = repair(sample, data, job.settings, _POLICY, found)
        if repaired is None or isinstance(data, Finding) or not _decodes(sample, data, job, found):
            return None
        sample = structs.replace(sample, image=repaired.sample.image)
        kept, digest = repaired.sample.objects, hashlib.sha256(data).digest()[:16]
    for item in kept:
        if min(item.box.width, item.box.height) < _TINY_SIDE:
            message = (
                f"{item.name} is {item.box.width:.3g}x{item.box.height:.3g} pixels, "
                "which no anchor will match"
            )
            found.append(check_codes.TINY_BOX.at(sample.where(item), message))
    in_order = sorted(kept, key=lambda item: (item.name, item.box.xmin))
    for n, first in enumerate(in_order):
        for second in in_order[n + 1 : n + 20]:
            if first.name == second.name and first.box.iou(second.box) >= _SAME_BOX:
                message = (
                    f"{second.name} has the box of {first.place}, so it counts twice in the loss"
                )
                found.append(check_codes.DUPLICATE_BOX.at(sample.where(second), message))
                break
    objects = [
        SeenObject(
            o.name, o.box.width, o.box.height, o.crowd, o.difficult or o.occluded > 0, bool(o.mask)
        )
        for o in kept
    ]
    image = sample.image
    where = image_place(sample) if image.root else sample.where()
    survey.images.append(
        SeenImage(sample.key, where, sample.split, image.width, image.height, digest, objects)
    )
    return sample


def _decodes(sample: Sample, data: bytes, job: CheckJob, found: list[Finding]) -> bool:
    try:
        if not job.quick:
            decode_image(data)
    except BadInputError as error:
        found.append(codes.IMAGE_INVALID.at(image_place(sample), str(error), images=1))
        return False
    return True
