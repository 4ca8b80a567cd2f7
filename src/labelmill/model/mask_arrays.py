"""An image's masks as one array. Only the box around each mask is decoded."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from labelmill.model.errors import BadInputError
from labelmill.model.masks import Integers, Pixels, inside_runs, to_runs
from labelmill.model.schema import Mask, Size


def draw_masks(masks: Sequence[Mask | None], size: Size) -> Pixels:
    """Return 0 and 1 as masks x height x width. An absent mask has only zeros."""
    width, height = size
    drawn = np.zeros((len(masks), height, width), np.uint8)
    present = {n: to_runs(mask, width, height) for n, mask in enumerate(masks) if mask}
    for runs in present.values():
        if (runs.width, runs.height) != size:
            sizes = f"{runs.width}x{runs.height}, but the image is {width}x{height}"
            raise BadInputError(f"a mask is {sizes}")
    if not present:
        return drawn
    owners, starts, lengths = inside_runs(list(present.values()))
    owners, starts, lengths = owners[lengths > 0], starts[lengths > 0], lengths[lengths > 0]
    limits = owners.searchsorted(np.arange(len(present) + 1)).tolist()
    for number, (first, last) in zip(present, pairwise(limits), strict=True):
        if first < last:
            _paint(drawn[number], starts[first:last], lengths[first:last])
    return drawn


def _paint(layer: Pixels, starts: Integers, lengths: Integers) -> None:
    """Set these runs, which go down the columns, to 1."""
    height = len(layer)
    columns, tops = np.divmod(starts, height)
    left, right = int(columns[0]), (int(starts[-1] + lengths[-1]) - 1) // height + 1
    top, bottom = int(tops.min()), int((tops + lengths).max())
    if bottom > height:
        # A run goes on into the next column.
        top, bottom = 0, height
    # The edges of the gaps and runs, counted within the box.
    edges = np.zeros(2 * len(starts) + 2, np.int64)
    edges[1:-1:2] = (columns - left) * (bottom - top) + (tops - top)
    edges[2:-1:2] = edges[1:-1:2] + lengths
    edges[-1] = (right - left) * (bottom - top)
    values = np.zeros(len(edges) - 1, np.uint8)
    values[1::2] = 1
    box = values.repeat(edges[1:] - edges[:-1]).reshape(right - left, bottom - top)
    layer[top:bottom, left:right] = box.T
