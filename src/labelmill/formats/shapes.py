"""From the loose shapes of a drawing tool to objects."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
from msgspec import Struct, field, structs
from numpy.typing import NDArray

from labelmill.formats.background import is_background, mask_of, pixels_of, runs_of, with_holes
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import box_around
from labelmill.model.limits import MAX_PIXELS
from labelmill.model.schema import Box, Keypoint, Mask, Object, Polygons, Region, Runs, Size

VOID_LABEL = "__ignore__"
_ELLIPSE_CORNERS = 64
# A point on an object's edge is often clicked just outside its box.
_REACH = 0.05


class Shape(Struct):
    item: Object
    group: object
    """It is None for a shape in no group."""
    layer: float = 0
    """A higher layer is in front. Within a layer, a later shape is."""


class Drawn(Struct):
    """One image's shapes."""

    has_background_class: bool = False
    shapes: list[Shape] = []
    skeletons: list[Shape] = []
    points: list[Shape] = []
    """Shapes that are only keypoints."""
    unread: Counter[str] = field(default_factory=Counter)
    posed: set[tuple[str, str]] = set()
    """Each pair is an object's label and that of the skeleton that joined it."""

    def add_points(
        self, label: str, xys: Sequence[float], group: object, place: str, visible: bool = True
    ) -> None:
        pairs = list(zip(xys[::2], xys[1::2], strict=True))
        names = [label] if len(pairs) == 1 else [f"{label}_{n + 1}" for n in range(len(pairs))]
        points = [Keypoint(n, x, y, visible) for n, (x, y) in zip(names, pairs, strict=True)]
        if not points:
            raise BadInputError("it has no points")
        item = Object(label, box_around(points), place=place, keypoints=tuple(points))
        self.points.append(Shape(item, group))

    @property
    def backgrounds(self) -> list[tuple[int, Shape]]:
        """Each comes with its position among the shapes."""
        numbered = enumerate(self.shapes)
        return [
            (n, s) for n, s in numbered if is_background(s.item.name, self.has_background_class)
        ]

    def merged(self, size: Size) -> list[Object]:
        """Shapes of one label in one group are one object. Points join the object that has them."""
        parts = defaultdict(list)
        for number, shape in enumerate(self._cut(size)):
            if shape.item.name != VOID_LABEL:
                parts[number if shape.group is None else (shape.item.name, shape.group)].append(
                    shape
                )
        whole = [_union([shape.item for shape in each], size) for each in parts.values()]
        groups, alone = [each[0].group for each in parts.values()], []

        def join(shape: Shape, owner: int) -> None:
            points = (*whole[owner].keypoints, *shape.item.keypoints)
            whole[owner] = whole[owner].replace(keypoints=points)

        for shape in self.skeletons:
            if (owner := _owner(shape, whole, groups, by_place=False)) is None:
                whole.append(shape.item)
                groups.append(shape.group)
            else:
                join(shape, owner)
                self.posed.add((whole[owner].name, shape.item.name))
        for shape in sorted(self.points, key=lambda shape: shape.group is None):
            if (owner := _owner(shape, whole, groups, by_place=True)) is not None:
                join(shape, owner)
            elif len(shape.item.keypoints) > 1:
                alone.append(shape.item)
            else:
                self.unread["point of no one object"] += 1
        return whole + alone

    def regions(self, objects: Sequence[Object], size: Size) -> tuple[Region, ...] | None:
        """The class mask as the tool paints it. None if the objects alone give the same.

        Within a layer, a shape does not hide one that lies inside its box.
        """
        if not (all(item.mask for item in objects) and 0 < size[0] * size[1] <= MAX_PIXELS):
            return None
        shapes = [s for s in self._cut(size) if s.item.mask or s.item.name == VOID_LABEL]

        def depth(shape: Shape) -> tuple[float, int]:
            box, peers = shape.item.box, (s.item.box for s in shapes if s.layer == shape.layer)
            return shape.layer, sum(peer.overlap(box) >= box.area for peer in peers)

        items = [shape.item for shape in sorted(shapes, key=depth)]
        is_usual = len(items) == len(objects) and not any(
            back.name != front.name
            and front.box.area >= back.box.area
            and back.box.overlap(front.box)
            for back, front in combinations(items, 2)
        )
        if is_usual:
            return None
        return tuple(
            Region(None if o.name == VOID_LABEL else o.name, runs_of(mask_of(o), size))
            for o in items
        )

    def _cut(self, size: Size) -> Iterator[Shape]:
        """The shapes that are not background, less the background in front of them."""
        backgrounds = dict(self.backgrounds)
        for number, shape in enumerate(self.shapes):
            if number not in backgrounds:
                own = shape.layer, number
                holes = [s.item for n, s in backgrounds.items() if (s.layer, n) > own]
                yield Shape(with_holes(shape.item, holes, size), shape.group, shape.layer)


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
        mask = masks.from_pixels(reduce(np.logical_or, (pixels_of(m, size) for m in drawn)))
    elif drawn:
        mask = Polygons(tuple(ring for m in drawn if isinstance(m, Polygons) for ring in m.rings))
    return parts[0].replace(box=box, mask=mask)


def _owner(shape: Shape, objects: list[Object], groups: list[object], by_place: bool) -> int | None:
    """The one object of its group, or else the one whose box it is in. A box beats an outline."""
    item, group = shape.item, shape.group
    names = {point.name for point in item.keypoints}

    def holds(box: Box) -> bool:
        x, y, reach = item.box.xmin, item.box.ymin, max(box.width, box.height) * _REACH
        return (
            box.xmin - reach <= x <= box.xmax + reach and box.ymin - reach <= y <= box.ymax + reach
        )

    free = [n for n, o in enumerate(objects) if names.isdisjoint(p.name for p in o.keypoints)]
    found = [n for n in free if group is not None and groups[n] == group]
    found = found or [n for n in free if by_place and holds(objects[n].box)]
    found = [n for n in found if not objects[n].mask] or found
    return found[0] if len(found) == 1 else None
