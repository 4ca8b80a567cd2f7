"""VOC's SegmentationClass PNGs, whose index or colour is the class."""

import re
from collections.abc import Collection
from contextlib import suppress
from heapq import nlargest
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from labelmill.formats.base import ReadContext, spread
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.formats.voc.instances import (
    PALETTE,
    Pixels,
    indices_of_colours,
    is_grey,
    mask_pixels,
)
from labelmill.model import codes
from labelmill.model.class_masks import VOID, regions_of
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_CONFIG_BYTES, MAX_IMAGE_BYTES
from labelmill.model.schema import Place, Region
from labelmill.model.text import clean_name, list_briefly

FOLDER = "segmentationclass"
_PASCAL = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_MASKS_SAMPLED = 12
_ROW = re.compile(r"([^:#][^:]*):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")


class ClassTable(Struct):
    names: dict[int, str] = {}
    """By index."""
    colours: list[tuple[int, ...]] = []
    background: int = 0
    is_grey: bool = False
    """Whether three equal channels hold the value, in place of a colour."""
    levels: dict[int, int] = {}
    """The index that each value stands for. It is empty if the values are the indices."""


class _Survey(Struct):
    """What one mask holds."""

    path: str
    channels: str
    """The reading that its three channels suit, if it has them."""
    values: set[int]
    """All but 0."""
    is_blended: bool
    is_two_tone: bool
    """Whether its flat areas are all dark or all light, whatever its edges hold."""


class _Meta(Struct):
    labels: list[str]


def class_table(
    listing: Listing, masks: Files, object_names: Collection[str], context: ReadContext
) -> ClassTable | None:
    """`object_names` are some from the XML files. Returns None, with a finding, to stop the run."""
    table, surveys = _named_table(listing, object_names, context), []
    where = listing.source.place(paths.folder_of(masks[0].path) + "/")
    # The largest files have the most classes, and any blending.
    largest = nlargest(_MASKS_SAMPLED, masks, key=lambda entry: entry.size)
    for entry in dict.fromkeys([*largest, *spread(masks, _MASKS_SAMPLED)]):
        with suppress(BadInputError, PermissionError, FileNotFoundError):
            pixels = mask_pixels(listing.folder.read_entry(entry, MAX_IMAGE_BYTES))
            surveys.append(_survey(entry.path, pixels, table))
    if not (channels := _choose_channels(surveys, where, context)):
        return None
    table.is_grey = channels == "grey"
    chosen = _choose_values(table, surveys, object_names, where, context)
    if chosen and not chosen.names:
        message = "no labelmap.txt or class_names.txt names the masks' classes, so they are numbers"
        context.log.findings.append(codes.CLASS_UNNAMED.at(listing.source.name, message))
    return chosen


def _survey(path: str, pixels: Pixels, table: ClassTable) -> _Survey:
    channels = ""
    if pixels.ndim == 3:
        try:
            pixels, channels = indices_of_colours(pixels, table.colours or PALETTE), "colours"
        except BadInputError:
            if not is_grey(pixels):
                raise
            pixels, channels = pixels[..., 0], "grey"
    values = pixels.astype(np.int32)
    flat = flat_values(values)
    present, solid = np.unique(values), np.unique(flat)
    shades = flat / max(present[-1], 1)
    return _Survey(
        path,
        channels if values.any() else "",
        values=set(present.tolist()) - {0},
        is_blended=channels != "colours" and is_blended(values, len(present), len(solid)),
        is_two_tone=bool((abs(shades - 0.5) < 0.25).sum() <= (shades >= 0.75).sum() / 20),
    )


def flat_values(values: NDArray[Any]) -> NDArray[Any]:
    """The pixels that equal their neighbours above and to the left."""
    inner = values[1:, 1:]
    flat: NDArray[Any] = inner[(inner == values[:-1, 1:]) & (inner == values[1:, :-1])]
    return flat


def is_blended(pixels: NDArray[Any], present: int, solid: int) -> bool:
    """The mask has `present` values, and `solid` of them fill an area."""
    values, ramps, jumps = pixels.astype(np.int32), 0, 0
    for steps in (np.diff(values), np.diff(values.T)):
        # Blending puts a value between its two neighbours, where a sound mask jumps.
        ramps += int((np.sign(steps[:, 1:]) * np.sign(steps[:, :-1]) > 0).sum())
        jumps += int((abs(steps) > 1).sum())
    # JPEG's noise has many values that fill no area.
    return present - solid > max(solid, 8) or ramps > max(jumps / 4, 16)


def _choose_channels(surveys: list[_Survey], where: Place, context: ReadContext) -> str | None:
    grey = next((survey.path for survey in surveys if survey.channels == "grey"), "")
    chosen = choose_reading(
        [
            Reading("colours", "a colour for each class", grey and f"{grey} has only greys"),
            Reading("grey", "one value in three channels", "" if grey else "no mask is grey"),
        ],
        where,
        context,
    )
    return chosen.name if chosen else None


