"""Reading LabelMe's files, one an image."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import google_crc32c
import msgspec
from msgspec import Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.json_text import decode_json, lower_keys
from labelmill.formats.label_files import LabelFile, pair_labels, read_labels
from labelmill.formats.labelme.shapes import add_shape, from_base64
from labelmill.formats.shapes import Drawn
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import ImageIndex, stored_index
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import image_ref, unmatched
from labelmill.formats.sources.matching import match_image
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.schema import ImageRef, Place, Sample, Size, Span
from labelmill.model.text import decode_text, parse_number, peek_text
from labelmill.storage.folder import Entry

_TELLING_KEY = re.compile(r'"(shapes"\s*:\s*\[|image(data|path)"\s*:)')


class LabelMeUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    photographs: str
    """The scratch file that lists the images. It is read only to look up an imagePath."""


def detect(listing: Listing) -> Evidence:
    def is_labelme(entry: Entry) -> bool:
        return bool(_TELLING_KEY.search(peek_text(listing.head(entry))))

    folders = listing.with_suffix(".json").values()
    chosen = (entries for entries in folders if any(map(is_labelme, spread(entries, 8))))
    files = listing.concat(chosen)
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[LabelMeUnit]:
    photographs = listing.images.stored(context.scratch)
    for labels in batches(pair_labels(listing, files, "labelme", context)):
        yield LabelMeUnit(listing.source, labels, photographs)


class _Reading:
    def __init__(self, unit: LabelMeUnit, context: ReadContext) -> None:
        self.unit, self.source, self.context, self.log = unit, unit.source, context, context.log
        self.unread = Counter[str]()

    def samples(self) -> Iterator[Sample]:
        for label, data in read_labels(self.source, self.unit.labels, self.context):
            where = self.source.place(label.entry.path)
            try:
                fields: dict[str, Any] = {}
                with suppress(msgspec.ValidationError):
                    text = decode_text(data, where, self.log.findings)
                    fields = lower_keys(decode_json(text, dict[str, Any]))
                if isinstance(fields.get("shapes"), list):
                    yield from self._sample(fields, label, where)
                elif label.image.entries:
                    raise BadInputError('not a LabelMe file: it has no list of "shapes"')
                else:
                    self.log.findings.append(codes.OTHER_FILE.at(where, "not a LabelMe file"))
            except BadInputError as error:
                self.log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
        folder = paths.folder_of(self.unit.labels[0].entry.path)
        self.log.note_unread(self.source.place(f"{folder or '.'}/"), "shapes", self.unread)

    def _sample(self, fields: dict[str, Any], label: LabelFile, where: Place) -> Iterator[Sample]:
        sides = (parse_number(fields.get(key) or 0, key) for key in ("imagewidth", "imageheight"))
        width, height = (int(min(max(side, 0), 1e9)) for side in sides)
        drawn, faults = Drawn(), []
        for number, shape in enumerate(fields["shapes"], 1):
            try:
                add_shape(drawn, shape, (width, height), f"shape {number}")
            except BadInputError as error:
                faults.append((where.of_object(f"shape {number}"), str(error)))
        objects = drawn.merged((width, height))
        self.unread += drawn.unread
        if faults and not objects:
            self.log.reject_image(codes.FILE_INVALID, faults)
            return
        self.log.reject_objects(faults)
        match, name = label.image, str(fields.get("imagepath") or "")
        if name and len(match.entries) != 1:
            named = match_image(self._index, name, paths.folder_of(label.entry.path), label.split)
            match = named if named.entries else match
        is_found = len(match.entries) == 1
        image = image_ref(self.source.images_root, match, width, height) if is_found else None
        embedded = None
        if fields.get("imagedata"):
            try:
                embedded = self._embedded(fields["imagedata"], label, (width, height))
            except BadInputError:
                if image is None:
                    raise
        # The embedded copy is re-encoded, so the file comes first.
        image, spare = (image, embedded) if image else (embedded, None)
        if image:
            yield self.source.sample(image, objects, label.split, where, spare_image=spare)
        else:
            name = name or f"{paths.stem_of(label.entry.path)}.*"
            self.log.reject(unmatched(where, name, match, self._index.sought, len(objects)))

    def _embedded(self, text: object, label: LabelFile, size: Size) -> ImageRef:
        data = from_base64(text, "imageData")
        scratch, stamp = self.context.scratch, f"{google_crc32c.value(data):08x}"
        suffix = "png" if data.startswith(b"\x89PNG") else "jpg"
        path = f"{paths.without_suffix(label.entry.path)}.{suffix}"
        span = Span(scratch.url, scratch.put_bytes(data), 0, len(data))
        return ImageRef(self.source.root, path, *size, len(data), stamp, span, 0, f"crc32c:{stamp}")

    @property
    def _index(self) -> ImageIndex:
        return stored_index(self.context.scratch, self.unit.photographs)


READER = Reader(
    detect,
    divide,
    LabelMeUnit,
    lambda unit, context: _Reading(unit, context).samples(),
    has_label_files=True,
)
