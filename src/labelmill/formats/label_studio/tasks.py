"""One Label Studio task: its image, and the objects of the annotation that counts."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from labelmill.formats.label_studio.brush import decode_brush
from labelmill.formats.label_studio.references import image_path
from labelmill.formats.sources import paths
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_SIDE
from labelmill.model.schema import Box, Mask, Object, Polygons, Size
from labelmill.model.scores import as_score
from labelmill.model.text import clean_name, list_briefly, parse_flag, parse_number, quoted
from labelmill.storage.images import IMAGE_SUFFIXES

_PAINTED = ("brush", "magicwand")
# These outline objects too. Passed over, they would leave their objects as background.
_UNREAD = ("bitmask", "vector")
_SHAPES = ("rectangle", "polygon", "ellipse", *_PAINTED, *_UNREAD)
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_ELLIPSE_CORNERS = 64
UNIT_SIZE = (1, 1)
"""Coordinates in this frame are fractions. Label Studio declares it until an image has loaded."""


class Region(Struct):
    place: str
    shape: str
    result: dict[str, Any]
    labels: list[str]
    score: float | None = None

    @property
    def is_object(self) -> bool:
        return self.shape in _SHAPES

    def needs_true_size(self, declared: Size | None) -> bool:
        """A rotated shape cannot be scaled later, and a brush mask has no form in fractions."""
        if self.shape in _PAINTED:
            return declared in (None, UNIT_SIZE)
        return bool(_value(self.result).get("rotation"))

    def declared_size(self) -> Size | None:
        try:
            width = int(parse_number(self.result.get("original_width"), "width"))
            height = int(parse_number(self.result.get("original_height"), "height"))
        except BadInputError:
            return None
        return (width, height) if 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE else None


class Annotation(Struct):
    id: Any = None
    was_cancelled: Any = False
    ground_truth: Any = False
    updated_at: Any = None
    lead_time: Any = None
    result: list[dict[str, Any]] | None = None

    def regions(self) -> Iterator[Region]:
        """The results of one id are one region, whose labels may be a result of their own."""
        by_id = defaultdict(list)
        for number, result in enumerate(self.result or (), 1):
            by_id[str(result.get("id") or f"number {number}")].append(result)
        for id, results in by_id.items():
            shapes = [result for result in results if _shape(result) in _SHAPES]
            shared = [label for r in results if _shape(r) not in _SHAPES for label in _labels(r)]
            # A script may give one id to several shapes.
            by_geometry = defaultdict(list)
            for result in shapes:
                geometry = repr(list(map(_value(result).get, _GEOMETRY))) if shapes[1:] else ""
                by_geometry[geometry].append(result)
            for same in by_geometry.values() or [results[:1]]:
                labels = [label for result in same for label in _labels(result)] + shared
                labels, score = list(dict.fromkeys(labels)), self._score(same[0])
                yield Region(f"region {id}", _shape(same[0]), same[0], labels, score)

    def _score(self, result: dict[str, Any]) -> float | None:
        """A prediction keeps its score in an annotation. It counts unless a person reviewed it."""
        is_reviewed = self.lead_time or result.get("origin") in ("manual", "prediction-changed")
        score = result.get("score", _value(result).get("score"))
        return None if is_reviewed else as_score(score)

    def objects(self) -> list[Region]:
        return [region for region in self.regions() if region.is_object]


class Task(Struct):
    id: Any = None
    data: dict[str, Any] = {}
    annotations: list[Annotation] | None = None
    annotation_id: Any = None
    """Only JSON-MIN has this."""

    def submitted(self) -> list[Annotation]:
        given = self.annotations or ()
        return [each for each in given if not parse_flag(each.was_cancelled, "was_cancelled")]

    def chosen(self) -> Annotation | None:
        """The ground truth if one is marked, or else the last one edited. Skips do not count."""

        def rank(annotation: Annotation) -> tuple[bool, str, str]:
            is_truth = parse_flag(annotation.ground_truth, "ground_truth")
            # A time that falls on a whole second has no fraction, and "Z" sorts after ".".
            edited = str(annotation.updated_at or "").removesuffix("Z")
            return is_truth, edited, str(annotation.id).zfill(20)

        return max(self.submitted(), key=rank, default=None)

    def source_id(self) -> int | None:
        try:
            number = msgspec.convert(self.id, int, strict=False)
        except msgspec.ValidationError:
            return None
        return number if abs(number) < 1 << 62 else None

    def reference(self, objects: list[Region]) -> str:
        """The labelling config names the field, and exports do not hold the config."""
        tags = sorted({clean_name(str(r.result.get("to_name") or "")) for r in objects} - {""})
        if len(set(map(paths.folded, tags))) > 1:
            raise BadInputError(
                f"it has regions on several images (to_name is {list_briefly(map(quoted, tags))}); "
                "give each image its own task"
            )
        if any(region.result.get("item_index") for region in objects):
            raise BadInputError("it has regions on several images; give each image its own task")
        texts = {k: v for k, v in self.data.items() if isinstance(v, str) and image_path(v)}
        named = [k for k, v in texts.items() if paths.suffix_of(image_path(v)) in IMAGE_SUFFIXES]
        placed = [k for k, v in texts.items() if v.startswith("/data/") or "://" in v]
        known = [key for key in (*tags, "image") if key in texts]
        fields = [key for key in known if key in named + placed][:1] or named or known[:1] or placed
        if not fields:
            raise BadInputError("no field of its data is the address of one image")
        if len({texts[key] for key in fields}) > 1:
            raise BadInputError(
                f"its image could be any of the fields {list_briefly(fields)}; "
                "call the right one image"
            )
        return texts[fields[0]]


def declared_size(regions: list[Region]) -> Size | None:
    """Return the first size that the regions declare, preferring a real one to 1x1."""
    sizes = filter(None, (region.declared_size() for region in regions))
    return min(sizes, key=lambda size: size == UNIT_SIZE, default=None)


def parse_region(region: Region, size: Size) -> Object:
    value, shape, place = _value(region.result), region.shape, region.place
    if shape in _UNREAD:
        raise BadInputError(f"{shape} regions are not read; use a brush or a polygon")
    if not region.labels:
        raise BadInputError(f"the {shape} has no label")
    name = region.labels[0]
    mask: Mask | None
    if shape in _PAINTED:
        try:
            packed = bytes(msgspec.convert(value["rle"], list[int], strict=False))
        except (KeyError, ValueError, msgspec.ValidationError):
            raise BadInputError(f"rle is {quoted(value.get('rle'))}, not a list of bytes") from None
        mask = decode_brush(packed, region.declared_size() or size, size)
        return Object(name, masks.bounds(mask) if mask else Box(0, 0, 0, 0), mask, place=place)
    digits = 12 if size == UNIT_SIZE else 6
    ring = tuple(round(v, digits) for point in _corners(shape, value, size) for v in point)
    if not ring:
        raise BadInputError("the polygon has no points")
    if not all(map(math.isfinite, ring)):
        raise BadInputError(f"the {shape} has a number too large to be a percentage")
    mask = Polygons((ring,))
    has_mask = shape != "rectangle" and len(ring) >= 6
    return Object(name, masks.bounds(mask), mask if has_mask else None, place=place)


def _shape(result: dict[str, Any]) -> str:
    return str(result.get("type")).strip().lower().removesuffix("labels") or "labels"


def _value(result: dict[str, Any]) -> dict[str, Any]:
    value = result.get("value")
    return value if isinstance(value, dict) else {}


def _labels(result: dict[str, Any]) -> list[str]:
    given = (value for key, value in _value(result).items() if key.endswith("labels"))
    listed = (label for v in given for label in (v if isinstance(v, list) else [v]))
    names = (clean_name(str(label)) for label in listed if isinstance(label, str | int))
    return list(filter(None, names))


def _corners(shape: str, value: dict[str, Any], size: Size) -> list[tuple[float, float]]:
    """Values are percentages. They become pixels before they are turned, or a wide image skews."""

    def pixels(given: dict[str, Any], x: str = "x", y: str = "y") -> tuple[float, float]:
        across, down = (parse_number(given.get(key), key) for key in (x, y))
        return across * size[0] / 100, down * size[1] / 100

    if shape == "polygon":
        points = value.get("points")
        if not isinstance(points, list) or not all(
            isinstance(p, list) and len(p) == 2 for p in points
        ):
            raise BadInputError(f"points is {quoted(points)}, not a list of [x, y]")
        return [pixels({"x": x, "y": y}) for x, y in points]
    if shape == "rectangle":
        width, height = pixels(value, "width", "height")
        offsets = [(0.0, 0.0), (width, 0.0), (width, height), (0.0, height)]
    else:
        across, down = pixels(value, "radiusX", "radiusY")
        angles = (math.tau * n / _ELLIPSE_CORNERS for n in range(_ELLIPSE_CORNERS))
        offsets = [(across * math.cos(angle), down * math.sin(angle)) for angle in angles]
    # Clockwise, about a rectangle's first corner or an ellipse's centre.
    turn = math.radians(parse_number(value.get("rotation") or 0, "rotation"))
    (x, y), cos, sin = pixels(value), math.cos(turn), math.sin(turn)
    return [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
