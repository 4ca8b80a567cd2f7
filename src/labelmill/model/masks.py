"""Masks as polygons and runs. pycocotools draws them, so that our pixels are its pixels."""

import math
import re
import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_OUTLINE_PIXELS, MAX_PIXELS, MAX_SIDE
from labelmill.model.schema import Box, Mask, Polygons, Runs

Integers = NDArray[np.int64]
Pixels = NDArray[np.uint8]

# A compressed count is a signed number in 5-bit digits, least first, each offset by 48.
_DIGIT_OFFSET, _DIGIT_BITS, _SIGN, _MORE = 48, 5, 0x10, 0x20
# Enough for MAX_PIXELS. pycocotools overflows on a seventh.
_MAX_DIGITS = 6
_HAS_RUN = re.compile(rb"[P-o]*[0-O](?:[1-?]|[P-o]+[1-?])")


def to_runs(mask: Mask, width: int, height: int) -> Runs:
    if isinstance(mask, Runs):
        return mask
    rings = coco_mask.frPyObjects(list(mask.rings), height, width)
    merged = rings[0] if len(rings) == 1 else coco_mask.merge(rings)
    return Runs(width, height, merged["counts"])


def to_pixels(mask: Mask, width: int, height: int) -> Pixels:
    """A (height, width) array of 0 and 1."""
    with warnings.catch_warnings():
        # pycocotools predates NumPy 2's __array__ signature.
        warnings.simplefilter("ignore", DeprecationWarning)
        pixels: Pixels = coco_mask.decode(_as_coco(to_runs(mask, width, height)))
    return pixels


def patch(runs: Runs) -> tuple[NDArray[np.bool_], int, int]:
    """Decode a mask that is not empty within its own box, and give that box's left and top."""
    left, top, right, bottom = map(int, structs.astuple(bounds(runs)))
    edges = run_lengths(runs.counts).cumsum() - left * runs.height
    flips = np.zeros((right - left) * runs.height + 1, bool)
    np.logical_xor.at(flips, edges.clip(0, len(flips) - 1), True)
    columns = np.logical_xor.accumulate(flips[:-1]).reshape(right - left, runs.height)
    return columns[:, top:bottom].T, left, top


