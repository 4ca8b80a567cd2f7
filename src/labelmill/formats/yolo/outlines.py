"""A mask as the one ring that a YOLO row holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from labelmill.model import masks
from labelmill.model.schema import Box, Runs

Ring = NDArray[np.float64]

# Of a long ring, only so many corners are tried as the end of a link.
_CORNERS_TRIED = 200
# This bounds the search for a ring's neighbour in a mask of many specks.
_EARLIER_CORNERS_TRIED = 4000
# Drawing a mask moves its edges by up to this many pixels.
_ROUNDING = 1.0


def trace(runs: Runs) -> list[Ring]:
    """The rings along the pixels' edges, of parts and of holes."""
    pixels, left, top = masks.patch(runs)
    padded = np.pad(pixels, 1)
    following = defaultdict(list)
    # For each side of a pixel: where its neighbour is, and the edge's start and end.
    for (dx, dy), start, end in (
        ((0, -1), (0, 0), (1, 0)),
        ((1, 0), (1, 0), (1, 1)),
        ((0, 1), (1, 1), (0, 1)),
        ((-1, 0), (0, 1), (0, 0)),
    ):
        ys, xs = np.nonzero(padded & ~np.roll(padded, (-dy, -dx), (0, 1)))
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
            following[x + start[0], y + start[1]].append((x + end[0], y + end[1]))
    rings = []
    for first in list(following):
        corners, corner = [], first
        while following[corner]:
            corners.append(corner)
            corner = following[corner].pop()
        if corners:
            ring = np.array(corners, np.float64) + np.array([left - 1, top - 1])
            turns = (np.roll(ring, -1, 0) - ring != ring - np.roll(ring, 1, 0)).any(axis=1)
            rings.append(ring[turns])
    return rings


def link(rings: Sequence[Ring]) -> Ring:
    """Join the rings by lines that are walked out and back.

    A trainer draws these lines a pixel wide, so each ring is reached from a longer one nearby.
    """
    if len(rings) == 1:
        return rings[0]
    rings = sorted(rings, key=len, reverse=True)
    # For each ring: the corner at which a line leaves it, and the ring that the line reaches.
    branches: list[list[tuple[int, int]]] = [[] for _ in rings]
    for number, parent in enumerate(_nearest_earlier(rings), start=1):
        leave, enter = _nearest_corners(rings[parent], rings[number])
        rings[number] = np.roll(rings[number], -enter, axis=0)
        branches[parent].append((leave, number))
    for each in branches:
        each.sort(reverse=True)
    pieces, unfinished = [], [(0, 0)]
    while unfinished:
        number, start = unfinished.pop()
        if branches[number]:
            leave, reached = branches[number].pop()
            pieces.append(rings[number][start : leave + 1])
            unfinished += [(number, leave), (reached, 0)]
        else:
            pieces += [rings[number][start:], rings[number][:1]]
    return np.concatenate(pieces)


def _nearest_earlier(rings: Sequence[Ring]) -> Iterator[int]:
    """For each ring but the first, give the number of the earlier ring nearest to its start."""
    tried = [ring[:: _stride(len(ring))] for ring in rings]
    counts = list(map(len, tried))
    corners, owners = np.concatenate(tried) @ (1, 1j), np.repeat(np.arange(len(rings)), counts)
    for first in np.cumsum(counts[:-1]).tolist():
        earlier = slice(0, first, _stride(first, _EARLIER_CORNERS_TRIED))
        yield int(owners[earlier][np.abs(corners[earlier] - corners[first]).argmin()])


def _nearest_corners(one: Ring, other: Ring) -> tuple[int, int]:
    strides = _stride(len(one)), _stride(len(other))
    gaps = np.square(one[:: strides[0], None] - other[None, :: strides[1]]).sum(axis=2)
    first, second = np.unravel_index(gaps.argmin(), gaps.shape)
    return int(first) * strides[0], int(second) * strides[1]


def _stride(count: int, most: int = _CORNERS_TRIED) -> int:
    return -(-count // most)


def margins(ring: Ring, box: Box) -> list[float]:
    """How far the box's left, top, right and bottom lie outside the ring, or 0 within rounding."""
    (left, top), (right, bottom) = ring.min(axis=0).tolist(), ring.max(axis=0).tolist()
    gaps = left - box.xmin, top - box.ymin, box.xmax - right, box.ymax - bottom
    return [gap if abs(gap) > _ROUNDING else 0 for gap in gaps]


def extend(ring: Ring, gaps: Sequence[float]) -> Ring:
    """A row's box is the one around its ring, so a line without area crosses each margin."""
    for (axis, sign), gap in zip(((0, -1), (1, -1), (0, 1), (1, 1)), gaps, strict=True):
        if gap > 0:
            nearest = int((sign * ring[:, axis]).argmax())
            tip = ring[nearest].copy()
            tip[axis] += sign * gap
            ring = np.concatenate([ring[: nearest + 1], [tip], ring[nearest:]])
    return ring
