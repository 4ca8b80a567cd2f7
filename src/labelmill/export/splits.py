"""Dividing images into train, val and test. The tables here have rows of Member."""

from collections import Counter

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.draw import Draw
from labelmill.export.groups import FREE, Groups, Lists, as_array, group_names
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.storage.tables import Column, Positions, Table, as_text, distinct, flags_of

DEFAULT_VAL_SHARE = 0.2
TRAIN, VAL, TEST = range(FREE)


def assign_splits(
    members: Table, deleted: Table, settings: Settings, *, divide: bool, shares_changed: bool
) -> Column:
    """Give each member a split. `divide` says whether unsplit images need one without being asked.

    A group whose earlier images are all `deleted` stays in their split: a model may know them.
    """
    val, test, own = settings.val_split, settings.test_split, as_text(members["own"])
    if not (divide or val is not None or test is not None):
        return pc.coalesce(own, as_text(members["earlier"]), UNSPLIT)
    redrawn = [TRAIN, VAL] * (val is not None) + [TRAIN, TEST] * (test is not None)
    splits, is_unsplit = split_numbers(own), flags_of(own.is_null())
    in_pool = is_unsplit | np.isin(splits, redrawn)
    pool, settled = members if in_pool.all() else members.filter(in_pool), members.filter(~in_pool)
    unasked = _size(DEFAULT_VAL_SHARE, int(is_unsplit.sum()))
    wanted = {VAL: unasked if val is None else _size(val, len(pool))}
    if test is not None:
        wanted[TEST] = _size(test, len(members))
    drawn = [split for split in range(FREE) if split in redrawn or wanted.get(split)]

    def if_allowed(numbers: np.ndarray) -> np.ndarray:
        # An image that the source has taken out of a split that is not drawn must not stay there,
        # nor follow its copy there.
        is_allowed = is_unsplit[in_pool] | np.isin(numbers, drawn)
        return np.where(is_allowed, numbers, FREE).astype(np.uint8)

    groups = Groups(pool, settings)
    _carry_on(groups, if_allowed(_earlier_splits(groups, pool, deleted, settings)))
    groups.join_copies(if_allowed(_splits_of_copies(pool, settled, deleted)))
    draw = Draw(groups, wanted)
    if shares_changed:
        draw.release()
    draw.fill(
        {
            (split, groups.class_numbers[name])
            for split in range(FREE)
            for name in distinct(members["learnable"].filter(~in_pool & (splits == split)))
            if name in groups.class_numbers
        }
    )
    splits[in_pool] = groups.splits[groups.of] % FREE
    return pc.if_else(in_pool, split_names(splits % FREE), own)


def split_numbers(names: Column) -> Positions:
    """A split is its place in SPLITS. Any other name, or none, is FREE."""
    return np.array(pc.index_in(names, pa.array(SPLITS)).fill_null(FREE), np.int64)


def split_names(numbers: Positions) -> Column:
    return pa.array(SPLITS).take(numbers)


def _splits_of_copies(pool: Table, settled: Table, deleted: Table) -> Positions:
    """A member follows a copy that is not drawn: into train if one is there, else the last one."""
    copies = np.r_[np.array(settled["copies"]), np.array(deleted["copies"])]
    splits = np.r_[split_numbers(settled["own"]), split_numbers(deleted["earlier"])]
    own = np.array(pool["copies"])
    taken = np.full(max(own.max(initial=0), copies.max(initial=0)) + 1, FREE)
    taken[copies[splits != FREE]] = splits[splits != FREE]
    taken[copies[splits == TRAIN]] = TRAIN
    result: Positions = taken[own]
    return result


def _earlier_splits(groups: Groups, pool: Table, deleted: Table, settings: Settings) -> Positions:
    """A group of new images inherits the split of its deleted members."""
    earlier, is_known = split_numbers(pool["earlier"]), flags_of(pool["earlier"].is_valid())
    if not len(deleted):
        return earlier
    latest_first = deleted.take(np.arange(len(deleted))[::-1])
    names = pa.chunked_array([group_names(latest_first, settings)]).combine_chunks()
    vacated = pc.index_in(group_names(pool, settings), names, skip_nulls=True)
    is_all_new = np.bincount(groups.of, is_known)[groups.of] == 0
    return np.where(is_all_new, split_numbers(latest_first["earlier"].take(vacated)), earlier)


def _carry_on(groups: Groups, earlier: np.ndarray) -> None:
    """A group stays where most of it was."""
    votes = np.zeros((len(groups), FREE + 1), np.int32)
    np.add.at(votes, (groups.of, earlier), 1)
    votes = votes[:, :FREE]
    groups.splits[:] = np.where(votes.any(axis=1), votes.argmax(axis=1), FREE)


def assign_folds(members: Table, earlier: Positions, settings: Settings) -> Positions:
    """Give each member a part from 1, or 0 in the source's test split, whichever part is val."""
    parts = range(1, (settings.fold or (1, 1))[1] + 1)
    pool = np.flatnonzero(split_numbers(members["own"]) != TEST)
    groups = Groups(members.take(pool), settings)
    groups.join_copies(np.full(len(pool), FREE, np.uint8))
    holders, classes = groups.classes()
    kinds, classes_of = len(groups.class_numbers) + 1, Lists(len(groups), holders, classes)
    # Groups sort by the count of their rarest class, then by that class. Those with none are last.
    rarest = np.full(len(groups), (len(groups) + 2) * kinds - 1)
    np.minimum.at(rarest, holders, np.bincount(classes)[classes] * kinds + classes)
    np.maximum.at(chosen := np.zeros(len(groups), np.int64), groups.of, earlier[pool])
    sizes, held = Counter[int](), Counter[tuple[int, int]]()
    # Each group in this order goes to the smallest part, which spreads each class over all parts.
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
    """Round to the nearest image, but leave neither side empty."""
    return min(max(int(share * total + 0.5), 1), total - 1) if share and total else 0
