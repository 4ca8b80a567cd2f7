"""VOC's SegmentationObject PNGs: index k is the k-th object, 0 background and 255 void."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.model.class_masks import VOID
from labelmill.model.errors import BadInputError
from labelmill.model.masks import area, bounds, from_edges, to_pixels
from labelmill.model.schema import Box, Runs
from labelmill.storage.images import decode_image

Pixels = NDArray[np.uint8]

# The share of a mask's extent that lies in its box, and the IoU at which the two agree.
_INSIDE, _AGREEING = 0.7, 0.5


def _colour(index: int) -> tuple[int, ...]:
    """VOC spreads an index's bits over red, green and blue, from the top bit down."""
    return tuple(
        sum((index >> (3 * step + channel) & 1) << (7 - step) for step in range(3))
        for channel in range(3)
    )


PALETTE = [_colour(index) for index in range(256)]


def mask_pixels(data: bytes) -> Pixels:
    """Indices or grey values, or else three channels. Alpha is dropped."""
    image = decode_image(data)
    if image.mode == "F":
        raise BadInputError("its pixels are not whole numbers; save it as an 8-bit PNG")
    pixels = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
    if image.mode == "1":
        return pixels.astype(np.uint8)
    return pixels[..., :3] if pixels.ndim == 3 else pixels


def is_grey(pixels: Pixels) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def read_instances(data: bytes, objects: int) -> dict[int, Runs]:
    """Masks by the object's number, from 1."""
    pixels = mask_pixels(data)
    if pixels.ndim == 3:
        # The first objects have no dark grey in VOC's palette, so such values are numbers.
        is_numbered = pixels.max() < 64 and is_grey(pixels)
        pixels = pixels[..., 0] if is_numbered else indices_of_colours(pixels)
    # One pass down the columns finds the runs of all objects.
    indices = pixels.ravel(order="F")
    starts = np.concatenate([[0], (indices[1:] != indices[:-1]).nonzero()[0] + 1])
    runs, owners = np.stack([starts, np.append(starts[1:], len(indices))], 1), indices[starts]
    present = {int(index) for index in np.unique(owners)} - {0}
    # Only a 16-bit PNG can number objects past the void index.
    if indices.itemsize == 1 or objects < VOID:
        present.discard(VOID)
    if max(present, default=0) > objects:
        raise BadInputError(f"it marks object {max(present)}, but the XML has {objects}")
    height, width = pixels.shape
    return {index: from_edges(runs[owners == index].ravel(), width, height) for index in present}


def pair_with_boxes(
    masks: dict[int, Runs], boxes: Sequence[Box | None]
) -> tuple[dict[int, Runs], int]:
    """Masks by the number of the object that they belong to, and how many changed their number.

    Datumaro numbers masks apart from boxes, so a mask may lie in another object's box.
    """
    extents = {number: bounds(mask) for number, mask in masks.items()}

    def fit(mask: int, number: int) -> float:
        box, extent = boxes[number - 1], extents[mask]
        return box.iou(extent) if box and box.overlap(extent) > _INSIDE * extent.area else 0.0

    strays = {number for number in masks if boxes[number - 1] and fit(number, number) < _AGREEING}
    free = {
        number for number in range(1, len(boxes) + 1) if number in strays or number not in masks
    }
    offers = sorted(((fit(m, n), m == n, m, n) for m in strays for n in free), reverse=True)
    paired, moved = {n: mask for n, mask in masks.items() if n not in strays}, 0
    for quality, _, mask, number in offers:
        is_better = quality >= _AGREEING or (quality and not fit(mask, mask))
        if mask in strays and number not in paired and (is_better or mask == number):
            paired[number], moved = masks[mask], moved + (mask != number)
            strays.remove(mask)
    return paired, moved


def indices_of_colours(
    pixels: NDArray[np.uint8], palette: Sequence[Sequence[int]] = PALETTE
) -> NDArray[np.uint8]:
    weights = np.array([1 << 16, 1 << 8, 1])
    colours, inverse = np.unique(pixels[..., :3] @ weights, return_inverse=True)
    numbered = reversed([*enumerate(palette), (VOID, PALETTE[VOID])])
    known = {int(np.dot(colour, weights)): index for index, colour in numbered}
    if not known.keys() >= set(colours.tolist()):
        raise BadInputError(
            "it has colours outside VOC's palette or labelmap.txt; if JPEG or resizing blended "
            "them, make it again as a PNG, resized with the nearest neighbour"
        )
    table = np.array([known[colour] for colour in colours.tolist()], np.uint8)
    return table[inverse].reshape(pixels.shape[:2])


def draw_instances(runs: Sequence[Runs | None], classes: Sequence[int]) -> tuple[bytes, bytes, int]:
    """The object PNG, the class PNG, and how many masks lost pixels to a smaller one."""
    numbered = [(number, mask) for number, mask in enumerate(runs, 1) if mask]
    areas = {number: area(mask) for number, mask in numbered}
    first = numbered[0][1]
    objects = np.zeros((first.height, first.width), np.uint16, order="F")
    for number, mask in sorted(numbered, key=lambda pair: -areas[pair[0]]):
        np.copyto(objects, number, where=to_pixels(mask, mask.width, mask.height).view(bool))
    left = np.bincount(objects.ravel(order="K"), minlength=len(runs) + 1)
    covered = sum(int(left[number]) < size for number, size in areas.items())
    by_class = np.array([0, *classes], np.uint16)[objects]
    return indexed_png(objects, len(runs)), indexed_png(by_class, max(classes)), covered


def indexed_png(indices: NDArray[np.uint16], highest: int) -> bytes:
    if highest < VOID:
        image = Image.fromarray(indices.astype(np.uint8, order="C"))
        image.putpalette([channel for colour in PALETTE for channel in colour])
    else:
        image = Image.fromarray(np.ascontiguousarray(indices))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
