"""A sample's pixels and masks, for users' own code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.model.mask_arrays import draw_masks
from labelmill.model.schema import Sample
from labelmill.samples.depth import deep_levels, stretched
from labelmill.samples.rgb import decode_rgb
from labelmill.storage.images import inspect_image, turn_upright
from labelmill.storage.roots import Storage


def pixels_of(sample: Sample, storage_options: Any = None) -> NDArray[np.uint8]:
    data, framing = Storage(storage_options).read_image(sample.image), sample.framing
    header, size = inspect_image(data), (sample.image.width, sample.image.height)
    if header.is_deep and framing and framing.is_stretched:
        image = stretched(deep_levels(data))
    else:
        image = Image.fromarray(decode_rgb(data))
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
    return draw_masks([item.mask for item in sample.objects], size)
