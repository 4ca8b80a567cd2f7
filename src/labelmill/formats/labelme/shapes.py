"""One LabelMe file."""

import base64
import binascii
import math
from typing import Any

import numpy as np

from labelmill.formats.json_text import lower_keys
from labelmill.formats.shapes import Drawn, ellipse, outlined, pasted
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Object, Size
from labelmill.model.text import clean_name, parse_number, quoted
from labelmill.storage.images import decode_image

NOT_CLASSES = ("__ignore__", "_background_")
_NOT_READ = ("line", "linestrip", "cuboid")


def add_shape(drawn: Drawn, shape: object, size: Size, place: str) -> None:
    if not isinstance(shape, dict):
        raise BadInputError(f"it is {quoted(shape)}, not a shape")
    fields = lower_keys(shape)
    label = fields.get("label")
    label = clean_name(str(label)) if isinstance(label, str | int) else ""
    kind, group = str(fields.get("shape_type") or "polygon").strip().lower(), fields.get("group_id")
    group = None if group in (None, "") else str(group)
    if kind in _NOT_READ or label in NOT_CLASSES:
        drawn.unread[kind if kind in _NOT_READ else label] += 1
        return
    if not label:
        raise BadInputError("it has no label")
    xys = _coordinates(fields.get("points"))
    if kind in ("point", "points"):
        drawn.add_points(label, xys, group, place)
        return
    if kind in ("polygon", "oriented_rectangle", "rotation", "quadrilateral"):
        item = outlined(label, xys, place)
    elif kind == "rectangle" and len(xys) in (4, 8):
        xs, ys = xys[::2], xys[1::2]
        item = Object(label, Box(min(xs), min(ys), max(xs), max(ys)), place=place)
    elif kind == "circle" and len(xys) == 4:
        radius = math.dist(xys[:2], xys[2:])
        item = outlined(label, ellipse(xys[0], xys[1], radius, radius), place)
    elif kind == "mask" and len(xys) == 4:
        patch = np.asarray(decode_image(from_base64(fields.get("mask"), "mask")).convert("L")) > 0
        item = pasted(label, patch, int(xys[0]), int(xys[1]), size, place)
    else:
        raise BadInputError(f"LabelMe has no shape {quoted(kind)} of {len(xys) // 2} points")
    drawn.objects.append((item, group))


def from_base64(text: object, what: str) -> bytes:
    try:
        return base64.b64decode(str(text).rpartition(",")[2])
    except (binascii.Error, ValueError):
        raise BadInputError(f"{what} is not base64") from None


def _coordinates(points: Any) -> list[float]:
    if not isinstance(points, list) or not all(isinstance(p, list) and len(p) == 2 for p in points):
        raise BadInputError("its points are not a list of [x, y]")
    return [parse_number(value, "a coordinate") for point in points for value in point]
