"""Lists with an item for every image, which take 8 bytes of memory an item once they are long."""

import heapq
import os
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, compress, islice, pairwise
from typing import Any, Self, TypeVar, cast, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Positions = NDArray[np.int64]

# So many items are held as they are. It is also how many are sorted at once.
HELD = 25_000
_BLOCK = 500
_encode = msgspec.msgpack.Encoder().encode


class _InBlocks(Sequence[T]):
    def fetch(self, positions: Sequence[int]) -> list[T]:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        found = range(len(self))[index]
        return self.fetch(found) if isinstance(found, range) else self.fetch([found])[0]

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self[n : n + _BLOCK] for n in range(0, len(self), _BLOCK))


class SpillList(_InBlocks[T]):
    """It moves to a temporary file as it grows, so a change to an item that it gave may be lost."""

    def __init__(self, kind: Any, items: Iterable[T] = ()) -> None:
        self._decode, self._file = _decoder(kind), -1
        self._held: list[T] = []
        self._edges = array("q", [0])
        self.extend(items)

    def append(self, item: T) -> None:
        self._held.append(item)
        if len(self._held) > (HELD if self._file < 0 else _BLOCK):
            self._spill()

    def extend(self, items: Iterable[T]) -> None:
        for block in in_blocks(items, _BLOCK):
            self._held += block
            if len(self._held) > HELD or self._file >= 0:
                self._spill()

    def __iadd__(self, items: Iterable[T]) -> Self:
        self.extend(items)
        return self

    def __len__(self) -> int:
        return len(self._edges) - 1 + len(self._held)

    def __iter__(self) -> Iterator[T]:
        return iter(self._held) if self._file < 0 else super().__iter__()

    def fetch(self, positions: Sequence[int]) -> list[T]:
        if self._file < 0:
            return [self._held[n] for n in positions]
        if self._held:
            self._spill()
        edges, file = self._edges, self._file
        if positions and _are_consecutive(positions):
            start = edges[positions[0]]
            parts = [os.pread(file, edges[positions[-1] + 1] - start, start)]
        else:
            parts = [os.pread(file, edges[n + 1] - edges[n], edges[n]) for n in positions]
        # MessagePack's header for an array.
        items: list[T] = self._decode(b"".join([b"\xdd", len(positions).to_bytes(4), *parts]))
        return items

    def _spill(self) -> None:
        if self._file < 0:
            with tempfile.TemporaryFile(prefix="labelmill-") as file:
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)
        encoded, self._held = list(map(_encode, self._held)), []
        with open(self._file, "ab", closefd=False) as end:
            end.write(b"".join(encoded))
        self._edges.extend(accumulate(map(len, encoded), initial=self._edges.pop()))


class Taken(_InBlocks[T]):
    """The items at some positions of a sequence, fetched when they are asked for."""

    def __init__(self, items: Sequence[T], positions: "Positions | array[int] | range") -> None:
        self._items, self._positions = items, positions

    def __len__(self) -> int:
        return len(self._positions)

    def fetch(self, positions: Sequence[int]) -> list[T]:
        own = self._positions
        if isinstance(positions, range) and positions.step > 0:
            part = own[positions.start : positions.stop : positions.step]
            return fetch(self._items, part if isinstance(part, range) else part.tolist())
        return fetch(self._items, [int(own[n]) for n in positions])


def spilling(kind: type[T], items: Iterable[T] = ()) -> list[T]:
    """In place of a list that is only added to and gone through."""
    return cast(list[T], SpillList(kind, items))


def fetch(items: Sequence[T], positions: Sequence[int]) -> list[T]:
    return items.fetch(positions) if isinstance(items, _InBlocks) else [items[n] for n in positions]


def filtered(items: Sequence[T], is_wanted: Callable[[T], object]) -> Sequence[T]:
    positions = array("q", compress(range(len(items)), map(is_wanted, items)))
    return items if len(positions) == len(items) else Taken(items, positions)


def spill_sorted(kind: Any, items: Iterable[T], key: Callable[[T], Any]) -> SpillList[T]:
    """A stable sort."""
    runs, edges = SpillList[T](kind), [0]
    for block in in_blocks(items, HELD):
        runs.extend(sorted(block, key=key))
        edges.append(len(runs))
    if len(edges) < 3:
        return runs
    parts = (Taken(runs, range(*edge)) for edge in pairwise(edges))
    return SpillList(kind, heapq.merge(*parts, key=key))


def in_blocks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    waiting = iter(items)
    return iter(lambda: list(islice(waiting, size)), [])


def _are_consecutive(positions: Sequence[int]) -> bool:
    span = range(positions[0], positions[-1] + 1)
    return len(span) == len(positions) and (span == positions or list(span) == positions)


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(list[kind]).decode
