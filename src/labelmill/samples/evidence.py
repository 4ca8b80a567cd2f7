"""One image's evidence that the labels are wrong throughout. rules/throughout.py weighs it."""

from msgspec import structs

from labelmill.model import codes, masks
from labelmill.model.findings import Finding, FindingType
from labelmill.model.prepared import LabelEvidence
from labelmill.model.schema import Box, Object, Sample, Size
from labelmill.samples.interpret import SLACK

# A box that loses more than this share of its area to clipping has lost much of it.
MUCH_LOST = 0.25
_LEAST_AGREEMENT, _CLOSE_AGREEMENT, _SAME_AREA = 0.5, 0.8, 0.01
# Outlines are long, and a few of an image tell as much as all.
_OUTLINES_COMPARED = 3
# Real boxes overshoot by a little. One that loses over this share of its area is a clue.
_SOME_LOST = 0.125
_COUNTED = (
    "boxes",
    "fit as corners",
    "fit as sizes",
    "fit with axes swapped",
    "outlined",
    "centred across",
    "centred down",
    "objects",
    "masked",
    "posed",
)


def note_size(sample: Sample, size: Size, evidence: LabelEvidence) -> None:
    """`sample` still has its declared size."""
    declared = sample.image.width, sample.image.height
    if not (sample.objects and all(declared)):
        return
    evidence.add("sized")
    if declared == size or max(abs(a - b) for a, b in zip(declared, size, strict=True)) <= SLACK:
        return
    fit_true, fit_declared = (
        all(item.box.fits(*frame, max(SLACK, max(frame) / 100)) for item in sample.objects)
        for frame in (size, declared)
    )
    if fit_true and not fit_declared:
        evidence.add("fit only true size")
    # A width and height in each other's place are a common slip, and harmless.
    elif not (fit_true and declared == size[::-1]):
        message = "it is {}x{}, but its labels declare {}x{}".format(*size, *declared)
        example = codes.IMAGES_RESIZED.at(sample.image_place(), message)
        evidence.add("other size", example)
        if fit_declared and not fit_true:
            evidence.add("fit only declared size", example)


def note_boxes(sample: Sample, evidence: LabelEvidence) -> None:
    """`sample` has its true size, and boxes that have not been repaired."""
    width, height = sample.image.width, sample.image.height
    across, down = width + SLACK, height + SLACK
    boxes = as_corners = as_sizes = swapped = outlined = 0
    centred_across = centred_down = masked = posed = 0
    # Every box passes through here, so a sound one is judged on plain numbers.
    for item in sample.objects:
        masked += item.mask is not None
        posed += bool(item.keypoints)
        box = item.box
        left, top, right, bottom = box.xmin, box.ymin, box.xmax, box.ymax
        if left == right or top == bottom:
            continue
        boxes += 1
        # Whether it would fit if its second pair of numbers had the other meaning.
        fits = -SLACK <= left < right - left <= across and -SLACK <= top < bottom - top <= down
        as_corners += fits
        as_sizes += -SLACK <= left < left + right <= across and -SLACK <= top < top + bottom <= down
        swapped += left <= down and right <= down and top <= across and bottom <= across
        centred_across += 0.8 * width <= left + right <= 1.2 * width
        centred_down += 0.8 * height <= top + bottom <= 1.2 * height
        if not (-SLACK <= left < right <= across and -SLACK <= top < bottom <= down):
            box = _note_misfit(sample, item, evidence)
        extent = None
        if item.mask and outlined < _OUTLINES_COMPARED:
            extent, outlined = masks.bounds(item.mask), outlined + 1
            if disagree(_within(box, width, height), _within(extent, width, height)):
                fault = f"has a mask at {extent}"
                evidence.add("off outline", _case(codes.BOXES_OFF_MASKS, sample, item, fault))
        # The area of a masked object is its mask's, so without the outline it proves nothing.
        if fits and (extent or (item.area and not item.mask)):
            _note_corners(sample, item, box, extent, evidence)
    counts = [boxes, as_corners, as_sizes, swapped, outlined]
    counts += centred_across, centred_down, len(sample.objects), masked, posed
    for clue, count in zip(_COUNTED, counts, strict=True):
        if count:
            evidence.counts[clue] = evidence.counts.get(clue, 0) + count


def _note_misfit(sample: Sample, item: Object, evidence: LabelEvidence) -> Box:
    """Returns the box with its corners in order."""
    box, width, height = item.box, sample.image.width, sample.image.height
    left, top, right, bottom = structs.astuple(box)
    if left > right or top > bottom:
        fault = f"would be {Box(left, top, left + right, top + bottom)}"
        evidence.add("reversed", _case(codes.BOXES_ARE_SIZES, sample, item, fault))
        box = Box(min(left, right), min(top, bottom), max(left, right), max(top, bottom))
    inside = box.overlap(Box(0, 0, width, height))
    if not box.fits(width, height, SLACK) and inside < (1 - _SOME_LOST) * box.area:
        fault = f"reaches outside the {width}x{height} image"
        evidence.add("outside", case := _case(codes.BOXES_OUTSIDE, sample, item, fault))
        if inside < (1 - MUCH_LOST) * box.area:
            evidence.add("mostly outside", case)
        if box.xmin >= width or box.ymin >= height:
            evidence.add("beyond", case)
    return box


def _note_corners(
    sample: Sample, item: Object, box: Box, extent: Box | None, evidence: LabelEvidence
) -> None:
    left, top, right, bottom = structs.astuple(item.box)
    corners = Box(left, top, right - left, bottom - top)
    by_outline = extent and corners.iou(extent) > max(_CLOSE_AGREEMENT, box.iou(extent))
    by_area = item.area and abs(item.area / corners.area - 1) < _SAME_AREA
    is_proved = by_outline or (by_area and not (extent and box.iou(extent) > _CLOSE_AGREEMENT))
    # At the origin, the two readings are the same box.
    if is_proved and corners.iou(box) < _CLOSE_AGREEMENT + 0.1:
        proof = "outline" if by_outline else "area"
        fault = f"has the {proof} of {corners}, so its last two numbers are a corner"
        evidence.add("proved corners", _case(codes.BOXES_ARE_CORNERS, sample, item, fault))


def _case(kind: FindingType, sample: Sample, item: Object, fault: str) -> Finding:
    return kind.at(sample.place_of(item), f"{item.name} at {item.box} {fault}")


def disagree(box: Box, extent: Box) -> bool:
    # A pixel or two is a large share of a small object, and is only rounding.
    is_rounding = (
        abs(box.xmin - extent.xmin) <= SLACK
        and abs(box.ymin - extent.ymin) <= SLACK
        and abs(box.xmax - extent.xmax) <= SLACK
        and abs(box.ymax - extent.ymax) <= SLACK
    )
    return not is_rounding and box.iou(extent) < _LEAST_AGREEMENT


def _within(box: Box, width: int, height: int) -> Box:
    if box.xmin >= 0 and box.ymin >= 0 and box.xmax <= width and box.ymax <= height:
        return box
    return Box(max(box.xmin, 0), max(box.ymin, 0), min(box.xmax, width), min(box.ymax, height))
