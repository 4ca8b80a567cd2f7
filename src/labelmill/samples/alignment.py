"""How alike two thumbnails are, once one is shifted to undo a move of the camera.

All sums here are of whole numbers that floats hold exactly, so every processor agrees.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from labelmill.samples.facts import THUMBNAIL_SIDE
from labelmill.samples.signatures import SCALE, Floats, centred
from labelmill.storage.tables import Positions

# A shift is sought up to so many cells of the thumbnail away. Of equal ones, the shortest wins.
_REACH = 2
_SHIFTS = np.array(sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=np.linalg.norm))
# Pairs whose detail correlates less than this at every shift are not compared further.
_LEAST_DETAIL = 0.35
# A shift goes half a cell on if that side beats the other by this share of the best correlation.
_LEAN = 0.35


class Match(NamedTuple):
    """Each field has a row for each pair."""

    levels: Floats
    detail: Floats
    """Both are correlations at the best shift: of the grey levels, and of their Laplacians."""
    unmoved_detail: Floats
    shifts: Positions
    """How far right and down the second picture shows the first, where a side is SCALE long."""

    def take(self, rows: Positions) -> "Match":
        return Match(
            self.levels[rows], self.detail[rows], self.unmoved_detail[rows], self.shifts[rows]
        )


def align(first: Floats, second: Floats) -> Match:
    """Compare two lists of centred thumbnails, row by row."""
    grids = [each.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE) for each in (first, second)]
    details = [_detail(grid) for grid in grids]
    by_shift, pairs = _by_shift(*details), np.arange(len(first))
    middle = _REACH + 1
    cells = _SHIFTS[by_shift[middle + _SHIFTS[:, 0], middle + _SHIFTS[:, 1]].argmax(axis=0)]

    def beside(right: int, down: int) -> Floats:
        places = middle + cells[:, 0] + right, middle + cells[:, 1] + down, pairs
        return np.asarray(by_shift[places])

    best = beside(0, 0)
    leans = np.c_[beside(1, 0) - beside(-1, 0), beside(0, 1) - beside(0, -1)]
    halves = 2 * cells + np.sign(leans).astype(int) * (abs(leans) > _LEAN * best[:, None])
    levels, detail = np.zeros((2, len(first)), np.float32)
    is_compared, kinds = best >= _LEAST_DETAIL, halves @ (1, THUMBNAIL_SIDE)
    for kind in np.unique(kinds[is_compared]):
        rows = np.flatnonzero(is_compared & (kinds == kind))
        levels[rows] = _correlation(grids[0][rows], grids[1][rows], halves[rows[0]])
        detail[rows] = _correlation(details[0][rows], details[1][rows], halves[rows[0]])
    return Match(levels, detail, by_shift[middle, middle], halves * (SCALE // THUMBNAIL_SIDE // 2))


def _detail(grids: Floats) -> Floats:
    around = grids[:, :-2, 1:-1] + grids[:, 2:, 1:-1] + grids[:, 1:-1, :-2] + grids[:, 1:-1, 2:]
    laplacians = 4 * grids[:, 1:-1, 1:-1] - around
    return centred(laplacians.reshape(len(grids), -1)).reshape(laplacians.shape)


def _by_shift(first: Floats, second: Floats) -> Floats:
    """Correlate the pairs at each whole shift. The result has a border of zeros."""
    # With zeros between a grid's rows, a shift in two directions is one offset in a flat row.
    count, side, _ = first.shape
    width = side + _REACH
    size, margin = side * width, _REACH * width + _REACH
    flat = np.zeros((2, count, size + 2 * margin), np.float32)
    flat[:, :, margin:-margin].reshape(2, count, side, width)[..., :side] = first, second
    result = np.zeros((2 * _REACH + 3, 2 * _REACH + 3, count), np.float32)
    for right, down in _SHIFTS.tolist():
        shifted = flat[1, :, margin + down * width + right :][:, :size]
        products = np.einsum("ij,ij->i", flat[0, :, margin:-margin], shifted)
        result[_REACH + 1 + right, _REACH + 1 + down] = products / SCALE**2
    return result


def _correlation(first: Floats, second: Floats, halves: Positions) -> Floats:
    """Correlate what the two have in common, if the second shows it so many half cells away."""
    for half in halves.tolist():
        low, high = half // 2, -(-half // 2)
        start, end = max(-low, 0), first.shape[2] - max(high, 0)
        second = second[:, :, start + low : end + low] + second[:, :, start + high : end + high]
        first, second = first[:, :, start:end].swapaxes(1, 2), np.floor(second / 2).swapaxes(1, 2)
    pairs = (first, second), (first, first), (second, second)
    product, *squares = (np.einsum("ijk,ijk->i", *pair) for pair in pairs)
    return np.asarray(product / np.sqrt(squares[0] * squares[1]).clip(1))
