"""Records as a trainer's loader meets them. The reader forgives much that a loader does not."""

from collections.abc import Iterator

from msgspec import structs

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.tfrecord.example import untyped_keys
from labelmill.formats.tfrecord.features import FRAME_CORNERS, DetectionRecord
from labelmill.formats.tfrecord.framing import FOOTER_SIZE, HEADER_SIZE
from labelmill.formats.tfrecord.record_file import RecordFile, RecordUnit
from labelmill.formats.tfrecord.records import Record
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Object, Place, Runs, Size
from labelmill.model.text import plural, quoted
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import shown_path
from labelmill.rules.check_job import CheckJob
from labelmill.rules.record_masks import inspect_masks, unusual_masks
from labelmill.rules.tensorflow_ops import tensorflow_parser
from labelmill.samples.statistics import RecordFileStats, Statistics

# Past this the reader takes coordinates for pixels, and says so.
_MOST_MENDED = 2.0
_FRAME_KEYS = ("frame/id", "frame/width", "frame/height", *FRAME_CORNERS, "target/object_class")


class CheckedRecordFile(RecordFile):
    """Applies the rules to each record as the reader comes to it, so that it is read once."""

    def __init__(self, unit: RecordUnit, context: ReadContext, job: CheckJob, stats: Statistics):
        super().__init__(unit, context)
        self.job, self.stats = job, stats
        url, is_empty = f"{unit.source.root}/{unit.entry.path}", not unit.entry.size
        self.seen = RecordFileStats(url, str(self.where), unit.split, is_empty=is_empty)
        stats.files.append(self.seen)
        self.findings: list[Finding] = []
        self._drawn: list[Runs | None] = []
        self._source_ids, self._frames = list[str](), list[str]()

    def records(self) -> Iterator[Record]:
        spans = []
        for record in super().records():
            self.seen.records += 1
            if record.payload is not None:
                spans += [record.offset, HEADER_SIZE + len(record.payload) + FOOTER_SIZE]
            yield record
        self.seen.source_ids, self.seen.frames = self._source_ids, self._frames
        if self.is_compressed and not self.job.trainer.reads_compressed:
            message = "trainers read plain records, and report a corrupted record at 0"
            self.findings.append(
                codes.RECORDS_COMPRESSED.at(self.where, message).graded(self.job.trainer)
            )
        is_whole = self.is_read_to_end and len(spans) == 2 * self.seen.records
        if RecordLayout.FRAME_IMAGE in self.seen.layouts and is_whole:
            self.stats.done.add("index")
            self.findings += self._check_index(spans)

    def parse(self, payload: bytes, where: Place) -> DetectionRecord:
        record, seen = super().parse(payload, where), self.seen
        self.stats.done.add("records")
        seen.layouts.add(record.layout)
        seen.class_ids.update(record.ids)
        seen.class_texts.update(record.texts)
        seen.named_ids.update(zip(record.texts, record.ids, strict=False))
        self._drawn = []
        if record.layout is RecordLayout.FRAME_PATH:
            self.findings += self._frame_path_faults(record, payload)
        elif not record.pixels:
            path = shown_path(self.job.sources)
            message = "it holds no image data, so the trainer's decoder fails"
            hint = f"Put the pixels in: labelmill convert {path} --images DIR -o OUTPUT."
            self.findings.append(codes.NO_IMAGE_DATA.at(where, message, hint))
        if record.layout is RecordLayout.FRAME_IMAGE:
            self.findings += _frame_image_faults(record)
        if record.layout is RecordLayout.IMAGE:
            self._source_ids.append(record.source_id)
            self.findings += _image_faults(record, self.job)
            self.findings += inspect_masks(record, seen, self.job, self._drawn)
            if self._drawn and not self.job.trainer.binarises_masks:
                self.stats.done.add("mask values")
        if self.job.tensorflow and not self.job.quick:
            self.findings += self._tensorflow_faults(record, payload)
        return record

    def with_masks(
        self, objects: list[Object], parsed: DetectionRecord, size: Size, where: Place
    ) -> list[Object]:
        pairs = zip(objects, self._drawn or [None] * len(objects), strict=True)
        return [structs.replace(item, mask=mask) for item, mask in pairs]

    def _tensorflow_faults(self, record: DetectionRecord, payload: bytes) -> Iterator[Finding]:
        if parse := tensorflow_parser():
            self.stats.done.add("tensorflow")
            self.seen.used_tensorflow = True
            pngs = [] if self.job.trainer.masks == "unused" else unusual_masks(record)
            if complaint := parse(payload, record.layout, pngs):
                yield codes.TENSORFLOW_REJECTS.at(record.place, f"training stops with: {complaint}")

    def _frame_path_faults(self, record: DetectionRecord, payload: bytes) -> Iterator[Finding]:
        if isinstance(frame_id := next(iter(record.features.get("frame/id", ())), b""), bytes):
            self._frames.append(frame_id.decode(errors="replace"))
        else:
            message = "frame/id is a number, so TAO cannot make the image's path from it"
            yield codes.RECORD_KEYS.at(record.place, message)
        if self.seen.records == 1 or record.count:
            typed = record.features.keys() - untyped_keys(payload)
            needed = (*_FRAME_KEYS, *self.job.trainer.required_keys)
            if absent := [key for key in needed if key not in typed]:
                message = (
                    f"{absent[0]} is absent or has no type; TAO takes its schema "
                    "from a file's first record, and crashes"
                )
                yield codes.RECORD_KEYS.at(record.place, message)
        # labelmill writes pixels, so in its exports such a box is the corner pixel.
        is_own = self.unit.source.root in self.job.exports
        if record.count and record.highest <= 1 and not is_own:
            message = "its boxes run from 0 to 1, not in pixels, so TAO drops them all"
            yield codes.RECORD_INVALID.at(record.place, message)

    def _check_index(self, spans: list[int]) -> Iterator[Finding]:
        path = self.unit.entry.path
        name = f"idx-{paths.name_of(path)}"
        index = self.folder.read_if_there(paths.join(paths.folder_of(path), name))
        if index is None:
            message = f"there is no {name} beside it, so DALI cannot open it"
            yield codes.RECORD_INDEX.at(self.where, message)
        elif index.split() != [b"%d" % number for number in spans]:
            message = f"{name} does not give the offsets of its records, so DALI reads garbage"
            yield codes.RECORD_INDEX.at(self.where, message)


