"""Boxes that a trainer takes, but learns badly from."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Object, Sample

_TINY_SIDE, _SAME_BOX = 3, 0.95


def box_findings(sample: Sample) -> Iterator[Finding]:
    for item in sample.objects:
        if min(item.box.width, item.box.height) < _TINY_SIDE:
            size = f"{item.box.width:.3g}x{item.box.height:.3g}"
            message = f"{item.name} is {size} pixels, which no anchor will match"
            yield codes.TINY_BOX.at(sample.place_of(item), message)
    for first, second in _duplicates(sample.objects):
        message = f"{second.name} has the box of {first.place}, so it counts twice in the loss"
        yield codes.DUPLICATE_BOX.at(sample.place_of(second), message)


def _duplicates(objects: Sequence[Object]) -> Iterator[tuple[Object, Object]]:
    """Pair each object with the next of its class that has much the same box."""
    if len({item.name for item in objects}) == len(objects):
        return
    in_order = sorted(objects, key=lambda item: (item.name, item.box.xmin))
    starts = [(item.name, item.box.xmin) for item in in_order]
    boxes = np.array([structs.astuple(item.box) for item in in_order])
    for n, first in enumerate(in_order):
        # No edge of a duplicate can be further off than this.
        slack = max(first.box.width, first.box.height) * (1 / _SAME_BOX - 1)
        end = bisect_right(starts, (first.name, first.box.xmin + slack))
        if end > n + 1:
            is_near = (abs(boxes[n + 1 : end] - boxes[n]) <= slack).all(axis=1)
            near = (in_order[n + 1 + k] for k in np.flatnonzero(is_near))
            if second := next((o for o in near if first.box.iou(o.box) >= _SAME_BOX), None):
                yield first, second
