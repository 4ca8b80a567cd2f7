"""Class masks between their regions and their pixels."""

import io
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.model import masks
from labelmill.model.schema import Region, Size

VOID = 255


def regions_of(indices: NDArray[np.generic], name_of: Callable[[int], str]) -> tuple[Region, ...]:
    """0 is background. 255 is void, unless the image has more than 8 bits."""
    columns, void = np.asfortranarray(indices), VOID if indices.itemsize == 1 else 65535
    present = (int(index) for index in np.unique(columns) if index)
    return tuple(
        Region(None if index == void else name_of(index), masks.from_pixels(columns == index))
        for index in present
    )


def paint(
    regions: Sequence[Region], size: Size, ids: Mapping[str, int], void: int = VOID
) -> NDArray[np.uint16]:
    indices = np.zeros(size[::-1], np.uint16, order="F")
    for region in regions:
        value = void if region.name is None else ids[region.name]
        np.copyto(indices, value, where=masks.to_pixels(region.mask, *size).view(bool))
    return indices


def grey_png(indices: NDArray[np.uint16]) -> bytes:
    """TensorFlow would decode a palette's colours, and not its indices."""
    Image.fromarray(indices.astype(np.uint8, order="C")).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
