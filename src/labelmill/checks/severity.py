"""Convert's findings, judged for data that will be used as it stands."""

from msgspec import structs

from labelmill.checks.job import CheckJob
from labelmill.model import codes
from labelmill.model.findings import Finding

# What a trainer makes of each, if nobody mends it.
_CONSEQUENCES = {
    "box-swapped": "a negative size gives NaN loss",
    "box-empty": "trainers drop it, or take the logarithm of zero",
    "box-clipped": "most trainers clip it, but DALI's crop aborts",
    "size-wrong": "boxes are scaled by the wrong size",
    "image-transcoded": "TensorFlow may refuse it as it is",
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
_FATAL_IN_RECORDS = ("box-swapped", "image-transcoded")


def as_it_stands(finding: Finding, job: CheckJob, layout: str | None) -> Finding:
    """`layout` is that of the records that it was found in, if it was."""
    code, severity, hint = finding.code, finding.severity, finding.hint
    if layout and (
        code in _FATAL_IN_RECORDS
        or (code == codes.BOX_CLIPPED.code and layout == "B")
        or (code == codes.SIZE_WRONG.code and (layout == "A" or job.is_for("tao-mask-rcnn")))
    ):
        severity = "error"
    if finding.effect in ("repaired", "left-out") and severity != "info":
        hint = f"labelmill convert PATH -o OUTPUT mends this. {hint}"
    elif finding.effect == "rejected":
        hint = f"{hint} labelmill convert leaves it out, within --max-errors."
    consequence = _CONSEQUENCES.get(code)
    message = f"{finding.message}; {consequence}" if consequence else finding.message
    return structs.replace(finding, severity=severity, message=message, hint=hint)


def graded(finding: Finding, is_error: bool) -> Finding:
    return structs.replace(finding, severity="error" if is_error else "warning")
