"""Images of more than 8 bits a channel. TensorFlow and OpenCV keep the top 8 of 16 bits."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.storage.image_metadata import ORIENTATION_TAG
from labelmill.storage.images import decode_image, opened

Levels = NDArray[np.float32]

# Data of 12 bits or fewer keeps at most this many of 256 levels.
_FLAT_LEVELS = 16
_SENSOR_BITS = (8, 10, 12, 14, 16)


def deep_levels(data: bytes) -> Levels:
    """The values as stored, without alpha, on a scale whose top is 65,535."""
    image = decode_image(data)
    if image.mode.startswith(("I", "F")):
        return grey_levels(image)
    return np.asarray(image.convert("RGB"), np.float32) * np.float32(256) + _low_bytes(data)


def grey_levels(image: Image.Image) -> Levels:
    levels = np.nan_to_num(np.asarray(image, np.float32), posinf=65535, neginf=0)
    # Floats state no range. Left at 16 bits, 0 to 1 and 0 to 255 would decode as black.
    top = levels.max() if image.mode == "F" else 65535
    return levels * np.float32(65535 if top <= 1 else 257 if top <= 255 else 1)


def describe_flatness(levels: Levels) -> str:
    low, high = (int(value) for value in (levels.min(), levels.max()))
    used = (min(high, 65535) >> 8) - (min(max(low, 0), 65535) >> 8) + 1
    if high == low or used > _FLAT_LEVELS:
        return ""
    return f"it is 16-bit with values from {low} to {high}, which decode to {used} of 256 levels"


def stretched(levels: Levels) -> Image.Image:
    low, span = levels.min(), np.ptp(levels)
    spread = (levels - low) * (255 / span) if span else (levels / 257).clip(0, 255)
    return Image.fromarray(spread.round().astype(np.uint8))


def reduced(levels: Levels) -> Image.Image:
    """Keep the top 8 of the bits in use. An image that would still be flat is stretched."""
    low, high = levels.min(), levels.max()
    bits = next((bits for bits in _SENSOR_BITS if high < 1 << bits), None)
    if bits is None or low < 0:
        return stretched(levels)
    step = 1 << (bits - 8)
    if low < high and high // step - low // step < _FLAT_LEVELS:
        return stretched(levels)
    return Image.fromarray((levels // step).astype(np.uint8))


def _low_bytes(data: bytes) -> NDArray[np.uint8]:
    """Pillow keeps only the high byte of colour. Told of the other byte order, it keeps the low."""
    with opened(data) as image:
        image.tile = [tile._replace(args=_in_other_order(tile.args)) for tile in image.tile]
        image.getexif().pop(ORIENTATION_TAG, None)
        return np.asarray(image.convert("RGB"))


def _in_other_order(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return (_in_other_order(arguments[0]), *arguments[1:])
    is_big = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    # Grey with alpha has no such unpacker, and keeps its high byte twice.
    return arguments[:-1] + ("L" if is_big else "B") if arguments.startswith("RGB") else arguments
