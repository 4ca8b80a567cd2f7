"""Dividing images into train, val and test. The tables of images here have rows of Member."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.groups import FREE, Groups, group_names
from labelmill.export.hold_out import SLACK, hold_out, regroup
from labelmill.export.kin import Kin
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.samples.leaks import TEST, TRAIN, VAL, split_numbers
from labelmill.samples.near_duplicates import RELATED
from labelmill.storage.tables import (
    Column,
    Flags,
    Positions,
    Table,
    as_text,
    distinct,
    flags_of,
    in_one_piece,
    with_columns,
)

DEFAULT_VAL_SHARE = 0.2


def pool_and_sizes(
    own: Column, is_pinned: Flags, settings: Settings, divide: bool
) -> tuple[Flags, dict[int, int]]:
    """Tell which images are drawn, and how many of them val and test are to have.

    `own` are the source's splits, and `divide` says whether the output needs a val split.
    """
    val, test, splits = settings.val_split, settings.test_split, split_numbers(own)
    is_unsplit = flags_of(own.is_null())
    # Beside a source with a split, no image may be left without one.
    divide |= bool(is_pinned.any())
    if not (divide or val is not None or test is not None):
        return np.zeros(len(own), bool), {}
    redrawn = [TRAIN, VAL] * (val is not None) + [TRAIN, TEST] * (test is not None)
    size = 0 if VAL in splits[is_pinned] else _size(DEFAULT_VAL_SHARE, int(is_unsplit.sum()))
    if val is None and divide and not size and VAL not in splits:
        redrawn, val = [*redrawn, TRAIN], DEFAULT_VAL_SHARE
    in_pool = (is_unsplit | np.isin(splits, redrawn)) & ~is_pinned
    wanted = {VAL: size if val is None else _size(val, int(in_pool.sum()))}
    return in_pool, wanted | ({} if test is None else {TEST: _size(test, int((~is_pinned).sum()))})


def assign_splits(
    members: Table,
    links: Table,
    deleted: Table,
    settings: Settings,
    *,
    divide: bool,
    releases: bool = False,
    mends: bool = False,
) -> Column:
    """Give each member a split. `links` join the rows of members that are kin.

    Stored images move only if it `releases` them to reach new shares, if it `mends` a leak, or
    if val would be empty. A group whose earlier images are all `deleted` stays in their split.
    """
    own = as_text(members["own"])
    in_pool, wanted = pool_and_sizes(own, flags_of(members["is_pinned"]), settings, divide)
    if not in_pool.any():
        return pc.coalesce(own, *[as_text(members["earlier"])] * (not releases), UNSPLIT)

    def draw(members: Table, links: Table, wanted: dict[int, int], releases: bool) -> Positions:
        regroups = releases or mends
        return _draw(members, links, deleted, settings, in_pool, wanted, releases, regroups)

    splits, copies = draw(members, links, wanted, releases), np.array(members["copies"])
    # Copies of images that the source has placed must not be taken for val.
    if wanted[VAL] and not np.isin(copies[in_pool], copies[~in_pool]).all():
        # A test split that no option asks for keeps its size.
        wanted = wanted | {TEST: wanted.get(TEST, int((splits[in_pool] == TEST).sum()))}
        least = max((1 - SLACK) * wanted[VAL], 1) if mends else 1
        if np.count_nonzero(splits == VAL) < least and not releases:
            splits = draw(members, links, wanted, releases=True)
        if VAL not in splits:
            # All are copies of one picture, so a leak is the price of a val split.
            apart = with_columns(members, copies=members["number"])
            splits = draw(apart, links.slice(0, 0), wanted, releases=True)
    return pc.if_else(in_pool, pa.array(SPLITS).take(splits % FREE), own)


def _draw(
    members: Table,
    links: Table,
    deleted: Table,
    settings: Settings,
    in_pool: Flags,
    wanted: dict[int, int],
    releases: bool,
    regroups: bool,
) -> Positions:
    splits = split_numbers(members["own"])
    pool = members if in_pool.all() else members.filter(in_pool)
    drawn = [TRAIN, *(split for split, size in wanted.items() if size or split in splits[in_pool])]

    def if_allowed(numbers: np.ndarray) -> np.ndarray:
        # An image that the source has taken out of a split that is not drawn must not stay there,
        # nor follow its copy there.
        is_allowed = (splits[in_pool] == FREE) | np.isin(numbers, drawn)
        return np.where(is_allowed, numbers, FREE).astype(np.uint8)

    groups = Groups(pool, settings)
    if regroups:
        groups.join_copies(np.full(len(pool), FREE, np.uint8))
    _carry_on(groups, if_allowed(_earlier_splits(groups, pool, deleted, settings)))
    follows, held = (
        if_allowed(_splits_of_copies(members, links, in_pool, splits)),
        copies_of_pinned(members, links, in_pool),
    )
    groups.join_copies(np.where(held == FREE, follows, held))
    # A copy of a pinned val or test image stays with it, whatever the shares are.
    bound = np.full(len(groups), FREE, np.uint8)
    np.minimum.at(bound, groups.of[held != FREE], held[held != FREE])
    if releases:
        groups.splits[bound != FREE] = bound[bound != FREE]
    group_of = np.full(len(members), -1)
    group_of[in_pool] = groups.of
    kin = Kin(links, group_of, len(groups))
    if regroups:
        regroup(groups, kin, max(wanted.values()))
    settled = {
        (split, groups.class_numbers[name])
        for split in range(FREE)
        for name in distinct(members["learnable"].filter(~in_pool & (splits == split)))
        if name in groups.class_numbers
    }
    hold_out(groups, kin, wanted, settled, releases)
    if releases:
        groups.splits[bound != FREE] = bound[bound != FREE]
    splits[in_pool] = groups.splits[groups.of] % FREE
    return splits


def copies_of_pinned(members: Table, links: Table, in_pool: Flags) -> np.ndarray:
    """Give each drawn member the split of its copy in a pinned val or test source, or FREE."""
    own = split_numbers(members["own"])
    is_held_out = flags_of(members["is_pinned"]) & (own != TRAIN)
    if not is_held_out.any():
        return np.full(int(in_pool.sum()), FREE, np.uint8)
    return _splits_of_copies(members, links, in_pool, np.where(is_held_out, own, FREE)).astype("u1")


def _splits_of_copies(members: Table, links: Table, in_pool: Flags, own: Positions) -> Positions:
    """A drawn member follows a copy whose split the source has settled, into train if it can."""
    copies, settled = np.array(members["copies"]), np.where(in_pool, FREE, own)
    taken = np.full(copies.max() + 1, FREE)
    np.minimum.at(taken, copies, settled)
    close = links.filter(pc.field("grade") > RELATED)
    for one, other in (("first", "second"), ("second", "first")):
        np.minimum.at(taken, copies[np.array(close[one])], settled[np.array(close[other])])
    result: Positions = taken[copies[in_pool]]
    return result


def _earlier_splits(groups: Groups, pool: Table, deleted: Table, settings: Settings) -> Positions:
    """A group of new images inherits the split of its deleted members."""
    earlier, is_known = split_numbers(pool["earlier"]), flags_of(pool["earlier"].is_valid())
    if not len(deleted):
        return earlier
    latest_first = deleted.take(np.arange(len(deleted))[::-1])
    names = in_one_piece(group_names(latest_first, settings))
    vacated = pc.index_in(group_names(pool, settings), names, skip_nulls=True)
    is_all_new = np.bincount(groups.of, is_known)[groups.of] == 0
    return np.where(is_all_new, split_numbers(latest_first["earlier"].take(vacated)), earlier)


def _carry_on(groups: Groups, earlier: np.ndarray) -> None:
    """A group stays where most of it was."""
    votes, had_one = np.zeros((len(groups), FREE), np.int32), earlier != FREE
    np.add.at(votes, (groups.of[had_one], earlier[had_one]), 1)
    groups.splits[:] = np.where(votes.any(axis=1), votes.argmax(axis=1), FREE)


def _size(share: float, total: int) -> int:
    """Round to the nearest image, but leave neither side empty."""
    return min(max(int(share * total + 0.5), 1), total - 1) if share and total else 0
