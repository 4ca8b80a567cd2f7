"""Shapes that are drawn as background, which cut holes in the shapes behind them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labelmill.formats.base import ReadContext
from labelmill.formats.readings import Reading, choose_reading
from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS
from labelmill.model.schema import Mask, Object, Place, Polygons, Runs, Size
from labelmill.model.text import plural

_HOLES = Reading("background-holes", "holes in the shapes behind them")
_CLASS = Reading("background-class", "objects of a class")


def has_background_class(has_outlines: bool, where: Place | str, context: ReadContext) -> bool:
    """Whether the plain label `background` is a class. Boxes have no holes, so among them it is."""
    usual, other = (_HOLES, _CLASS) if has_outlines else (_CLASS, _HOLES)
    other = other._replace(objection="the source's shapes speak against it")
    reading = choose_reading([usual, other], where, context)
    return reading is not None and reading.name == _CLASS.name


def note_backgrounds(count: int, where: Place, context: ReadContext) -> None:
    if count:
        message = f"the label background, of {plural(count, 'shape')}, cuts holes and is no class"
        hint = "To train on it, rename it in the labelling tool"
        if _CLASS.name not in context.settings.reading:
            hint += f", or give --reading {_CLASS.name} if it is written without underscores"
        context.log.findings.append(
            codes.READING_CHOSEN.at(where, message, f"{hint}.", count=count)
        )


def is_background(label: str, is_plain_a_class: bool = False) -> bool:
    label = label.lower()
    return label.strip("_") == "background" and not (is_plain_a_class and label == "background")


def mask_of(item: Object) -> Mask:
    box = item.box
    ring = box.xmin, box.ymin, box.xmax, box.ymin, box.xmax, box.ymax, box.xmin, box.ymax
    return item.mask or Polygons((ring,))


def runs_of(mask: Mask, size: Size) -> Runs:
    if isinstance(mask, Polygons):
        masks.check_outline(mask, masks.bounds(mask))
    return masks.to_runs(mask, *size)


def pixels_of(mask: Mask, size: Size) -> NDArray[np.bool_]:
    return masks.to_pixels(runs_of(mask, size), *size) > 0


def with_holes(item: Object, holes: Sequence[Object], size: Size) -> Object:
    """A background that would hide all of the object is taken to lie behind it."""
    holes = [hole for hole in holes if hole.box.overlap(item.box)]
    if not (item.mask and holes):
        return item
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise BadInputError("a background shape needs the image's width and height")
    whole = left = pixels_of(item.mask, size)
    for hole in holes:
        outside = ~pixels_of(mask_of(hole), size)
        if (left & outside).any():
            left = left & outside
    if (left == whole).all():
        return item
    runs = masks.from_pixels(left)
    return item.replace(box=masks.bounds(runs), mask=runs)
