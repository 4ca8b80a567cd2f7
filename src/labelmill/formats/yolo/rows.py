"""The ways to read a row of a YOLO label file. evidence.py chooses one for the whole source."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from labelmill.formats.yolo.config import Config
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import from_slots
from labelmill.model.schema import Box, Object, Polygons, Size
from labelmill.model.text import parse_number, plural, quoted

_SEPARATOR = re.compile(r",?[\s;]+")
# A coordinate from this on is no fraction of the image.
_LEAST_PIXEL = 2
# Ultralytics hides the keypoints that score less.
LEAST_SEEN = 0.5


class Layout(NamedTuple):
    """What the fields after the class hold."""

    meaning: str
    before: str = ""
    """The field before the shape: "track" or "score"."""
    after: str = ""
    """What follows the shape: "score", "track", "degrees", "radians" or "anything"."""
    dimensions: int = 0
    """The numbers of each keypoint, if no kpt_shape tells them."""


class Form(NamedTuple):
    """What the four numbers of a box are."""

    meaning: str
    box: Callable[[float, float, float, float], Box]
    is_pixels: bool = False


def _from_top_left(x: float, y: float, width: float, height: float) -> Box:
    return Box(x, y, x + width, y + height)


LAYOUTS = {
    "yolo": Layout("plain boxes or polygons"),
    "score-last": Layout("a shape and then a score", after="score"),
    "track-last": Layout("a shape and then a track id", after="track"),
    "track-first": Layout("a track id and then a shape", before="track"),
    "score-first": Layout("a score and then a box", before="score"),
    "landmarks": Layout("a box and keypoints as x y, without kpt_shape", dimensions=2),
    "keypoints": Layout("a box and keypoints as x y flag, without kpt_shape", dimensions=3),
    "degrees": Layout("a box and its angle in degrees", after="degrees"),
    "radians": Layout("a box and its angle in radians", after="radians"),
    "box-only": Layout("a box and then fields to pass over", after="anything"),
}
FORMS = {
    "centre": Form("a centre and a size in fractions of the image", Box.around),
    "top-left": Form("a top-left corner and a size", _from_top_left),
    "two-corners": Form("two corners", Box),
    "size-first": Form("a size and then a centre", lambda w, h, x, y: Box.around(x, y, w, h)),
    "height-first": Form("a centre, height and width", lambda x, y, h, w: Box.around(x, y, w, h)),
    "by-axis": Form("x, width, y and height", lambda x, w, y, h: Box.around(x, y, w, h)),
    "pixels": Form("a centre and a size in pixels", Box.around, is_pixels=True),
    "pixels-two-corners": Form("two corners in pixels", Box, is_pixels=True),
    "pixels-top-left": Form("a top-left corner and a size in pixels", _from_top_left, True),
}


class RowReading(Struct, frozen=True):
    """How every row of a source is read."""

    layout: str = "yolo"
    form: str = "centre"
    has_point_scores: bool = False
    is_predicted: bool = False
    """Whether all rows have scores, and those vary or lie in the folder of a model's runs."""


class Row(Struct, gc=False):
    """The numbers after the class, sorted by a layout."""

    shape: list[float]
    """The four numbers of a box, or a polygon's."""
    slots: list[float]
    """The x, y and flag of each keypoint."""
    score: float | None = None
    track: float | None = None
    degrees: float = 0

    @property
    def is_box(self) -> bool:
        return len(self.shape) == 4

    @property
    def is_in_pixels(self) -> bool:
        return max(self.shape) >= _LEAST_PIXEL


def split_row(line: str) -> list[str]:
    """Empty for a blank line or a comment. Between spaces, a comma is a decimal one."""
    fields = _SEPARATOR.split(text) if (text := line.partition("#")[0].strip(" \t,;\0\x1a")) else []
    return text.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]


def has_row(text: str, in_pixels: bool = False) -> bool:
    """`in_pixels` lets a box in pixels count too."""
    for fields in map(split_row, text.splitlines()):
        try:
            first, *rest = map(float, fields[:6])
            # KITTI's row may start with a number and small values too, but its box is in pixels.
            if len(fields) in (15, 16) and min(map(float, fields[6:8])) > _LEAST_PIXEL:
                continue
        except ValueError:
            continue
        are_pixels = in_pixels and len(rest) == 4 and first < min(rest)
        if first.is_integer() and (are_pixels or sum(abs(v) <= _LEAST_PIXEL for v in rest) >= 4):
            return True
    return False


def parse_fields(fields: list[str]) -> tuple[int, list[float]]:
    """The class, and the numbers after it."""
    index, *values = _numbers(fields)
    if not index.is_integer() or index < 0:
        raise BadInputError(f"the class is {quoted(fields[0])}, not a whole number from 0")
    return int(index), values


