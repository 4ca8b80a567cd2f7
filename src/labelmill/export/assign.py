"""Each image's split, name and id, carried on from the previous export."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.folds import assign_folds
from labelmill.export.groups import FREE
from labelmill.export.identity import source_ids, unique_names
from labelmill.export.index import Assignment
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.predicted import (
    kept_in_train,
    preferring_train,
    with_predicted,
    without_predicted,
)
from labelmill.export.previous import Previous
from labelmill.export.splits import assign_splits, copies_of_pinned, pool_and_sizes
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.model.summary import Leakage
from labelmill.model.text import list_briefly, plural
from labelmill.samples.duplicates import copies_of_one_picture
from labelmill.samples.inventory import Inventory
from labelmill.samples.leaks import TEST, TRAIN, VAL, measure_leakage, split_numbers
from labelmill.storage.tables import (
    Column,
    Flags,
    Positions,
    Table,
    as_text,
    first_positions,
    flags_of,
    release_memory,
    to_column,
    to_table,
    values_of,
    with_columns,
)
from labelmill.trainers.base import writer_class

# Above this share of leaked images, the splits are drawn anew if that halves the leak.
_LEAK_WORTH_A_REDRAW = 0.05
# A mending must end the leak, or halve it and by at least this many images.
_LEAST_MENDED = 3
_PLACE = ["split", "fold", "shard"]
ASSIGNED_FROM = (
    "key",
    "source",
    "picture",
    "sha256",
    "split",
    "group",
    "learnable",
    "number",
    "source_id",
    "is_predicted",
)
"""The columns of ImageRow that `assign_images` reads."""


def assign_images(
    job: Job, inventory: Inventory, previous: Previous, before: Table, gone: Table, writer: Writer
) -> Table:
    """Add a split, a fold, a name and an id to each image.

    `before` has each image's row of the previous index, or nulls. `gone` has the other rows.
    """
    images = inventory.images
    was = previous.manifest.settings if previous.manifest else {}
    splits, folds = _divide_real(job, inventory, previous, before, gone)
    release_memory()
    is_same_kind = bool(was) and (
        writer_class(replace(job.settings, to=was["to"], trainer=was["trainer"])).stored_name
        == writer_class(job.settings).stored_name
    )
    keeps_name = flags_of(
        pc.and_(pc.equal(before["key"], images["key"]), before["shard"].is_valid())
    )
    kept = pc.if_else(keeps_name & is_same_kind, before["name"], None)
    earlier, spent = before["source_id"].fill_null(0), previous.images["source_id"]
    ids = source_ids(*(np.array(c, np.int64) for c in (images["source_id"], earlier, spent)))
    rounds_ids = job.trainer and job.trainer.source_ids and job.trainer.source_ids.as_float32
    if rounds_ids and ids.max(initial=0) > MAX_SOURCE_ID:
        message = f"ids pass {MAX_SOURCE_ID:,}, which {job.settings.trainer} cannot tell apart"
        inventory.findings.append(codes.SOURCE_ID.at("records", message))
    names, splits = unique_names(images, kept, writer.names_for), pc.dictionary_encode(splits)
    return with_columns(images, split=splits, fold=folds.astype("i4"), name=names, source_id=ids)


def fresh_splits(job: Job, inventory: Inventory, own: Column) -> Positions:
    """Draw the splits as a first export would. `own` are the source's splits."""
    members = with_columns(_new_members(job, inventory), own=own)
    return split_numbers(_draw(job, members, inventory.links)[0])


def _divide_real(
    job: Job, inventory: Inventory, previous: Previous, before: Table, gone: Table
) -> tuple[Column, Positions]:
    """Divide the images that have real labels, and put those with predicted ones in train."""
    images = inventory.images
    is_kept = flags_of(images["is_predicted"])
    if is_kept.any():
        is_drawn = drawn_images(job, images["split"], images["source"])
        is_kept = kept_in_train(images, is_drawn, _are_pinned(job, images["source"]))
    if not is_kept.any():
        return _divide(job, inventory, previous, before, gone)
    was_held_out = np.isin(split_numbers(before["split"]), (VAL, TEST))
    moved = images["key"].filter(is_kept & was_held_out & flags_of(before["shard"].is_valid()))
    if count := len(moved):
        message = f"{plural(count, 'image')} moved to train, as their labels are predicted"
        where = list_briefly(values_of(moved))
        inventory.findings.append(codes.SPLIT_MOVED.at(where, message, count=count))
    real = without_predicted(inventory, is_kept)
    splits, folds = _divide(job, real, previous, before.filter(~is_kept), gone, refills=count > 0)
    return with_predicted(images, is_kept, splits, folds)


