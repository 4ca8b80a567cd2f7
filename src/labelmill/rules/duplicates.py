"""Copies of one picture, in one split or in two."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.rules.base import ALWAYS, RuleContext, rule
from labelmill.samples.duplicates import identical_images
from labelmill.samples.image_rows import ImageRow
from labelmill.samples.leaks import NO_SPLIT, TEST, closest_originals, originals
from labelmill.samples.near_duplicates import DUPLICATE
from labelmill.storage.tables import Flags, Positions, first_positions, rows_of

_NO_SPLIT_HELPS = (
    "These images are too much alike for any split to keep them apart. Label images of other "
    "scenes, and validate on those."
)
_IN_TAOS_FOLDS = (
    'These are TAO\'s folds. Keep each clip in one with partition_mode: "sequence", or let '
    "labelmill convert draw the splits."
)


@rule(
    lambda c: c.stats.did("headers") or c.job.command == "convert",
    "identical images in two splits",
    codes.SPLIT_LEAK,
    commands=ALWAYS,
)
def copies_in_two_splits(context: RuleContext) -> Iterator[Finding]:
    roles = context.inventory.roles
    firsts = originals(context.inventory.copies, roles)
    leaks = (roles != roles[firsts]) & (roles != NO_SPLIT)
    for row, copy, original in _pairs(context, codes.SPLIT_LEAK, leaks, firsts):
        message = f"{copy.key} is in {copy.split}, and its copy {original.key} in {original.split}"
        message += "; evaluation then flatters the model"
        yield _with_cure(codes.SPLIT_LEAK.at(copy.image_place, message), row, context)


@rule(lambda c: c.stats.did("headers"), "identical images in one split", codes.DUPLICATE_IMAGE)
def identical_in_one_split(context: RuleContext) -> Iterator[Finding]:
    inventory, hint = context.inventory, f"Write each once: {context.convert} --dedupe"
    numbers = identical_images(inventory.images)
    firsts = first_positions(numbers * (NO_SPLIT + 1) + inventory.roles)
    copies = (firsts != np.arange(len(numbers))) & (numbers >= 0)
    for _, copy, original in _pairs(context, codes.DUPLICATE_IMAGE, copies, firsts):
        message = f"it is the same image as {original.key}, so it weighs double"
        yield codes.DUPLICATE_IMAGE.at(copy.image_place, message, hint)


@rule(
    lambda c: c.stats.did("pixels"), "near-identical images", codes.NEAR_DUPLICATE, commands=ALWAYS
)
def near_duplicates(context: RuleContext) -> Iterator[Finding]:
    inventory, kind = context.inventory, codes.NEAR_DUPLICATE
    roles, links = inventory.roles, inventory.links
    near, is_told = (
        closest_originals(links, roles),
        roles != roles[originals(inventory.copies, roles)],
    )
    leaks = (roles != roles[near]) & (roles != NO_SPLIT) & ~is_told
    for row, copy, original in _pairs(context, kind, leaks, near):
        message = f"it looks like {original.key}, in {original.split}, and is in {copy.split}"
        yield _with_cure(
            kind.at(copy.image_place, f"{message}; that flatters the model"), row, context
        )
    if context.job.command != "check":
        return
    # Within a split they may well be meant, and the frames of a video are not worth a note.
    numbers = identical_images(inventory.images)
    first, second = (np.array(links[end]) for end in ("first", "second"))
    alike = links.filter(numbers[first] != numbers[second]).filter(pc.field("grade") == DUPLICATE)
    near = closest_originals(alike, roles)
    is_noted = (near != np.arange(len(near))) & ~leaks & ~is_told
    for _, copy, original in _pairs(context, kind, is_noted, near):
        finding = kind.at(copy.image_place, f"it looks like {original.key}")
        yield structs.replace(finding, severity="info")


def _with_cure(finding: Finding, row: int, context: RuleContext) -> Finding:
    """The cure depends on who chose the split: the source, an earlier export or this run."""
    roles, settings = context.inventory.roles, context.job.settings
    if context.inventory.role_of is not str:
        return structs.replace(finding, hint=_IN_TAOS_FOLDS)
    if context.is_drawn is None or not context.is_drawn[row]:
        flags = "--val-split 20%"
        if TEST in roles:
            flags += f" --test-split {min(max(np.mean(roles == TEST), 0.01), 0.3):.0%}"
        command = f"{context.convert} " * (context.job.command == "check")
        return structs.replace(finding, hint=f"Draw the splits anew: {command}{flags}", flags=flags)
    if settings.near_duplicates == "ignore":
        hint, flags = "Leave out --near-duplicates ignore.", "--near-duplicates group"
        return structs.replace(finding, hint=hint, flags=flags)
    return structs.replace(finding, hint=_NO_SPLIT_HELPS)


def _pairs(
    context: RuleContext, kind: FindingType, is_copy: Flags, firsts: Positions
) -> Iterator[tuple[int, ImageRow, ImageRow]]:
    images, copies = context.inventory.images, np.flatnonzero(is_copy)
    rows = (rows_of(ImageRow, images.take(each)) for each in (copies, firsts[copies]))
    for position, copy, original in zip(copies.data, *rows, strict=True):
        if context.job.keeps_examples:
            context.pairs[kind.code, str(copy.image_place)] = position, int(firsts[position])
        yield position, copy, original
