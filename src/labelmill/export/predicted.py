"""Keeps predicted labels out of val and test, which are drawn from the real labels alone."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.model.text import list_briefly, plural
from labelmill.samples.duplicates import identical_images
from labelmill.samples.image_rows import ImageRow
from labelmill.samples.inventory import Inventory
from labelmill.samples.leaks import TEST, VAL, split_numbers
from labelmill.samples.near_duplicates import RELATED, distinct_links
from labelmill.storage.tables import (
    Column,
    Flags,
    Positions,
    Table,
    as_text,
    distinct,
    first_positions,
    flags_of,
    rows_of,
    values_of,
    with_columns,
)

# A predicted frame belongs to a labelled one if at most so many links lead there.
_MOST_LINKS = 4


def without_replaced(inventory: Inventory) -> Inventory:
    """Leave out each predicted image that is the same as one with real labels."""
    is_predicted = flags_of(inventory.images["is_predicted"])
    if not is_predicted.any():
        return inventory
    originals = _first_among(identical_images(inventory.images), ~is_predicted)
    is_replaced = is_predicted & (originals >= 0)
    _report_dropped(inventory, is_replaced, originals, "is the same image as the labelled")
    return replace(inventory, images=inventory.images.filter(~is_replaced))


def kept_in_train(images: Table, is_drawn: Flags, is_pinned: Flags) -> Flags:
    """Choose the predicted images that take no part in the draw.

    The split of a pinned source stands. So does a source's own, if no real label can enter it.
    """
    is_predicted, own = flags_of(images["is_predicted"]), split_numbers(images["split"])
    is_real = ~is_predicted & flags_of(pc.greater(pc.list_value_length(images["learnable"]), 0))
    # TAO's folds have other names, and TAO's rules fill them.
    has_other_splits = not set(distinct(images["split"])) <= set(SPLITS)
    if has_other_splits or not (is_real & (is_drawn | (own != TEST))).any():
        return np.zeros_like(is_predicted)
    lacks_real = [
        split for split in (VAL, TEST) if not (is_real & (is_drawn | (own == split))).any()
    ]
    return is_predicted & ~is_pinned & (is_drawn | ~np.isin(own, lacks_real))


def without_predicted(inventory: Inventory, is_kept: Flags) -> Inventory:
    """Leave out the images that stay in train. Two real ones that they join remain linked.

    The column `prefers_train` marks the real images that have a predicted copy or neighbour.
    """
    images, links = inventory.images, inventory.links
    nearest, numbers = _nearest_real(inventory, is_kept), np.array(images["number"])
    first, second = (np.array(links[end]) for end in ("first", "second"))
    ends = {"first": nearest[first], "second": nearest[second]}
    is_joined = (np.minimum(*ends.values()) >= 0) & (ends["first"] != ends["second"])
    grades = np.where(is_kept[first] | is_kept[second], RELATED, links["grade"]).astype(np.int32)
    joined = with_columns(links, grade=grades, **{end: numbers[rows] for end, rows in ends.items()})
    has_kin = np.isin(numbers, numbers[nearest[is_kept & (nearest >= 0)]])
    return replace(
        inventory,
        images=with_columns(images, prefers_train=has_kin).filter(~is_kept),
        picture_links=distinct_links(
            [joined.filter(is_joined).select(links.column_names).cast(links.schema)]
        ),
    )


def preferring_train(members: Table, real: Inventory, settings: Settings) -> Table:
    """A first draw spares the single images that would cost predicted ones, if it has enough."""
    is_plain = all(members[name].null_count == len(members) for name in ("earlier", "group"))
    is_linked = np.isin(np.arange(len(members)), np.r_[real.links["first"], real.links["second"]])
    prefers = flags_of(real.images["prefers_train"]) & ~is_linked
    if not is_plain or settings.group_by or prefers.mean() > 0.5:
        return members
    return with_columns(members, earlier=pc.if_else(prefers, "train", None))


def with_predicted(
    images: Table, is_kept: Flags, splits: Column, folds: Positions
) -> tuple[Column, Positions]:
    """Add the images that stay in train to the splits and folds of the others."""
    places = pa.array((~is_kept).cumsum() - 1, mask=is_kept)
    is_unsplit = distinct(splits) == [UNSPLIT]
    own = as_text(images["split"]).fill_null(UNSPLIT) if is_unsplit else "train"
    every = np.zeros(len(images), np.int64)
    every[~is_kept] = folds
    return pc.coalesce(as_text(splits).take(places), own), every


def settle_predicted(inventory: Inventory, settings: Settings) -> Flags:
    """Report where the predicted images are, and tell which images remain.

    A predicted image goes if it is in train and near a real one that is held out.
    """
    images = inventory.images
    is_predicted, splits = flags_of(images["is_predicted"]), split_numbers(images["split"])
    is_held_out, remains = np.isin(splits, (VAL, TEST)), np.ones(len(images), bool)
    if not is_predicted.any():
        return remains
    if settings.near_duplicates == "group":
        near = _nearest_real(inventory, is_predicted, leading=is_held_out)
        remains = ~(is_predicted & ~is_held_out & (near >= 0) & is_held_out[near])
        _report_dropped(inventory, ~remains, near, "looks like the held-out")
    for split in (VAL, TEST):
        is_in = remains & (splits == split)
        if count := int((is_in & is_predicted).sum()):
            share = "all" if count == is_in.sum() else f"{count:,}"
            message = (
                f"the labels of {share} of its {plural(int(is_in.sum()), 'image')} are predicted"
            )
            inventory.findings.append(codes.PREDICTIONS_HELD_OUT.at(SPLITS[split], message))
    in_train = remains & is_predicted & ~is_held_out
    if in_train.any() and is_held_out.any() and not (remains & is_held_out & is_predicted).any():
        where = list_briefly(distinct(images["source"].filter(in_train)))
        message = f"{plural(int(in_train.sum()), 'image')} with predicted labels, all in train"
        inventory.findings.append(codes.PREDICTIONS_IN_TRAIN.at(where, message))
    return remains


def _report_dropped(
    inventory: Inventory, is_dropped: Flags, originals: Positions, relation: str
) -> None:
    copies = rows_of(ImageRow, inventory.images.filter(is_dropped))
    keys = values_of(inventory.images["key"].take(originals[is_dropped]))
    inventory.findings.extend(
        codes.PREDICTION_DROPPED.at(
            copy.place, f"{copy.key} {relation} {key}", images=1, objects=copy.objects
        )
        for copy, key in zip(copies, keys, strict=True)
    )


def _nearest_real(
    inventory: Inventory, is_predicted: Flags, leading: Flags | None = None
) -> Positions:
    """For each row, find the real row that the fewest links lead to, or -1. A real one is its own.

    Of two that are equally near, a `leading` one is taken.
    """
    links, rows = inventory.links, np.arange(len(is_predicted))
    leads = np.zeros_like(is_predicted) if leading is None else leading
    # Links reach only the first of an image's tiles, and every row is linked with its first copy.
    first = np.r_[np.array(links["first"]), rows]
    second = np.r_[np.array(links["second"]), first_positions(inventory.copies)]
    starts, ends = np.r_[first, second], np.r_[second, first]
    nearest = np.where(is_predicted, -1, rows)
    for _ in range(_MOST_LINKS):
        is_new = (nearest[starts] >= 0) & (nearest[ends] < 0)
        offered, reached = nearest[starts[is_new]], ends[is_new]
        order = np.lexsort((offered, ~leads[offered]))
        taken, best = np.unique(reached[order], return_index=True)
        nearest[taken] = offered[order[best]]
    # A copy of a leading row is nearest to it, whatever else it is linked with.
    copied = _first_among(inventory.copies, leads & ~is_predicted)
    return np.where(is_predicted & (copied >= 0), copied, nearest)


def _first_among(groups: Positions, is_offered: Flags) -> Positions:
    """For each row, find the first offered row of its group, or -1. Group -1 is no group."""
    firsts, offered = np.full(groups.max() + 2, -1), np.flatnonzero(is_offered & (groups >= 0))
    numbers, positions = np.unique(groups[offered], return_index=True)
    firsts[numbers] = offered[positions]
    result: Positions = firsts[groups]
    return result