def _divide(
    job: Job,
    inventory: Inventory,
    previous: Previous,
    before: Table,
    gone: Table,
    refills: bool = False,
) -> tuple[Column, Positions]:
    """Returns each image's split, and its part under --fold.

    If it `refills` val and test, stored images may move to bring those to their shares.
    """
    settings, images, now = job.settings, inventory.images, recorded_settings(job.settings)
    was = previous.manifest.settings if previous.manifest else {}
    members = _members(job, inventory, before, gone)
    if not (settings.fold and was.get("fold", [0, 0])[1] == settings.fold[1]):
        members = with_columns(members, fold=np.zeros(len(members), np.int32))
    changed = any(now[share] not in (None, was.get(share)) for share in ("val_split", "test_split"))
    changed |= refills or _are_pins_changed(job, images, before, previous)
    # These are the exports whose splits were drawn without a look at the pixels.
    was_blind = previous.is_format_1 or was.get("near_duplicates") or was.get("verify") is False
    looks = settings.near_duplicates == "group" and settings.verify
    links, held = inventory.links, as_text(members["earlier"])
    leaked = _leak(job, members, held, links).leaked if was_blind and looks else 0
    mends = leaked > 0
    if "prefers_train" in images.column_names:
        members = preferring_train(members, inventory, settings)
    splits, folds = _draw(job, members, links, gone, releases=changed, mends=mends)
    if looks and (mends or changed) and held.null_count < len(held):
        # Moving the fewest images may cut a clip that a draw from nothing keeps whole.
        left = _leak(job, members, splits, links)
        if left.leaked > _LEAK_WORTH_A_REDRAW * left.images:
            fresh = _draw(job, _new_members(job, inventory), links)
            if 2 * (least := _leak(job, members, fresh[0], links)).leaked <= left.leaked:
                (splits, folds), left = fresh, least
        # A mending that gains little is not worth a new training.
        if mends and left.leaked and leaked - left.leaked < max(left.leaked, _LEAST_MENDED):
            (splits, folds), mends = _draw(job, members, links, gone, releases=changed), False
    moved = images["key"].filter(pc.and_(pc.not_equal(held, UNSPLIT), pc.not_equal(held, splits)))
    if count := len(moved):
        why = "as the source or the settings now ask"
        if mends:
            why = "to keep near-duplicates in one split"
        elif not (changed or settings.fold) and VAL not in split_numbers(held):
            why = "so that there is a val split" if VAL in split_numbers(splits) else why
        where, message = list_briefly(values_of(moved)), f"{plural(count, 'image')} moved, {why}"
        inventory.findings.append(codes.SPLIT_MOVED.at(where, message, count=count))
    is_drawn = drawn_images(job, images["split"], images["source"]).any()
    inventory.findings.extend(_unused_seed(settings, was, members, bool(is_drawn), changed))
    return splits, folds


def _members(job: Job, inventory: Inventory, before: Table, gone: Table) -> Table:
    """Make a table of Member."""
    images, by_any_name = inventory.images, job.settings.near_duplicates == "group"
    if by_any_name and not len(gone):
        copies = inventory.copies
    else:
        compared = (t.select(["key", "source", "picture", "sha256"]) for t in (images, gone))
        copies = copies_of_one_picture(pa.concat_tables(compared), by_any_name=by_any_name)
    earlier = _earlier_places(before, gone, copies)
    release_memory()
    return with_columns(
        images.select(["key", "source", "learnable", "group", "number"]),
        is_pinned=_are_pinned(job, images["source"]),
        own=images["split"],
        earlier=earlier["split"],
        fold=earlier["fold"].fill_null(0),
        copies=copies[: len(images)],
    )


def _new_members(job: Job, inventory: Inventory) -> Table:
    nothing = to_table(Assignment, ())
    before = nothing.select(_PLACE).take(pa.nulls(len(inventory.images), pa.int64()))
    return _members(job, inventory, before, nothing)


