"""Labels that can be read in two ways, where an option or the labels themselves say which."""

from collections.abc import Iterable
from functools import partial
from itertools import chain

from msgspec import structs

from labelmill.formats.base import describe_scaling
from labelmill.formats.sources import paths
from labelmill.model import codes, masks
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.keypoints import moved
from labelmill.model.options import Settings
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import Box, Mask, Object, Part, Polygons, Region, Sample, Size
from labelmill.samples.resize import Placement, move_mask
from labelmill.storage.images import Header

# Fractions may overshoot like any labels. Pixels would be far past this.
_MOST_FRACTION = 1.5
# Real labels overshoot an edge by a pixel or two.
SLACK = 2


def interpret(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    """Apply the read options that need no facts of the image."""
    if sample.image.declared:
        sample = sample.at_size(*sample.image.declared)
    if sample.framing and not sample.is_size_binding:
        sample = sample.replace(framing=None)
    objects = sample.objects
    if settings.crowds == "objects":
        objects = tuple(structs.replace(item, crowd=False) for item in objects)
    if settings.boxes == "from-masks":
        objects = tuple(map(_boxed_by_mask, objects))
    elif any(item.mask and not item.box.area for item in objects):
        for item in (item for item in objects if _is_placeholder(item)):
            findings.append(codes.BOX_DERIVED.at(sample.place_of(item), "its box has no size"))
        objects = tuple(_boxed_by_mask(o) if _is_placeholder(o) else o for o in objects)
    if objects is not sample.objects:
        sample = structs.replace(sample, objects=objects)
    return noting_sideways(sample)


def noting_sideways(sample: Sample) -> Sample:
    return sample.replace(fits_only_sideways=True) if _fits_only_sideways(sample) else sample


def with_spare_image(
    sample: Sample, header: Header | None, exif: str, findings: list[Finding]
) -> Sample | None:
    """Take the label file's own copy of the image, or return None if the file is to be used.

    LabelMe shows that copy, which is re-encoded, so the file is better if it fits. `header` is
    None if the file is damaged.
    """
    spare, declared = sample.spare_image, (sample.image.width, sample.image.height)
    if not spare or (header and declared in ((0, 0), header.labelled_size(declared, exif))):
        return None
    message = f"{sample.image.path} is not the picture that was labelled, so imageData is taken"
    findings.append(codes.SIZE_WRONG.at(sample.place_of(), message))
    wrapper = paths.normal(sample.image.path).removesuffix(sample.key)
    key = paths.normal(spare.path).removeprefix(wrapper)
    return sample.replace(key=key, image=spare, spare_image=None)


def in_labelled_frame(sample: Sample, header: Header, exif: str, findings: list[Finding]) -> Sample:
    """Correct a declared size that is only a guess, or is the stored size of a turned image."""
    declared = sample.image.width, sample.image.height
    if sample.is_size_binding:
        _refuse_other_frame(sample, header, exif)
        return sample.replace(framing=None, is_size_binding=False)
    if sample.was_scaled and all(declared):
        # The writer may have another --exif than the reader had.
        size = header.labelled_size(declared, exif)
        return _scaled(sample, size, (False, False), declared != size)
    if sample.scales_to_image:
        size = header.labelled_size(declared, exif)
        is_scaled = all(declared) and declared != size
        findings += [describe_scaling(sample, size)] if is_scaled else []
        scaled = _scaled(sample, size, (sample.is_relative,) * 2, is_scaled)
        if not (is_scaled or sample.is_relative):
            return scaled
        # Fractions were stored as float32, so they are less exact than percentages.
        digits = 3 if sample.is_relative else 6
        return scaled.replace(objects=tuple(_rounded(item, digits) for item in scaled.objects))
    # Some tools declare the stored size, and show the picture upright.
    is_stored = header.orientation >= 5 and (header.width, header.height) == declared
    is_proved = exif == "auto" and is_stored and sample.fits_only_sideways
    return sample.at_size(*declared[::-1]) if is_proved else sample


def _refuse_other_frame(sample: Sample, header: Header, exif: str) -> None:
    declared, framing = (sample.image.width, sample.image.height), sample.framing
    size = header.labelled_size(declared, exif)
    if not framing and declared != size:
        raise UsageError(
            f"the sample {sample.key} has a mask of shape {declared[::-1]}, but its image has "
            f"{size[::-1]}; give every mask the image's height x width"
        )
    if framing and framing.is_turned != header.is_labelled_upright(declared, exif):
        raise UsageError(
            f"the sample {sample.key} was read the other way up; give read and convert one exif="
        )
    if framing and not declared == size == framing.inner:
        raise UsageError(
            f"the sample {sample.key} was read at {declared[0]}x{declared[1]}, but its image is "
            f"{size[0]}x{size[1]}; give resize= or max_side= to convert, not to read"
        )


def has_fractions(sample: Sample, among_fractions: bool = False) -> bool:
    """Whether all its boxes, or all its outlines, are in fractions of the image."""
    return not sample.is_relative and any(_fractions(sample, among_fractions))


def to_pixel_frame(
    sample: Sample, size: Size, settings: Settings, policy: LabelPolicy, findings: list[Finding]
) -> Sample:
    """Give the sample its true size, and bring its labels to the pixels of that size."""
    declared = sample.image.width, sample.image.height
    fractions = (True, True) if sample.is_relative else _fractions(sample, policy.fractions)
    if any(fractions) and not sample.is_relative:
        message, count = "its coordinates all lie between 0 and 1", len(sample.objects)
        findings.append(codes.BOX_NORMALISED.at(sample.place_of(), message, count=count))
    is_scaled = settings.declared_size == "scale" and all(declared) and declared != size
    return _scaled(sample, size, fractions, is_scaled)


def _scaled(sample: Sample, size: Size, fractions: tuple[bool, bool], is_scaled: bool) -> Sample:
    """`fractions` tells whether the boxes are fractions, and whether the outlines are."""
    declared, (in_boxes, in_outlines) = (sample.image.width, sample.image.height), fractions
    if not (in_boxes or in_outlines or is_scaled):
        return sample if declared == size else sample.at_size(*size)
    stated = (size[0] / declared[0], size[1] / declared[1]) if is_scaled else (1, 1)
    for_boxes, for_outlines = size if in_boxes else stated, size if in_outlines else stated

    def fit(mask: Mask, box: Box) -> Mask:
        if isinstance(mask, Polygons):
            rings = (tuple(v * for_outlines[n % 2] for n, v in enumerate(r)) for r in mask.rings)
            return Polygons(tuple(rings))
        if is_scaled and (mask.width, mask.height) == declared:
            return move_mask(Object("", box, mask), mask, Placement(declared, size, size, 0, 0))[0]
        return mask

    def move(item: Object) -> Object:
        mask, area = item.mask and fit(item.mask, item.box), item.area
        parts = tuple(Part(part.name, part.box.scaled(*for_boxes)) for part in item.parts)
        # An area that is a fraction is often rounded to nothing.
        area = area * stated[0] * stated[1] if area and area > _MOST_FRACTION else None
        points = item.keypoints
        values = (value for point in points for value in (point.x, point.y))
        # Points may be in pixels beside boxes in fractions.
        across, down = for_boxes if sample.is_relative or _are_fractions(values, True) else stated
        points = moved(points, lambda x: x * across, lambda y: y * down)
        box = item.box.scaled(*for_boxes)
        return structs.replace(item, box=box, mask=mask, area=area, parts=parts, keypoints=points)

    objects, ignored = tuple(map(move, sample.objects)), tuple(map(move, sample.dont_care))
    regions = sample.regions and tuple(
        Region(region.name, fit(region.mask, masks.bounds(region.mask)))
        for region in sample.regions
    )
    return structs.replace(
        sample.at_size(*size),
        objects=objects,
        dont_care=ignored,
        regions=regions,
        is_relative=False,
    )


def _rounded(item: Object, digits: int) -> Object:
    near, mask = partial(round, ndigits=digits), item.mask
    if isinstance(mask, Polygons):
        mask = Polygons(tuple(tuple(map(near, ring)) for ring in mask.rings))
    box = Box(*map(near, structs.astuple(item.box)))
    return structs.replace(item, box=box, mask=mask, keypoints=moved(item.keypoints, near, near))


def _fractions(sample: Sample, among_fractions: bool) -> tuple[bool, bool]:
    """Whether its boxes are fractions, and whether its outlines are."""
    if sample.was_scaled:
        return False, False
    objects = sample.objects
    rings = [ring for item in objects if type(item.mask) is Polygons for ring in item.mask.rings]
    boxes = (value for item in objects for value in structs.astuple(item.box))
    # The first number of an ordinary image settles it.
    return (
        bool(objects)
        and objects[0].box.xmax <= _MOST_FRACTION
        and _are_fractions(boxes, among_fractions),
        bool(rings) and _are_fractions(chain.from_iterable(rings), among_fractions),
    )


def _are_fractions(values: Iterable[float], among_fractions: bool) -> bool:
    """By itself, (0, 0, 1, 1) may as well be one stray pixel as the whole image."""
    is_proved = False
    for value in values:
        if not 1 - _MOST_FRACTION <= value <= _MOST_FRACTION:
            return False
        is_proved = is_proved or bool(value if among_fractions else value % 1)
    return is_proved


def _is_placeholder(item: Object) -> bool:
    return bool(
        item.mask and not (item.box.width or item.box.height) and masks.bounds(item.mask).area
    )


def _boxed_by_mask(item: Object) -> Object:
    return structs.replace(item, box=masks.bounds(item.mask), area=None) if item.mask else item


def _fits_only_sideways(sample: Sample) -> bool:
    width, height = sample.image.width, sample.image.height
    if all(o.box.xmax <= width + SLACK and o.box.ymax <= height + SLACK for o in sample.objects):
        return False
    return bool(width) and all(item.box.fits(height, width, SLACK) for item in sample.objects)
