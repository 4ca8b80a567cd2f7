"""Fitting boxes and masks to their image."""

from msgspec import structs

from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.keypoints import moved
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import Box, Keypoint, Object, Runs, Sample
from labelmill.samples.evidence import disagree
from labelmill.samples.interpret import SLACK

# Thinner boxes have no width left once they are normalised and stored as float32.
_LEAST_SIDE = 0.01
# x + width can overshoot an edge by a rounding error, which nobody needs to hear of.
_QUIET_OVERSHOOT = 1e-3


def repair_objects(
    sample: Sample, policy: LabelPolicy, findings: list[Finding]
) -> tuple[tuple[Object, ...], list[Runs | None]]:
    """The objects that stay, and their masks as runs. The image's size must be the true one."""
    width, height = sample.image.width, sample.image.height
    kept: list[Object] = []
    drawn: list[Runs | None] = []
    for item in sample.objects:
        box = _repair_box(sample, item, findings)
        if box is None:
            continue
        runs = _draw_mask(sample, item, box, findings) if policy.write else None
        mask = item.mask if runs else None
        if policy.write and policy.missing and runs is None:
            where, lack = sample.place_of(item), f"{item.name} has no usable mask"
            if policy.missing == "drop":
                findings.append(codes.MASK_DROPPED.at(where, lack, objects=1))
                continue
            if policy.missing == "fail":
                findings.append(codes.MASKS_MISSING.at(where, lack, objects=1))
                continue
            findings.append(codes.MASK_FILLED.at(where, lack))
            mask = runs = masks.from_box(box, width, height)
        area = item.area if box is item.box or mask else None
        if not area:
            area = float(masks.area(runs)) if runs else box.area
        points = item.keypoints and _repair_keypoints(sample, item, findings)
        kept.append(structs.replace(item, box=box, mask=mask, area=area, keypoints=points))
        drawn.append(runs)
    return tuple(kept), drawn


def loses_all(sample: Sample, findings: list[Finding]) -> bool:
    """Leave out an image that has boxes, none of them usable. It would pass for background."""
    found: list[Finding] = []
    if not sample.objects or any(_repair_box(sample, item, found) for item in sample.objects):
        return False
    message = "none of its boxes has an area inside it"
    findings += [*found, codes.IMAGE_EMPTIED.at(sample.place_of(), message, images=1)]
    return True


def _repair_box(sample: Sample, item: Object, findings: list[Finding]) -> Box | None:
    box, width, height = item.box, sample.image.width, sample.image.height
    if (
        0 <= box.xmin <= box.xmax - _LEAST_SIDE <= width - _LEAST_SIDE
        and 0 <= box.ymin <= box.ymax - _LEAST_SIDE <= height - _LEAST_SIDE
    ):
        return box
    (left, right), (top, bottom) = sorted((box.xmin, box.xmax)), sorted((box.ymin, box.ymax))
    clipped = Box(
        max(left, 0.0), max(top, 0.0), min(right, float(width)), min(bottom, float(height))
    )
    where, subject = sample.place_of(item), f"{item.name} at {box}"
    if not (clipped.width >= _LEAST_SIDE and clipped.height >= _LEAST_SIDE):
        is_outside = min(right - left, bottom - top) >= _LEAST_SIDE
        fault = f"lies outside the {width}x{height} image" if is_outside else "has no area"
        findings.append(codes.BOX_EMPTY.at(where, f"{subject} {fault}", objects=1))
        return None
    if box.xmin > box.xmax or box.ymin > box.ymax:
        findings.append(codes.BOX_SWAPPED.at(where, f"{subject} has its corners in reverse"))
    if max(-left, -top, right - width, bottom - height) > _QUIET_OVERSHOOT:
        message = f"{subject} crosses the edge of the {width}x{height} image"
        findings.append(codes.BOX_CLIPPED.at(where, message))
    return clipped


def _repair_keypoints(
    sample: Sample, item: Object, findings: list[Finding]
) -> tuple[Keypoint, ...]:
    width, height, inside = sample.image.width, sample.image.height, []
    for point in item.keypoints:
        if -SLACK <= point.x <= width + SLACK and -SLACK <= point.y <= height + SLACK:
            inside.append(point)
        else:
            message = (
                f"{point.name} at ({point.x:g}, {point.y:g}) is outside the {width}x{height} image"
            )
            findings.append(codes.KEYPOINT_OUTSIDE.at(sample.place_of(item), message))
    return moved(inside, lambda x: min(max(x, 0.0), width), lambda y: min(max(y, 0.0), height))


def _draw_mask(sample: Sample, item: Object, box: Box, findings: list[Finding]) -> Runs | None:
    mask, width, height = item.mask, sample.image.width, sample.image.height
    if mask is None:
        return None
    try:
        extent = masks.bounds(mask)
        if not isinstance(mask, Runs):
            masks.check_outline(mask, extent)
        elif (mask.width, mask.height) != (width, height):
            found = f"{mask.width}x{mask.height}"
            raise BadInputError(f"the mask is {found}, but the image is {width}x{height}")
    except BadInputError as error:
        findings.append(codes.MASK_INVALID.at(sample.place_of(item), str(error)))
        return None
    runs = masks.to_runs(mask, width, height)
    if masks.is_empty(runs):
        return None
    if disagree(box, extent) and disagree(box, masks.bounds(runs)):
        message = f"{item.name} has the box {box}, but its mask spans {masks.bounds(runs)}"
        findings.append(codes.MASK_BOX_MISMATCH.at(sample.place_of(item), message))
    return runs
