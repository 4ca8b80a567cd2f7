"""Each image's split, name and id, carried on from the previous export."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.folds import assign_folds
from labelmill.export.groups import FREE
from labelmill.export.identity import source_ids, unique_names
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.previous import Previous
from labelmill.export.splits import assign_splits, pool_and_sizes
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT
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
    values_of,
    with_columns,
)
from labelmill.trainers.base import writer_class


def assign_images(
    job: Job, inventory: Inventory, previous: Previous, before: Table, gone: Table, writer: Writer
) -> Table:
    """Add a split, a fold, a name and an id to each image.

    `before` has each image's row of the previous index, or nulls. `gone` has the other rows.
    """
    images, now = inventory.images, recorded_settings(job.settings)
    was = previous.manifest.settings if previous.manifest else {}
    splits, folds = _divide(job, inventory, previous, before, gone)
    is_same_kind = all(was.get(name) == now[name] for name in ("to", "trainer"))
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


def _divide(
    job: Job, inventory: Inventory, previous: Previous, before: Table, gone: Table
) -> tuple[Column, Positions]:
    """Returns each image's split, and its part under --fold."""
    settings, images, now = job.settings, inventory.images, recorded_settings(job.settings)
    was = previous.manifest.settings if previous.manifest else {}
    is_grouped = settings.near_duplicates == "group"
    compared = [table.select(["key", "source", "picture", "sha256"]) for table in (images, gone)]
    copies = copies_of_one_picture(pa.concat_tables(compared), by_any_name=is_grouped)
    earlier = _earlier_places(before, gone, copies)
    members = images.select(["key", "learnable", "group", "number"])
    members = with_columns(
        members, own=images["split"], earlier=earlier["split"], copies=copies[: len(images)]
    )
    links = inventory.links if is_grouped else inventory.links.slice(0, 0)
    changed = any(now[share] not in (None, was.get(share)) for share in ("val_split", "test_split"))
    # These are the exports whose splits were drawn without a look at the pixels.
    was_blind = previous.is_format_1 or was.get("near_duplicates") or was.get("verify") is False
    mends = bool(was_blind and is_grouped and settings.verify) and _leaks(job, members, links)
    folds = np.zeros(len(members), np.int64)
    if settings.fold:
        if was.get("fold", [0, 0])[1] == settings.fold[1]:
            folds = np.array(earlier["fold"].fill_null(0), np.int64)
        folds = assign_folds(members, links, folds, settings, mends)
        numbers = np.select([folds == settings.fold[0], folds > 0], [VAL, TRAIN], TEST)
        splits = pa.array(SPLITS).take(numbers)
    else:
        deleted, divide = with_columns(gone, earlier=gone["split"]), writer_class(settings).divides
        splits = assign_splits(
            members, links, deleted, settings, divide=divide, releases=changed, mends=mends
        )
    held = as_text(earlier["split"])
    moved = images["key"].filter(pc.and_(*(pc.not_equal(held, s) for s in (UNSPLIT, splits))))
    if count := len(moved):
        why = (
            "to keep near-duplicates in one split"
            if mends
            else "as the source or the settings now ask"
        )
        where, message = list_briefly(values_of(moved)), f"{plural(count, 'image')} moved, {why}"
        inventory.findings.append(codes.SPLIT_MOVED.at(where, message, count=count))
    is_drawn = drawn_images(job, images["split"]).any()
    inventory.findings.extend(_unused_seed(settings, was, members, bool(is_drawn), changed))
    return splits, folds


def drawn_images(job: Job, own: Column) -> Flags:
    """Tell which images get their split from labelmill. `own` are the source's splits."""
    if job.settings.fold:
        return np.asarray(split_numbers(own) != TEST)
    return pool_and_sizes(own, job.settings, writer_class(job.settings).divides)[0]


def _earlier_places(before: Table, gone: Table, copies: Positions) -> Table:
    """A split belongs to the picture, so an image takes over the split and fold of a removed copy.

    That is how tiles follow their whole image. Beside a copy that stays, a new image has none.
    """
    known = pa.concat_tables(table.select(["split", "fold", "shard"]) for table in (gone, before))
    count, copies = len(gone), np.roll(copies, len(gone))
    is_held, is_gone = flags_of(known["shard"].is_valid()), np.arange(len(known)) < count
    # Held rows come first, and of those the ones that stay. The latest removals lead the rest.
    order = np.lexsort((is_gone & is_held, ~is_held, flags_of(known["split"].is_null())))
    leaders = np.empty(len(known), np.int64)
    leaders[order] = order[first_positions(copies[order])]
    rows, leaders = np.arange(count, len(known)), leaders[count:]
    follows = ~is_held[rows] & is_held[leaders] & ~is_gone[leaders]
    return known.take(pa.array(np.where(is_held[rows], rows, leaders), mask=follows))


def _leaks(job: Job, members: Table, links: Table) -> bool:
    """Whether the splits that were drawn for the previous export leak."""
    splits = np.where(drawn_images(job, members["own"]), split_numbers(members["earlier"]), FREE)
    numbers = (np.array(members[name]) for name in ("copies", "number"))
    return any(each.leaked for each in measure_leakage(splits, *numbers, links=links).values())


def _unused_seed(
    settings: Settings, was: Mapping[str, Any], members: Table, is_split: bool, is_redrawn: bool
) -> Iterator[Finding]:
    if settings.seed == was.get("seed", 0) or settings.sample or settings.max_background:
        return
    asks = any(
        each is not None for each in (settings.val_split, settings.test_split, settings.fold)
    )
    if not (asks or (is_split)):
        yield codes.SEED_UNUSED.at("--seed", "no split is drawn")
    elif not is_redrawn and (split_numbers(members["earlier"]) != FREE).any():
        yield codes.SEED_UNUSED.at("--seed", "the images of the previous export keep their splits")
