"""From one mask file to its objects and regions."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from labelmill.formats.masks.meaning import PER_CLASS, Meaning
from labelmill.formats.masks.parts import ValueRuns
from labelmill.formats.masks.survey import MaskPixels, Values, decode_mask, is_two_tone
from labelmill.formats.voc.class_masks import flat_values, is_blended
from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Object, Place, Region
from labelmill.model.text import list_briefly, plural
from labelmill.storage.folder import Entry

# A connected part is a speck if it has fewer pixels than this, and under this share of the largest.
_SPECK_PIXELS, _SPECK_SHARE = 10, 0.1
_MOST_OBJECTS = 100_000


class Layer(Struct, array_like=True):
    entry: Entry
    name: str = ""
    """The class that the file's name gives."""
    is_one_object: bool = False


def runs_of(data: bytes, meaning: Meaning) -> ValueRuns:
    """The runs hold the mask's values plus 1, since 0 may be a class."""
    pixels = decode_mask(data)
    if meaning.by_colour:
        pixels = MaskPixels(pixels.colours(), True, None)
    if meaning.kind == "binary":
        return ValueRuns(_foreground(pixels.brightness(), meaning.top) ^ bool(meaning.background))
    if pixels.is_coloured != meaning.by_colour:
        raise BadInputError("it has colours, but the other masks do not")
    values = pixels.values.astype(np.int32)
    runs = ValueRuns(np.where(values == meaning.background, 0, values + 1))
    present = set(np.unique(runs.values - 1).tolist())
    is_new = meaning.seen is not None and not present <= meaning.seen
    if is_new and is_blended(values, len(present), len(np.unique(flat_values(values)))):
        raise BadInputError(
            f"its edges are blended into {len(present)} values; make it again as a PNG, "
            "resized with the nearest neighbour"
        )
    return runs


def _foreground(brightness: Values, usual: int) -> Values:
    top = int(brightness.max())
    if not top or np.count_nonzero(brightness) == np.count_nonzero(brightness == top):
        is_sound = top in (0, 1, 255, usual) or top > usual // 2 > 0
    else:
        is_sound = usual > 1 and top > usual // 4 and is_two_tone(brightness, top)
    if not is_sound:
        found = list_briefly(map(str, np.unique(brightness)), 6)
        raise BadInputError(
            f"it has the values {found}, but the other masks have one class; "
            "if each value is a class, give --reading numbered-classes"
        )
    return brightness > top // 2


def objects_of(
    runs: ValueRuns, layer: Layer, meaning: Meaning, where: Place, log: ReadLog
) -> list[Object]:
    is_binary = meaning.kind == "binary"
    kept = ~np.isin(runs.values - 1, () if is_binary else meaning.void)
    is_whole = np.full(
        len(kept), meaning.kind == "instances" or (is_binary and layer.is_one_object)
    )
    if meaning.kind == "class-and-instance":
        is_whole = runs.values > PER_CLASS
    groups = runs.values.searchsorted(runs.values)
    if not is_whole.all():
        groups = np.where(is_whole, groups, runs.connected())
    areas = runs.areas(groups)
    least = min(_SPECK_PIXELS, _SPECK_SHARE * areas[kept].max(initial=0))
    is_speck, is_first = kept & ~is_whole & (areas < least), groups == np.arange(len(groups))
    kept &= ~is_speck
    if (count := np.count_nonzero(kept & is_first)) > _MOST_OBJECTS:
        raise BadInputError(f"it has {count:,} parts, over the limit of {_MOST_OBJECTS:,}")
    objects = [
        Object(
            _name(part.value, layer, meaning), masks.bounds(part.mask), part.mask, area=part.area
        )
        for part in runs.parts(groups, kept)
    ]
    if specks := int(np.count_nonzero(is_speck & is_first)):
        message = f"it has {plural(specks, 'speck')} of under {_SPECK_PIXELS} pixels"
        log.findings.append(codes.SPECK_DROPPED.at(where, message, count=specks))
    if meaning.names and (unnamed := {item.name for item in objects} - {*meaning.names.values()}):
        message = f"the class list does not name {list_briefly(sorted(unnamed))}"
        log.findings.append(codes.CLASS_UNNAMED.at(where, message))
    return objects


def regions_of(runs: ValueRuns, layer: Layer, meaning: Meaning) -> Iterator[Region]:
    for part in runs.parts(runs.values):
        is_void = meaning.kind != "binary" and part.value - 1 in meaning.void
        yield Region(None if is_void else _name(part.value, layer, meaning), part.mask)


def _name(value: int, layer: Layer, meaning: Meaning) -> str:
    has_one_class = meaning.kind in ("binary", "instances")
    return layer.name if layer.name and has_one_class else meaning.name_of(value - 1)
