"""Convert's findings, judged for data that will be used as it stands."""

import re

from msgspec import structs

from labelmill.checks.job import CheckJob
from labelmill.model import codes
from labelmill.model.findings import Finding, FindingGroup

# What a trainer makes of each, if nobody mends it.
_CONSEQUENCES = {
    "box-swapped": "a negative size gives NaN loss",
    "box-empty": "trainers drop it, or take the logarithm of zero",
    "box-clipped": "most trainers clip it, but DALI's crop aborts",
    "size-wrong": "boxes are scaled by the wrong size",
    "image-transcoded": "a trainer may refuse it as it is",
    "image-invalid": "training stops when it gets there",
    "image-missing": "converters and trainers stop on it",
    "corrupt-record": "training stops there with a DataLossError",
    "record-invalid": "the input pipeline fails on it",
    "labels-missing": 'Mask R-CNN stops with "params is empty"',
    "mask-invalid": "the mask head learns from the wrong pixels, or fails",
    "mask-box-mismatch": "masks are cropped to their boxes, so the rest is lost",
    "exif-rotated": "TensorFlow ignores the tag, so boxes may miss their objects",
    "ring-invalid": "pycocotools fails on it",
    "split-overlap": "evaluation then flatters the model",
}
# Convert's titles say what it did. A check does nothing.
_TITLES = {
    "box-empty": "box without area",
    "box-swapped": "box corners in reverse",
    "box-clipped": "box crosses the edge of the image",
    "box-derived": "object has an outline but no box",
    "ring-invalid": "broken polygon ring",
    "size-wrong": "declared image size is wrong",
    "exif-rotated": "labels assume an EXIF rotation",
    "exif-ignored": "image has an EXIF rotation",
    "image-transcoded": "image is not an ordinary JPEG or PNG",
    "image-repeated": "image listed twice",
    "image-unlabelled": "image without a label file",
    "image-invalid": "image cannot be decoded",
    "split-overlap": "image in two splits",
    "split-unlisted": "image in no split list",
    "masks-missing": "objects without a mask",
    "mask-invalid": "mask cannot be used",
    "record-invalid": "record cannot be used",
    "file-invalid": "annotation file cannot be used",
    "annotation-invalid": "annotation cannot be used",
}
_DEEDS = re.compile(r" and is dropped$|; kept in \w+$|, so it (is encoded anew|becomes PNG)$")


def as_it_stands(
    finding: Finding, job: CheckJob, layout: str | None, used_tensorflow: bool = False
) -> Finding:
    """`layout` is that of the records that it was found in, if it was."""
    code, severity, hint = finding.code, finding.severity, finding.hint
    # TensorFlow has its own say on embedded images, and takes some rare kinds, such as BMP.
    is_judged = layout != "A" and (used_tensorflow or "BMP" in finding.message)
    if layout and (
        code == codes.BOX_SWAPPED.code
        or (code == codes.IMAGE_TRANSCODED.code and not is_judged)
        or (code == codes.BOX_CLIPPED.code and layout == "B")
        or (code == codes.SIZE_WRONG.code and (layout == "A" or job.is_for("tao-mask-rcnn")))
    ):
        severity = "error"
    if finding.effect in ("repaired", "left-out") and severity != "info":
        deed = "mends this" if finding.effect == "repaired" else "leaves it out"
        hint = f"{hint} Or run labelmill convert PATH -o OUTPUT, which {deed}."
    # Convert does not decode an image that looks whole, so it may copy one that fails here.
    elif finding.effect == "rejected" and code != codes.IMAGE_INVALID.code:
        hint = f"{hint} labelmill convert leaves such cases out, up to --max-errors."
    consequence = _CONSEQUENCES.get(code)
    message = _DEEDS.sub("", finding.message) + (f"; {consequence}" if consequence else "")
    return structs.replace(finding, severity=severity, message=message, hint=hint)


def retitled(groups: list[FindingGroup]) -> list[FindingGroup]:
    return [structs.replace(group, title=_TITLES.get(group.code, group.title)) for group in groups]


def graded(finding: Finding, is_error: bool) -> Finding:
    return structs.replace(finding, severity="error" if is_error else "warning")
