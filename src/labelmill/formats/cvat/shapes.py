"""One shape of CVAT's XML."""

import numpy as np
from lxml import etree
from msgspec import structs

from labelmill.formats.shapes import VOID_LABEL, Drawn, Shape, ellipse, outlined, pasted
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import box_around
from labelmill.model.limits import MAX_PIXELS
from labelmill.model.schema import Box, Keypoint, Object, Size
from labelmill.model.text import clean_name, parse_flag, parse_number

Element = etree._Element

_FLAGS = ("difficult", "truncated", "is_crowd")


def add_shape(drawn: Drawn, shape: Element, size: Size, place: str) -> None:
    kind, label = str(shape.tag), clean_name(shape.get("label", ""))
    group = None if shape.get("group_id", "0") == "0" else shape.get("group_id")
    if kind not in ("box", "polygon", "ellipse", "mask", "points", "skeleton"):
        drawn.unread[kind] += 1
        return
    if is_outside(shape):
        return
    if not label:
        raise BadInputError("it has no label")
    occluded = parse_flag(shape.get("occluded"), "occluded")
    if kind == "points":
        drawn.add_points(label, _points(shape), group, place, not occluded)
        return
    stated = {a.get("name", ""): (a.text or "").strip() for a in shape.iterchildren("attribute")}
    difficult, truncated, crowd = (stated.pop(name, "").lower() in ("true", "1") for name in _FLAGS)
    drawn.unread.update(f"attribute {name}" for name, value in stated.items() if value)
    flags = {"difficult": difficult, "truncated": float(truncated), "crowd": crowd}
    item = structs.replace(_object(shape, label, size, place), occluded=int(occluded), **flags)
    drawn.unread.update([label] * (label == VOID_LABEL))
    layer = parse_number(shape.get("z_order") or 0, "z_order")
    (drawn.skeletons if kind == "skeleton" else drawn.shapes).append(Shape(item, group, layer))


def is_outside(shape: Element) -> bool:
    """A skeleton has the flag only on its points."""
    parts = shape.findall("points") if shape.tag == "skeleton" else [shape]
    return all(parse_flag(part.get("outside"), "outside") for part in parts)


def _object(shape: Element, label: str, size: Size, place: str) -> Object:
    def numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name, ""), name) for name in names]

    rotation = parse_number(shape.get("rotation", "0"), "rotation")
    if shape.tag == "box":
        box = Box(*numbers("xtl", "ytl", "xbr", "ybr"))
        return Object(label, box.turned(rotation) if rotation else box, place=place)
    if shape.tag == "polygon":
        return outlined(label, _points(shape), place)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return outlined(label, ellipse(x, y, across, down, rotation), place)
    if shape.tag == "skeleton":
        parts = (part for part in shape.iterchildren("points") if not is_outside(part))
        points = list(map(_keypoint, parts))
        return Object(label, box_around(points), place=place, keypoints=tuple(points))
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    runs = [int(parse_number(run, "rle")) for run in shape.get("rle", "").split(",")]
    # Early releases wrote the width and the height one too small.
    grown = sum(runs) == (width + 1) * (height + 1)
    width, height = width + grown, height + grown
    if min(width, height, *runs) < 0 or not sum(runs) == width * height <= MAX_PIXELS:
        raise BadInputError(f"its runs cover {sum(runs):,} pixels, but its box is {width}x{height}")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return pasted(label, patch, left, top, size, place)


def _keypoint(part: Element) -> Keypoint:
    x, y = _points(part)[:2]
    return Keypoint(
        clean_name(part.get("label", "")), x, y, not parse_flag(part.get("occluded"), "occluded")
    )


def _points(shape: Element) -> list[float]:
    pairs = [pair.split(",") for pair in shape.get("points", "").strip("; ").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise BadInputError('its points are not "x,y;x,y"')
    return [parse_number(value, "a coordinate") for pair in pairs for value in pair]
