"""A mask as the one ring that a YOLO row holds."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labelmill.model import masks
from labelmill.model.schema import Box, Runs

Ring = NDArray[np.float64]

# Of a long ring, only so many corners are tried as the end of a link.
_CORNERS_TRIED = 200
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
    """Each ring is reached from the one before by a short line, which is walked back at the end."""
    out, back, previous = [], [], rings[0]
    for ring in rings[1:]:
        steps = [-(-len(each) // _CORNERS_TRIED) for each in (previous, ring)]
        gaps = np.square(previous[:: steps[0], None] - ring[None, :: steps[1]]).sum(axis=2)
        leave, enter = np.multiply(np.unravel_index(gaps.argmin(), gaps.shape), steps)
        out.append(previous[: leave + 1])
        back.append(np.concatenate([previous[leave:], previous[:1]]))
        previous = np.roll(ring, -enter, axis=0)
    return np.concatenate([*out, previous, previous[: len(out) and 1], *reversed(back)])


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
