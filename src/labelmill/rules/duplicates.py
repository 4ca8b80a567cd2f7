"""Copies of one picture, in one split or in two."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.rules.base import ALWAYS, RuleContext, rule
from labelmill.samples.duplicates import copies_of_one_picture, identical_images, near_duplicates
from labelmill.samples.image_rows import ImageRow
from labelmill.storage.tables import Positions, Table, first_positions, rows_of, to_column


@rule(
    lambda c: c.stats.did("headers") or c.job.command == "convert",
    "identical images in two splits",
    codes.SPLIT_LEAK,
    commands=ALWAYS,
)
def split_leaks(context: RuleContext) -> Iterator[Finding]:
    images = context.inventory.images
    splits = _split_numbers(images)
    originals = _originals(copies_of_one_picture(images), splits)
    leaks = np.flatnonzero((splits != splits[originals]) & (splits < len(SPLITS)))
    for copy, original in _pairs(context, codes.SPLIT_LEAK.code, leaks, originals):
        message = f"{copy.key} is in {copy.split}, and its copy {original.key} in {original.split}"
        yield codes.SPLIT_LEAK.at(
            copy.image_place, f"{message}; evaluation then flatters the model"
        )


@rule(lambda c: c.stats.did("headers"), "identical images in one split", codes.DUPLICATE_IMAGE)
def identical_in_one_split(context: RuleContext) -> Iterator[Finding]:
    images, hint = context.inventory.images, f"Write each once: {context.convert} --dedupe"
    numbers = identical_images(images)
    originals = first_positions(numbers * (len(SPLITS) + 1) + _split_numbers(images))
    copies = np.flatnonzero((originals != np.arange(len(images))) & (numbers >= 0))
    for copy, original in _pairs(context, codes.DUPLICATE_IMAGE.code, copies, originals):
        message = f"it is the same image as {original.key}, so it weighs double"
        yield codes.DUPLICATE_IMAGE.at(copy.image_place, message, hint)


@rule(lambda c: c.stats.did("pixels"), "near-identical images", codes.NEAR_DUPLICATE)
def near_identical(context: RuleContext) -> Iterator[Finding]:
    """Within a split they may well be meant, as a video's frames are."""
    images = context.inventory.images
    distinct = np.unique(_originals(identical_images(images), splits := _split_numbers(images)))
    distinct = distinct[splits[distinct].argsort(kind="stable")]
    originals = np.arange(len(images))
    originals[distinct] = distinct[near_duplicates(images.select(["likeness"]).take(distinct))]
    copies = np.flatnonzero(originals != np.arange(len(images)))
    for copy, original in _pairs(context, codes.NEAR_DUPLICATE.code, copies, originals):
        finding = codes.NEAR_DUPLICATE.at(copy.image_place, f"it looks like {original.key}")
        if copy.split == original.split:
            yield structs.replace(finding, severity="info")
        else:
            splits_named = f"in {original.split or UNSPLIT}, and is in {copy.split or UNSPLIT}"
            message = f"{finding.message}, {splits_named}; that flatters the model"
            yield structs.replace(finding, message=message)


def _split_numbers(images: Table) -> Positions:
    return np.array(pc.index_in(images["split"], to_column(SPLITS)).fill_null(len(SPLITS)), int)


def _originals(groups: Positions, splits: Positions) -> Positions:
    """The original of a group is its first image in train, else in val, else in test."""
    order, originals = splits.argsort(kind="stable"), np.empty(len(groups), np.int64)
    originals[order] = order[first_positions(groups[order])]
    return originals


def _pairs(
    context: RuleContext, code: str, copies: Positions, originals: Positions
) -> Iterator[tuple[ImageRow, ImageRow]]:
    images = context.inventory.images
    rows = (rows_of(ImageRow, images.take(each)) for each in (copies, originals[copies]))
    for position, copy, original in zip(copies.data, *rows, strict=True):
        if context.job.keeps_examples:
            context.pairs[code, str(copy.image_place)] = position, int(originals[position])
        yield copy, original
