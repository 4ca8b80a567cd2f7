"""Reading ahead for the search for twins, so that planning need not open the images one by one."""

from itertools import compress

import numpy as np
from msgspec import Struct

from labelmill.samples.job import ReadJob
from labelmill.samples.stage import StagedBatch
from labelmill.samples.twins import read_content
from labelmill.storage.local import LocalFolder

_PARTS_KEPT = 64


class Sizes(Struct):
    """The sizes of image files, as 8-byte numbers. A part lists none more than twice."""

    listed: list[bytes] = []
    has_splits: bool = False

    def merge(self, other: "Sizes") -> None:
        self.listed += other.listed
        self.has_splits |= other.has_splits
        if len(self.listed) > _PARTS_KEPT:
            self.listed = [_at_most_twice(np.frombuffer(b"".join(self.listed), np.int64))]

    def shared(self) -> bytes:
        ordered = np.sort(np.frombuffer(b"".join(self.listed), np.int64))
        return np.unique(ordered[1:][ordered[1:] == ordered[:-1]]).tobytes()


def sizes_in(batch: StagedBatch) -> Sizes:
    images = {summary.image for summary in batch.summaries if not summary.image.checksum}
    sizes = np.array([image.size for image in images], np.int64)
    return Sizes([_at_most_twice(sizes)], any(summary.split for summary in batch.summaries))


def with_contents(name: str, shared: bytes, job: ReadJob) -> str:
    """The staged batch, with a look at each file on disk that has one of the `shared` sizes."""
    if not shared:
        return name
    batch = job.scratch.get(name, StagedBatch)
    sizes = np.array([summary.size for summary in batch.summaries], np.int64)
    known = np.frombuffer(shared, np.int64)
    is_shared = known[known.searchsorted(sizes).clip(max=len(known) - 1)] == sizes
    for summary in compress(batch.summaries, is_shared.tolist()):
        image = summary.image
        if isinstance(job.storage.root(image.root), LocalFolder) and not image.checksum:
            summary.content = read_content(image, job.storage)
    return job.scratch.put(batch)


def _at_most_twice(sizes: np.ndarray) -> bytes:
    distinct, counts = np.unique(sizes, return_counts=True)
    return distinct.repeat(counts.clip(max=2)).tobytes()
