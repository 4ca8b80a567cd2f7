"""Which held-out images have a copy in train."""

import numpy as np
from pyarrow import compute as pc

from labelmill.model.schema import SPLITS
from labelmill.model.summary import Leakage
from labelmill.samples.near_duplicates import RELATED
from labelmill.storage.tables import Column, Positions, Table, first_positions, to_column

TRAIN, VAL, TEST, NO_SPLIT = range(len(SPLITS) + 1)


def split_numbers(names: Column) -> Positions:
    """A split is its place in SPLITS. Any other name, or none, is NO_SPLIT."""
    return np.array(pc.index_in(names, to_column(SPLITS)).fill_null(NO_SPLIT), np.int64)


def originals(groups: Positions, splits: Positions) -> Positions:
    """The original of a group is its first row in train, else in val, else in test."""
    order, result = splits.astype(np.uint8).argsort(kind="stable"), np.empty(len(groups), np.int64)
    result[order] = order[first_positions(groups[order])]
    return result


def closest_originals(links: Table, splits: Positions) -> Positions:
    """For each row, find a linked one in an earlier split, else one before it, else itself."""
    close = links.filter(pc.field("grade") > RELATED)
    first, second, weights = (np.array(close[name]) for name in ("first", "second", "weight"))
    is_reversed = (splits[first] - splits[second]) * len(splits) + first - second > 0
    earlier, later = np.where(is_reversed, second, first), np.where(is_reversed, first, second)
    order = np.lexsort((earlier, -weights, splits[earlier]))
    rows, best = np.unique(later[order], return_index=True)
    result = np.arange(len(splits))
    result[rows] = earlier[order[best]]
    return result


def measure_leakage(
    splits: Positions, copies: Positions, pictures: Positions, links: Table
) -> dict[str, Leakage]:
    """Rows that share a number of `pictures` are tiles, and the links reach only the first."""
    if not (splits == TRAIN).any():
        # Then the images without a split are the ones to train on.
        splits = np.where(splits == NO_SPLIT, TRAIN, splits)
    near = closest_originals(links, splits)[first_positions(pictures)]
    is_leaked = (splits[originals(copies, splits)] == TRAIN) | (splits[near] == TRAIN)
    return {
        SPLITS[split]: Leakage(count, int(is_leaked[splits == split].sum()))
        for split in (VAL, TEST)
        if (count := int((splits == split).sum()))
    }
