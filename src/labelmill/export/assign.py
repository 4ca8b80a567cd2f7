"""Each image's split, name and id, carried on from the previous export."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.groups import FREE
from labelmill.export.identity import source_ids, unique_names
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.previous import Previous
from labelmill.export.splits import (
    TEST,
    TRAIN,
    VAL,
    assign_folds,
    assign_splits,
    split_names,
    split_numbers,
)
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.options import Settings
from labelmill.model.schema import UNSPLIT
from labelmill.model.text import list_briefly, plural
from labelmill.samples.duplicates import copies_of_one_picture
from labelmill.samples.inventory import Inventory
from labelmill.storage.tables import (
    Column,
    Positions,
    Table,
    as_text,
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
    splits, folds = _divide(job, inventory, before, gone, was)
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
    job: Job, inventory: Inventory, before: Table, gone: Table, was: Mapping[str, Any]
) -> tuple[Column, Positions]:
    """Returns each image's split, and its part under --fold."""
    settings, images, now = job.settings, inventory.images, recorded_settings(job.settings)
    compared = [table.select(["key", "source", "picture", "sha256"]) for table in (images, gone)]
    copies = np.split(copies_of_one_picture(pa.concat_tables(compared)), [len(images)])
    members = with_columns(images, own=images["split"], earlier=before["split"], copies=copies[0])
    members = members.select(["key", "learnable", "group", "own", "earlier", "copies"])
    changed = any(now[share] not in (None, was.get(share)) for share in ("val_split", "test_split"))
    folds = np.zeros(len(members), np.int64)
    if settings.fold:
        if was.get("fold", [0, 0])[1] == settings.fold[1]:
            folds = np.array(before["fold"].fill_null(0), np.int64)
        folds = assign_folds(members, folds, settings)
        splits = split_names(np.select([folds == settings.fold[0], folds > 0], [VAL, TRAIN], TEST))
    else:
        deleted = with_columns(gone, earlier=gone["split"], copies=copies[1])
        divide = writer_class(settings).divides
        splits = assign_splits(members, deleted, settings, divide=divide, shares_changed=changed)
    earlier = as_text(before["split"])
    moved = images["key"].filter(pc.and_(*(pc.not_equal(earlier, s) for s in (UNSPLIT, splits))))
    if count := len(moved):
        message = f"{plural(count, 'image')} moved, as the source or the settings now ask"
        where = list_briefly(values_of(moved))
        inventory.findings.append(codes.SPLIT_MOVED.at(where, message, count=count))
    inventory.findings.extend(_unused_seed(settings, was, members, job.draws_splits, changed))
    return splits, folds


def _unused_seed(
    settings: Settings, was: Mapping[str, Any], members: Table, is_split: bool, is_redrawn: bool
) -> Iterator[Finding]:
    if settings.seed == was.get("seed", 0) or settings.sample or settings.max_background:
        return
    asks = any(
        each is not None for each in (settings.val_split, settings.test_split, settings.fold)
    )
    if not (asks or (is_split and members["own"].null_count)):
        yield codes.SEED_UNUSED.at("--seed", "no split is drawn")
    elif not is_redrawn and (split_numbers(members["earlier"]) != FREE).any():
        yield codes.SEED_UNUSED.at("--seed", "the images of the previous export keep their splits")
