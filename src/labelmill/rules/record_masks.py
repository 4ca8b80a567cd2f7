"""A record's masks as a trainer's loader meets them. Each is decoded once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from labelmill.formats.tfrecord.features import DetectionRecord
from labelmill.formats.tfrecord.record_masks import decode_mask
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Runs
from labelmill.model.text import plural
from labelmill.rules.check_job import CheckJob
from labelmill.samples.statistics import RecordFileStats
from labelmill.storage.image_structure import outline
from labelmill.storage.images import inspect_image

_RECONVERT = "Use labels that have masks: labelmill convert SOURCE -o OUTPUT --masks require."
_PNG, _EIGHT_BIT_GREY = b"\x89PNG\r\n\x1a\n", b"\x08\x00"


def inspect_masks(
    record: DetectionRecord, seen: RecordFileStats, job: CheckJob, drawn: list[Runs | None]
) -> Iterator[Finding]:
    """`drawn` gets one entry an object, if the masks can be decoded and paired with the boxes."""
    if not record.count:
        return
    if not record.masks:
        seen.without_masks += 1
        return
    seen.with_masks += 1
    where, trainer = record.place, job.trainer
    is_used, binarises = trainer.masks != "unused", trainer.binarises_masks
    try:
        values = _mask_list(record)
        if not isinstance(record.masks[0], bytes) and is_used and not trainer.reads_float_masks:
            message = "its masks are floats, and TAO and Model Garden expect PNGs"
            yield codes.RECORD_KEYS.at(where, message).graded(trainer.masks == "needed")
        if (present := sum(len(value) > 0 for value in values)) != record.count:
            kind = codes.MASKS_MISSING if present < record.count else codes.MASK_INVALID
            message = (
                f"it has {plural(record.count, 'box')} but {plural(present, 'mask')}; "
                "Mask R-CNN's loader fails, or pairs them wrongly"
            )
            yield kind.at(where, message, _RECONVERT).graded(is_used)
            return
        decoded = [] if job.quick else [decode_mask(value, strict=True) for value in values]
    except BadInputError as error:
        message = f"a mask cannot be decoded: {error}; a trainer that reads masks stops on it"
        yield codes.MASK_INVALID.at(where, message).graded(is_used)
        return
    drawn += [runs for runs, _ in decoded]
    seen.drawn_masks += sum(runs is not None for runs in drawn)
    if blank := drawn.count(None):
        seen.blank_masks += blank
        message = f"mask {drawn.index(None) + 1} is blank, so the object is learned as background"
        yield codes.MASKS_MISSING.at(where, message, _RECONVERT, count=blank).graded(False)
    for number, (runs, highest) in enumerate(decoded, 1):
        if highest > 1 and not binarises:
            fault = f"values up to {highest:g}; TAO and Model Garden feed them to the loss as such"
        elif runs and not highest:
            fault = "nothing but 0 as 8-bit grey, so the object is learned as background"
        else:
            continue
        message = f"mask {number} decodes to {fault}"
        yield codes.MASK_VALUES.at(where, message).graded(is_used)
        return
    if job.quick and not binarises and (odd := unusual_masks(record)):
        message = (
            f"it has {plural(len(odd), 'mask')} other than a sound 8-bit grey PNG, "
            "which seldom decodes to 0 and 1"
        )
        hint = "Check again without --quick to see the values."
        yield codes.MASK_VALUES.at(where, message, hint).graded(False)


def unusual_masks(record: DetectionRecord) -> list[bytes]:
    """List the masks that TensorFlow and Pillow might decode differently."""
    return [png for png in record.masks if isinstance(png, bytes) and png and not _is_plain(png)]


def _is_plain(png: bytes) -> bool:
    """Whether it is a whole 8-bit grey PNG. Pillow ignores checksums that libpng verifies."""
    with suppress(BadInputError):
        found = outline(png) if png.startswith(_PNG) and png[24:26] == _EIGHT_BIT_GREY else None
        return bool(found and found.regular)
    return False


def _mask_list(record: DetectionRecord) -> Sequence[Any]:
    if isinstance(record.masks[0], bytes):
        return record.masks
    if record.width and record.height:
        return record.mask_values((record.width, record.height))
    header = inspect_image(record.pixels)
    return record.mask_values((header.width, header.height))
