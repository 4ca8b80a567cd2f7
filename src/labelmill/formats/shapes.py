"""From the loose shapes of a drawing tool to objects."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np
from msgspec import Struct, field, structs
from numpy.typing import NDArray

from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import box_around
from labelmill.model.limits import MAX_PIXELS
from labelmill.model.schema import Box, Keypoint, Mask, Object, Polygons, Runs, Size

_ELLIPSE_CORNERS = 64
# A point on an object's edge is often clicked just outside its box.
_REACH = 0.05


class Drawn(Struct):
    """One image's shapes, each with its group or None."""

    objects: list[tuple[Object, object]] = []
    points: list[tuple[Object, object]] = []
    """Shapes that are only keypoints."""
    unread: Counter[str] = field(default_factory=Counter)

    def add_points(
        self, label: str, xys: Sequence[float], group: object, place: str, visible: bool = True
    ) -> None:
        pairs = list(zip(xys[::2], xys[1::2], strict=True))
        names = [label] if len(pairs) == 1 else [f"{label}_{n + 1}" for n in range(len(pairs))]
        points = [Keypoint(n, x, y, visible) for n, (x, y) in zip(names, pairs, strict=True)]
        if not points:
            raise BadInputError("it has no points")
        item = Object(label, box_around(points), place=place, keypoints=tuple(points))
        self.points.append((item, group))

    def merged(self, size: Size) -> list[Object]:
        """Shapes of one label in one group are one object. Points join the object that has them."""
        parts = defaultdict(list)
        for number, (item, group) in enumerate(self.objects):
            parts[number if group is None else (item.name, group)].append((item, group))
        whole = [_union([item for item, _ in each], size) for each in parts.values()]
        groups, alone = [each[0][1] for each in parts.values()], []
        for shape, group in sorted(self.points, key=lambda pair: pair[1] is None):
            if (owner := _owner(shape, group, whole, groups)) is not None:
                points = (*whole[owner].keypoints, *shape.keypoints)
                whole[owner] = structs.replace(whole[owner], keypoints=points)
            elif len(shape.keypoints) > 1:
                alone.append(shape)
            else:
                self.unread["point of no one object"] += 1
        return whole + alone


def outlined(label: str, ring: Sequence[float], place: str) -> Object:
    if len(ring) < 6:
        raise BadInputError("its polygon has under three points")
    mask = Polygons((tuple(ring),))
    return Object(label, masks.bounds(mask), mask, place=place)


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> list[float]:
    angles, turn = np.linspace(0, math.tau, _ELLIPSE_CORNERS, endpoint=False), math.radians(degrees)
    corners = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * turn)
    return [round(v, 3) for corner in corners.tolist() for v in (x + corner.real, y + corner.imag)]


def pasted(
    label: str, patch: NDArray[np.bool_], left: int, top: int, size: Size, place: str
) -> Object:
    """A mask that is given within its own box."""
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise BadInputError("a mask needs the image's width and height")
    if (runs := masks.from_patch(patch, left, top, size)) is None:
        raise BadInputError("its mask has no pixel in the image")
    return Object(label, masks.bounds(runs), runs, place=place)


def _union(parts: list[Object], size: Size) -> Object:
    if len(parts) == 1:
        return parts[0]
    edges = np.array([structs.astuple(part.box) for part in parts])
    box = Box(*edges[:, :2].min(axis=0).tolist(), *edges[:, 2:].max(axis=0).tolist())
    drawn = [part.mask for part in parts if part.mask]
    mask: Mask | None = None
    if any(isinstance(each, Runs) for each in drawn):
        for outline in (each for each in drawn if isinstance(each, Polygons)):
            masks.check_outline(outline, masks.bounds(outline))
        mask = masks.from_pixels(
            reduce(np.logical_or, (masks.to_pixels(m, *size) > 0 for m in drawn))
        )
    elif drawn:
        mask = Polygons(tuple(ring for m in drawn if isinstance(m, Polygons) for ring in m.rings))
    points = {point.name: point for part in parts for point in part.keypoints}
    return structs.replace(parts[0], box=box, mask=mask, keypoints=tuple(points.values()))


def _owner(shape: Object, group: object, objects: list[Object], groups: list[object]) -> int | None:
    """The one object of its group, or else the one whose box it is in. A box beats an outline."""
    names = {point.name for point in shape.keypoints}

    def holds(box: Box) -> bool:
        x, y, reach = shape.box.xmin, shape.box.ymin, max(box.width, box.height) * _REACH
        return (
            box.xmin - reach <= x <= box.xmax + reach and box.ymin - reach <= y <= box.ymax + reach
        )

    free = [n for n, o in enumerate(objects) if names.isdisjoint(p.name for p in o.keypoints)]
    found = [n for n in free if group is not None and groups[n] == group]
    found = found or [n for n in free if holds(objects[n].box)]
    found = [n for n in found if not objects[n].mask] or found
    return found[0] if len(found) == 1 else None
