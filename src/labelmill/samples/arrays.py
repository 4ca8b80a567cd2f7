"""A sample's pixels and masks, for users' own code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.model import masks
from labelmill.model.schema import Sample
from labelmill.samples.depth import deep_levels, stretched
from labelmill.storage.images import decode_image, inspect_image, turn_upright
from labelmill.storage.roots import Storage


def pixels_of(sample: Sample, storage_options: Any = None) -> NDArray[np.uint8]:
    data, framing = Storage(storage_options).read_image(sample.image), sample.framing
    header, size = inspect_image(data), (sample.image.width, sample.image.height)
    if not header.is_deep:
        image = decode_image(data)
        image.info.pop("transparency", None)
    elif framing and framing.is_stretched:
        image = stretched(deep_levels(data))
    else:
        image = Image.fromarray((deep_levels(data) // 256).clip(0, 255).astype(np.uint8))
    is_turned = framing.is_turned if framing else header.is_labelled_upright(size, "auto")
    image = turn_upright(image, header.orientation if is_turned else 1).convert("RGB")
    if sample.window:
        image = image.crop(sample.window.corners)
    if framing and image.size != size:
        inner, image = image.resize(framing.inner, Image.Resampling.BICUBIC), Image.new("RGB", size)
        image.paste(inner, (framing.left, framing.top))
    return np.array(image)


def masks_of(sample: Sample) -> NDArray[np.uint8]:
    size = sample.image.width, sample.image.height
    if not all(size):
        raise ValueError("the image's size is not known yet; take the sample from labelmill.read")
    drawn = np.zeros((len(sample.objects), *size[::-1]), np.uint8)
    for layer, item in zip(drawn, sample.objects, strict=True):
        layer[:] = masks.to_pixels(item.mask, *size) if item.mask else 0
    return drawn
