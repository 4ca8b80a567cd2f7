"""Anchors for a source."""

from collections.abc import Sequence

import numpy as np

from labelmill.commands.api.read import read_samples
from labelmill.model.errors import LabelmillError
from labelmill.model.findings import Report
from labelmill.model.options import Options, make_settings
from labelmill.model.schema import Size
from labelmill.model.trainer import ANY_TRAINER
from labelmill.samples.resize import place
from labelmill.trainers.anchors import fit_anchors, mean_iou


def find_anchors(
    sources: Sequence[str], size: Size, count: int, options: Options, report: Report
) -> tuple[list[list[float]], float, int]:
    """The anchors in pixels at `size`, smallest first; their mean IoU; and how many boxes."""
    letterbox = bool(options.get("letterbox"))
    settings = make_settings(
        options | {"masks": "off", "stretch": True, "letterbox": None, "verify": False}
    )
    sides: list[tuple[float, float]] = []
    for sample in read_samples(sources, settings, report, ANY_TRAINER, labels_only=True):
        to = place((sample.image.width, sample.image.height), size, letterbox)
        boxes = (to.box(item.box) for item in sample.objects)
        sides += [(box.width, box.height) for box in boxes]
    sizes = np.array(sides).reshape(-1, 2)
    if (distinct := len(np.unique(sizes.round(2), axis=0))) < count:
        fix = f"use --count {distinct} or fewer" if distinct else "check the source and --classes"
        message = f"{count} anchors need as many sizes of box, and there are {distinct}"
        raise LabelmillError(f"{message}; {fix}")
    anchors = fit_anchors(sizes, count, settings.seed).round(2).clip(0.01)
    return anchors.tolist(), round(mean_iou(sizes, anchors), 4), len(sizes)
