"""Findings for the shapes that CVAT's COCO export silently drops or merges."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.text import list_briefly, plural

LEFT_OUT = ("skeleton", "points", "polyline", "cuboid")


class _Shape(Struct, gc=False):
    type: str
    frame: int = 0
    label_id: int = 0
    group: int | None = None


class _Track(Struct, gc=False):
    shapes: list[_Shape]
    label_id: int = 0
    group: int | None = None


class Annotations(Struct):
    shapes: list[_Shape] = []
    tracks: list[_Track] = []


def export_losses(annotations: Annotations, where: str) -> Iterator[Finding]:
    # A track counts once, as its first shape.
    shapes = annotations.shapes + [
        _Shape(track.shapes[0].type, track.shapes[0].frame, track.label_id, track.group)
        for track in annotations.tracks
        if track.shapes
    ]
    if lost := Counter(shape.type for shape in shapes if shape.type in LEFT_OUT):
        kinds = list_briefly(f"{kind} ({count:,})" for kind, count in sorted(lost.items()))
        yield codes.SHAPES_LOST.at(where, f"these are not exported: {kinds}", count=lost.total())
    groups = defaultdict(list)
    for shape in (shape for shape in shapes if shape.group and shape.type not in LEFT_OUT):
        groups[shape.frame, shape.group].append(shape)
    # Outlines of one label, with or without their box, are the parts of one object.
    merged = sorted(
        frame
        for (frame, _), members in groups.items()
        if len({shape.label_id for shape in members}) > 1
        or sum(shape.type == "rectangle" for shape in members) > 1
    )
    if merged:
        frames = list_briefly(map(str, dict.fromkeys(merged)))
        message = f"{plural(len(merged), 'group')} of several labels or boxes, in frame {frames}"
        yield codes.SHAPES_MERGED.at(where, message, count=len(merged))
