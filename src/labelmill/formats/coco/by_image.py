"""A COCO file's annotations by image. They come in any order, so they wait in a spill file."""

import os
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import IO

from msgspec import Raw


class AnnotationsByImage:
    """Holds 16 bytes an annotation in memory, however long its outline is."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._spans: defaultdict[Hashable, array[int]] = defaultdict(partial(array, "q"))

    def add(self, image_ids: Iterable[Hashable], annotations: Sequence[Raw]) -> None:
        start = self._spill.seek(0, os.SEEK_END)
        self._spill.write(b"".join(annotations))
        self._spill.flush()
        for id, size in zip(image_ids, map(len, annotations), strict=True):
            self._spans[id].extend((start, size))
            start += size

    def pop(self, image_id: Hashable) -> list[bytes]:
        spans, file = self._spans.pop(image_id, ()), self._spill.fileno()
        return [os.pread(file, spans[n + 1], spans[n]) for n in range(0, len(spans), 2)]

    def image_ids(self) -> list[Hashable]:
        return list(self._spans)
