"""Convert's findings, judged for data that will be used as it stands."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import FINDING_TYPES, Finding, FindingType
from labelmill.model.trainer import RecordLayout, TrainerFacts
from labelmill.rules.check_job import CheckJob
from labelmill.samples.statistics import Statistics

_MENDED = (codes.KEYPOINT_OUTSIDE, codes.RING_INVALID, codes.MASK_FILLED, codes.SIZE_WRONG)


def as_they_stand(
    findings: Iterable[Finding], job: CheckJob, stats: Statistics
) -> Iterator[Finding]:
    files = {file.where: file for file in stats.files}
    for finding in findings:
        kind, severity, hint = FINDING_TYPES[finding.code], finding.severity, finding.hint
        if (file := files.get(finding.place.file)) and file.layouts:
            layout = min(file.layouts, key=list(RecordLayout).index)
            names_image = layout is RecordLayout.FRAME_PATH
            # TensorFlow takes BMP, and has had its own say on the other rare kinds.
            decodes = file.used_tensorflow or finding.place in stats.bitmaps
            if (
                kind is codes.BOX_SWAPPED
                or (kind is codes.IMAGE_TRANSCODED and (names_image or not decodes))
                or (kind is codes.BOX_CLIPPED and layout is RecordLayout.FRAME_IMAGE)
                or (kind is codes.SIZE_WRONG and (names_image or job.trainer.trusts_declared_size))
            ):
                severity = "error"
        if _misleads_loader(kind, job.trainer):
            severity = "error"
        is_left_out = kind.effect not in ("rejected", "fatal") and finding.images + finding.objects
        if (is_left_out or kind.effect == "exact" or kind in _MENDED) and severity != "info":
            action = "leaves it out" if is_left_out else "mends this"
            hint = f"{hint} Or run {job.convert}, which {action}."
        elif kind.effect == "rejected":
            hint = f"{hint} labelmill convert leaves such cases out, up to --max-errors."
        message = "; ".join(filter(None, (finding.fault or finding.message, kind.consequence)))
        yield structs.replace(finding, severity=severity, message=message, hint=hint, fault="")


def _misleads_loader(kind: FindingType, trainer: TrainerFacts) -> bool:
    """Trainers that do not read records open images with Pillow, and obey the orientation."""
    if kind is codes.IMAGE_16_BIT:
        return trainer.clips_16_bits
    return trainer.format != "tfrecord" and kind in (codes.PNG_CHUNK_BAD, codes.EXIF_IGNORED)
