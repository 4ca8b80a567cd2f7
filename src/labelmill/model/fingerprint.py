"""Fingerprints, which decide whether a stored record can be kept.

Exports store them, so the values that go in are spelled out here and never depend on a Python
name or on the order of a class's fields. To change one rewrites every user's shards.
"""

import hashlib

import msgspec

from labelmill.model.schema import Box, Mask, Object, Polygons, Sample


def fingerprint(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:32]


def sample_digest(sample: Sample, *pixels: object) -> str:
    """The digest changes when the labels do, or the values that stand for the `pixels`."""
    image, labels = sample.image, list(map(_object, (*sample.objects, *sample.dont_care)))
    later: list[object] = ["relative"] * sample.is_relative
    if window := sample.window:
        later.append((window.left, window.top, window.size, window.frame))
    if sample.regions is not None:
        later.append([(region.name, _mask(region.mask)) for region in sample.regions])
    return fingerprint(*pixels, image.width, image.height, labels, *later)


def _object(item: Object) -> tuple[object, ...]:
    """A new field goes at the end, and only when it is set.

    The place and the id are left out, since a labelling tool may renumber them in every export.
    """
    k = item.kitti
    return (
        *(item.name, _box(item.box), item.mask and _mask(item.mask), item.crowd, item.difficult),
        *(item.truncated, item.occluded, item.score, item.area, item.pose),
        [(part.name, _box(part.box)) for part in item.parts],
        k and (k.alpha, k.height, k.width, k.length, k.x, k.y, k.z, k.rotation_y),
        "",
        *((point.name, point.x, point.y, point.visible) for point in item.keypoints),
    )


def _box(box: Box) -> tuple[float, ...]:
    return box.xmin, box.ymin, box.xmax, box.ymax


def _mask(mask: Mask) -> tuple[object, ...]:
    if isinstance(mask, Polygons):
        return "polygons", mask.rings
    return "runs", mask.width, mask.height, mask.counts
