"""A COCO file's annotations by image. They come in any order, so they wait in a temporary file."""

import os
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO

import numpy as np
from msgspec import Raw

from labelmill.storage.tables import Positions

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
        ids = np.fromiter(map(self._number, image_ids), np.int64)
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
        """`pop` each image. One search for all is quicker than one for each."""
        (ids, runs, is_popped), starts, file = self._index, self._starts, self._file.fileno()
        numbers, lists = np.fromiter(map(self._number, image_ids), np.int64), []
        firsts, ends = ids.searchsorted(numbers), ids.searchsorted(numbers, "right")
        for first, end in zip(firsts.data, ends.data, strict=True):
            texts = []
            if first < end and not is_popped[first]:
                is_popped[first] = True
                for run in runs[first:end]:
                    texts.append(os.pread(file, starts[run + 1] - starts[run], starts[run]))
            lists.append(b"[%s]" % b"".join(texts)[:-1])
        return lists

    def image_ids(self) -> Iterator[Hashable]:
        """The images whose annotations have not been popped."""
        (ids, _, is_popped), others = self._index, list(self._stand_ins)
        is_first = np.r_[True, ids[1:] != ids[:-1]][: len(ids)]
        left = ids[is_first & ~np.frombuffer(is_popped, bool)].tolist()
        return (id if id < _FIRST_STAND_IN else others[id - _FIRST_STAND_IN] for id in left)

    @cached_property
    def _index(self) -> tuple[Positions, Sequence[int], bytearray]:
        """The sorted image ids, the run that has each, and a flag at each popped image's first."""
        ids, self._ids = np.asarray(self._ids), array("q")
        runs = ids.argsort(kind="stable")
        ids.sort()
        self._starts.append(self._size)
        return ids, runs.data, bytearray(len(ids))

    def _number(self, id: Hashable) -> int:
        if type(id) is int and id < _FIRST_STAND_IN:
            return id
        return self._stand_ins.setdefault(id, _FIRST_STAND_IN + len(self._stand_ins))
