"""The frames of a CVAT file, each with the shapes that tracks have there."""

import re
from collections import defaultdict
from collections.abc import Iterator

from lxml import etree
from msgspec import Struct

from labelmill.formats.cvat.shapes import is_outside
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.xml_text import Element, stream_xml
from labelmill.model.errors import BadInputError

_FRAME = re.compile(r"frame_\d{6,}")
_Key = tuple[str, str]
"""A subset, and a frame's name in a video."""


class Frame(Struct, array_like=True):
    name: str
    subset: str | None
    key: _Key
    xml: bytes
    """Its <image>."""
    tracked: list[bytes] = []


class _Tracked(Struct, array_like=True, gc=False):
    key: _Key
    task: str | None
    xml: bytes


def load_frames(data: bytes, listing: Listing, home: str) -> tuple[Element, dict[str, list[Frame]]]:
    """The root, for its <meta>, and the frames by subset."""
    images, subsets = [], set()
    shapes: dict[_Key, list[_Tracked]] = defaultdict(list)
    for root in stream_xml(data, "image", "track"):
        subset = root.get("subset")
        if root.tag == "image":
            key = subset or "", _frame_name(root.get("id", ""))
            images.append(Frame(root.get("name", ""), subset, key, _text(root)))
        elif root.tag == "track":
            subsets.add(subset)
            for shape in _tracked(root):
                shapes[shape.key].append(shape)
    frames = {image.key: image for image in images}
    tasks = {task.findtext("id"): task for task in root.iterfind("meta//task")}
    added = {
        key: _new_frame(key, tasks.get(own[0].task, root))
        for key, own in shapes.items()
        if key not in frames
    }
    for key, own in shapes.items():
        (frames.get(key) or added[key]).tracked = [shape.xml for shape in own]
    # A video's file has nothing for a frame without objects.
    for key in () if images else _video_frames(listing, home, any(subsets)):
        added.setdefault(key, _new_frame(key, etree.Element("task")))
    by_subset, default = defaultdict(list), root.findtext("meta/*/subset") or ""
    for frame in (*images, *added.values()):
        by_subset[default if frame.subset is None else frame.subset].append(frame)
    return root, by_subset


def whole_number(text: str) -> int:
    whole = text.strip().partition(".")[0]
    return int(whole) if whole.isdecimal() and len(whole) < 10 else 0


def _tracked(track: Element) -> Iterator[_Tracked]:
    for shape in track:
        shape.set("track", f"track {track.get('id')}")
        for key in ("label", "group_id"):
            shape.set(key, track.get(key, "0" if key == "group_id" else ""))
        if not (frame := shape.get("frame", "").strip()).isdecimal():
            raise BadInputError(f"line {shape.sourceline}: a track's shape has no frame")
        # The shape that closes a track may lie past the last frame.
        if not is_outside(shape):
            place = track.get("subset", ""), _frame_name(frame)
            yield _Tracked(place, track.get("task_id"), _text(shape))


def _video_frames(listing: Listing, home: str, has_subsets: bool) -> Iterator[_Key]:
    for path in listing.images.photographs.paths():
        name, folder = paths.stem_of(path), paths.folder_of(path)
        is_ours = f"{folder}/".startswith(f"{home}/") or not (home and listing.images.shares_root)
        if _FRAME.fullmatch(name) and is_ours:
            yield paths.name_of(folder) if has_subsets else "", name


def _new_frame(key: _Key, task: Element) -> Frame:
    size = {side: task.findtext(f".//original_size/{side}") or "" for side in ("width", "height")}
    return Frame(key[1], key[0] or None, key, _text(etree.Element("image", size, name=key[1])))


def _frame_name(number: str) -> str:
    return f"frame_{whole_number(number):06d}"


def _text(element: Element) -> bytes:
    return etree.tostring(element, with_tail=False)
