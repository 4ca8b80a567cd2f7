"""A check's work on each image: prepare it as convert would, decode it, and count it."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, field, structs

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import UNSPLIT, Object, Sample
from labelmill.model.trainer import RecordLayout
from labelmill.rules.check_job import CheckJob
from labelmill.rules.copies import Keyed, by_digest
from labelmill.rules.examples import Example, choose_examples
from labelmill.rules.severity import as_it_stands
from labelmill.rules.statistics import ImageDigest, Statistics
from labelmill.samples.prepare import Repaired, prepare, with_images
from labelmill.samples.stage import ByteRange, load_staged

_TINY_SIDE, _SAME_BOX = 3, 0.95


class InspectTask(Struct):
    slots: list[ByteRange]
    policy: LabelPolicy
    layout: RecordLayout | None
    used_tensorflow: bool
    earlier: list[Finding]
    """What the rules for records found, which a report pictures too."""
    buckets: int
    """How many the search for copies has."""


class Inspected(Struct):
    stats: Statistics = field(default_factory=Statistics)
    findings: list[str] = []
    """The scratch files that hold them."""
    examples: list[Example] = []

    def merge(self, other: "Inspected") -> None:
        self.stats.merge(other.stats)
        self.findings += other.findings
        if other.examples:
            self.examples = choose_examples([*self.examples, *other.examples])


def inspect_batch(name: str, job: CheckJob) -> tuple[Keyed, Inspected]:
    """Returns the images, keyed for the search for copies, and all else that was learned."""
    task, result = job.scratch.get(name, InspectTask), Inspected()
    findings, digests = list[Finding](), list[ImageDigest]()
    job = replace(job, settings=replace(job.settings, verify=not job.quick))
    earlier = defaultdict(list)
    for finding in task.earlier:
        earlier[finding.place].append(finding)
    loaded = with_images(load_staged(task.slots, job.scratch), job.storage)
    for slot, (sample, data) in zip(task.slots, loaded, strict=True):
        found: list[Finding] = []
        repaired, signs = prepare(sample, data, job, task.policy, found)
        result.stats.add_signs(signs)
        pixels = data if isinstance(data, bytes) else b""
        if repaired:
            found += _box_findings(repaired.sample)
            where = str(repaired.sample.image_place() if pixels else repaired.sample.place_of())
            _count(repaired, bool(pixels), where, job, result.stats)
            digests += [_digest(repaired, pixels, where, slot)] if pixels else []
            if job.examples and pixels:
                standing = repaired.unrepaired
                pictured = (None, *found, *earlier[sample.place], *set(signs.examples.values()))
                has = sorted({finding.code for finding in (*found, *earlier[sample.place])})
                result.examples += [Example(standing, finding, has) for finding in pictured]
        # TensorFlow takes BMP, and has had its own say on the other rare kinds.
        decodes = task.used_tensorflow or pixels.startswith(b"BM")
        findings += [as_it_stands(finding, job, task.layout, decodes) for finding in found]
    result.examples = choose_examples(result.examples)
    job.progress.add("read", len(task.slots))
    result.findings += [job.scratch.put(findings)] if findings else []
    return by_digest(digests, task.buckets), result


def _digest(repaired: Repaired, pixels: bytes, where: str, slot: ByteRange) -> ImageDigest:
    sample, likeness = repaired.sample, repaired.image.likeness
    digest = hashlib.sha256(repaired.image.data if sample.window else pixels).digest()[:16]
    hashed, split = likeness.to_bytes(32) if likeness else b"", sample.split or UNSPLIT
    return ImageDigest(digest, sample.key, where, split, hashed, structs.astuple(slot))


def _count(
    repaired: Repaired, has_pixels: bool, where: str, job: CheckJob, stats: Statistics
) -> None:
    stats.add_sample(repaired.sample, where, job.trainer.object_limit)
    stats.done.add("boxes")
    (stats.done if has_pixels else stats.skipped).add("headers")
    (stats.done if has_pixels and not job.quick else stats.skipped).add("pixels")
    if any(repaired.runs):
        stats.done.add("masks")


def _box_findings(sample: Sample) -> Iterator[Finding]:
    for item in sample.objects:
        if min(item.box.width, item.box.height) < _TINY_SIDE:
            size = f"{item.box.width:.3g}x{item.box.height:.3g}"
            message = f"{item.name} is {size} pixels, which no anchor will match"
            yield codes.TINY_BOX.at(sample.place_of(item), message)
    for first, second in _twins(sample.objects):
        message = f"{second.name} has the box of {first.place}, so it counts twice in the loss"
        yield codes.DUPLICATE_BOX.at(sample.place_of(second), message)


def _twins(objects: Sequence[Object]) -> Iterator[tuple[Object, Object]]:
    """Each object with the next of its class that has much the same box."""
    if len({item.name for item in objects}) == len(objects):
        return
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
