"""What one image shows of labels that are wrong throughout. rules/throughout.py adds it up."""

from msgspec import structs

from labelmill.model import codes, masks
from labelmill.model.findings import Finding, FindingType
from labelmill.model.prepared import Signs
from labelmill.model.schema import Box, Object, Sample, Size
from labelmill.samples.interpret import SLACK

# A box that loses more than this share of its area to clipping has lost much of it.
MUCH_LOST = 0.25
_LEAST_AGREEMENT, _CLOSE_AGREEMENT, _SAME_AREA = 0.5, 0.8, 0.01
# Outlines are long, and a few of an image tell as much as all.
_OUTLINES_COMPARED = 3


def note_size(sample: Sample, size: Size, signs: Signs) -> None:
    """`sample` still has its declared size."""
    declared = sample.image.width, sample.image.height
    if not (sample.objects and all(declared)):
        return
    signs.add("sized")
    if max(abs(a - b) for a, b in zip(declared, size, strict=True)) <= SLACK:
        return
    fit_true, fit_declared = (
        all(item.box.fits(*frame, max(SLACK, max(frame) / 100)) for item in sample.objects)
        for frame in (size, declared)
    )
    if fit_true and not fit_declared:
        signs.add("fit only true size")
    # A width and height in each other's place are a common slip, and harmless.
    elif not (fit_true and declared == size[::-1]):
        message = "it is {}x{}, but its labels declare {}x{}".format(*size, *declared)
        example = codes.IMAGES_RESIZED.at(sample.image_place(), message)
        signs.add("other size", example)
        if fit_declared and not fit_true:
            signs.add("fit only declared size", example)


def note_boxes(sample: Sample, signs: Signs) -> None:
    """`sample` has its true size, and boxes that have not been repaired."""
    width, height, outlines = sample.image.width, sample.image.height, 0
    frame = Box(0, 0, width, height)

    def case(kind: FindingType, item: Object, fault: str) -> Finding:
        return kind.at(sample.place_of(item), f"{item.name} at {item.box} {fault}")

    for item in sample.objects:
        box = item.box
        left, top, right, bottom = box.xmin, box.ymin, box.xmax, box.ymax
        if left == right or top == bottom:
            continue
        signs.add("boxes")
        # The box as it would be if its second pair of numbers had the other meaning.
        corners, sized = (
            Box(left, top, right - left, bottom - top),
            Box(left, top, left + right, top + bottom),
        )
        as_corners = corners.fits(width, height, SLACK)
        if as_corners:
            signs.add("fit as corners")
        if sized.fits(width, height, SLACK):
            signs.add("fit as sizes")
        if max(left, right) <= height + SLACK and max(top, bottom) <= width + SLACK:
            signs.add("fit with axes swapped")
        if left > right or top > bottom:
            signs.add("reversed", case(codes.BOXES_ARE_SIZES, item, f"would be {sized}"))
            box = Box(min(left, right), min(top, bottom), max(left, right), max(top, bottom))
        if not box.fits(width, height, SLACK):
            outside = f"reaches outside the {width}x{height} image"
            signs.add("outside", case(codes.BOXES_OUTSIDE, item, outside))
            if box.overlap(frame) < (1 - MUCH_LOST) * box.area:
                signs.add("mostly outside", case(codes.BOXES_OUTSIDE, item, outside))
        extent = None
        if item.mask and outlines < _OUTLINES_COMPARED:
            extent, outlines = masks.bounds(item.mask), outlines + 1
            signs.add("outlined")
            if disagree(_within(box, frame), _within(extent, frame)):
                signs.add(
                    "off outline", case(codes.BOXES_OFF_MASKS, item, f"has a mask at {extent}")
                )
        # At the origin, the two readings are the same box.
        if as_corners and corners.iou(box) < _CLOSE_AGREEMENT + 0.1:
            by_outline = extent and corners.iou(extent) > max(_CLOSE_AGREEMENT, box.iou(extent))
            by_area = item.area and abs(item.area / corners.area - 1) < _SAME_AREA
            if by_outline or (by_area and not (extent and box.iou(extent) > _CLOSE_AGREEMENT)):
                proof = "outline" if by_outline else "area"
                fault = f"has the {proof} of {corners}, so its last two numbers are a corner"
                signs.add("proved corners", case(codes.BOXES_ARE_CORNERS, item, fault))


def disagree(box: Box, extent: Box) -> bool:
    if box.iou(extent) >= _LEAST_AGREEMENT:
        return False
    # A pixel or two is a large share of a small object, and is only rounding.
    gaps = (a - b for a, b in zip(structs.astuple(box), structs.astuple(extent), strict=True))
    return any(abs(gap) > SLACK for gap in gaps)


def _within(box: Box, frame: Box) -> Box:
    return Box(
        max(box.xmin, 0), max(box.ymin, 0), min(box.xmax, frame.xmax), min(box.ymax, frame.ymax)
    )
