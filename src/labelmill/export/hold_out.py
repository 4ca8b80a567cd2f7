"""Holding out val and test so that few links cross: whole clusters first, then blocks of clips."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labelmill.export.draw import Draw
from labelmill.export.groups import FREE, Groups, Lists
from labelmill.export.kin import Kin
from labelmill.samples.leaks import TRAIN
from labelmill.storage.tables import Flags, Positions, repeats

# A split may miss its size by this share before a cluster is cut to fill it.
SLACK = 0.2
# A whole cluster may take a split to this multiple of its size, so that one of four clips fits 20%.
_MOST_FILLED = 1.27
# A block ends where the fewest links are cut, within this share of the size that is asked.
_BLOCK_SLACK = 0.1
# A weak link may still join neighbouring frames, and a block inside a clip has two edges.
_INSIDE_PENALTY = 4
_CLUSTERS_TRIED, _MOST_SEEDS, _GROUPS_GROWN = 6, 16, 20_000


class _Block(NamedTuple):
    is_short: bool
    cut_per_image: float
    groups: list[int]


def hold_out(
    groups: Groups, kin: Kin, wanted: dict[int, int], settled: set[tuple[int, int]], releases: bool
) -> None:
    """Give the `wanted` number of images to each split. Groups that stay free go to train.

    If it `releases`, stored groups may move. `settled` is as for `Draw.fill`.
    """
    counts = np.bincount(groups.splits, groups.sizes, FREE + 1)

    def may_join(group: int, split: int) -> bool:
        # New frames follow their clip, unless it would swallow the training data.
        has_room = split == TRAIN or counts[split] < 2 * wanted.get(split, 0)
        counts[split] += groups.sizes[group] * has_room
        return bool(has_room)

    kin.spread(groups.splits, FREE, may_join)
    clusters = groups.merged(kin.clusters * (FREE + 1) + groups.splits)
    cluster_of = np.zeros(len(groups), np.int64)
    cluster_of[groups.of] = clusters.of
    is_linked = np.bincount(cluster_of, minlength=len(clusters)) > 1
    draw = Draw(clusters, wanted)
    if releases:
        draw.release()
    reserved = is_linked & ~_may_leave_whole(clusters, max(wanted.values()))
    most = np.select([reserved, is_linked], [0, _MOST_FILLED], np.inf)
    draw.fill(settled, _shares_of_small(clusters, reserved, wanted), most)
    groups.splits[:] = clusters.splits[cluster_of]
    cuttable = np.where(is_linked[cluster_of] & (groups.splits == FREE), cluster_of, -1)
    most_held = max(sum(wanted.values()) / groups.sizes.sum(), 0.5)
    for split, size in wanted.items():
        if draw.counts[split] < (1 - SLACK) * size and (cuttable >= 0).any():
            blocks = _Blocks(groups, kin, cuttable, most_held)
            blocks.fill(split, size - draw.counts[split], enough=SLACK * size)


def regroup(groups: Groups, kin: Kin, most: int) -> None:
    """Put a cluster that lies in several splits where most of it is, or free it if it is large."""
    votes = np.zeros((len(groups), FREE + 1), np.int32)
    np.add.at(votes, (kin.clusters, groups.splits), groups.sizes)
    is_mixed = ((votes[:, :FREE] > 0).sum(axis=1) > 1)[kin.clusters]
    is_large = votes.sum(axis=1) > _MOST_FILLED * most
    chosen = np.where(is_large, FREE, votes[:, :FREE].argmax(axis=1))
    groups.splits[is_mixed] = chosen[kin.clusters[is_mixed]]


def _may_leave_whole(clusters: Groups, most: int) -> Flags:
    """A cluster must fit the split, and must leave at least half of each class to train."""
    holders, classes, counts = clusters.classes()
    result: Flags = clusters.sizes <= _MOST_FILLED * most
    result[holders[2 * counts > np.bincount(classes, counts)[classes]]] = False
    return result


def _shares_of_small(clusters: Groups, reserved: Flags, wanted: dict[int, int]) -> dict[int, int]:
    """Beside a long clip, the other images must not all leave train. They give at most half."""
    counts = np.bincount(clusters.splits, clusters.sizes, FREE + 1).astype(int).tolist()
    in_clips = int(clusters.sizes[reserved & (clusters.splits == FREE)].sum())
    lacking = {split: max(size - counts[split], 0) for split, size in wanted.items()}
    if not (in_clips and (total := sum(lacking.values()))):
        return wanted
    given = min(max((counts[FREE] - in_clips) // 2, total - in_clips // 2), total)
    return {split: counts[split] + count * given // total for split, count in lacking.items()}


class _Blocks:
    """Cuts blocks from clusters. At most the share `most_held` of each class leaves train."""

    def __init__(self, groups: Groups, kin: Kin, cuttable: Positions, most_held: float) -> None:
        self._groups, self._kin = groups, kin
        self._clusters = sorted(repeats(cuttable), key=lambda own: -groups.sizes[own].sum())
        holders, classes, counts = groups.classes()
        self._classes = Lists(len(groups), holders, classes)
        self._counts = Lists(len(groups), holders, counts)
        trains = np.isin(groups.splits, (FREE, TRAIN))[holders]
        in_training = np.bincount(classes, counts * trains)
        kept = np.ceil(np.bincount(classes, counts) * (1 - most_held)).clip(1)
        self._spare = (in_training - kept).astype(int).tolist()

    def fill(self, split: int, lacking: int, enough: float) -> None:
        """Every cut leaks a little, so it stops once no more than `enough` images are lacking."""
        groups = self._groups
        while lacking > enough and self._clusters:
            tried = enumerate(self._clusters[:_CLUSTERS_TRIED])
            blocks = [(block, n) for n, own in tried for block in self._blocks(own, lacking)]
            if not blocks:
                del self._clusters[:_CLUSTERS_TRIED]
                continue
            block, number = min(blocks, key=lambda pair: pair[0][:2])
            del self._clusters[number]
            groups.splits[block.groups] = split
            lacking -= int(groups.sizes[block.groups].sum())
            for name, count in (pair for group in block.groups for pair in self._held(group)):
                self._spare[name] -= count

    def _blocks(self, cluster: Positions, lacking: int) -> Iterator[_Block]:
        """Yield the best block from each end of a cluster, and from a few of its other groups."""
        splits, sizes = self._groups.splits.data, self._groups.sizes.data
        free = cluster[self._groups.splits[cluster] == FREE]
        size = min(lacking, int(self._groups.sizes[free].sum()))
        used = Counter[int]()

        def is_spare(group: int) -> bool:
            fits = (used[name] + count <= self._spare[name] for name, count in self._held(group))
            return splits[group] == FREE and all(fits)

        seeds = self._kin.ends(int(free[0]), lambda group: splits[group] == FREE) if size else []
        # A still clip has no ends, and its best block may lie anywhere.
        more = min(_GROUPS_GROWN // len(free), _MOST_SEEDS, len(free)) if size else 0
        for seed in dict.fromkeys([*seeds, *free[:more].tolist()]):
            used.clear()
            taken, total, ends = list[int](), 0, list[tuple[bool, float, int]]()
            for group, cut in self._kin.grow(seed, is_spare):
                if taken and total + sizes[group] > (1 + _BLOCK_SLACK) * size:
                    break
                taken.append(group)
                used.update(dict(self._held(group)))
                total += sizes[group]
                ends.append((total < (1 - _BLOCK_SLACK) * size, cut / total, len(taken)))
            if ends:
                is_short, cut_per_image, count = ends[-1] if ends[-1][0] else min(ends)
                penalty = 1 if seed in seeds else _INSIDE_PENALTY
                yield _Block(is_short, cut_per_image * penalty, taken[:count])

    def _held(self, group: int) -> Iterator[tuple[int, int]]:
        return zip(self._classes[group], self._counts[group], strict=True)
