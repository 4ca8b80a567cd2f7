"""Records as a trainer's loader meets them. The reader forgives much that a loader does not."""

from collections.abc import Iterator

import numpy as np

from labelmill.checks import codes as check_codes
from labelmill.checks.job import CheckJob
from labelmill.checks.severity import graded
from labelmill.checks.survey import SeenFile, Survey
from labelmill.checks.tensorflow_ops import tensorflow_parser
from labelmill.formats import paths
from labelmill.formats.tfrecord.example import decode_example, untyped_keys
from labelmill.formats.tfrecord.features import TAO_CORNERS, Contents
from labelmill.formats.tfrecord.framing import FOOTER_SIZE, HEADER_SIZE
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.formats.tfrecord.records import is_compressed, read_records
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.text import plural, quoted
from labelmill.storage.folder import Folder
from labelmill.storage.images import decode_image

_RECONVERT = (
    "Convert again from labels that have masks: labelmill convert SOURCE -o OUTPUT --masks require."
)
_EIGHT_BIT_GREY = b"\x08\x00"
# The Object Detection API asserts that normalised coordinates stay under this.
_OD_MOST = 1.1


def inspect_record_file(unit: RecordUnit, job: CheckJob, survey: Survey) -> None:
    """Faults that the reader reports too are passed over here."""
    entry, folder = unit.entry, job.storage.root(unit.source.root)
    where, findings = unit.source.where(entry.path), survey.notes.findings
    seen = SeenFile(url=f"{unit.source.root}/{entry.path}", where=where, split=unit.split)
    survey.files.append(seen)
    if not entry.size:
        message = "the file is empty; a GPU that is dealt it starves, and TAO's loader may crash"
        findings.append(
            codes.CORRUPT_RECORD.at(f"{where}, offset 0", message, "Delete it, or convert again.")
        )
        return
    spans = []
    try:
        head = folder.read(entry.path, 0, min(4096, entry.size))
        if is_compressed(head):
            message = "trainers read plain records, and report a corrupted record at 0"
            findings.append(
                graded(check_codes.RECORDS_COMPRESSED.at(where, message), bool(job.trainer))
            )
        for record in read_records(folder, entry, head):
            seen.records += 1
            if record.payload is not None:
                spans.append((record.offset, HEADER_SIZE + len(record.payload) + FOOTER_SIZE))
                findings += _inspect(record.payload, f"{where}, {record.place}", seen, job, survey)
    except (BadInputError, PermissionError):
        return
    if "B" in seen.layouts and len(spans) == seen.records:
        findings += _check_index(folder, entry.path, spans, where)


def _inspect(
    payload: bytes, where: str, seen: SeenFile, job: CheckJob, survey: Survey
) -> Iterator[Finding]:
    try:
        record = Contents(decode_example(payload))
    except BadInputError:
        return
    seen.layouts.add(record.layout)
    seen.class_ids.update(record.ids)
    seen.class_texts.update(record.texts)
    seen.named_ids.update(zip(record.texts, record.ids, strict=False))
    if record.layout != "A" and not record.pixels:
        message = "it holds no image data, so the trainer's decoder fails"
        yield codes.NO_IMAGE_DATA.at(
            where, message, "Put the pixels in: labelmill convert PATH --images DIR -o OUTPUT."
        )
    if record.layout == "C":
        seen.source_ids.append(record.source_id)
        yield from _layout_c(record, where, job)
        yield from _masks(record, where, seen, job)
    else:
        if record.layout == "A":
            frame_id = bytes(next(iter(record.features.get("frame/id", ())), b""))
            seen.frames.append((frame_id.decode(errors="replace"), record.width, record.height))
        yield from _tao_keys(record, payload, where, seen.records == 1, job)
    if job.tensorflow and not job.quick and (parse := tensorflow_parser()):
        survey.used_tensorflow = True
        if complaint := parse(payload, record.layout):
            yield check_codes.TENSORFLOW_REJECTS.at(where, f"training stops with: {complaint}")


