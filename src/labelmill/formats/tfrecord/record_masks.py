"""The masks of a record: PNGs, or the Object Detection API's floats."""

from contextlib import suppress
from typing import Any

import numpy as np

from labelmill.model import masks
from labelmill.model.grey_png import UnusualPngError, decode_grey_mask
from labelmill.model.schema import Runs
from labelmill.storage.image_structure import plain_png_parts
from labelmill.storage.images import decode_image


def decode_mask(value: Any, strict: bool = False) -> tuple[Runs | None, float]:
    """All that is not zero, and the highest value that TensorFlow gets from it."""
    if not isinstance(value, bytes):
        return _runs(value), float(value.max())
    if not value:
        return None, 0
    with suppress(UnusualPngError):
        if parts := plain_png_parts(value):
            return decode_grey_mask(*parts, strict)
    image = decode_image(value)
    pixels = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    # A 1-bit PNG gives 255, a palette its grey level, and 16 bits the top 8.
    image.info.pop("transparency", None)
    grey = pixels >> 8 if image.mode.startswith("I") else np.asarray(image.convert("L"))
    return _runs(pixels.any(axis=2) if pixels.ndim == 3 else pixels), int(grey.max())


def _runs(pixels: Any) -> Runs | None:
    return masks.from_pixels(pixels != 0) if pixels.any() else None
