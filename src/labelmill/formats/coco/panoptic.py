"""One image's panoptic annotation: a PNG of segment ids, and what each segment is."""

from collections.abc import Collection, Mapping

import numpy as np
from msgspec import Struct

from labelmill.formats.coco.document import Id, as_id
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Object, Region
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
