"""VOC's SegmentationObject PNGs: index k is the k-th object, 0 background and 255 void."""

import numpy as np
from numpy.typing import NDArray

from labelmill.model.errors import BadInputError
from labelmill.model.masks import from_pixels
from labelmill.model.schema import Runs
from labelmill.storage.images import decode_image

VOID = 255


def _colour(index: int) -> tuple[int, ...]:
    """VOC deals an index's bits out to red, green and blue, from the top bit down."""
    return tuple(
        sum((index >> (3 * step + channel) & 1) << (7 - step) for step in range(3))
        for channel in range(3)
    )


PALETTE = [_colour(index) for index in range(256)]


def read_instances(data: bytes, objects: int) -> dict[int, Runs]:
    """Masks by the object's number, from 1."""
    image = decode_image(data)
    is_coloured = image.mode in ("RGB", "RGBA")
    pixels = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
    indices = np.asfortranarray(_indices_of_colours(pixels) if is_coloured else pixels)
    present = {int(index) for index in np.unique(indices)} - {0}
    # Only a 16-bit PNG can number objects past the void index.
    if indices.itemsize == 1 or objects < VOID:
        present.discard(VOID)
    if max(present, default=0) > objects:
        raise BadInputError(f"it marks object {max(present)}, but the XML has {objects}")
    return {index: from_pixels(indices == index) for index in present}


def _indices_of_colours(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    weights = np.array([1 << 16, 1 << 8, 1])
    colours, inverse = np.unique(pixels[..., :3] @ weights, return_inverse=True)
    known = {int(np.dot(colour, weights)): index for index, colour in enumerate(PALETTE)}
    if not known.keys() >= set(colours.tolist()):
        raise BadInputError("it has colours outside VOC's palette; save it as a palette PNG")
    table = np.array([known[colour] for colour in colours.tolist()], np.uint8)
    return table[inverse].reshape(pixels.shape[:2])