def _layout_c(record: Contents, where: str, job: CheckJob) -> Iterator[Finding]:
    lengths = {
        key: len(record.features.get(f"image/object/{key}", ())) for key in ("is_crowd", "area")
    }
    if not record.ids and (record.texts or (lengths["is_crowd"] and not record.count)):
        message = 'it has no image/object/class/label, so Mask R-CNN stops with "params is empty"'
        # The Object Detection API alone can go by the class text.
        if not (record.texts and job.is_for("tf-od")):
            finding = codes.LABELS_MISSING.at(
                where, message, "Convert again: labelmill convert PATH -o OUTPUT."
            )
            yield graded(finding, bool(job.trainer) or not record.texts)
    for key, length in lengths.items():
        if length not in (0, record.count):
            message = (
                f"it has {plural(record.count, 'box')} but {length} {key} "
                "values; the input pipeline fails"
            )
            yield codes.RECORD_INVALID.at(where, message)
    if job.is_for("tao-mask-rcnn") and not (record.width and record.height):
        yield check_codes.RECORD_KEYS.at(
            where, "Mask R-CNN cannot parse it without image/height and image/width"
        )
    highest = max((max(values, default=0) for values in record.corners.values()), default=0)
    if highest > _OD_MOST and (job.is_for("tf-od") or not job.trainer):
        message = f"a coordinate is {highest:g}; the Object Detection API stops above {_OD_MOST}"
        yield graded(
            codes.BOX_CLIPPED.at(where, message, "labelmill convert PATH -o OUTPUT mends this."),
            True,
        )


def _masks(record: Contents, where: str, seen: SeenFile, job: CheckJob) -> Iterator[Finding]:
    if not record.count:
        return
    if not record.masks:
        seen.without_masks += 1
        return
    seen.with_masks += 1
    is_used = job.needs_masks or not job.is_for("tao-efficientdet")
    if not isinstance(record.masks[0], bytes):
        if job.needs_masks and not job.is_for("tf-od"):
            yield check_codes.RECORD_KEYS.at(
                where, "its masks are floats, and the trainer expects PNGs"
            )
        return
    pngs = list(filter(None, record.masks))
    if len(pngs) < record.count:
        message = (
            f"it has {plural(record.count, 'box')} but "
            f"{plural(len(pngs), 'mask')}; the loader fails with an index error"
        )
        yield graded(codes.MASKS_MISSING.at(where, message, _RECONVERT), is_used)
    for number, png in enumerate(pngs, 1):
        if fault := _mask_fault(png, job.quick):
            message = f"mask {number} {fault}; TAO and Model Garden feed that to the loss unchanged"
            is_error = is_used and not (job.spec.binarises_masks or job.is_for("tf-od"))
            yield graded(check_codes.MASK_VALUES.at(where, message), is_error)
            return


def _mask_fault(png: bytes, quick: bool) -> str | None:
    if png.startswith(b"\x89PNG") and png[24:26] != _EIGHT_BIT_GREY and quick:
        return "is not an 8-bit grey PNG"
    if quick:
        return None
    try:
        image = decode_image(png)
    except BadInputError:
        return None
    # As TensorFlow does: a 1-bit PNG gives 255, a palette its grey level, 16 bits the top 8.
    highest = (
        int(np.asarray(image).max()) >> 8
        if image.mode.startswith("I")
        else int(np.asarray(image.convert("L")).max())
    )
    if highest > 1:
        return f"decodes to values up to {highest}"
    return (
        "decodes to nothing but 0"
        if not highest and image.mode != "L" and np.asarray(image).any()
        else None
    )


def _tao_keys(
    record: Contents, payload: bytes, where: str, is_first: bool, job: CheckJob
) -> Iterator[Finding]:
    needed = ["frame/id", "frame/width", "frame/height", *TAO_CORNERS]
    needed.append("target/object_class" if record.layout == "A" else "target/object_class_id")
    needed += ["target/occlusion"] if job.is_for("tao-yolo", "tao-faster-rcnn") else []
    if record.layout == "A" and (is_first or record.count):
        typed = record.features.keys() - untyped_keys(payload)
        if absent := [key for key in needed if key not in typed]:
            message = (
                f"{absent[0]} is absent or has no type; TAO takes its schema "
                "from a file's first record, and crashes"
            )
            yield check_codes.RECORD_KEYS.at(where, message)
    if record.layout == "A" and record.count:
        highest = max(max(values, default=0) for values in record.corners.values())
        if highest <= 1:
            message = (
                "its boxes run from 0 to 1, not in pixels; TAO drops them all, and learns nothing"
            )
            yield codes.RECORD_INVALID.at(where, message)
    ids = record.features.get("target/object_class_id", ())
    if ids and not isinstance(ids[0], float):
        message = f"target/object_class_id is {quoted(ids[0])}, not a float; DALI's reader crashes"
        yield check_codes.RECORD_KEYS.at(where, message)


def _check_index(
    folder: Folder, path: str, spans: list[tuple[int, int]], where: str
) -> Iterator[Finding]:
    name = f"idx-{paths.name_of(path)}"
    index = folder.read_if_there(paths.join(paths.folder_of(path), name))
    if index is None:
        yield check_codes.RECORD_INDEX.at(
            where, f"there is no {name} beside it, so DALI cannot open it"
        )
    elif index.split() != [b"%d" % number for span in spans for number in span]:
        message = f"{name} does not give the offsets of its records, so DALI reads garbage"
        yield check_codes.RECORD_INDEX.at(where, message)