def from_patch(part: NDArray[np.bool_], left: int, top: int, size: tuple[int, int]) -> Runs | None:
    """Encode what of `part` lies in an image of this size. Return None if nothing does."""
    width, height = size
    part = part[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    left, top, (rows, columns) = max(left, 0), max(top, 0), part.shape
    # A gap before and after each column ends every run within it.
    padded = np.zeros((columns, rows + 2), bool)
    padded[:, 1:-1] = part.T
    flat = padded.ravel()
    changes = (flat[1:] != flat[:-1]).nonzero()[0]
    if not len(changes):
        return None
    edges = changes + changes // (rows + 2) * (height - rows - 2) + (left * height + top)
    if rows == height:
        # A run goes on from the foot of one column to the head of the next.
        distinct, times = np.unique(edges, return_counts=True)
        edges = distinct[times == 1]
    return from_edges(edges, width, height)


def from_edges(edges: Integers, width: int, height: int) -> Runs:
    """Encode the pixel offsets, in column order, at which runs start and end."""
    places = np.concatenate([[0], edges, [width * height]])
    counts = (places[1:] - places[:-1])[: len(edges) + (edges[-1] < width * height)]
    plain = {"size": [height, width], "counts": counts}
    return Runs(width, height, coco_mask.frPyObjects(plain, height, width)["counts"])


def from_pixels(inside: NDArray[np.bool_]) -> Runs:
    height, width = inside.shape
    encoded = coco_mask.encode(np.asfortranarray(inside, dtype=np.uint8))
    return Runs(width, height, encoded["counts"])


def from_box(box: Box, width: int, height: int) -> Runs:
    """Fill the pixels whose centres the box covers, and at least one."""
    left, top = min(int(box.xmin + 0.5), width - 1), min(int(box.ymin + 0.5), height - 1)
    right, bottom = max(int(box.xmax + 0.5), left + 1), max(int(box.ymax + 0.5), top + 1)
    ring = (left, top, right, top, right, bottom, left, bottom)
    return to_runs(Polygons((ring,)), width, height)


def from_counts(counts: Sequence[int] | bytes, width: int, height: int) -> Runs:
    """Validate foreign run lengths. pycocotools trusts them, and would write out of bounds."""
    if min(width, height) < 1 or max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise BadInputError(
            f"the RLE size {width}x{height} is empty or over the limit of {MAX_PIXELS:,} pixels"
        )
    lengths: Sequence[int]
    if isinstance(counts, bytes):
        digits = np.frombuffer(counts, np.uint8) - np.uint8(_DIGIT_OFFSET)
        ends = np.flatnonzero(digits < _MORE)
        whole = len(ends) > 0 and ends[-1] == len(digits) - 1
        if not whole or digits.max() >= 2 * _MORE or np.diff(ends, prepend=-1).max() > _MAX_DIGITS:
            raise BadInputError("the RLE counts are not a COCO run-length string")
        lengths = run_lengths(counts).tolist()
    else:
        lengths = counts
    if min(lengths, default=0) < 0:
        raise BadInputError("the RLE holds a negative run")
    if sum(lengths) != width * height:
        raise BadInputError(
            f"the RLE covers {sum(lengths):,} pixels, but its size {width}x{height} "
            f"has {width * height:,}"
        )
    if not isinstance(counts, bytes):
        plain = {"size": [height, width], "counts": lengths}
        counts = bytes(coco_mask.frPyObjects(plain, height, width)["counts"])
    return Runs(width, height, counts)


def run_lengths(counts: bytes) -> Integers:
    lengths, _ = _numbers(counts)
    # From the fourth on, each number is the difference from the one two before.
    lengths[1::2] = lengths[1::2].cumsum()
    lengths[2::2] = lengths[2::2].cumsum()
    return lengths


def inside_runs(masks: Sequence[Runs]) -> tuple[Integers, Integers, Integers]:
    """For each run of ones: which mask has it, and its first pixel and length in column order.

    NumPy's overhead is per call, so several masks take little longer than one.
    """
    numbers, places = _numbers(b"".join(mask.counts for mask in masks))
    stops = places.searchsorted(list(accumulate(len(mask.counts) for mask in masks))).tolist()
    # Pairs of a gap and a run. The gap after a mask's last run is of no use.
    pieces = [numbers[start : stop - (stop - start) % 2] for start, stop in pairwise([0, *stops])]
    pairs = np.concatenate(pieces).reshape(-1, 2)
    counts = np.array([len(piece) // 2 for piece in pieces])
    firsts = (counts.cumsum() - counts).repeat(counts)

    def sums(values: Integers) -> Integers:
        """Running sums that start again with each mask."""
        running = values.cumsum()
        result: Integers = running - (running - values)[firsts]
        return result

    # The first gap is no part of the differences that follow it.
    first_gaps = pairs[firsts, 0]
    sizes = sums(pairs[:, 1])
    ends = sums(sums(pairs[:, 0]) - first_gaps + sizes) + first_gaps
    return np.arange(len(masks)).repeat(counts), ends - sizes, sizes


def _numbers(text: bytes) -> tuple[Integers, Integers]:
    """Decode a compressed string's signed numbers, and give the index of each one's last digit."""
    digits = np.frombuffer(text, np.uint8)
    lasts = (digits < _DIGIT_OFFSET + _MORE).nonzero()[0]
    numbers = ((digits[lasts].astype(np.int64) - _DIGIT_OFFSET) ^ _SIGN) - _SIGN
    # Few numbers have a second digit and fewer a third, so they are read from the last digit back.
    unfinished, places = np.arange(len(lasts)), lasts
    while len(places):
        # Before the first digit comes the string's last, which also ends a number.
        earlier = digits[places - 1]
        more = (earlier >= _DIGIT_OFFSET + _MORE).nonzero()[0]
        unfinished, places = unfinished[more], places[more] - 1
        low = earlier[more] - np.uint8(_DIGIT_OFFSET + _MORE)
        numbers[unfinished] = numbers[unfinished] << _DIGIT_BITS | low
    return numbers, lasts


def area(runs: Runs) -> int:
    return int(coco_mask.area(_as_coco(runs)))


def is_empty(runs: Runs) -> bool:
    # The second number is the first run of ones. If it is positive, the area is not needed.
    return not _HAS_RUN.match(runs.counts) and area(runs) == 0


def bounds(mask: Mask) -> Box:
    if isinstance(mask, Runs):
        x, y, width, height = coco_mask.toBbox(_as_coco(mask)).tolist()
        return Box(x, y, x + width, y + height)
    points = mask.rings[0] if len(mask.rings) == 1 else [v for ring in mask.rings for v in ring]
    xs, ys = points[::2], points[1::2]
    return Box(min(xs), min(ys), max(xs), max(ys))


def check_outline(mask: Polygons, extent: Box) -> None:
    """Refuse polygons that would take pycocotools too much memory to draw."""
    reach = max(-extent.xmin, -extent.ymin, extent.xmax, extent.ymax)
    if sum(map(len, mask.rings)) * reach <= MAX_OUTLINE_PIXELS:
        return
    outline = reach
    for ring in mask.rings:
        points = list(zip(ring[::2], ring[1::2], strict=True))
        outline += sum(map(math.dist, points, [*points[1:], points[0]]))
    if outline > MAX_OUTLINE_PIXELS:
        raise BadInputError(f"the outline is over the limit of {MAX_OUTLINE_PIXELS:,} pixels")


def _as_coco(runs: Runs) -> dict[str, object]:
    return {"size": [runs.height, runs.width], "counts": runs.counts}