def _image_faults(record: DetectionRecord, job: CheckJob) -> Iterator[Finding]:
    where, trainer = record.place, job.trainer
    lengths = {k: len(record.features.get(f"image/object/{k}", ())) for k in ("is_crowd", "area")}
    has_objects = record.texts or (lengths["is_crowd"] and not record.count)
    if has_objects and not record.ids and not (record.texts and trainer.reads_class_text):
        message = 'it has no image/object/class/label, so Mask R-CNN stops with "params is empty"'
        hint = f"Convert again: {job.convert}." if record.texts else None
        yield codes.LABELS_MISSING.at(where, message, hint).graded(trainer or not record.texts)
    for key, length in lengths.items():
        if length not in (0, record.count):
            message = f"it has {plural(record.count, 'box')} but {plural(length, key + ' value')}"
            yield codes.RECORD_INVALID.at(where, f"{message}; the input pipeline fails")
    if trainer.trusts_declared_size and not (record.width and record.height):
        message = f"{trainer.name} cannot parse it without image/height and image/width"
        yield codes.RECORD_KEYS.at(where, message)
    if (most := trainer.max_coordinate) and most < record.highest <= _MOST_MENDED:
        message = f"a coordinate is {record.highest:g}; the Object Detection API stops above {most}"
        yield codes.BOX_CLIPPED.at(where, message, f"{job.convert} mends this.").graded(True)


def _frame_image_faults(record: DetectionRecord) -> Iterator[Finding]:
    ids = record.features.get("target/object_class_id", ())
    if record.count and not record.ids:
        message = "it has no target/object_class_id, so DALI gives its boxes no class"
        yield codes.RECORD_KEYS.at(record.place, message)
    elif ids and not isinstance(ids[0], float):
        message = f"target/object_class_id is {quoted(ids[0])}, not a float; DALI's reader crashes"
        yield codes.RECORD_KEYS.at(record.place, message)
