"""Sharding the images of a split."""

import math
from collections.abc import Sequence

SHARD_BYTES = 200_000_000
# Trainers hand whole files to GPUs, and 8 divides evenly among 1, 2, 4 or 8.
_TRAIN_MULTIPLE = 8
_HELD_OUT_LEAST = 2
# How far a shard may outgrow its size, or the mean, before a later export shards anew.
_SLACK = 1.25


def shard_count(split: str, images: int, size: int, asked: int | None, earlier: int = 0) -> int:
    if asked:
        return min(asked, images)
    needed = math.ceil(size / SHARD_BYTES)
    if split == "train":
        count = _TRAIN_MULTIPLE * max(math.ceil(needed / _TRAIN_MULTIPLE), 1)
    else:
        count = max(needed, _HELD_OUT_LEAST)
    least = _TRAIN_MULTIPLE if split == "train" else 1
    if earlier >= least and earlier % least == 0 and size <= earlier * SHARD_BYTES * _SLACK:
        count = earlier if earlier <= 2 * count else count
    return min(count, images)


def assign_shards(earlier: Sequence[int | None], count: int) -> list[int]:
    """Give each image a shard. `earlier` has the shard that each was in, in stored order.

    Images stay where they were and new ones go to few shards, the emptiest first, unless
    that would leave the shards uneven.
    """
    total = len(earlier)
    sizes = [0] * count
    for shard in earlier:
        if shard is not None:
            sizes[shard] += 1
    if any(sizes):
        mean = total / count
        room = (
            shard
            for shard in sorted(range(count), key=sizes.__getitem__)
            for _ in range(sizes[shard], math.ceil(mean * (_SLACK if sizes[shard] else 1)))
        )
        shards = [next(room) if shard is None else shard for shard in earlier]
        for before, shard in zip(earlier, shards, strict=True):
            sizes[shard] += before is None
        if min(sizes) >= max(mean / 2 - 1, 1) and max(sizes) <= 1.5 * mean + 2:
            return shards
    # Consecutive stretches of the stored order are cheap to fetch from scratch files.
    return [number * count // total for number in range(total)]
