"""Panoptic annotations: for each image a PNG of segment ids, and what each segment is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import msgspec
import numpy as np
from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.coco.document import Document, Id, as_id
from labelmill.formats.coco.unit import CocoUnit
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.schema import Object, Place, Region, Sample
from labelmill.storage.folder import Entry
from labelmill.storage.images import decode_image


class _Segment(Struct):
    id: int
    category_id: int | str
    iscrowd: int | bool = 0


class Panoptic(Struct):
    file_name: str
    segments_info: list[_Segment]


def read_segments(
    annotation: Panoptic, png: bytes, categories: Mapping[Id, str | None], stuff: Collection[str]
) -> tuple[list[Object], list[Region]]:
    """The things, and the class mask of things and stuff."""
    colours = np.asarray(decode_image(png).convert("RGB"), np.uint32)
    ids = np.asfortranarray(colours[..., 0] | colours[..., 1] << 8 | colours[..., 2] << 16)
    things, regions = [], []
    for segment in annotation.segments_info:
        place, category = f"segment {segment.id}", as_id(segment.category_id)
        if (name := None if category is None else categories.get(category)) is None:
            raise BadInputError(f"{place}: category_id {category} is not in the categories")
        if masks.is_empty(mask := masks.from_pixels(ids == segment.id)):
            raise BadInputError(f"{place} is not in {annotation.file_name}")
        regions.append(Region(name, mask))
        if name not in stuff:
            things.append(
                Object(name, masks.bounds(mask), mask, bool(segment.iscrowd), place=place)
            )
    void = ~np.isin(ids, [segment.id for segment in annotation.segments_info])
    return things, regions + [Region(None, masks.from_pixels(void))] * bool(void.any())


def add_pngs(unit: CocoUnit, listing: Listing, entry: Entry, document: Document) -> None:
    """They lie in the folder that is named like the JSON file, somewhere in the source."""
    unit.stuff, home = document.stuff, paths.stem_of(entry.path)
    for listed in unit.images:
        with suppress(msgspec.DecodeError, IndexError):
            name = msgspec.json.decode(listed.annotations, type=list[Panoptic])[0].file_name
            found = (e for e in listing.named(name) if e.path != listed.image.path)
            listed.png = max(found, key=lambda e: f"{home}/" in e.path, default=None)


def read_panoptic(unit: CocoUnit, context: ReadContext) -> Iterator[Sample]:
    log, folder, stuff = context.log, context.scratch.storage.root(unit.source.root), Counter[str]()
    for listed in unit.images:
        place = Place(unit.where.file, listed.place)
        try:
            if not (annotations := msgspec.json.decode(listed.annotations, type=list[Panoptic])):
                raise BadInputError("it has no panoptic annotation")
            if listed.png is None:
                raise BadInputError(f"there is no {annotations[0].file_name} in the source")
            png, categories = folder.read_entry(listed.png, MAX_IMAGE_BYTES), dict(unit.categories)
            things, regions = read_segments(annotations[0], png, categories, unit.stuff or ())
        except (BadInputError, msgspec.DecodeError, PermissionError) as error:
            log.reject(codes.MASK_INVALID.at(place, describe_error(error), images=1))
            continue
        is_kept = context.settings.reads_class_masks
        stuff.update(
            r.name for r in regions if r.name in (unit.stuff or ()) and r.name and not is_kept
        )
        more = {"source_id": listed.id if isinstance(listed.id, int) else None}
        yield unit.source.sample(
            listed.image,
            things,
            listed.split,
            place,
            regions=tuple(regions) if is_kept else None,
            **more,
        )
    log.note_unread(unit.where, "segments of stuff", stuff)
