"""The part of a check that workers share: one unit of a source at a time."""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from labelmill.checks import codes as check_codes
from labelmill.checks.exports import list_export_units, verify_files
from labelmill.checks.job import CheckJob
from labelmill.checks.records import Decoded, inspect_record_file
from labelmill.checks.severity import as_it_stands
from labelmill.checks.statistics import Example, SeenImage, SeenObject, Statistics
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import UnitName, list_units, read_unit
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Object, Sample
from labelmill.samples.classes import map_classes
from labelmill.samples.objects import MaskPolicy, repair_objects
from labelmill.samples.prepare import fetch_image, repair
from labelmill.sources.source import Source
from labelmill.storage.folder import ahead
from labelmill.storage.images import decode_image

GALLERY_SIZE, EXAMPLES_PER_CODE = 24, 4
_MANIFEST_UNIT = "manifest"
_TINY_SIDE, _SAME_BOX = 3, 0.95
_POLICY = MaskPolicy(True, None)


def list_check_units(source: Source, job: CheckJob) -> tuple[list[UnitName], str]:
    """The units, and the scratch name of what listing them showed."""
    stats = Statistics()
    units = list(list_units(source, ReadContext(job.settings, job.scratch, stats.log, True)))
    findings = stats.log.findings
    findings[:] = [as_it_stands(finding, job, None) for finding in findings]
    if source.root in job.exports and not source.only:
        units += [(_MANIFEST_UNIT, name) for name in list_export_units(source, job, findings)]
    return units, job.scratch.put(stats)


def inspect_unit(unit: UnitName, job: CheckJob) -> str:
    stats, layout = Statistics(), None
    if unit[0] == _MANIFEST_UNIT:
        stats.log.findings += verify_files(unit[1], job)
        return job.scratch.put(stats)
    settings, own, decoded = job.settings, Statistics(), Decoded()
    if unit[0] == "tfrecord":
        inspect_record_file(job.scratch.get(unit[1], RecordUnit), job, own, decoded)
        layout = min(own.files[0].layouts, default="C")
        settings = replace(settings, masks="off")
    samples = read_unit(unit, ReadContext(settings, job.scratch, stats.log, labels_only=True))
    findings, shown = stats.log.findings, Counter[str]()
    of_record = defaultdict(list)
    for finding in own.log.findings:
        of_record[finding.where].append(finding)
    samples = (_with_masks(sample, decoded) for sample in samples)
    for sample, data in _with_images(samples, job, findings):
        found: list[Finding] = []
        decodes = not (job.quick or sample.origin in decoded.sound_images)
        standing = _inspect_sample(sample, data, decodes, job, stats, found)
        findings += found
        if standing and job.examples and sample.image.root:
            stats.examples = _keep_gallery([*stats.examples, Example(standing)])
            for finding in found + of_record[sample.origin]:
                shown[finding.code] += 1
                if shown[finding.code] <= EXAMPLES_PER_CODE:
                    own.examples.append(Example(standing, finding))
    findings[:] = [as_it_stands(finding, job, layout, own.used_tensorflow) for finding in findings]
    stats.extend(own)
    job.progress.add("read", len(stats.images))
    return job.scratch.put(stats)


def gallery_order(example: Example) -> tuple[bool, bytes]:
    return not example.sample.objects, hashlib.sha256(example.sample.key.encode()).digest()


def _keep_gallery(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=gallery_order)[:GALLERY_SIZE]


def _with_masks(sample: Sample, decoded: Decoded) -> Sample:
    if not (drawn := decoded.masks.pop(sample.origin, None)):
        return sample
    pairs = zip(sample.objects, drawn, strict=True)
    return structs.replace(sample, objects=tuple(structs.replace(o, mask=m) for o, m in pairs))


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
    decodes: bool,
    job: CheckJob,
    stats: Statistics,
    found: list[Finding],
) -> Sample | None:
    """Apply convert's rules, and return the sample unrepaired but for its size."""
    if data is None:
        kept, digest = repair_objects(sample, _POLICY, found)[0], b""
    else:
        repaired = repair(sample, data, job.settings, _POLICY, found)
        if repaired is None or isinstance(data, Finding):
            return None
        if decodes and not _is_decodable(sample, data, found):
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
    for first, second in _twins(kept):
        message = f"{second.name} has the box of {first.place}, so it counts twice in the loss"
        found.append(check_codes.DUPLICATE_BOX.at(sample.where(second), message))
    objects = [
        SeenObject(
            o.name, o.box.width, o.box.height, o.crowd, o.difficult or o.occluded > 0, bool(o.mask)
        )
        for o in kept
    ]
    image = sample.image
    where = str(sample.image_place()) if image.root else sample.where()
    stats.images.append(
        SeenImage(sample.key, where, sample.split, image.width, image.height, digest, objects)
    )
    return sample


def _twins(objects: Sequence[Object]) -> Iterator[tuple[Object, Object]]:
    """Each object with the next of its class that has much the same box."""
    in_order = sorted(objects, key=lambda item: (item.name, item.box.xmin))
    starts = [(item.name, item.box.xmin) for item in in_order]
    boxes = np.array([structs.astuple(item.box) for item in in_order])
    for n, first in enumerate(in_order):
        # No edge of a twin can be further off than this.
        slack = max(first.box.width, first.box.height) * (1 / _SAME_BOX - 1)
        end = bisect_right(starts, (first.name, first.box.xmin + slack))
        if end > n + 1:
            is_near = (abs(boxes[n + 1 : end] - boxes[n]) <= slack).all(axis=1)
            near = (in_order[n + 1 + k] for k in np.flatnonzero(is_near))
            if twin := next((o for o in near if first.box.iou(o.box) >= _SAME_BOX), None):
                yield first, twin


def _is_decodable(sample: Sample, data: bytes, found: list[Finding]) -> bool:
    try:
        decode_image(data)
    except BadInputError as error:
        found.append(codes.IMAGE_INVALID.at(sample.image_place(), str(error), images=1))
        return False
    return True
