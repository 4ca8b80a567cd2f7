"""The draw of splits. It is sequential, which is what makes splits the same on any runner."""

import numpy as np

from labelmill.export.groups import FREE, Groups, Lists, as_array
from labelmill.samples.leaks import TEST, TRAIN, VAL


class Draw:
    """Holds out free groups, in rank order. Those that stay free go to train."""

    def __init__(self, groups: Groups, wanted: dict[int, int]) -> None:
        self.groups, self.wanted = groups, dict(wanted)
        self.splits, self.sizes = groups.splits.data, as_array(groups.sizes)
        self.counts: list[int] = (
            np.bincount(groups.splits, groups.sizes, FREE + 1).astype(int).tolist()
        )

    def release(self) -> None:
        """Free what is needed to reach new shares, so that as few images as possible move."""
        is_short = any(self.counts[split] < size for split, size in self.wanted.items())
        for group in reversed(range(len(self.sizes))):
            split = self.splits[group]
            if is_short if split == TRAIN else self.counts[split] > self.wanted.get(split, 0):
                self._put(group, FREE)

    def fill(self, settled: set[tuple[int, int]], wanted: dict[int, int], most: np.ndarray) -> None:
        """Reach these sizes. `settled` pairs each split with the classes of its undrawn images.

        No group takes a split past `most` times its size. Those that cannot be cut have no limit.
        """
        self._count_classes(settled)
        self.wanted, self.most = dict(wanted), most.data
        wanted, counts, splits = self.wanted, self.counts, self.splits
        if sum(wanted.values()) >= sum(counts) > 0:
            wanted[max((TEST, VAL), key=lambda split: wanted.get(split, 0))] -= 1
        new = np.flatnonzero(self.groups.splits == FREE)
        for split in wanted:
            for name in self.rarest_first:
                if (split, name) not in settled:
                    self._represent(name, split)
        for group in as_array(new):
            if not self._is_short():
                break
            self._hold_out_if_spare(group)
        for group in as_array(new) if self._is_short() else ():
            if splits[group] != FREE and self._is_short():
                self._trade(group)
        for split in wanted:
            for group in as_array(new) if counts[split] < wanted[split] else ():
                if self._fits(group, split):
                    self._move(group, split)
            # Groups may all be too large for the share, and one is better than none.
            free = as_array(new[self.groups.splits[new] == FREE])
            has_choice = len(free) > (not counts[TRAIN]) and np.isinf(most[np.asarray(free)]).all()
            if wanted[split] > 0 and not counts[split] and has_choice:
                self._move(min(free, key=lambda g: (not self._is_spare(g), self.sizes[g])), split)
        if len(new) and not counts[FREE] + counts[TRAIN]:
            self._move(max(as_array(new), key=self.sizes.__getitem__), FREE)

    def _count_classes(self, settled: set[tuple[int, int]]) -> None:
        kinds, (holders, classes, _) = len(self.groups.class_numbers), self.groups.classes()
        # NumPy sorts numbers of up to 16 bits in linear time.
        by_class = classes.astype(np.min_scalar_type(kinds)).argsort(kind="stable")
        self.holders = Lists(kinds, classes, holders[by_class])
        del by_class
        self.classes = Lists(len(self.sizes), holders, classes)
        self.rarest_first = np.bincount(classes, minlength=kinds).argsort(kind="stable").tolist()
        trains = np.isin(self.groups.splits, (FREE, TRAIN))[holders]
        self.in_training = np.bincount(classes[trains], minlength=kinds).tolist()
        for split, name in settled:
            self.in_training[name] += split == TRAIN

    def _is_short(self) -> bool:
        counts, wanted = self.counts, self.wanted
        return counts[VAL] < wanted.get(VAL, 0) or counts[TEST] < wanted.get(TEST, 0)

    def _represent(self, name: int, split: int) -> None:
        holders = self.holders[name]
        if (self.groups.splits[np.asarray(holders)] == split).any():
            return
        for group in holders:
            if self._fits(group, split) and self._is_spare(group):
                self._move(group, split)
                return

    def _hold_out_if_spare(self, group: int) -> bool:
        for split in self.wanted:
            if self._fits(group, split) and self._is_spare(group):
                self._move(group, split)
                return True
        return False

    def _trade(self, group: int) -> None:
        """Give a group back to training, if that lets more images be held out in its place."""
        split = self.splits[group]
        self._move(group, FREE)
        shared = [name for name in self.classes[group] if self.in_training[name] == 2]
        freed = [
            g for n in shared for g in self.holders[n] if self.splits[g] == FREE and g != group
        ]
        for first in range(len(freed)):
            taken = [other for other in freed[first:] if self._hold_out_if_spare(other)]
            if sum(self.sizes[other] for other in taken) > self.sizes[group]:
                return
            for other in taken:
                self._move(other, FREE)
        self._move(group, split)

    def _fits(self, group: int, split: int) -> bool:
        count, size, wanted = self.counts[split], self.sizes[group], self.wanted[split]
        is_free = self.splits[group] == FREE
        return is_free and count + size / 2 < wanted and count + size <= wanted * self.most[group]

    def _is_spare(self, group: int) -> bool:
        """Whether training keeps every class if this free group is held out."""
        return min(map(self.in_training.__getitem__, self.classes[group]), default=2) > 1

    def _move(self, group: int, split: int) -> None:
        gained = (split == FREE) - (self.splits[group] == FREE)
        for name in self.classes[group]:
            self.in_training[name] += gained
        self._put(group, split)

    def _put(self, group: int, split: int) -> None:
        self.counts[self.splits[group]] -= self.sizes[group]
        self.counts[split] += self.sizes[group]
        self.splits[group] = split
