"""Records as a trainer's loader meets them. The reader forgives much that a loader does not."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from labelmill.checks import codes as check_codes
from labelmill.checks.job import CheckJob
from labelmill.checks.record_masks import inspect_masks, unusual_masks, uses_masks
from labelmill.checks.severity import graded
from labelmill.checks.statistics import SeenFile, Statistics
from labelmill.checks.tensorflow_ops import tensorflow_parser
from labelmill.formats.tfrecord.example import decode_example, untyped_keys
from labelmill.formats.tfrecord.features import FRAME_CORNERS, DetectionRecord
from labelmill.formats.tfrecord.framing import FOOTER_SIZE, HEADER_SIZE
from labelmill.formats.tfrecord.record_file import RecordUnit
from labelmill.formats.tfrecord.records import is_compressed, read_records
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import NOWHERE, Runs
from labelmill.model.text import list_briefly, plural, quoted
from labelmill.model.trainer import RecordLayout
from labelmill.sources import paths
from labelmill.storage.folder import Folder

# The Object Detection API asserts that normalised coordinates stay under this.
_OD_MOST = 1.1
_LETTERS = dict(zip(RecordLayout, "CAB", strict=True))
# Past this the reader takes them for pixels, and says so.
_MOST_MENDED = 2.0


@dataclass
class Decoded:
    """What the rules for samples need not decode again, by the place of its record."""

    masks: dict[str, list[Runs | None]] = field(default_factory=dict)
    sound_images: set[str] = field(default_factory=set)


def inspect_record_file(
    unit: RecordUnit, job: CheckJob, stats: Statistics, decoded: Decoded
) -> None:
    """Faults that the reader reports too are passed over here."""
    entry, folder = unit.entry, job.storage.root(unit.source.root)
    where, findings = str(unit.source.place(entry.path)), stats.log.findings
    seen = SeenFile(url=f"{unit.source.root}/{entry.path}", where=where, split=unit.split)
    stats.files.append(seen)
    if not entry.size:
        seen.is_empty = True
        return
    spans = []
    try:
        head = folder.read(entry.path, 0, min(4096, entry.size))
        if is_compressed(head) and not job.spec.reads_gzip:
            message = "trainers read plain records, and report a corrupted record at 0"
            findings.append(
                graded(check_codes.RECORDS_COMPRESSED.at(where, message), bool(job.trainer))
            )
        for record in read_records(folder, entry, head):
            seen.records += 1
            if record.payload is not None:
                spans.append((record.offset, HEADER_SIZE + len(record.payload) + FOOTER_SIZE))
                place = f"{where}, {record.place}"
                findings += _inspect(record.payload, place, seen, job, stats, decoded)
    except (BadInputError, PermissionError):
        return
    if "B" in seen.layouts and len(spans) == seen.records:
        findings += _check_index(folder, entry.path, spans, where)


def check_record_files(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    """The rules that need to see every file."""
    series = defaultdict(list)
    for file in stats.files:
        series[re.sub(r"\d+", "0", file.where)].append(file)
    for files in series.values():
        # Converters that deal out fewer images than shards leave the last shards empty.
        dealt = [file.records for file in files]
        is_spare = max(dealt) == 1 and dealt == sorted(dealt, reverse=True)
        is_c = {layout for file in files for layout in file.layouts} == {"C"}
        is_harmless = is_c and (is_spare or job.is_for("tf-od", "model-garden"))
        message = "the file is empty; " + (
            "the loader passes over it"
            if is_harmless
            else "a GPU that is dealt it starves, and TAO's loader may crash"
        )
        for file in filter(lambda file: file.is_empty, files):
            hint = "Delete it, or copy it again if it should hold records."
            finding = codes.CORRUPT_RECORD.at(f"{file.where}, offset 0", message, hint)
            yield graded(finding, not is_harmless)
    blank = [file.where for file in stats.files if file.blank_masks]
    if blank and uses_masks(job) and not any(file.drawn_masks for file in stats.files):
        message = "every mask is blank, so the mask head learns nothing"
        yield codes.MASKS_MISSING.at(
            list_briefly(blank), message, "Correct the program that drew them."
        )


def _inspect(
    payload: bytes, where: str, seen: SeenFile, job: CheckJob, stats: Statistics, decoded: Decoded
) -> Iterator[Finding]:
    try:
        record = DetectionRecord(decode_example(payload), NOWHERE, [])
    except BadInputError:
        return
    seen.layouts.add(_LETTERS[record.layout])
    seen.class_ids.update(record.ids)
    seen.class_texts.update(record.texts)
    seen.named_ids.update(zip(record.texts, record.ids, strict=False))
    if record.layout is not RecordLayout.FRAME_PATH and not record.pixels:
        message = "it holds no image data, so the trainer's decoder fails"
        yield codes.NO_IMAGE_DATA.at(
            where, message, "Put the pixels in: labelmill convert PATH --images DIR -o OUTPUT."
        )
    if record.layout is RecordLayout.IMAGE:
        seen.source_ids.append(record.source_id)
        yield from _layout_c(record, where, job)
        yield from inspect_masks(record, where, seen, job, decoded.masks.setdefault(where, []))
    else:
        if record.layout is RecordLayout.FRAME_PATH:
            frame_id = next(iter(record.features.get("frame/id", ())), b"")
            if isinstance(frame_id, bytes):
                seen.frames.append((frame_id.decode(errors="replace"), record.width, record.height))
            else:
                message = "frame/id is a number, so TAO cannot make the image's path from it"
                yield check_codes.RECORD_KEYS.at(where, message)
        yield from _tao_keys(record, payload, where, seen.records == 1, job)
    if job.tensorflow and not job.quick and (parse := tensorflow_parser()):
        stats.used_tensorflow = True
        pngs = unusual_masks(record) if uses_masks(job) else []
        if complaint := parse(payload, _LETTERS[record.layout], pngs):
            yield check_codes.TENSORFLOW_REJECTS.at(where, f"training stops with: {complaint}")
        elif record.pixels:
            decoded.sound_images.add(where)


def _layout_c(record: DetectionRecord, where: str, job: CheckJob) -> Iterator[Finding]:
    lengths = {
        key: len(record.features.get(f"image/object/{key}", ())) for key in ("is_crowd", "area")
    }
    if not record.ids and (record.texts or (lengths["is_crowd"] and not record.count)):
        message = 'it has no image/object/class/label, so Mask R-CNN stops with "params is empty"'
        # The Object Detection API alone can go by the class text.
        if not (record.texts and job.is_for("tf-od")):
            hint = "Convert again: labelmill convert PATH -o OUTPUT." if record.texts else None
            finding = codes.LABELS_MISSING.at(where, message, hint)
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
    if _OD_MOST < highest <= _MOST_MENDED and (job.is_for("tf-od") or not job.trainer):
        message = f"a coordinate is {highest:g}; the Object Detection API stops above {_OD_MOST}"
        yield graded(
            codes.BOX_CLIPPED.at(where, message, "labelmill convert PATH -o OUTPUT mends this."),
            True,
        )


def _tao_keys(
    record: DetectionRecord, payload: bytes, where: str, is_first: bool, job: CheckJob
) -> Iterator[Finding]:
    needed = ["frame/id", "frame/width", "frame/height", *FRAME_CORNERS, "target/object_class"]
    needed += ["target/occlusion"] if job.is_for("tao-yolo", "tao-faster-rcnn") else []
    if record.layout is RecordLayout.FRAME_PATH and (is_first or record.count):
        typed = record.features.keys() - untyped_keys(payload)
        if absent := [key for key in needed if key not in typed]:
            message = (
                f"{absent[0]} is absent or has no type; TAO takes its schema "
                "from a file's first record, and crashes"
            )
            yield check_codes.RECORD_KEYS.at(where, message)
    if record.layout is RecordLayout.FRAME_IMAGE and record.count and not record.ids:
        message = "it has no target/object_class_id, so DALI gives its boxes no class"
        yield check_codes.RECORD_KEYS.at(where, message)
    if record.layout is RecordLayout.FRAME_PATH and record.count:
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
