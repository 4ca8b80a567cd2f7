"""The groups of images that a draw of splits or folds keeps whole."""

import hashlib
import re
from array import array
from copy import copy

import numpy as np
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.model.options import Settings
from labelmill.model.schema import Repeated
from labelmill.samples.leaks import NO_SPLIT
from labelmill.storage.tables import (
    Column,
    Positions,
    Table,
    as_text,
    components,
    distinct,
    first_positions,
    group_numbers,
    occurrences,
    to_column,
    values_of,
)

FREE = NO_SPLIT
"""It stands in place of the split of a group that has none yet."""


class Member(Struct, gc=False):
    """The row of an image that is to get a split."""

    key: str
    learnable: list[Repeated]
    group: Repeated | None
    own: Repeated | None
    """The split that the source gives it."""
    earlier: Repeated | None
    """The split that it has in the previous export."""
    fold: int
    """Its part of --fold in the previous export, or 0."""
    copies: int
    """All copies of one picture have the same number, from 0 up."""
    number: int
    """Only the tiles of one image have the same."""
    is_pinned: bool = False
    """Whether the user has put its whole source in one split."""


def group_names(members: Table, settings: Settings) -> Column:
    """Name what each member shares with the rest of its group. It is null outside any group."""
    if not settings.group_by:
        return as_text(members["group"])
    matches = map(re.compile(settings.group_by).search, values_of(members["key"]))
    named = to_column(match and repr(match.groups() or match[0]) for match in matches)
    return pc.coalesce(named, as_text(members["group"]))


class Groups:
    """Groups are numbered in the order of a seeded rank, and classes in name order."""

    def __init__(self, members: Table, settings: Settings) -> None:
        # Merged sources may use one key for different images.
        namesakes = occurrences(group_numbers(members["key"])) + 1
        seeded = hashlib.blake2b(f"{settings.seed} ".encode(), digest_size=8)

        def rank(key: str, group: str | None, count: int) -> bytes:
            # To copy a hash is quicker than to make one.
            own = seeded.copy()
            own.update((f"image {count} {key}" if group is None else f"group {group}").encode())
            return own.digest()

        rows = values_of(members["key"]), values_of(group_names(members, settings)), namesakes.data
        digests = np.fromiter(map(rank, *rows), "S8", len(members))
        self._number(np.unique(digests.view(">u8").astype(np.uint64), return_inverse=True)[1])
        self.splits = np.full(len(self), FREE, np.uint8)
        self.class_numbers = {name: n for n, name in enumerate(distinct(members["learnable"]))}
        self._members = members

    def __len__(self) -> int:
        return len(self.sizes)

    def _number(self, heads: Positions) -> Positions:
        """Make a group of the members that share a number. Returns the numbers in use."""
        sizes = np.bincount(heads)
        is_used = sizes > 0
        self.of: Positions = (is_used.cumsum() - 1)[heads]
        """Each member's group."""
        self.sizes = sizes[is_used]
        return np.flatnonzero(is_used)

    def join_copies(self, follows: np.ndarray) -> None:
        """Join the groups that hold copies of one picture. Those with a split never change it.

        `follows` gives for each member the split of a copy that is not drawn, or FREE.
        """
        originals = self.of[first_positions(np.array(self._members["copies"]))]
        apart = originals != self.of
        linked = components(len(self), self.of[apart], originals[apart])
        taken = np.full(len(self), FREE, np.uint8)
        np.minimum.at(taken, linked, self.splits)
        np.minimum.at(taken, linked[self.of], follows)
        splits = np.where(self.splits == FREE, taken[linked], self.splits)
        heads = first_positions(linked * (FREE + 1) + splits)
        self.splits = splits[self._number(heads[self.of])]

    def merged(self, labels: Positions) -> "Groups":
        """Merge the groups that share a label, which must have one split.

        A merged group takes the rank of its first member, so that its size does not favour it.
        """
        result, heads = copy(self), self.of[first_positions(labels[self.of])]
        result.splits = self.splits[result._number(heads)]
        return result

    def classes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List each pair of a group and a class in it, in order, with its count of images."""
        lists, kinds = self._members["learnable"], max(len(self.class_numbers), 1)
        # There are several pairs for each image, so these steps avoid copies and wide numbers.
        starts = (self.of * kinds).astype(np.int32 if len(self) * kinds < 2**31 else np.int64)
        pairs: np.ndarray = starts.repeat(np.asarray(pc.list_value_length(lists)))
        pairs += np.asarray(
            pc.index_in(pc.list_flatten(lists), to_column(self.class_numbers)), "i4"
        )
        pairs.sort()
        is_first = np.r_[True, pairs[1:] != pairs[:-1]][: len(pairs)]
        counts = np.diff(np.flatnonzero(np.r_[is_first, True]).astype(np.int32))
        pairs = pairs[is_first]
        return (pairs // kinds).astype(np.int32), (pairs % kinds).astype(np.int32), counts


class Lists:
    """The values of each of `count` owners. They are given in the order of their owners."""

    def __init__(self, count: int, owners: Positions, values: Positions) -> None:
        self._edges = as_array(np.r_[0, np.bincount(owners, minlength=count).cumsum()])
        self._values = as_array(values)

    def __getitem__(self, owner: int) -> "array[int]":
        return self._values[self._edges[owner] : self._edges[owner + 1]]


def as_array(column: np.ndarray) -> "array[int]":
    """Single values come out of an array several times as quickly as out of NumPy's."""
    return array("i", column.astype(np.int32, copy=False).tobytes())