def _choose_values(
    table: ClassTable,
    surveys: list[_Survey],
    object_names: Collection[str],
    where: Place,
    context: ReadContext,
) -> ClassTable | None:
    surveys = [survey for survey in surveys if survey.values]
    values = sorted(set[int]().union(*(survey.values for survey in surveys)))
    blended = next((survey for survey in surveys if survey.is_blended), None)
    unlisted = set(values) - {*table.names, table.background} if len(table.names) == 1 else set()
    # In a coloured mask, void has a colour of its own, which is not in doubt.
    doubted = (s for s in surveys if s.channels != "colours" or VOID not in s.values)
    white = [survey for survey in doubted if survey.values <= {VOID, 65535, *unlisted}]
    # Masks that are made to be looked at spread their classes evenly from black to white.
    is_spread = 1 < len(values) < 32 and all(
        abs(value - VOID * n / len(values)) <= 1 and value not in table.names
        for n, value in enumerate(values, 1)
    )
    is_two_level = all(len(survey.values) == 1 for survey in surveys) and len(values) <= 2
    top = max(values, default=0)
    is_two_tone = 32 <= top <= VOID and all(survey.is_two_tone for survey in surveys)
    objection = ""
    if blended:
        objection = (
            f"the edges in {blended.path} are blended into {len(blended.values)} values, as by "
            "JPEG or by resizing without the nearest neighbour"
        )
    elif is_spread:
        objection = f"the masks hold only 0, {list_briefly(map(str, values), 8)}"
    elif white and (is_two_level or len(white) > len(surveys) / 10):
        objection = (
            f"{white[0].path} holds only 0 and {max(white[0].values)}, which is no class's number"
        )
    listed = set(table.names.values())
    names = listed if len(listed) == 1 else set(object_names) or listed
    sole = {1: min(names) if len(names) == 1 else "foreground"} if names else {}
    one_class = structs.replace(table, names=sole, background=0)
    offered = {
        Reading("class-numbers", "class numbers, with 255 for void", objection): table,
        Reading(
            "one-class",
            "one class on a background of 0",
            "" if objection and is_two_level and not is_spread else "the masks have other values",
            is_guess=len(names) > 1 or len(values) > 1,
        ): structs.replace(one_class, levels=dict.fromkeys([1, VOID, *values], 1)),
        Reading(
            "threshold",
            f"one class wherever the value is over {top // 2}",
            ""
            if blended and is_two_tone and len(names) < 2
            else "the masks do not blend one class",
            is_guess=True,
        ): structs.replace(
            one_class, levels={value: int(value > top // 2) for value in range(256)}
        ),
        Reading(
            "grey-levels",
            "a shade for each class, with the darkest first",
            "" if is_spread and not blended else "the values are not spread evenly",
            is_guess=True,
        ): structs.replace(table, levels={value: n for n, value in enumerate(values, 1)}),
    }
    if all(r.objection for r in offered) and not {r.name for r in offered} & {
        *context.settings.reading
    }:
        # No reading brings back the classes, so no command is printed.
        hint = (
            "Make the masks again as PNGs, and resize them with the nearest neighbour. "
            "If each value is a class, give --reading class-numbers."
        )
        context.log.findings.append(codes.SOURCE_INVALID.at(where, objection, hint))
        return None
    chosen = choose_reading(list(offered), where, context)
    return offered[chosen] if chosen else None


def _named_table(
    listing: Listing, object_names: Collection[str], context: ReadContext
) -> ClassTable:
    names, colours = _listed_classes(listing)
    if not names and (given := context.settings.label_map):
        ids = read_label_map(given, context.scratch.storage, [])
        return ClassTable({id: name for name, id in ids.items()})
    if not names and object_names and set(_PASCAL).issuperset(object_names):
        names = ["background", *_PASCAL]
    is_background = [name.strip("_").lower() == "background" for name in names]
    background = is_background.index(True) if any(is_background) else 0
    if names and not any(is_background) and (not colours or any(colours[0])):
        # The list leaves the background out.
        names, colours = ["background", *names], colours and [(0, 0, 0), *colours]
    kept = {index: name for index, name in enumerate(names) if index != background}
    return ClassTable(kept, colours, background)


def _listed_classes(listing: Listing) -> tuple[list[str], list[tuple[int, ...]]]:
    for entry in listing.named("labelmap.txt"):
        lines = listing.text(entry, MAX_CONFIG_BYTES).splitlines()
        if rows := [row for line in lines if (row := _ROW.fullmatch(line.strip()))]:
            colours = [tuple(map(int, row.groups()[1:4])) for row in rows]
            # Datumaro lists void as a last class.
            count = len(rows) - (colours[-1] == PALETTE[VOID])
            return [clean_name(row[1]) for row in rows[:count]], colours[:count]
    for entry in listing.named("class_names.txt"):
        listed = map(clean_name, listing.text(entry, MAX_CONFIG_BYTES).splitlines())
        return [name for name in listed if name and name != "__ignore__"], []
    for entry in listing.named("dataset_meta.json"):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(listing.text(entry, MAX_CONFIG_BYTES), type=_Meta).labels, []
    return [], []


def read_class_mask(data: bytes, table: ClassTable) -> tuple[Region, ...]:
    indices = mask_pixels(data)
    if indices.ndim == 3 and table.is_grey:
        if not is_grey(indices):
            raise BadInputError("it has colours, but the other masks are grey")
        indices = indices[..., 0]
    elif indices.ndim == 3:
        indices = indices_of_colours(indices, table.colours or PALETTE)
    if table.levels:
        if strays := set(np.unique(indices).tolist()) - {0, *table.levels}:
            raise BadInputError(f"it has the value {min(strays)}, which the other masks do not")
        lookup = np.zeros(max(table.levels) + 1, np.uint8)
        lookup[list(table.levels)] = list(table.levels.values())
        indices = lookup[indices]
    names = table.names
    if table.background:
        # The class at index 0 and the background change places.
        first, blank = indices == 0, indices == table.background
        indices = np.where(first, table.background, np.where(blank, 0, indices)).astype(
            indices.dtype
        )
        names = names | {table.background: names[0]}
    return regions_of(indices, lambda index: names.get(index, str(index)))