def _draw(
    job: Job,
    members: Table,
    links: Table,
    gone: Table | None = None,
    *,
    releases: bool = False,
    mends: bool = False,
) -> tuple[Column, Positions]:
    settings = job.settings
    links = links if settings.near_duplicates == "group" else links.slice(0, 0)
    if settings.fold:
        own = split_numbers(members["own"])
        in_pool = drawn_images(job, members["own"], members["source"])
        own[in_pool] = copies_of_pinned(members, links, in_pool)
        # `assign_folds` gives no part to a member in test.
        parted = with_columns(members, own=pc.if_else(own != FREE, "test", None))
        folds = assign_folds(parted, links, np.array(members["fold"], np.int64), settings, mends)
        numbers = np.select([folds == settings.fold[0], folds > 0], [VAL, TRAIN], own)
        return pa.array(SPLITS).take(numbers), folds
    deleted = members.slice(0, 0) if gone is None else with_columns(gone, earlier=gone["split"])
    divide = writer_class(settings).divides
    splits = assign_splits(
        members, links, deleted, settings, divide=divide, releases=releases, mends=mends
    )
    return splits, np.zeros(len(members), np.int64)


def drawn_images(job: Job, own: Column, sources: Column) -> Flags:
    """Tell which images get their split from labelmill. `own` are the source's splits."""
    is_pinned = _are_pinned(job, sources)
    if job.settings.fold:
        return np.asarray((split_numbers(own) != TEST) & ~is_pinned)
    return pool_and_sizes(own, is_pinned, job.settings, writer_class(job.settings).divides)[0]


def _are_pinned(job: Job, sources: Column) -> Flags:
    return flags_of(pc.is_in(sources, to_column(job.pins)))


def _are_pins_changed(job: Job, images: Table, before: Table, previous: Previous) -> bool:
    """Whether the source of a stored image has gained, lost or changed its split."""
    inputs = previous.manifest.inputs if previous.manifest else {}
    if not (job.pins or inputs):
        return False
    pairs = pa.table({"was": as_text(before["source"]), "now": as_text(images["source"])})
    found = pairs.drop_null().group_by(["was", "now"]).aggregate([]).to_pylist()
    return any(
        inputs.get(f"sources.{each['was']}.split") != job.pins.get(each["now"]) for each in found
    )


def _earlier_places(before: Table, gone: Table, copies: Positions) -> Table:
    """A split belongs to the picture, so an image takes over the split and fold of a removed copy.

    That is how tiles follow their whole image. Beside a copy that stays, a new image has none.
    """
    known = pa.concat_tables(table.select(_PLACE) for table in (gone, before))
    count, copies = len(gone), np.roll(copies, len(gone))
    is_held, is_gone = flags_of(known["shard"].is_valid()), np.arange(len(known)) < count
    # Held rows come first, and of those the ones that stay. The latest removals lead the rest.
    order = np.lexsort((is_gone & is_held, ~is_held, flags_of(known["split"].is_null())))
    leaders = np.empty(len(known), np.int64)
    leaders[order] = order[first_positions(copies[order])]
    rows, leaders = np.arange(count, len(known)), leaders[count:]
    follows = ~is_held[rows] & is_held[leaders] & ~is_gone[leaders]
    return known.take(pa.array(np.where(is_held[rows], rows, leaders), mask=follows))


def _leak(job: Job, members: Table, splits: Column, links: Table) -> Leakage:
    """Measure the drawn val and test images together."""
    numbers = np.where(
        drawn_images(job, members["own"], members["source"]), split_numbers(splits), FREE
    )
    copies, pictures = np.array(members["copies"]), np.array(members["number"])
    leakage = measure_leakage(numbers, copies, pictures, links).values()
    return Leakage(sum(each.images for each in leakage), sum(each.leaked for each in leakage))


def _unused_seed(
    settings: Settings, was: Mapping[str, Any], members: Table, is_split: bool, is_redrawn: bool
) -> Iterator[Finding]:
    if settings.seed == was.get("seed", 0) or settings.sample or settings.max_background:
        return
    asks = any(
        each is not None for each in (settings.val_split, settings.test_split, settings.fold)
    )
    if not (asks or is_split):
        yield codes.SEED_UNUSED.at("--seed", "no split is drawn")
    elif not is_redrawn and (split_numbers(members["earlier"]) != FREE).any():
        yield codes.SEED_UNUSED.at("--seed", "the images of the previous export keep their splits")
