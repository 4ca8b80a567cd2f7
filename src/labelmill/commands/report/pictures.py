"""Samples as small pictures. They are unrepaired, so any box or mask may turn up here."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from labelmill.commands.report.colours import FAULT_COLOUR
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Box, Mask, Object, Place, Runs, Sample, Size
from labelmill.rules.examples import Example
from labelmill.rules.predictions.result import SuspectExample
from labelmill.storage.images import decode_image, inspect_image, turn_upright
from labelmill.storage.roots import Storage

LARGE_SIDE = 720
_BACKDROP, _UNKNOWN_CLASS, _QUALITY = "#232833", "#d9d9d9", 65
_MOST_OBJECTS, _MOST_POINTS, _MOST_KEYPOINTS = 150, 20_000, 400
# The usual sizes of a picture in the grid, and of a letter of a label, in CSS pixels.
_THUMBNAIL, _LETTER = (260, 195), (8, 16)
_LEAST_VIEW, _LEAST_MARK, _MASK_OPACITY = 40, 0.02, 0.42


@dataclass(frozen=True)
class Mark:
    """A box, in percent of the picture."""

    left: float
    top: float
    width: float
    height: float
    colour: str
    label: str
    is_fault: bool
    is_quiet: bool
    """Whether its label shows in the grid only under the mouse pointer."""
    is_predicted: bool = False


@dataclass(frozen=True)
class Point:
    """A keypoint, in percent of the picture."""

    name: str
    x: float
    y: float
    is_visible: bool


@dataclass(frozen=True)
class Pose:
    colour: str
    points: list[Point]
    edges: list[tuple[Point, Point]]


@dataclass(frozen=True)
class Thumbnail:
    example: Example
    jpeg: str
    """The picture is encoded in base64."""
    width: int
    height: int
    marks: list[Mark]
    poses: list[Pose]
    note: str
    overlay: str
    """A transparent PNG of the masks in base64, if there are any."""


@dataclass(frozen=True)
class Painter:
    storage: Storage
    exif: str
    colours: Mapping[str, str]
    edges: Mapping[str, Sequence[tuple[str, str]]]
    """For each class, the pairs of keypoints that its skeleton joins."""

    def draw(
        self, example: Example, side: int = LARGE_SIDE, findings: Sequence[Finding] = ()
    ) -> Thumbnail | None:
        """Return None if the image cannot be read.

        The view closes in on the object of the example's finding. Those of `findings` are red too.
        """
        sample = example.sample
        try:
            image = _in_label_frame(self.storage.read_image(sample.image), sample, self.exif)
        except (BadInputError, FileNotFoundError, PermissionError):
            return None
        frame = Box(0, 0, image.width, image.height)
        focus = _object_at(sample, example.finding.place) if example.finding else None
        named = (_object_at(sample, f.place) for f in findings if f.severity != "info")
        faults = {id(item): item for item in (focus, *named) if item}
        view = _view_around(focus, frame) if focus else frame
        scale = side / max(view.width, view.height)
        size = max(1, round(view.width * scale)), max(1, round(view.height * scale))
        pixels = np.zeros((size[1], size[0], 4), np.uint8)

        for region in sample.regions or () if not sample.objects else ():
            if region.name:
                _tint(pixels, _mask_in_view(region.mask, view, size), self._colour(region.name))
        shown = [item for item in sample.objects if id(item) not in faults][:_MOST_OBJECTS]
        shown += faults.values()
        marks, poses, room = list[Mark](), list[Pose](), _MOST_KEYPOINTS
        for item in shown:
            is_fault = id(item) in faults
            colour = FAULT_COLOUR if is_fault else self._colour(item.name)
            if item.mask and (is_fault or not focus):
                _tint(pixels, _mask_in_view(item.mask, view, size), colour)
            if place := _place(item.box, view, is_fault):
                is_quiet = not is_fault and bool(
                    focus or _is_crowded(place, item.name, marks, size)
                )
                marks.append(Mark(*place, colour, item.name, is_fault, is_quiet))
            if item.keypoints and (room := room - len(item.keypoints)) >= 0:
                poses.append(self._pose(item, view, colour))

        note = ""
        if focus and not _overlap(_ordered(focus.box), view):
            note = "The box is too far away to show; the mark points to it."
        elif len(shown) < len(sample.objects):
            note = f"The first {len(shown)} objects are drawn."
        elif room < 0:
            note = f"The keypoints of the first {len(poses)} objects are drawn."
        if _hides_part(view, frame):
            note = f"The picture is a detail of the image. {note}".rstrip()
        tints = Image.fromarray(pixels)
        return Thumbnail(
            example=example,
            jpeg=_in_base64(_crop(image, view, size), "jpeg", quality=_QUALITY, optimize=True),
            width=size[0],
            height=size[1],
            marks=marks,
            poses=poses,
            note=note,
            overlay=_in_base64(tints.quantize(64), "png") if tints.getbbox() else "",
        )

    def draw_suspect(
        self, example: Example, doubt: SuspectExample, side: int = LARGE_SIDE
    ) -> Thumbnail | None:
        """Draw the labels and the predictions together. Only the doubted ones show their names."""
        sample = doubt.sample
        if not (picture := self.draw(Example(sample), side)):
            return None
        frame, marks = Box(0, 0, sample.image.width, sample.image.height), []
        for items, doubted, is_predicted in (
            (sample.objects, doubt.label, False),
            (doubt.predictions, doubt.prediction, True),
        ):
            for number, item in enumerate(items):
                is_fault = number == doubted
                if (is_fault or number < _MOST_OBJECTS) and (
                    place := _place(item.box, frame, is_fault)
                ):
                    colour = FAULT_COLOUR if is_fault else self._colour(item.name)
                    name = f"{item.name} {item.score:.2f}" if is_predicted else item.name
                    marks.append(Mark(*place, colour, name, is_fault, not is_fault, is_predicted))
        marks.sort(key=lambda mark: mark.is_fault)
        return replace(picture, example=example, marks=marks)

    def _colour(self, name: str) -> str:
        return self.colours.get(name, _UNKNOWN_CLASS)

    def _pose(self, item: Object, view: Box, colour: str) -> Pose:
        points = {
            point.name: Point(
                name=point.name,
                x=round(100 * (point.x - view.xmin) / view.width, 1),
                y=round(100 * (point.y - view.ymin) / view.height, 1),
                is_visible=point.visible,
            )
            for point in item.keypoints
            if view.xmin <= point.x <= view.xmax and view.ymin <= point.y <= view.ymax
        }
        edges = self.edges.get(item.name, ())
        joined = [(points[a], points[b]) for a, b in edges if a in points and b in points]
        return Pose(colour, list(points.values()), joined)


def _in_base64(image: Image.Image, format: str, **options: int) -> str:
    image.save(buffer := io.BytesIO(), format, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def _in_label_frame(data: bytes, sample: Sample, exif: str) -> Image.Image:
    header = inspect_image(data)
    window, size = sample.window, (sample.image.width, sample.image.height)
    is_turned = header.is_labelled_upright(window.frame if window else size, exif)
    image = turn_upright(decode_image(data), header.orientation if is_turned else 1)
    if window:
        image = image.crop((window.left, window.top, window.left + size[0], window.top + size[1]))
    if image.mode.startswith(("I", "F")):
        # Pillow would clip 16 bits to white.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0).clip(0)
        image = Image.fromarray((levels / (levels.max() or 1) * 255).astype(np.uint8))
    image.info.clear()
    return image if image.mode == "RGB" else image.convert("RGB")


def _object_at(sample: Sample, place: Place) -> Object | None:
    named = [o for o in sample.objects if sample.place_of(o).object == place.object]
    # An object without a place of its own is named by its class, which several may share.
    exact = (item for item in named if sample.place_of(item) == place)
    return next(exact, named[0] if len(named) == 1 else None)


def _ordered(box: Box) -> Box:
    x0, y0, x1, y1 = np.nan_to_num(np.array(structs.astuple(box), float)).clip(-1e9, 1e9).tolist()
    return Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))


def _overlap(box: Box, view: Box) -> bool:
    across = box.xmax >= view.xmin and box.xmin <= view.xmax
    return across and box.ymax >= view.ymin and box.ymin <= view.ymax


def _hides_part(view: Box, frame: Box) -> bool:
    return view.xmin > 0 or view.ymin > 0 or view.xmax < frame.xmax or view.ymax < frame.ymax


def _view_around(item: Object, frame: Box) -> Box:
    """Choose a 4:3 window that shows the box, its mask and some of the image."""
    parts = [_ordered(item.box)]
    if item.mask and (isinstance(item.mask, Runs) or any(item.mask.rings)):
        parts.append(_ordered(masks.bounds(item.mask)))
    if not _overlap(parts[0], frame):
        parts.append(frame)
    reach = max(frame.width, frame.height)
    left = max(min(part.xmin for part in parts), -reach)
    top = max(min(part.ymin for part in parts), -reach)
    right = min(max(part.xmax for part in parts), frame.width + reach)
    bottom = min(max(part.ymax for part in parts), frame.height + reach)
    fit = max(right - left, (bottom - top) * 4 / 3)
    width = max(fit * 1.3, min(fit * 2, reach), reach / 8, _LEAST_VIEW)
    height = width * 3 / 4
    x, y = _start(left, right, width, frame.width), _start(top, bottom, height, frame.height)
    return Box(x, y, x + width, y + height)


def _start(low: float, high: float, length: float, side: float) -> float:
    """Place a window around low..high so that it covers as much of 0..side as it can."""
    centred = (low + high - length) / 2
    wanted = (side - length) / 2 if length > side else min(max(centred, 0), side - length)
    slack = 0.5 * (length - (high - low)) / 2
    return min(max(wanted, centred - slack), centred + slack)


def _is_crowded(place: Sequence[float], name: str, marks: list[Mark], size: Size) -> bool:
    """Whether its label would cover another in a thumbnail."""
    scale = min(_THUMBNAIL[0] / size[0], _THUMBNAIL[1] / size[1]) / 100

    def covers(mark: Mark) -> bool:
        across = (mark.left - place[0]) * size[0] * scale
        down = (mark.top - place[1]) * size[1] * scale
        return abs(down) < _LETTER[1] and -len(mark.label) < across / _LETTER[0] < len(name)

    return any(covers(mark) for mark in marks if not mark.is_quiet)


def _crop(image: Image.Image, view: Box, size: Size) -> Image.Image:
    canvas = Image.new("RGB", size, _BACKDROP)
    left, top = max(view.xmin, 0), max(view.ymin, 0)
    right, bottom = min(view.xmax, image.width), min(view.ymax, image.height)
    if right > left and bottom > top:
        across, down = size[0] / view.width, size[1] / view.height
        part = max(1, round((right - left) * across)), max(1, round((bottom - top) * down))
        canvas.paste(
            image.resize(part, box=(left, top, right, bottom), reducing_gap=2),
            (round((left - view.xmin) * across), round((top - view.ymin) * down)),
        )
    return canvas


def _place(box: Box, view: Box, is_fault: bool) -> tuple[float, float, float, float] | None:
    """A fault stays in sight, however small or far away it is."""
    box = _ordered(box)
    if not (is_fault or _overlap(box, view)):
        return None
    least = _LEAST_MARK if is_fault else 0

    def span(start: float, end: float, origin: float, length: float) -> tuple[float, float]:
        low, high = (min(max((edge - origin) / length, 0), 1) for edge in (start, end))
        extent = max(high - low, least)
        return 100 * min(max((low + high - extent) / 2, 0), 1 - extent), 100 * extent

    left, width = span(box.xmin, box.xmax, view.xmin, view.width)
    top, height = span(box.ymin, box.ymax, view.ymin, view.height)
    return round(left, 2), round(top, 2), round(width, 2), round(height, 2)


def _mask_in_view(mask: Mask, view: Box, size: Size) -> NDArray[np.bool_]:
    """Draw the mask at the picture's size, since a mask may be as large as any image."""
    if not isinstance(mask, Runs):
        return _rings_in_view(mask.rings, view, size)
    inside = np.zeros(size[::-1], bool)
    xs = np.floor(view.xmin + (np.arange(size[0]) + 0.5) * view.width / size[0]).astype(np.int64)
    ys = np.floor(view.ymin + (np.arange(size[1]) + 0.5) * view.height / size[1]).astype(np.int64)
    extent = masks.bounds(mask)
    columns = np.flatnonzero((xs >= extent.xmin) & (xs < extent.xmax))
    rows = np.flatnonzero((ys >= extent.ymin) & (ys < extent.ymax))
    if len(columns) and len(rows):
        ends = masks.run_lengths(mask.counts).cumsum()
        runs = ends.searchsorted(xs[columns, None] * mask.height + ys[rows], side="right")
        inside[np.ix_(rows, columns)] = (runs % 2 == 1).T
    return inside


def _rings_in_view(rings: Sequence[Sequence[float]], view: Box, size: Size) -> NDArray[np.bool_]:
    canvas = Image.new("1", size)
    pen = ImageDraw.Draw(canvas)
    step = math.ceil(sum(map(len, rings)) / 2 / _MOST_POINTS) or 1
    for ring in rings:
        points = np.array(ring[: len(ring) // 2 * 2], float).reshape(-1, 2)[::step]
        if len(points) >= 3:
            points = np.nan_to_num(points).clip(-1e9, 1e9) - (view.xmin, view.ymin)
            points *= (size[0] / view.width, size[1] / view.height)
            pen.polygon(points.clip(-1e5, 1e5).ravel().tolist(), fill=1)
    return np.asarray(canvas, bool)


def _tint(pixels: NDArray[np.uint8], inside: NDArray[np.bool_], colour: str) -> None:
    """Add a pale outline, so that a mask shows on an object of its own colour."""
    pixels[inside] = (*ImageColor.getrgb(colour), round(255 * _MASK_OPACITY))
    edge = np.zeros_like(inside)
    edge[1:-1] = inside[2:] != inside[:-2]
    edge[:, 1:-1] |= inside[:, 2:] != inside[:, :-2]
    pixels[edge] = 255
