"""Cutting an image's labels into tiles. The pixels are cut later, in `pixels.py`."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from labelmill.formats.sources import paths
from labelmill.model import codes, masks
from labelmill.model.findings import Finding
from labelmill.model.keypoints import moved
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import Box, Object, Part, Region, Runs, Sample, Window
from labelmill.samples.filters import apply_filters
from labelmill.samples.job import ReadJob
from labelmill.samples.objects import repair_objects
from labelmill.samples.regions import fit_regions

# A cut piece is a sliver under so many pixels, or this share of the object's or the tile's side.
_LEAST_PIXELS, _LEAST_SHARE = 2, 0.1
_Patch = tuple[NDArray[np.bool_], int, int]


def cut_into_tiles(
    sample: Sample, job: ReadJob, missing: str | None, findings: list[Finding]
) -> list[Sample]:
    """`sample` is in its image's pixels. Raises BadInputError if its class mask does not fit.

    `missing` is the policy for missing masks. It applies to whole objects, so each counts once.
    """
    settings, size = job.settings, (sample.image.width, sample.image.height)
    regions = fit_regions(sample, None, job.trainer.is_semantic)
    objects, drawn = repair_objects(sample, LabelPolicy(settings.masks != "off", missing), findings)
    width, height = map(min, zip(settings.tile or size, size, strict=True))
    lefts, tops = (
        _starts(size[0], width, settings.overlap),
        _starts(size[1], height, settings.overlap),
    )

    def windows(box: Box) -> Iterator[Window]:
        across = [left for left in lefts if left < box.xmax and box.xmin < left + width]
        for top in (top for top in tops if top < box.ymax and box.ymin < top + height):
            yield from (Window(left, top, (width, height), size, sample.key) for left in across)

    held: dict[Window, list[Object]] = defaultdict(list)
    for item, runs in zip(objects, drawn, strict=True):
        patch = masks.patch(runs) if runs else None
        for window in windows(masks.bounds(runs) if runs else item.box):
            if (piece := _piece(item, patch, window)) and _is_sliver(piece.box, item.box, window):
                message = (
                    f"{item.name} is {piece.box.width:.3g}x{piece.box.height:.3g} in {_key(window)}"
                )
                findings.append(codes.SLIVER_DROPPED.at(sample.place_of(item), message, objects=1))
            elif piece:
                held[window].append(piece)
    solid = [(r.name, masks.to_runs(r.mask, *size)) for r in regions or ()]
    patches = [(name, masks.patch(runs)) for name, runs in solid if not masks.is_empty(runs)]
    tiles: list[Sample] = []
    for window in windows(Box(0, 0, *size)):
        parts = (Region(name, runs) for name, patch in patches if (runs := _cut(patch, window)))
        ignored = (_piece(region, None, window) for region in sample.dont_care)
        tile = sample.at_size(width, height).replace(
            key=_key(window),
            objects=tuple(held[window]),
            dont_care=tuple(filter(None, ignored)),
            regions=None if regions is None else tuple(parts),
            source_id=None,
            window=window,
        )
        tiles += filter(None, [apply_filters("before repair", tile, settings, findings)])
    return tiles


def _starts(side: int, tile: int, overlap: float) -> list[int]:
    """The last tile ends at the edge, so that all are of one size."""
    return [*range(0, side - tile, max(round(tile * (1 - overlap)), 1)), side - tile]


def _key(window: Window) -> str:
    stem = paths.without_suffix(window.of)
    return f"{stem}_x{window.left}_y{window.top}{window.of[len(stem) :]}"


def _within(box: Box, window: Window) -> Box | None:
    (width, height), left, top = window.size, window.left, window.top
    inside = Box(
        max(box.xmin - left, 0.0),
        max(box.ymin - top, 0.0),
        min(box.xmax - left, float(width)),
        min(box.ymax - top, float(height)),
    )
    return inside if inside.width > 0 and inside.height > 0 else None


def _cut(patch: _Patch, window: Window) -> Runs | None:
    return masks.from_patch(patch[0], patch[1] - window.left, patch[2] - window.top, window.size)


def _piece(item: Object, patch: _Patch | None, window: Window) -> Object | None:
    box, mask = _within(item.box, window), patch and _cut(patch, window)
    if patch and not mask:
        return None
    is_whole = bool(box and box.area > item.box.area * (1 - 1e-9))
    if not (box := masks.bounds(mask) if mask and not is_whole else box):
        return None
    points = moved(item.keypoints, lambda x: x - window.left, lambda y: y - window.top)
    return item.replace(
        box=box,
        mask=mask,
        area=item.area if is_whole else None,
        parts=tuple(Part(p.name, part) for p in item.parts if (part := _within(p.box, window))),
        keypoints=tuple(
            p for p in points if 0 <= p.x <= window.size[0] and 0 <= p.y <= window.size[1]
        ),
        id=None,
    )


def _is_sliver(piece: Box, whole: Box, window: Window) -> bool:
    sides = zip((piece.width, piece.height), (whole.width, whole.height), window.size, strict=True)
    return any(
        cut < min(side - 1e-6, max(_LEAST_PIXELS, _LEAST_SHARE * min(side, tile)))
        for cut, side, tile in sides
    )
