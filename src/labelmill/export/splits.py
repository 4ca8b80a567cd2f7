"""Dividing images into train, val and test."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from sys import intern

import numpy as np

from labelmill.export.draw import Draw
from labelmill.export.groups import FREE, Groups, Lists, Member, shared_by, twin_number
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.storage.hashed import as_array
from labelmill.storage.spill import Positions, Taken

DEFAULT_VAL_SHARE = 0.2
_NUMBERS: dict[str | None, int] = {split: number for number, split in enumerate(SPLITS)}


def assign_splits(
    members: Sequence[Member],
    settings: Settings,
    *,
    divide: bool,
    shares_changed: bool = False,
    deleted: Iterable[Member] = (),
) -> list[str]:
    """One split a member. `divide` says whether unsplit images need one without being asked.

    A group whose earlier images are all `deleted` stays in their split: a model may know them.
    """
    val, test = settings.val_split, settings.test_split
    redrawn: set[str | None] = {None}
    if val is not None:
        redrawn |= {"train", "val"}
    if test is not None:
        redrawn |= {"train", "test"}
    if not (divide or val is not None or test is not None):
        return [intern(member.own or member.earlier or UNSPLIT) for member in members]

    splits, in_pool, unsplit, has_earlier = list[str](), bytearray(), 0, False
    settled, elsewhere = set[tuple[str | None, str]](), _Elsewhere()
    for member in members:
        splits.append(intern(member.own or UNSPLIT))
        in_pool.append(member.own in redrawn)
        unsplit += member.own is None
        has_earlier = has_earlier or member.earlier is not None
        if member.own not in redrawn:
            settled.update((member.own, name) for name in member.classes)
            elsewhere.add(member.twins, member.own)
    vacated: dict[str | None, str | None] = {}
    for member in deleted:
        vacated[shared_by(member, settings)] = member.earlier
        elsewhere.add(member.twins, member.earlier)
    vacated.pop(None, None)
    positions = np.flatnonzero(in_pool)
    pool = members if len(positions) == len(members) else Taken(members, positions)
    wanted = {"val": _size(DEFAULT_VAL_SHARE, unsplit) if val is None else _size(val, len(pool))}
    if test is not None:
        wanted["test"] = _size(test, len(members))
    groups = Groups(pool, settings)
    drawn = [split for split in SPLITS if split in redrawn or wanted.get(split)]
    # An image that the source has taken out of a split that is not drawn must not stay there,
    # nor follow its copy there.
    allowed = np.array([[True] * (FREE + 1), [*(split in drawn for split in SPLITS), True]])
    has_own = np.array([splits[n] != UNSPLIT for n in as_array(positions)], np.uint8)

    def if_allowed(numbers: np.ndarray) -> np.ndarray:
        return np.where(allowed[has_own, numbers], numbers, FREE).astype(np.uint8)

    if has_earlier or vacated:
        _carry_on(groups, if_allowed(_earlier_splits(groups, pool, vacated, settings)))
    groups.join_twins(if_allowed(elsewhere.splits_of(groups.twins)))
    draw = Draw(groups, {_NUMBERS[split]: size for split, size in wanted.items()})
    if shares_changed:
        draw.release()
    numbers = groups.class_numbers
    draw.fill({(_NUMBERS.get(s, -1), numbers[name]) for s, name in settled if name in numbers})
    for n, number in zip(as_array(positions), groups.splits[groups.of].tobytes(), strict=True):
        splits[n] = SPLITS[number % FREE]
    return splits


class _Elsewhere:
    """The splits of images that are not drawn, which a new copy follows."""

    def __init__(self) -> None:
        self._twins, self._splits = array("q"), bytearray()

    def add(self, twins: int | str | None, split: str | None) -> None:
        if twins and split in _NUMBERS:
            self._twins.append(twin_number(twins))
            self._splits.append(_NUMBERS[split])

    def splits_of(self, twins: Positions) -> np.ndarray:
        """Train if it has a copy there, and else that of the last copy."""
        if not self._twins:
            return np.full(len(twins), FREE)
        known, splits = np.asarray(self._twins), np.asarray(self._splits)
        order = np.lexsort((splits == _NUMBERS["train"], known))
        last = order[known[order].searchsorted(twins, "right") - 1]
        return np.where(known[last] == twins, splits[last], FREE)


def _earlier_splits(
    groups: Groups,
    pool: Sequence[Member],
    vacated: dict[str | None, str | None],
    settings: Settings,
) -> np.ndarray:
    """Of each member. In a group that is all new, the first has that of the deleted ones."""
    earlier, is_known = bytearray(), bytearray()
    for member in pool:
        split = member.earlier or (vacated.get(shared_by(member, settings)) if vacated else None)
        earlier.append(_NUMBERS.get(split, FREE))
        is_known.append(member.earlier is not None)
    counts = np.asarray(is_known).astype(bool)
    firsts = np.unique(groups.of, return_index=True)[1]
    counts[firsts[np.bincount(groups.of, counts) == 0]] = True
    return np.where(counts, np.asarray(earlier), FREE)


def _carry_on(groups: Groups, earlier: np.ndarray) -> None:
    """A group stays where most of it was."""
    votes = np.zeros((len(groups), FREE + 1), np.int32)
    np.add.at(votes, (groups.of, earlier), 1)
    votes = votes[:, :FREE]
    groups.splits[:] = np.where(votes.any(axis=1), votes.argmax(axis=1), FREE)


def assign_folds(members: Sequence[Member], earlier: np.ndarray, settings: Settings) -> Positions:
    """Each member's part from 1, or 0 in the source's test split. Which part is val has no say."""
    parts = range(1, (settings.fold or (1, 1))[1] + 1)
    pool = np.flatnonzero([member.own != "test" for member in members])
    groups = Groups(Taken(members, pool), settings)
    groups.join_twins(np.full(len(pool), FREE, np.uint8))
    holders, classes = groups.classes()
    kinds, classes_of = len(groups.class_numbers) + 1, Lists(len(groups), holders, classes)
    # The count of its rarest class, and then that class. A group without any comes last.
    rarest = np.full(len(groups), (len(groups) + 2) * kinds - 1)
    np.minimum.at(rarest, holders, np.bincount(classes)[classes] * kinds + classes)
    np.maximum.at(chosen := np.zeros(len(groups), np.int64), groups.of, earlier[pool])
    sizes, held = Counter[int](), Counter[tuple[int, int]]()
    # Dealt in this order to the smallest part, each class is spread over all.
    for group in as_array(np.lexsort((rarest, -groups.sizes, chosen == 0))):
        name = int(rarest[group]) % kinds
        chosen[group] = part = (
            int(chosen[group]) or min((sizes[k], held[k, name], k) for k in parts)[2]
        )
        sizes[part] += int(groups.sizes[group])
        held.update((part, each) for each in classes_of[group])
    folds = np.zeros(len(members), np.int64)
    folds[pool] = chosen[groups.of]
    return folds


def _size(share: float, total: int) -> int:
    """To the nearest image, but neither side is left empty by rounding."""
    return min(max(int(share * total + 0.5), 1), total - 1) if share and total else 0
