"""A COCO file's annotations by image. They come in any order, so they wait in a temporary file."""

import os
from array import array
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import IO

import numpy as np
from msgspec import Raw

from labelmill.storage.tables import Flags, Positions

# Numbers from here up stand for the ids that are text or too large.
_FIRST_STAND_IN = 1 << 62


class AnnotationsByImage:
    """Memory holds only the image and the offset of each run of one image's annotations."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self._ids, self._starts = array("q"), array("q")
        self._stand_ins: dict[Hashable, int] = {}

    def add(self, image_ids: Iterable[Hashable], annotations: Sequence[Raw]) -> None:
        """Add all annotations before the first `pop`."""
        ids = self._numbers(image_ids)
        sizes = np.fromiter(map(len, annotations), np.int64) + 1
        is_start = np.r_[True, ids[1:] != ids[:-1]]
        self._ids.frombytes(ids[is_start].tobytes())
        self._starts.frombytes((self._size + sizes.cumsum() - sizes)[is_start].tobytes())
        self._size += self._file.write(b",".join([*annotations, b""]))
        self._file.flush()

    def pop(self, image_id: Hashable) -> bytes:
        """The image's annotations as a JSON list, which is empty the second time."""
        return self.pop_all([image_id])[0]

    def pop_all(self, image_ids: Iterable[Hashable]) -> list[bytes]:
        """`pop` each of these distinct images. Runs that follow each other are read at once."""
        (ids, runs, is_popped), numbers = self._index, self._numbers(image_ids)
        firsts = ids.searchsorted(numbers)
        counts = np.where(is_popped[firsts], 0, ids.searchsorted(numbers, "right") - firsts)
        is_popped[firsts[counts > 0]] = True
        edges, starts = np.r_[0, counts.cumsum()], np.asarray(self._starts)
        own = runs[(firsts - edges[:-1]).repeat(counts) + np.arange(edges[-1])]
        heads = starts[own[np.diff(own, prepend=-2) != 1]]
        sizes = starts[own[np.diff(own, append=-2) != 1] + 1] - heads
        text = b"".join(map(partial(os.pread, self._file.fileno()), sizes.data, heads.data))
        offsets = np.r_[0, (starts[own + 1] - starts[own]).cumsum()][edges]
        return [b"[%s]" % text[start:end][:-1] for start, end in pairwise(offsets.data)]

    def image_ids(self) -> list[Hashable]:
        """The images whose annotations have not been popped."""
        (ids, _, is_popped), others = self._index, list(self._stand_ins)
        is_first = np.r_[True, ids[1:] != ids[:-1]][: len(ids)]
        left = ids[is_first & ~is_popped[:-1]].tolist()
        return [id if id < _FIRST_STAND_IN else others[id - _FIRST_STAND_IN] for id in left]

    @cached_property
    def _index(self) -> tuple[Positions, Positions, Flags]:
        """The sorted image ids, the run that has each, and a flag at each popped image's first."""
        ids, self._ids = np.asarray(self._ids), array("q")
        runs = ids.argsort(kind="stable")
        ids.sort()
        self._starts.append(self._size)
        return ids, runs, np.zeros(len(ids) + 1, bool)

    def _numbers(self, ids: Iterable[Hashable]) -> Positions:
        others = self._stand_ins
        numbers = [
            id
            if type(id) is int and id < _FIRST_STAND_IN
            else others.setdefault(id, _FIRST_STAND_IN + len(others))
            for id in ids
        ]
        return np.array(numbers, np.int64)
