"""Convert's findings, judged for data that will be used as it stands."""

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import FINDING_TYPES, Finding
from labelmill.model.trainer import RecordLayout
from labelmill.rules.check_job import CheckJob


def as_it_stands(
    finding: Finding, job: CheckJob, layout: RecordLayout | None = None, decodes: bool = False
) -> Finding:
    """`layout` is that of the records that it was found in, if it was.

    `decodes` says that an embedded image's format is known not to stop TensorFlow by itself.
    """
    kind, severity, hint = FINDING_TYPES[finding.code], finding.severity, finding.hint
    names_image = layout is RecordLayout.FRAME_PATH
    if layout and (
        kind is codes.BOX_SWAPPED
        or (kind is codes.IMAGE_TRANSCODED and (names_image or not decodes))
        or (kind is codes.BOX_CLIPPED and layout is RecordLayout.FRAME_IMAGE)
        or (kind is codes.SIZE_WRONG and (names_image or job.trainer.trusts_declared_size))
    ):
        severity = "error"
    if kind.effect in ("repaired", "left-out") and severity != "info":
        action = "mends this" if kind.effect == "repaired" else "leaves it out"
        hint = f"{hint} Or run {job.convert}, which {action}."
    elif kind.effect == "rejected":
        # Without it, convert does not decode an image that looks whole.
        flag = " --verify" if kind is codes.IMAGE_INVALID else ""
        hint = f"{hint} labelmill convert{flag} leaves such cases out, up to --max-errors."
    message = "; ".join(filter(None, (finding.fault or finding.message, kind.consequence)))
    return structs.replace(finding, severity=severity, message=message, hint=hint, fault="")
