"""Label Studio's brush masks: RGBA bytes in a bit-packed run-length code of its own."""

import numpy as np
from PIL import Image

from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS
from labelmill.model.schema import Runs, Size

_CHANNELS = 4


def decode_brush(packed: bytes, drawn: tuple[int, int], size: Size) -> Runs | None:
    """The mask at `size`, though it was painted on an image of the size `drawn`."""
    width, height = drawn
    if width * height > MAX_PIXELS:
        raise BadInputError(f"the mask is over the limit of {MAX_PIXELS:,} pixels")
    bits = format(int.from_bytes(b"\x01" + packed), "b")[1:]
    position = 0

    def take(size: int) -> int:
        nonlocal position
        position += size
        if position > len(bits):
            raise BadInputError("the brush mask is cut short")
        return int(bits[position - size : position], 2)

    total, word = take(32), take(5) + 1
    length_sizes = [take(4) + 1 for _ in range(4)]
    if total != width * height * _CHANNELS:
        raise BadInputError(f"the mask has {total // _CHANNELS:,} pixels, not {width}x{height}")
    alpha, start = np.zeros(width * height, np.uint8), 0
    while start < total:
        is_run = take(1)
        end = start + take(length_sizes[take(2)]) + 1
        if is_run:
            alpha[start // _CHANNELS : end // _CHANNELS] = min(take(word), 255)
        else:
            values = [min(take(word), 255) for _ in range(end - start)]
            alphas = values[3 - start % _CHANNELS :: _CHANNELS]
            window = alpha[start // _CHANNELS : end // _CHANNELS]
            window[:] = alphas[: len(window)]
        start = end
    # A stroke's edge fades out, so a pixel counts from half the stroke's strength.
    inside = alpha.reshape(height, width) > alpha.max() // 2
    if drawn != size:
        inside = np.asarray(Image.fromarray(inside).resize(size, Image.Resampling.NEAREST))
    return masks.from_pixels(inside) if inside.any() else None
