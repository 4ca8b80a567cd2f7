"""The groups of images that a draw of splits or folds keeps whole, as fixed-width columns."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS
from labelmill.storage.hashed import as_array, first_positions, repeats
from labelmill.storage.spill import Positions, Taken

FREE = len(SPLITS)
"""A split is its place in SPLITS, and this for a group that has none yet."""


class Member(Struct, array_like=True, gc=False):
    key: str
    classes: Sequence[str]
    group: str | None
    own: str | None
    """What the source says."""
    earlier: str | None
    """What the previous export says."""
    twins: int | str | None = None
    """The same for all copies of one picture."""


def shared_by(member: Member, settings: Settings) -> str | None:
    """What it has in common with the rest of its group, if it is in one."""
    match = re.search(settings.group_by, member.key) if settings.group_by else None
    return repr(match.groups() or match[0]) if match else member.group


def twin_number(twins: Hashable) -> int:
    """0 for an image that has no copy."""
    return hash(twins) if twins else 0


class Groups:
    """Numbered in the order of a seeded rank. Classes are numbered in name order."""

    def __init__(self, members: Sequence[Member], settings: Settings) -> None:
        ranks, keys, twins = bytearray(), array("q"), array("q")
        classes, counts, numbers = array("i"), array("i"), dict[str, int]()

        def rank(member: Member, namesakes: int) -> bytes:
            shared = shared_by(member, settings)
            name = f"image {namesakes} {member.key}" if shared is None else f"group {shared}"
            return hashlib.blake2b(f"{settings.seed} {name}".encode(), digest_size=8).digest()

        for member in members:
            ranks += rank(member, 1)
            keys.append(hash(member.key))
            twins.append(twin_number(member.twins))
            counts.append(len(member.classes))
            classes.extend([numbers.setdefault(name, len(numbers)) for name in member.classes])
        # Merged sources may use one key for different images.
        for positions in repeats(np.asarray(keys)):
            namesakes = Counter[str]()
            for n, member in zip(positions, Taken(members, np.array(positions)), strict=True):
                namesakes[member.key] += 1
                ranks[8 * n : 8 * n + 8] = rank(member, namesakes[member.key])
        self.class_numbers = {name: number for number, name in enumerate(sorted(numbers))}
        in_order = np.array([self.class_numbers[name] for name in numbers], np.int32)
        self._classes, self._class_counts = in_order[np.asarray(classes)], np.asarray(counts)
        self.twins: Positions = np.asarray(twins)
        """Of each member."""
        self._number(np.frombuffer(ranks, ">u8").astype(np.uint64))
        self.splits = np.full(len(self), FREE, np.uint8)

    def __len__(self) -> int:
        return len(self.sizes)

    def _number(self, ranks: np.ndarray) -> None:
        self.of: Positions = np.unique(ranks, return_inverse=True)[1]
        """Each member's group."""
        self.sizes = np.bincount(self.of)

    def join_twins(self, follows: np.ndarray) -> None:
        """Join the groups that hold copies of one picture. Those with a split never change it.

        `follows` is for each member the split of a copy that is not drawn, or FREE.
        """
        copies = np.flatnonzero(self.twins)
        if not len(copies):
            return
        originals = copies[first_positions(self.twins[copies])]
        linked = components(len(self), self.of[copies], self.of[originals])
        taken = np.full(len(self), FREE, np.uint8)
        np.minimum.at(taken, linked, self.splits)
        np.minimum.at(taken, linked[self.of], follows)
        splits = np.where(self.splits == FREE, taken[linked], self.splits)
        heads = first_positions(linked * (FREE + 1) + splits)
        self._number(heads[self.of])
        self.splits = splits[np.unique(heads)]

    def classes(self) -> tuple[Positions, Positions]:
        """Each pair of a group and a class that it holds, in order."""
        kinds = max(len(self.class_numbers), 1)
        pairs = np.sort(self.of.repeat(self._class_counts) * kinds + self._classes)
        groups, classes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], kinds)
        return groups, classes


class Lists:
    """For each of `count` owners, its values. They come in the order of their owners."""

    def __init__(self, count: int, owners: Positions, values: Positions) -> None:
        self._edges, self._values = (
            as_array(owners.searchsorted(np.arange(count + 1))),
            as_array(values),
        )

    def __getitem__(self, owner: int) -> "array[int]":
        return self._values[self._edges[owner] : self._edges[owner + 1]]


def components(count: int, starts: Positions, ends: Positions) -> Positions:
    """For each of `count` nodes, the lowest that these links connect it with."""
    leaders = as_array(np.arange(count))

    def leader(node: int) -> int:
        while leaders[node] != node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    for start, end in zip(as_array(starts), as_array(ends), strict=True):
        low, high = sorted((leader(start), leader(end)))
        leaders[high] = low
    result = np.asarray(leaders)
    while not np.array_equal(further := result[result], result):
        result = further
    return result
