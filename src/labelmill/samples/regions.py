"""A sample's class mask: made from its objects where it has none, checked, and resized."""

import numpy as np
from msgspec import structs
from PIL import Image

from labelmill.model import codes, masks
from labelmill.model.class_masks import paint, regions_of
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Polygons, Region, Sample
from labelmill.samples.resize import Placement


def with_regions(sample: Sample, findings: list[Finding]) -> Sample | None:
    """None if it cannot train a semantic model. A bare box would be taught as background."""
    if sample.regions is not None or all(item.mask for item in sample.objects):
        return sample
    where, objects = sample.place_of(), len(sample.objects)
    message = "it has no class mask, and objects without a mask"
    findings.append(codes.IMAGE_UNSEGMENTED.at(where, message, images=1, objects=objects))
    return None


def fit_regions(sample: Sample, to: Placement | None, is_needed: bool) -> tuple[Region, ...] | None:
    """`sample` is in its image's pixels. Raises BadInputError if the mask is of another size."""
    size, regions = (sample.image.width, sample.image.height), sample.regions
    if regions is None and is_needed:
        # The smaller object is taken to be in front.
        in_order = sorted(sample.objects, key=lambda item: -abs(item.box.area))
        regions = tuple(Region(item.name, item.mask) for item in in_order if item.mask)
    for mask in (region.mask for region in regions or ()):
        if isinstance(mask, Polygons):
            masks.check_outline(mask, masks.bounds(mask))
        elif (mask.width, mask.height) != size:
            found = f"{mask.width}x{mask.height}"
            raise BadInputError("its class mask is {}, but the image is {}x{}".format(found, *size))
    if regions is None or to is None:
        return regions
    names = list(dict.fromkeys(structs.replace(sample, regions=regions).region_names))
    indices = paint(regions, size, {name: n for n, name in enumerate(names, 1)}, 65535)
    scaled = Image.fromarray(np.ascontiguousarray(indices)).resize(
        to.inner, Image.Resampling.NEAREST
    )
    # A letterbox's bars are no part of the picture.
    canvas = np.full(to.new[::-1], 65535, np.uint16)
    canvas[to.top : to.top + to.inner[1], to.left : to.left + to.inner[0]] = scaled
    return regions_of(canvas, lambda index: names[index - 1])
