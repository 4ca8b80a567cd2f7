"""VOC's SegmentationClass PNGs, whose index or colour is the class."""

import re
from collections.abc import Collection
from contextlib import suppress

import msgspec
import numpy as np
from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.sources.listing import Listing
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.formats.voc.instances import PALETTE, indices_of_colours
from labelmill.model import codes
from labelmill.model.class_masks import VOID, regions_of
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.schema import Region
from labelmill.model.text import clean_name
from labelmill.storage.images import decode_image

FOLDER = "segmentationclass"
_PASCAL = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_ROW = re.compile(r"([^:#][^:]*):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")


class ClassTable(Struct):
    names: dict[int, str] = {}
    """By index."""
    colours: list[tuple[int, ...]] = []
    background: int = 0


class _Meta(Struct):
    labels: list[str]


def class_table(
    listing: Listing, object_names: Collection[str], context: ReadContext
) -> ClassTable:
    """`object_names` are some from the XML files, which may show that the classes are Pascal's."""
    names, colours = _listed_classes(listing)
    if not names and (given := context.settings.label_map):
        ids = read_label_map(given, context.scratch.storage, [])
        return ClassTable({id: name for name, id in ids.items()})
    if not names and object_names and set(_PASCAL).issuperset(object_names):
        names = ["background", *_PASCAL]
    if not names:
        message = "no labelmap.txt or class_names.txt names the masks' classes, so they are numbers"
        context.log.findings.append(codes.CLASS_UNNAMED.at(listing.source.name, message))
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
    image = decode_image(data)
    indices = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
    if image.mode in ("RGB", "RGBA"):
        indices = indices_of_colours(indices, table.colours or PALETTE)
    elif image.mode == "1":
        indices = indices.astype(np.uint8)
    names = table.names
    if table.background:
        # The class at index 0 and the background change places.
        first, blank = indices == 0, indices == table.background
        indices = np.where(first, table.background, np.where(blank, 0, indices)).astype(
            indices.dtype
        )
        names = names | {table.background: names[0]}
    return regions_of(indices, lambda index: names.get(index, str(index)))
