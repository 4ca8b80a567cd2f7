"""The connected parts of a mask. They are found on its runs, so their number costs no pixels."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labelmill.model.masks import Integers, from_edges
from labelmill.model.schema import Runs
from labelmill.storage.tables import components


class Part(NamedTuple):
    value: int
    area: int
    mask: Runs


class ValueRuns:
    """The runs of each value but 0 down the columns, sorted by value and then by place."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.height, self.width = values.shape
        flat = values.ravel(order="F")
        is_start = np.ones(len(flat) + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_start[1:-1])
        is_start[:: self.height] = True
        edges = is_start.nonzero()[0]
        owners = flat[edges[:-1]].astype(np.int64)
        kept = owners.nonzero()[0]
        kept = kept[owners[kept].argsort(kind="stable")]
        self.values, self.starts, self.ends = owners[kept], edges[kept], edges[kept + 1]

    def connected(self) -> Integers:
        """For each run, the first run of its part. Pixels that touch at a corner are connected."""
        # On this scale, no two columns or values touch.
        step, columns = self.height + 2, self.starts // self.height
        ranks = np.unique(self.values, return_inverse=True)[1]
        shift = ranks * (self.width + 1) * step + 2 * columns
        tops, bottoms = self.starts + shift, self.ends + shift
        first = bottoms.searchsorted(tops + step)
        counts = tops.searchsorted(bottoms + step, "right") - first
        left = np.arange(len(tops)).repeat(counts)
        right = np.arange(len(left)) + (first - (counts.cumsum() - counts)).repeat(counts)
        return components(len(tops), left, right)

    def areas(self, groups: Integers) -> Integers:
        """For each run, the area of its group. `groups` numbers them, from 0."""
        return np.bincount(groups, self.ends - self.starts).astype(np.int64)[groups]

    def parts(self, groups: Integers, kept: NDArray[np.bool_] | None = None) -> Iterator[Part]:
        """One part for each group of runs. `kept` selects runs."""
        order = np.arange(len(groups)) if kept is None else kept.nonzero()[0]
        order = order[groups[order].argsort(kind="stable")]
        firsts = np.diff(groups[order], prepend=-1).nonzero()[0]
        for first, last in pairwise([*firsts.tolist(), len(order)]):
            own = order[first:last]
            edges = np.stack([self.starts[own], self.ends[own]], 1)
            area, edges = int(np.diff(edges).sum()), edges.ravel()
            # A run may go on from the foot of one column to the head of the next.
            joints = (edges[1:] == edges[:-1]).nonzero()[0]
            edges = np.delete(edges, [*joints, *joints + 1]) if len(joints) else edges
            yield Part(int(self.values[own[0]]), area, from_edges(edges, self.width, self.height))
