"""Sets and lookups over very many keys, which hold each as its 64-bit hash.

The hashes are Python's own, so they mean nothing in another process. Among ten million keys, two
share a hash in one run of 300,000.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from labelmill.storage.spill import Positions, Taken, fetch

T = TypeVar("T")
_FETCHED_AT_ONCE = 8


def hashes(keys: Iterable[Hashable]) -> Positions:
    return np.fromiter(map(hash, keys), np.int64)


def repeats(column: Positions) -> Iterator[list[int]]:
    """The positions of each value that occurs more than once, the earliest value first."""
    order = column.argsort(kind="stable")
    edges = np.flatnonzero(np.r_[True, column[order[1:]] != column[order[:-1]], True])
    shared = np.flatnonzero(np.diff(edges) > 1)
    for n in shared[order[edges[shared]].argsort()]:
        yield order[edges[n] : edges[n + 1]].tolist()


def first_positions(column: Positions) -> Positions:
    """For each value, where it first occurs."""
    _, firsts, kinds = np.unique(column, return_index=True, return_inverse=True)
    return firsts[kinds]


def is_repeated(column: Positions) -> np.ndarray:
    _, kinds, counts = np.unique(column, return_inverse=True, return_counts=True)
    result: np.ndarray = counts[kinds] > 1
    return result


def as_array(column: np.ndarray) -> "array[int]":
    """Single values come out of it several times as quickly."""
    return array("q", column.astype(np.int64, copy=False).tobytes())


class Lookup(Generic[T]):
    """The items of a sequence by a key that several may share, in their order."""

    def __init__(self, items: Sequence[T], key: Callable[[T], Hashable]) -> None:
        column = hashes(map(key, items))
        order = column.argsort(kind="stable")
        self._items, self._hashes, self._order = items, as_array(column[order]), as_array(order)

    def positions(self, key: Hashable) -> "array[int]":
        start = bisect_left(self._hashes, value := hash(key))
        return self._order[start : bisect_right(self._hashes, value, start)]

    def get(self, key: Hashable) -> Sequence[T]:
        found = self.positions(key)
        return (
            Taken(self._items, found)
            if len(found) > _FETCHED_AT_ONCE
            else fetch(self._items, found)
        )


class HashSet:
    """Open addressing, where 0 marks a free slot."""

    def __init__(self, keys: Iterable[Hashable] = ()) -> None:
        self._slots, self._size = array("q", bytes(8 * 64)), 0
        for key in keys:
            self.add(key)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: Hashable) -> bool:
        return bool(self._size and self._slots[self._slot(hash(key) or 1)])

    def add(self, key: Hashable) -> bool:
        """Whether it is new."""
        if self._slots[slot := self._slot(value := hash(key) or 1)]:
            return False
        self._slots[slot], self._size = value, self._size + 1
        if 2 * self._size > len(self._slots):
            old, self._slots = self._slots, array("q", bytes(32 * len(self._slots)))
            for value in filter(None, old):
                self._slots[self._slot(value)] = value
        return True

    def _slot(self, value: int) -> int:
        slots, mask = self._slots, len(self._slots) - 1
        slot = value & mask
        while (held := slots[slot]) and held != value:
            slot = slot + 1 & mask
        return slot
