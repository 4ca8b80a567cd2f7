"""The shapes of a LabelMe file."""

import base64
import binascii
import math
from typing import Any

import numpy as np

from labelmill.formats.background import is_background
from labelmill.formats.json_text import lower_keys
from labelmill.formats.shapes import VOID_LABEL, Drawn, Shape, ellipse, outlined, pasted
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Object, Place, Size
from labelmill.model.scores import as_score
from labelmill.model.text import clean_name, parse_number, quoted
from labelmill.storage.images import decode_image

_NOT_READ = ("line", "linestrip", "cuboid")
_CROWD_FLAGS = ("crowd", "iscrowd", "is_crowd")
_FLAGS = {"difficult", "truncated", "occluded", *_CROWD_FLAGS}


def declared_size(fields: dict[str, Any]) -> Size:
    sides = (parse_number(fields.get(key) or 0, key) for key in ("imagewidth", "imageheight"))
    width, height = (int(min(max(side, 0), 1e9)) for side in sides)
    return width, height


def add_shapes(drawn: Drawn, fields: dict[str, Any], where: Place) -> list[tuple[Place, str]]:
    """Returns the faults of the shapes that cannot be added."""
    size, shapes, faults = declared_size(fields), fields.get("shapes"), []
    drawn.unread.update(f"image flag {name}" for name in _set_flags(fields.get("flags")))
    for number, shape in enumerate(shapes if isinstance(shapes, list) else (), 1):
        try:
            _add_shape(drawn, shape, size, f"shape {number}")
        except BadInputError as error:
            faults.append((where.of_object(f"shape {number}"), str(error)))
    return faults


def _add_shape(drawn: Drawn, shape: object, size: Size, place: str) -> None:
    if not isinstance(shape, dict):
        raise BadInputError(f"it is {quoted(shape)}, not a shape")
    fields = lower_keys(shape)
    label = fields.get("label")
    label = clean_name(str(label)) if isinstance(label, str | int) else ""
    kind, group = str(fields.get("shape_type") or "polygon").strip().lower(), fields.get("group_id")
    group = None if group in (None, "") else str(group)
    if kind in _NOT_READ:
        drawn.unread[kind] += 1
        return
    if not label:
        raise BadInputError("it has no label")
    xys = _coordinates(fields.get("points"))
    # X-AnyLabeling keeps `difficult` beside the flags.
    flags = _set_flags(fields.get("flags")) | _set_flags({"difficult": fields.get("difficult")})
    drawn.unread.update(f"flag {name}" for name in flags - _FLAGS)
    drawn.unread.update(key for key in ("description", "attributes") if fields.get(key))
    if kind in ("point", "points"):
        if not (label == VOID_LABEL or is_background(label)):
            drawn.add_points(label, xys, group, place, visible="occluded" not in flags)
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
    item = item.replace(
        difficult="difficult" in flags,
        truncated=float("truncated" in flags),
        occluded=int("occluded" in flags),
        crowd=not flags.isdisjoint(_CROWD_FLAGS),
        score=as_score(fields.get("score")),
    )
    drawn.unread.update([label] * (label == VOID_LABEL))
    drawn.shapes.append(Shape(item, group))


def _set_flags(flags: object) -> set[str]:
    pairs = lower_keys(flags).items() if isinstance(flags, dict) else ()
    return {name for name, value in pairs if value and str(value).lower() not in ("false", "0")}


def from_base64(text: object, what: str) -> bytes:
    try:
        return base64.b64decode(str(text).rpartition(",")[2])
    except (binascii.Error, ValueError):
        raise BadInputError(f"{what} is not base64") from None


def _coordinates(points: Any) -> list[float]:
    if not isinstance(points, list) or not all(isinstance(p, list) and len(p) == 2 for p in points):
        raise BadInputError("its points are not a list of [x, y]")
    return [parse_number(value, "a coordinate") for point in points for value in point]
