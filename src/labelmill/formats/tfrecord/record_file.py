"""The samples of one record file."""

from collections import Counter
from collections.abc import Iterator

import google_crc32c
import numpy as np
from msgspec import Struct, structs

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.image_index import ImageIndex, stored_index
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.matching import match_image
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.example import decode_example
from labelmill.formats.tfrecord.features import (
    CLASS_MASK,
    CLASS_MASK_FORMAT,
    DetectionRecord,
    LabelsMissingError,
)
from labelmill.formats.tfrecord.framing import HEADER_SIZE
from labelmill.formats.tfrecord.record_masks import decode_mask
from labelmill.formats.tfrecord.records import (
    HEAD_SIZE,
    Record,
    TornFileError,
    is_compressed,
    read_records,
)
from labelmill.model import codes
from labelmill.model.class_masks import regions_of
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.findings import Finding
from labelmill.model.keypoints import moved
from labelmill.model.limits import MAX_SIDE
from labelmill.model.schema import ImageRef, Object, Place, Sample, Size, Skeleton, Span, Split
from labelmill.model.trainer import RecordLayout
from labelmill.storage.folder import Entry
from labelmill.storage.images import IMAGE_SUFFIXES, decode_image, inspect_image
from labelmill.storage.roots import ZIP_PREFIX

# Coordinates are rounded to a thousandth of a pixel. In a frame this large, fractions lose nothing.
_FRACTION_SIDE = 1 << 30


class RecordUnit(Struct):
    source: Source
    entry: Entry
    split: Split | None
    names: dict[int, str]
    """The label map gives these class names, by id."""
    photographs: str
    """The scratch file that lists the images. It is read only for records without pixels."""


