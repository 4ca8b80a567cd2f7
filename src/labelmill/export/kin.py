"""The links between groups of images that are kin, and how a long clip is cut along them."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from labelmill.export.groups import Lists, as_array
from labelmill.storage.tables import Positions, Table, components, first_positions


class Kin:
    """A graph whose nodes are groups. A cluster is all the groups that links connect."""

    def __init__(self, links: Table, group_of: Positions, count: int) -> None:
        """`links` join rows. A row whose group is -1 is left out."""
        first, second = (group_of[np.array(links[end])] for end in ("first", "second"))
        kept = (first != second) & (first >= 0) & (second >= 0)
        first, second, weights = first[kept], second[kept], np.array(links["weight"])[kept]
        self.clusters = components(count, first, second)
        """Each group's cluster, which goes by its lowest group."""
        starts, ends, weights = np.r_[first, second], np.r_[second, first], np.r_[weights, weights]
        order = np.lexsort((ends, starts))
        self._neighbours = Lists(count, starts[order], ends[order])
        self._weights = Lists(count, starts[order], weights[order])
        self._totals = as_array(np.bincount(starts, weights, count))
        self._linked = np.flatnonzero(np.bincount(starts))
        # Rows are in name order, so this tells a clip's first frame from its last.
        self._first_rows = np.full(count, len(group_of))
        rows = np.flatnonzero(group_of >= 0)
        self._first_rows[group_of[rows]] = rows[first_positions(group_of[rows])]

    def spread(self, parts: np.ndarray, free: int, may_join: Callable[[int, int], bool]) -> None:
        """Give each `free` group the part that it is linked with most, if it `may_join`."""
        waiting: list[tuple[int, int, int]] = []

        def offer(group: int) -> None:
            for other, weight in self._links(group):
                if parts[other] == free:
                    heapq.heappush(waiting, (-weight, int(parts[group]), other))

        has_free = np.isin(self.clusters[self._linked], self.clusters[parts == free])
        for group in self._linked[has_free & (parts[self._linked] != free)].tolist():
            offer(group)
        while waiting:
            _, part, group = heapq.heappop(waiting)
            if parts[group] == free and may_join(group, part):
                parts[group] = part
                offer(group)

    def ends(self, start: int, is_open: Callable[[int], bool]) -> list[int]:
        """Find two open groups as far apart as a cluster has. In a clip, its start comes first."""
        first = self._farthest(start, is_open)
        return sorted({first, self._farthest(first, is_open)}, key=self._first_rows.__getitem__)

    def grow(self, seed: int, is_open: Callable[[int], bool]) -> Iterator[tuple[int, int]]:
        """Yield groups that form one block from `seed` on, each with the weight then cut.

        The next group is always the one whose links lead into the block by the largest share.
        """
        inside, totals = Counter[int](), self._totals
        waiting, taken, cut = [(0.0, seed)], set[int](), 0
        while waiting:
            _, group = heapq.heappop(waiting)
            if group in taken or not is_open(group):
                continue
            taken.add(group)
            yield group, (cut := cut + totals[group] - 2 * inside[group])
            for other, weight in self._links(group):
                if other not in taken:
                    inside[other] += weight
                    heapq.heappush(waiting, (-inside[other] / totals[other], other))

    def _farthest(self, start: int, is_open: Callable[[int], bool]) -> int:
        """A link is the longer the less it weighs."""
        distances, waiting, last = {start: 0.0}, [(0.0, start)], start
        while waiting:
            distance, group = heapq.heappop(waiting)
            if distance > distances[group]:
                continue
            for other, weight in self._links(last := group):
                further = distance + 1 / weight
                if further < distances.get(other, math.inf) and is_open(other):
                    distances[other] = further
                    heapq.heappush(waiting, (further, other))
        return last

    def _links(self, group: int) -> Iterator[tuple[int, int]]:
        return zip(self._neighbours[group], self._weights[group], strict=True)
