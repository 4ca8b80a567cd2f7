"""Copies of one picture, in one split or in two."""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec import structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.rules.base import ALWAYS, RuleContext, rule
from labelmill.samples.duplicates import identical_images
from labelmill.samples.image_rows import ImageRow
from labelmill.samples.leaks import NO_SPLIT, TEST, TRAIN, closest_originals, originals
from labelmill.samples.near_duplicates import DUPLICATE
from labelmill.storage.tables import Flags, Positions, first_positions, rows_of

FindLeaks = Callable[[Positions], tuple[Flags, Positions]]
"""Given each image's split, it tells which images leak, and gives each one's original."""
Cure = dict[str, str]
"""The fields of a finding that say what to do about it."""

# These are shares of the held-out images. A leak up to the first is only a note, and one past the
# second is more than the edges of blocks explain.
_SMALL_LEAK, _EDGES_AT_MOST = 0.1, 1 / 3
_SMALL = (
    "So few hardly raise the score. They lie where a long clip was cut, or where new images link "
    "splits that an earlier export drew."
)
_AT_A_CUT = (
    "These lie where a clip too large for one split was cut. Label images of more scenes, so that "
    "whole clips can be held out."
)
_STORED = (
    "Images keep the splits of the earlier export. Draw them anew with --fresh, and train from "
    "the start."
)
_TEST_UNDER_FOLD = (
    "--fold keeps the source's test split. Remove these images from it, or draw it anew with "
    "--test-split in place of --fold."
)
_PINNED = (
    "A source that is given a split stays whole. Leave out one image of each pair with --exclude, "
    "or give the other source without a split, and with --val-split 20% if it has its own."
)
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
    def find(roles: Positions) -> tuple[Flags, Positions]:
        firsts = originals(context.inventory.copies, roles)
        return (roles != roles[firsts]) & (roles != NO_SPLIT), firsts

    for cure, copy, original in _leaks(context, codes.SPLIT_LEAK, find):
        message = f"{copy.key} is in {copy.split}, and its copy {original.key} in {original.split}"
        message += "; evaluation then flatters the model"
        yield structs.replace(codes.SPLIT_LEAK.at(copy.image_place, message), **cure)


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

    def has_copy_apart(roles: Positions) -> Flags:
        return np.asarray(roles != roles[originals(inventory.copies, roles)])

    def find(roles: Positions) -> tuple[Flags, Positions]:
        near = closest_originals(links, roles)
        return (roles != roles[near]) & (roles != NO_SPLIT) & ~has_copy_apart(roles), near

    for cure, copy, original in _leaks(context, kind, find):
        message = f"it looks like {original.key}, in {original.split}, and is in {copy.split}"
        finding = kind.at(copy.image_place, f"{message}; that flatters the model")
        yield structs.replace(finding, **cure)
    if context.job.command != "check":
        return
    # Within a split they may well be meant, and the frames of a video are not worth a note.
    numbers = identical_images(inventory.images)
    first, second = (np.array(links[end]) for end in ("first", "second"))
    alike = links.filter(numbers[first] != numbers[second]).filter(pc.field("grade") == DUPLICATE)
    near = closest_originals(alike, roles)
    is_noted = (near != np.arange(len(near))) & ~find(roles)[0] & ~has_copy_apart(roles)
    for _, copy, original in _pairs(context, kind, is_noted, near):
        finding = kind.at(copy.image_place, f"it looks like {original.key}")
        yield structs.replace(finding, severity="info")


def _leaks(
    context: RuleContext, kind: FindingType, find: FindLeaks
) -> Iterator[tuple[Cure, ImageRow, ImageRow]]:
    """Yield each leaked image and its original, with a cure that suits who chose its split."""
    is_leaked, firsts = find(context.inventory.roles)
    is_drawn = np.zeros_like(is_leaked) if context.is_drawn is None else context.is_drawn
    own = _cure_of_own(context) if (is_leaked & ~is_drawn).any() else {}
    drawn = _cure_of_drawn(context, kind, find, is_drawn) if (is_leaked & is_drawn).any() else {}
    for row, copy, original in _pairs(context, kind, is_leaked, firsts):
        yield drawn if is_drawn[row] else own, copy, original


def _cure_of_own(context: RuleContext) -> Cure:
    roles, settings = context.inventory.roles, context.job.settings
    if context.inventory.role_of is not str:
        return {"hint": _IN_TAOS_FOLDS}
    if context.job.pins:
        return {"hint": _PINNED}
    if settings.fold:
        return {"hint": _TEST_UNDER_FOLD}
    words = ["--val-split 20%"] if settings.val_split is None else []
    if TEST in roles and settings.test_split is None:
        words.append(f"--test-split {min(max(np.mean(roles == TEST), 0.01), 0.3):.0%}")
    if settings.near_duplicates == "ignore":
        words.append("--near-duplicates group")
    flags = " ".join(words)
    if context.job.command == "check":
        return {"hint": f"Draw the splits anew: {context.convert} {flags}"}
    return {"hint": f"Draw the splits anew: give {flags}", "flags": flags}


def _cure_of_drawn(
    context: RuleContext, kind: FindingType, find: FindLeaks, is_drawn: Flags
) -> Cure:
    roles = context.inventory.roles
    if context.job.settings.near_duplicates == "ignore":
        return {"hint": "Give --near-duplicates group.", "flags": "--near-duplicates group"}
    leaked = np.count_nonzero(find(roles)[0] & is_drawn)
    share = leaked / np.count_nonzero(is_drawn & (roles != TRAIN))
    if kind is codes.NEAR_DUPLICATE and share <= _SMALL_LEAK:
        return {"hint": _SMALL, "severity": "info"}
    draw = context.draw_fresh
    if draw and 2 * np.count_nonzero(find(draw())[0] & is_drawn) <= leaked:
        return {"hint": _STORED, "flags": "--fresh"}
    is_cut = kind is codes.NEAR_DUPLICATE and share <= _EDGES_AT_MOST
    return {"hint": _AT_A_CUT if is_cut else _NO_SPLIT_HELPS}


def _pairs(
    context: RuleContext, kind: FindingType, is_copy: Flags, firsts: Positions
) -> Iterator[tuple[int, ImageRow, ImageRow]]:
    images, copies = context.inventory.images, np.flatnonzero(is_copy)
    rows = (rows_of(ImageRow, images.take(each)) for each in (copies, firsts[copies]))
    for position, copy, original in zip(copies.data, *rows, strict=True):
        if context.job.keeps_examples:
            context.pairs[kind.code, str(copy.image_place)] = position, int(firsts[position])
        yield position, copy, original