class RecordFile:
    def __init__(self, unit: RecordUnit, context: ReadContext) -> None:
        self.unit, self.context, self.log = unit, context, context.log
        self.folder = context.scratch.storage.root(unit.source.root)
        self.where = unit.source.place(unit.entry.path)
        self.is_compressed = self.is_read_to_end = False
        self._classes: set[tuple[str, int]] = set()
        self._told: set[object] = set()
        self._encoding_findings: list[Finding] = []

    def samples(self) -> Iterator[Sample]:
        unread = Counter[str]()
        for record in self.records():
            where, objects = Place(self.where.file, record.place), 0
            try:
                if record.payload is None:
                    message = "its checksum is wrong"
                    self.log.reject(codes.CORRUPT_RECORD.at(where, message, images=1))
                    continue
                parsed = self.parse(record.payload, where)
                objects = parsed.count
                is_read = self._reads_class_mask(parsed)
                of_mask = (CLASS_MASK, CLASS_MASK_FORMAT) if is_read else ()
                unread.update(key for key in parsed.unread if key not in of_mask)
                parsed.check_lengths()
                if sample := self._sample(record, parsed, where):
                    yield sample
            except BadInputError as error:
                is_unlabelled = isinstance(error, LabelsMissingError)
                kind = codes.LABELS_MISSING if is_unlabelled else codes.RECORD_INVALID
                self.log.reject(kind.at(where, str(error), images=1, objects=objects))
        self.log.classes += sorted(self._classes)
        self.log.findings += self._encoding_findings[:1]
        self.log.note_unread(self.where, "keys", unread)

    def parse(self, payload: bytes, where: Place) -> DetectionRecord:
        return DetectionRecord(decode_example(payload), where, self._encoding_findings)

    def records(self) -> Iterator[Record]:
        entry = self.unit.entry
        if not entry.size:
            self.log.findings.append(
                codes.FILE_SKIPPED.at(Place(self.where.file, "offset 0"), "the file is empty")
            )
            return
        try:
            head = self.folder.read(entry.path, 0, min(HEAD_SIZE, entry.size))
            self.is_compressed = is_compressed(head)
            yield from read_records(self.folder, entry, head)
            self.is_read_to_end = True
        except TornFileError as error:
            where = Place(self.where.file, error.record.place)
            self.log.reject(codes.CORRUPT_RECORD.at(where, str(error), images=1))
            # Nobody knows how many records are lost, so no share of the whole can cover them.
            if self.context.settings.max_errors.is_percent:
                hint = "Copy the file again, or give --max-errors a count to keep what can be read."
                message = f"nothing from offset {error.record.offset} on can be read"
                self.log.findings.append(codes.SOURCE_INVALID.at(self.where, message, hint))
        except (BadInputError, PermissionError) as error:
            self.log.findings.append(codes.SOURCE_INVALID.at(self.where, describe_error(error)))

    def _sample(self, record: Record, parsed: DetectionRecord, where: Place) -> Sample | None:
        image = self._embedded(record, parsed) if parsed.pixels else self._outside(parsed, where)
        if image is None:
            return None
        if parsed.pixels:
            image = self._measured(image, parsed, where)
        size = (image.width, image.height)
        is_relative = not all(size) and parsed.layout is not RecordLayout.FRAME_PATH
        frame = (_FRACTION_SIDE, _FRACTION_SIDE) if is_relative else size
        objects = parsed.objects(self._names(parsed, where), frame)
        if self.context.settings.reads_masks:
            objects = self.with_masks(objects, parsed, size, where)
        is_id = parsed.source_id.isdecimal() and len(parsed.source_id) < 10
        id = int(parsed.source_id) if is_id else None
        objects, regions = self._with_keypoints(objects, parsed, frame, where), None
        if is_relative:
            objects = list(map(_in_fractions, objects))
        if self._reads_class_mask(parsed):
            indices = np.asarray(decode_image(parsed.class_mask).getchannel(0))
            regions = regions_of(indices, lambda id: self.unit.names.get(id, str(id)))
            self._classes |= {
                (r.name, int(r.name)) for r in regions if r.name and not self.unit.names
            }
        return self.unit.source.sample(
            image,
            objects,
            self.unit.split,
            where,
            source_id=id,
            regions=regions,
            scales_to_image=not all(size),
            is_relative=is_relative,
        )

    def _reads_class_mask(self, parsed: DetectionRecord) -> bool:
        is_wanted = self.context.settings.reads_class_masks or self.context.labels_only
        return bool(parsed.class_mask and (is_wanted or not parsed.count))

    def _with_keypoints(
        self, objects: list[Object], parsed: DetectionRecord, size: Size, where: Place
    ) -> list[Object]:
        try:
            names, points = parsed.keypoints(size)
        except BadInputError as error:
            self.log.findings.append(codes.KEYPOINTS_INVALID.at(where, str(error)))
            return objects
        if not points:
            return objects
        for pair in {(item.name, Skeleton(names)) for item in objects} - self._told:
            self._told.add(pair)
            self.log.skeletons.append(pair)
        return [structs.replace(o, keypoints=p) for o, p in zip(objects, points, strict=True)]

    def _embedded(self, record: Record, parsed: DetectionRecord) -> ImageRef:
        pixels, scratch = parsed.pixels, self.context.scratch
        stamp = f"{google_crc32c.value(pixels):08x}"
        if self.is_compressed or self.unit.source.root.startswith(ZIP_PREFIX):
            # The writer cannot seek into a compressed file, and pixels must not be shuffled.
            span = Span(scratch.url, scratch.put_bytes(pixels), 0, len(pixels))
        else:
            assert record.payload is not None
            start = record.offset + HEADER_SIZE + _position(pixels, record.payload)
            span = Span(self.unit.source.root, self.unit.entry.path, start, start + len(pixels))
        name = parsed.name or parsed.source_id
        parts = paths.foreign_parts(name)
        # The folders of an absolute path belong to another machine.
        is_relative = "/".join(parts) == name and ":" not in name
        path = "/".join(parts if is_relative else parts[-1:]) or f"{stamp}-{len(pixels)}"
        if paths.suffix_of(path) not in IMAGE_SUFFIXES:
            path += ".png" if pixels.startswith(b"\x89PNG") else ".jpg"
        image = ImageRef(self.unit.source.root, path, size=len(pixels), stamp=stamp, span=span)
        return structs.replace(image, checksum=f"crc32c:{stamp}")

    def _outside(self, parsed: DetectionRecord, where: Place) -> ImageRef | None:
        name, match = parsed.name or parsed.source_id, Match([])
        if name:
            folder = paths.folder_of(self.unit.entry.path)
            match = match_image(self._index, name, folder, self.unit.split)
            if not match.entries and parsed.layout is RecordLayout.FRAME_PATH:
                match = match_image(self._index, name, folder, self.unit.split, stems=True)
        if len(match.entries) == 1:
            size = (parsed.width, parsed.height) if parsed.width and parsed.height else (0, 0)
            return image_ref(self.unit.source.images_root, match, *size)
        if self.context.labels_only and parsed.width and parsed.height:
            if max(parsed.width, parsed.height) > MAX_SIDE:
                declared = f"{parsed.width}x{parsed.height}"
                raise BadInputError(
                    f"it declares {declared}, and a side may be at most {MAX_SIDE:,}"
                )
            return ImageRef("", str(where), parsed.width, parsed.height)
        if match.entries or self.unit.source.images_root != self.unit.source.root:
            self.log.reject(unmatched(where, name, match, self._index.sought, parsed.count))
        else:
            message = f"the records hold no image data, and {name or 'it'} is not beside them"
            self.log.reject(codes.NO_IMAGE_DATA.at(where, message, images=1, objects=parsed.count))
        return None

    def _measured(self, image: ImageRef, parsed: DetectionRecord, where: Place) -> ImageRef:
        """Normalised boxes need the size of the frame that they were drawn in."""
        header = inspect_image(parsed.pixels)
        declared = (parsed.width, parsed.height)
        width, height = header.labelled_size(declared, self.context.settings.exif)
        if all(declared) and declared != (width, height):
            message = f"declared as {declared[0]}x{declared[1]}, but the image is {width}x{height}"
            self.log.findings.append(codes.SIZE_WRONG.at(where, message))
        return structs.replace(image, width=width, height=height)

    def _names(self, parsed: DetectionRecord, where: Place) -> list[str]:
        names, known = [], self.unit.names
        for n in range(parsed.count):
            text = parsed.texts[n] if parsed.texts else ""
            id = parsed.ids[n] if parsed.ids else None
            name = text or known.get(id or 0) or str(id)
            names.append(name)
            if id is None or known.get(id) == name or (name, id) in self._told:
                continue
            self._told.add((name, id))
            if name not in known.values():
                self._classes.add((name, id))
            if not text:
                message = f"class {id} has no text and is in no label map, so it is named {id}"
                self.log.findings.append(codes.CLASS_UNNAMED.at(where, message))
            elif id in known:
                message = f"id {id} is {known[id]!r} in the label map, but its text is {text!r}"
                self.log.findings.append(codes.LABEL_CONFLICT.at(where, message))
        return names

    def with_masks(
        self, objects: list[Object], parsed: DetectionRecord, size: Size, where: Place
    ) -> list[Object]:
        try:
            found = [decode_mask(value)[0] for value in parsed.mask_values(size)]
        except BadInputError as error:
            self.log.findings.append(codes.MASK_INVALID.at(where, str(error)))
            return objects
        pairs = zip(objects, found, strict=True)
        return [structs.replace(item, mask=mask) for item, mask in pairs] if found else objects

    @property
    def _index(self) -> ImageIndex:
        return stored_index(self.context.scratch, self.unit.photographs)


def _in_fractions(item: Object) -> Object:
    scale = 1 / _FRACTION_SIDE
    points = moved(item.keypoints, lambda x: x * scale, lambda y: y * scale)
    return structs.replace(item, box=item.box.scaled(scale, scale), keypoints=points)


def _position(pixels: bytes, payload: bytes) -> int:
    """Search for the image's first bytes, which is faster than searching for all of them."""
    place = payload.find(pixels[:32])
    return place if payload.startswith(pixels, place) else payload.find(pixels)