def sort_values(index: int, values: list[float], layout: Layout, config: Config) -> Row:
    """Raises BadInputError if the row does not fit the layout."""
    rest, fields = values[bool(layout.before) :], f"it has {plural(len(values) + 1, 'field')}"
    if len(rest) < 4:
        raise BadInputError(f"{fields}, and a box needs {5 + bool(layout.before)}")
    if layout.after == "anything":
        return Row(rest[:4], [])
    skeleton = config.skeleton(index)
    dimensions = config.dimensions if skeleton else layout.dimensions
    points = len(skeleton.points) if skeleton else dimensions and (len(rest) - 4) // dimensions
    count = points * dimensions if len(rest) >= 4 + points * dimensions else 0
    row = Row(rest[:4], rest[4 : 4 + count])
    if dimensions == 2:
        pairs = zip(row.slots[::2], row.slots[1::2], strict=True)
        # Exporters write a point that is not labelled as 0 0, or below.
        row.slots = [v for x, y in pairs for v in (x, y, 2 * (min(x, y) >= 0 and x + y > 0))]
    tail = rest[4 + count :]
    if layout.after in ("degrees", "radians"):
        if len(tail) != 1:
            raise BadInputError(f"{fields}, and a box with an angle has 6")
        row.degrees = tail.pop() if layout.after == "degrees" else math.degrees(tail.pop())
    # A tracker writes no id for an object that it does not follow yet.
    if (layout.after == "track" or layout.dimensions) and tail and _is_track(tail[-1]):
        row.track = tail.pop()
    if len(tail) > 1:
        if skeleton:
            raise BadInputError(f"{fields}, but kpt_shape asks for {5 + points * dimensions}")
        if layout.dimensions or (len(tail) % 2 and not layout.after):
            raise BadInputError(
                f"{fields}: a box has 5, a polygon an odd number from 7, "
                "and a pose needs kpt_shape in data.yaml"
            )
        even = len(tail) // 2 * 2
        row.shape, tail = row.shape + tail[:even], tail[even:]
    row.score = values[0] if layout.before == "score" else tail[0] if tail else None
    if layout.before == "track":
        row.track = values[0]
    _check(row, layout)
    return row


def _check(row: Row, layout: Layout) -> None:
    if row.score is None and layout.after == "score":
        raise BadInputError("it has no score, as the other rows have")
    if row.score is not None and not 0 <= row.score <= 1:
        raise BadInputError(f"{row.score:g} is not a score from 0 to 1")
    if row.track is not None and not _is_track(row.track):
        raise BadInputError(f"{row.track:g} is not a track id")
    if row.is_in_pixels and sum(0 < value < 1 for value in row.shape[:4]) >= 3:
        raise BadInputError(f"{max(row.shape):g} is not a fraction of the image")


def to_object(
    index: int, row: Row, reading: RowReading, config: Config, in_pixels: bool, place: str
) -> Object:
    """`in_pixels` tells whether the row's file is read in pixels."""
    name = config.names.get(index) if config.names else str(index)
    if name is None:
        raise BadInputError(f"class {index} is not among the {len(config.names)} of {config.path}")
    if row.is_in_pixels and not in_pixels:
        raise BadInputError("its numbers are pixels, not fractions of the image")
    if in_pixels and not row.is_in_pixels:
        raise BadInputError("its numbers are fractions, and the file's other rows are pixels")
    if not row.is_box:
        outline = Polygons((tuple(row.shape),))
        return Object(name, masks.bounds(outline), outline, score=row.score, place=place)
    form = FORMS[reading.form]
    # Files in fractions among files in pixels are plain YOLO.
    box = form.box(*row.shape) if form.is_pixels == in_pixels else Box.around(*row.shape)
    if box.width < 0 or box.height < 0:
        raise BadInputError("its width or height is negative")
    if not row.slots:
        return Object(name, box, score=row.score, place=place)
    if reading.has_point_scores:
        row.slots[2::3] = [2 * (score >= LEAST_SEEN) for score in row.slots[2::3]]
    elif has_point_scores(row):
        raise BadInputError("a keypoint has a confidence in place of its flag")
    skeleton = config.skeleton(index)
    points = from_slots(row.slots, skeleton.points if skeleton else ())
    return Object(name, box, score=row.score, place=place, keypoints=points)


def has_point_scores(row: Row) -> bool:
    return any(flag % 1 for flag in row.slots[2::3])


def turned(box: Box, degrees: float, size: Size) -> Box:
    """The upright box around a turned one, both in fractions of an image of this size."""
    return box.scaled(*size).turned(degrees).scaled(1 / size[0], 1 / size[1])


def _is_track(value: float) -> bool:
    """An object without a track may have -1."""
    return value.is_integer() and value >= -1


def _numbers(fields: list[str]) -> list[float]:
    try:
        if math.isfinite(sum(numbers := list(map(float, fields)))):
            return numbers
    except ValueError:
        pass
    return [parse_number(field, f"field {n}") for n, field in enumerate(fields, 1)]
