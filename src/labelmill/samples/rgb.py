"""From an image's bytes to the 8-bit RGB pixels that a trainer sees."""

from contextlib import suppress

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from labelmill.model.limits import MAX_PIXELS
from labelmill.samples.depth import deep_levels, describe_flatness, reduced
from labelmill.storage.images import decode_image, inspect_image


def decode_rgb(data: bytes) -> NDArray[np.uint8]:
    """Decode to height x width x 3 as stored, whatever the orientation. Raises BadInputError."""
    # simplejpeg gives Pillow's pixels faster. Pillow takes the rest, and describes any damage.
    with suppress(ValueError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("YCbCr", "Gray") and height * width <= MAX_PIXELS:
            return np.asarray(simplejpeg.decode_jpeg(data, "RGB"))
    if inspect_image(data).is_deep:
        levels = deep_levels(data)
        top_byte = Image.fromarray((levels // 256).clip(0, 255).astype(np.uint8))
        image = reduced(levels) if describe_flatness(levels) else top_byte
    else:
        image = decode_image(data)
        image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
