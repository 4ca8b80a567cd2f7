"""A track's shape in each frame."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from lxml import etree
from msgspec import Struct

from labelmill.formats.cvat.shapes import is_outside
from labelmill.formats.xml_text import Element, new_parser
from labelmill.model.errors import BadInputError
from labelmill.model.text import parse_number

_LINEAR = {"box": ("xtl", "ytl", "xbr", "ybr"), "ellipse": ("cx", "cy", "rx", "ry")}


class Tracked(Struct, gc=False):
    frame: int
    xml: bytes
    is_visible: bool
    is_keyframe: bool


class Track(Struct):
    task: str
    shapes: list[Tracked]


def parse_track(track: Element) -> Track:
    shapes = []
    for shape in track:
        shape.set("track", f"track {track.get('id')}")
        shape.set("label", track.get("label", ""))
        shape.set("group_id", track.get("group_id", "0"))
        if not (frame := shape.get("frame", "").strip()).isdecimal() or len(frame) > 9:
            raise BadInputError(f"line {shape.sourceline}: a track's shape has no frame")
        xml = etree.tostring(shape, with_tail=False)
        shapes.append(Tracked(int(frame), xml, not is_outside(shape), shape.get("keyframe") == "1"))
    return Track(track.get("task_id", ""), sorted(shapes, key=lambda shape: shape.frame))


def has_only_keyframes(tracks: Sequence[Track], frames: Sequence[int]) -> bool:
    """Whether the tracks skip frames at least as often as they list the next one."""
    if not all(shape.is_keyframe for track in tracks for shape in track.shapes):
        return False
    pairs = (pair for track in tracks for pair in pairwise(track.shapes) if pair[0].is_visible)
    return sum(1 if _between(frames, a.frame, b.frame) else -b.is_visible for a, b in pairs) >= 0


def shapes_by_frame(
    track: Track, frames: Sequence[int], held_until: int
) -> Iterator[tuple[int, bytes | None]]:
    """Fill in the `frames` that the track skips. A shape that cannot be interpolated is None."""
    for shape, following in pairwise([*track.shapes, Tracked(held_until, b"", False, True)]):
        if shape.is_visible:
            yield shape.frame, shape.xml
            for frame in _between(frames, shape.frame, following.frame):
                share = (frame - shape.frame) / (following.frame - shape.frame)
                xml = _interpolated(shape.xml, following.xml, share) if following.xml else shape.xml
                yield frame, xml


def _between(frames: Sequence[int], first: int, last: int) -> Sequence[int]:
    return frames[bisect_right(frames, first) : bisect_left(frames, last)]


def _interpolated(first: bytes, second: bytes, share: float) -> bytes | None:
    """CVAT moves boxes and ellipses in a straight line, and turns them the shorter way."""
    shape, target = (etree.fromstring(xml, new_parser()) for xml in (first, second))
    if shape.tag in ("polyline", "cuboid", "tag"):
        return first
    if shape.tag not in _LINEAR:
        return None
    for name in (*_LINEAR[str(shape.tag)], "rotation"):
        try:
            start, end = (parse_number(each.get(name, "0"), name) for each in (shape, target))
        except BadInputError:
            return None
        change = (end - start + 180) % 360 - 180 if name == "rotation" else end - start
        shape.set(name, f"{start + share * change:.2f}")
    return etree.tostring(shape)
