"""One Label Studio task: its image, and the objects of the annotation that counts."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec import Struct

from labelmill.formats import paths
from labelmill.formats.label_studio.brush import decode_brush
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Mask, Object, Polygons
from labelmill.model.text import clean_name, parse_number, quoted
from labelmill.storage.images import IMAGE_SUFFIXES

SHAPES = ("rectangle", "polygon", "brush", "ellipse")
_ELLIPSE_CORNERS = 64
# A signed address changes each time it is given out, though the image does not.
_SIGNATURE = re.compile(r"signature|x-amz-|x-goog-|expires|(^|&)sig=|token", re.I)
_MOST_NAME_BYTES = 200


class Annotation(Struct):
    id: Any = None
    was_cancelled: Any = False
    ground_truth: Any = False
    updated_at: Any = None
    result: list[dict[str, Any]] | None = None


class Task(Struct):
    id: Any = None
    data: dict[str, Any] = {}
    annotations: list[Annotation] | None = None

    def chosen(self) -> Annotation | None:
        """The ground truth if one is marked, or else the last one edited. Skips do not count."""
        submitted = (a for a in self.annotations or () if not a.was_cancelled)
        return max(
            submitted,
            key=lambda a: (bool(a.ground_truth), str(a.updated_at or ""), str(a.id).zfill(20)),
            default=None,
        )

    def reference(self) -> str | None:
        """The labelling config names the field, and exports do not hold the config."""
        texts = {key: value for key, value in self.data.items() if isinstance(value, str) and value}
        named = (
            text for text in texts.values() if paths.suffix_of(image_path(text)) in IMAGE_SUFFIXES
        )
        placed = (text for text in texts.values() if text.startswith("/data/") or "://" in text)
        return texts.get("image") or next(named, None) or next(placed, None)


def image_path(reference: str) -> str:
    """A relative path that stands for an image's address, the same in every export."""
    try:
        url = urlsplit(reference.strip())
    except ValueError:
        return "/".join(paths.foreign_parts(reference))
    query = parse_qs(url.query)
    if url.path.rstrip("/").endswith("/data/local-files") and "d" in query:
        path = query["d"][0]
    elif "/data/upload/" in url.path:
        path = unquote(url.path.partition("/data/")[2])
    else:
        path = f"{url.netloc.rpartition('@')[2].replace(':', '_')}/{unquote(url.path)}"
        if url.query and not _SIGNATURE.search(url.query):
            folder, name = paths.folder_of(path), paths.name_of(path)
            path = f"{folder}/{hashlib.sha256(url.query.encode()).hexdigest()[:12]}-{name}"
    parts = (re.sub(r"^\.|[\x00-\x1f]", "_", part) for part in paths.foreign_parts(path))
    return "/".join(part.encode()[-_MOST_NAME_BYTES:].decode(errors="ignore") for part in parts)


def regions(annotation: Annotation) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
    """Each region's place, its result, and its labels, which may be a result of their own."""
    by_region = defaultdict(list)
    for number, result in enumerate(annotation.result or (), 1):
        by_region[str(result.get("id") or f"number {number}")].append(result)
    for id, results in by_region.items():
        labels = [
            clean_name(str(label))
            for result in results
            if isinstance(value := result.get("value"), dict)
            for key, listed in value.items()
            if key.endswith("labels") and isinstance(listed, list)
            for label in listed
        ]
        shapes = (result for result in results if shape_of(result) in SHAPES)
        yield f"region {id}", next(shapes, results[0]), labels


def shape_of(result: dict[str, Any]) -> str:
    return str(result.get("type")).removesuffix("labels") or "labels"


def parse_region(
    result: dict[str, Any], labels: list[str], size: tuple[int, int], place: str
) -> Object:
    value, shape = result.get("value"), shape_of(result)
    if not labels or not labels[0] or not isinstance(value, dict):
        raise BadInputError(f"the {shape} has no label")
    mask: Mask | None
    if shape == "brush":
        try:
            packed = bytes(iter(value["rle"]))
        except (KeyError, TypeError, ValueError):
            raise BadInputError(f"rle is {quoted(value.get('rle'))}, not a list of bytes") from None
        mask = decode_brush(packed, *size)
        return Object(labels[0], masks.bounds(mask) if mask else Box(0, 0, 0, 0), mask, place=place)
    ring = tuple(round(v, 6) for point in _corners(shape, value, size) for v in point)
    if not ring:
        raise BadInputError("the polygon has no points")
    mask = Polygons((ring,))
    has_mask = shape != "rectangle" and len(ring) >= 6
    return Object(labels[0], masks.bounds(mask), mask if has_mask else None, place=place)


def _corners(shape: str, value: dict[str, Any], size: tuple[int, int]) -> list[tuple[float, float]]:
    """Values are percentages. They become pixels before they are turned, or a wide image skews."""

    def pixels(x: object, y: object) -> tuple[float, float]:
        return parse_number(x, "x") * size[0] / 100, parse_number(y, "y") * size[1] / 100

    if shape == "polygon":
        points = value.get("points")
        if not isinstance(points, list) or not all(
            isinstance(p, list) and len(p) == 2 for p in points
        ):
            raise BadInputError(f"points is {quoted(points)}, not a list of [x, y]")
        return [pixels(*point) for point in points]
    if shape == "rectangle":
        width, height = pixels(value.get("width"), value.get("height"))
        offsets = [(0.0, 0.0), (width, 0.0), (width, height), (0.0, height)]
    else:
        across, down = pixels(value.get("radiusX"), value.get("radiusY"))
        angles = (math.tau * n / _ELLIPSE_CORNERS for n in range(_ELLIPSE_CORNERS))
        offsets = [(across * math.cos(angle), down * math.sin(angle)) for angle in angles]
    # Clockwise, about a rectangle's first corner or an ellipse's centre.
    turn = math.radians(parse_number(value.get("rotation") or 0, "rotation"))
    (x, y), cos, sin = pixels(value.get("x"), value.get("y")), math.cos(turn), math.sin(turn)
    return [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
