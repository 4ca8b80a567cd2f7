"""A COCO file's annotations by image. They come in any order, so they wait in a spill file."""

import os
from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import IO

import numpy as np
from msgspec import Raw

from labelmill.storage.hashed import as_array

# Ids from here up stand for those that are no such number.
_FIRST_STAND_IN = 1 << 62


class AnnotationsByImage:
    """Holds 24 bytes an annotation in memory, however long its outline is."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._ids, self._edges = array("q"), array("q", [spill.seek(0, os.SEEK_END)])
        self._stand_ins: dict[Hashable, int] = {}

    def add(self, image_ids: Iterable[Hashable], annotations: Sequence[Raw]) -> None:
        """All come before the first is popped."""
        self._spill.write(b"".join(annotations))
        self._spill.flush()
        self._ids.extend(map(self._number, image_ids))
        self._edges.extend(accumulate(map(len, annotations), initial=self._edges.pop()))

    def pop(self, image_id: Hashable) -> list[bytes]:
        (ids, starts, order, is_gone), number = self._index, self._number(image_id)
        image = bisect_left(ids, number)
        if image == len(ids) or ids[image] != number or is_gone[image]:
            return []
        is_gone[image], edges, file = True, self._edges, self._spill.fileno()
        own = order[starts[image] : starts[image + 1]]
        return [os.pread(file, edges[n + 1] - edges[n], edges[n]) for n in own]

    def image_ids(self) -> Iterator[Hashable]:
        """Of the annotations that are left."""
        (ids, _, _, is_gone), others = self._index, list(self._stand_ins)
        left = (id for id, flag in zip(ids, is_gone, strict=True) if not flag)
        return (id if id < _FIRST_STAND_IN else others[id - _FIRST_STAND_IN] for id in left)

    @cached_property
    def _index(self) -> "tuple[array[int], array[int], array[int], bytearray]":
        """The images, where each one's annotations start in the order, that order, and flags."""
        column, self._ids = np.asarray(self._ids), array("q")
        order = column.argsort(kind="stable")
        column = column[order]
        starts = np.flatnonzero(np.r_[len(column) > 0, column[1:] != column[:-1]])
        edges = as_array(np.r_[starts, len(column)])
        return as_array(column[starts]), edges, as_array(order), bytearray(len(starts))

    def _number(self, id: Hashable) -> int:
        if type(id) is int and id < _FIRST_STAND_IN:
            return id
        return self._stand_ins.setdefault(id, _FIRST_STAND_IN + len(self._stand_ins))
