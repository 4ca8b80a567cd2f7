"""One image's labels and predictions as arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask

from labelmill.storage.tables import Flags, Positions

Floats = NDArray[np.float64]


class Labels(NamedTuple):
    boxes: Floats
    """Each row is x, y, width and height in pixels, as in COCO."""
    classes: Positions
    is_crowd: Flags


class Detections(NamedTuple):
    """The best score comes first."""

    boxes: Floats
    classes: Positions
    scores: Floats


class Scene(NamedTuple):
    labels: Labels
    detections: Detections


def overlaps(boxes: Floats, others: Floats, is_crowd: Flags | None = None) -> Floats:
    """Return the IoU of each box with each other one. For a crowd, it is the share inside."""
    if not (len(boxes) and len(others)):
        return np.zeros((len(boxes), len(others)))
    flags = np.zeros(len(others), bool) if is_crowd is None else is_crowd
    # pycocotools reads the arrays' memory in order, whatever their strides.
    boxes, others = np.ascontiguousarray(boxes, float), np.ascontiguousarray(others, float)
    return np.asarray(mask.iou(boxes, others, flags.astype(np.uint8)))
