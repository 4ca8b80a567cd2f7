"""Reading LabelMe's files, one an image."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import google_crc32c
import msgspec
from msgspec import Struct

from labelmill.formats.background import has_background_class, note_backgrounds
from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.json_text import decode_json, lower_keys
from labelmill.formats.label_files import LabelFile, pair_labels, read_labels
from labelmill.formats.labelme.instances import as_instance, instance_separator
from labelmill.formats.labelme.shapes import add_shapes, declared_size, from_base64
from labelmill.formats.shapes import Drawn, Shape
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import ImageIndex, stored_index
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.matching import match_image
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_LABEL_BYTES
from labelmill.model.schema import ImageRef, Place, Sample, Size, Span
from labelmill.model.text import decode_text, peek_text
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image

_TELLING_KEY = re.compile(r'"(shapes"\s*:\s*\[|image(data|path)"\s*:)')
# How a source is read is chosen by this many of its files.
_SAMPLED_FILES = 100


class LabelMeUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    photographs: str
    """The scratch file that lists the images. It is read only to look up an imagePath."""
    has_background_class: bool
    separator: str | None
    """If labels end in the number of an instance, this stands before it."""


def detect(listing: Listing) -> Evidence:
    def is_labelme(entry: Entry) -> bool:
        return bool(_TELLING_KEY.search(peek_text(listing.head(entry))))

    folders = listing.with_suffix(".json").values()
    chosen = (entries for entries in folders if any(map(is_labelme, spread(entries, 8))))
    files = listing.concat(chosen)
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[LabelMeUnit]:
    photographs, where = listing.images.stored(context.scratch), listing.source.name
    sampled = list(listing.folder.each(partial(_shapes_of, listing), spread(files, _SAMPLED_FILES)))
    has_outlines = any(shape.item.mask for shapes in sampled for shape in shapes)
    is_class = has_background_class(has_outlines, where, context)
    separator = instance_separator(sampled, where, context)
    for labels in batches(pair_labels(listing, files, "labelme", context)):
        yield LabelMeUnit(listing.source, labels, photographs, is_class, separator)


def _shapes_of(listing: Listing, entry: Entry) -> list[Shape]:
    """A file's faults are passed over here, and reported when its turn comes."""
    try:
        fields = _fields(listing.folder.read_entry(entry, MAX_LABEL_BYTES), Place(entry.path), [])
        add_shapes(drawn := Drawn(), fields, Place(entry.path))
    except (BadInputError, PermissionError, FileNotFoundError):
        return []
    return drawn.shapes


def _fields(data: bytes, where: Place, findings: list[Finding]) -> dict[str, Any]:
    try:
        return lower_keys(decode_json(decode_text(data, where, findings), dict[str, Any]))
    except msgspec.ValidationError:
        return {}


def _is_png(path: str) -> bool:
    return path.lower().endswith(".png")


class _Reading:
    def __init__(self, unit: LabelMeUnit, context: ReadContext) -> None:
        self.unit, self.source, self.context, self.log = unit, unit.source, context, context.log
        self.unread, self.backgrounds = Counter[str](), 0

    def samples(self) -> Iterator[Sample]:
        for label, data in read_labels(self.source, self.unit.labels, self.context):
            where = self.source.place(label.entry.path)
            try:
                fields = _fields(data, where, self.log.findings)
                if isinstance(fields.get("shapes"), list):
                    yield from self._sample(fields, label, where)
                elif label.image.entries:
                    raise BadInputError('not a LabelMe file: it has no list of "shapes"')
                else:
                    self.log.findings.append(codes.OTHER_FILE.at(where, "not a LabelMe file"))
            except BadInputError as error:
                self.log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
        folder = self.source.place(f"{paths.folder_of(self.unit.labels[0].entry.path) or '.'}/")
        self.log.note_unread(folder, "shapes and flags", self.unread)
        note_backgrounds(self.backgrounds, folder, self.context)

    def _sample(self, fields: dict[str, Any], label: LabelFile, where: Place) -> Iterator[Sample]:
        drawn, size = Drawn(self.unit.has_background_class), declared_size(fields)
        faults = add_shapes(drawn, fields, where)
        if self.unit.separator is not None:
            drawn.shapes = [as_instance(shape, self.unit.separator) for shape in drawn.shapes]
        name = str(fields.get("imagepath") or "")
        match = self._match(name, label, where)
        is_found = len(match.entries) == 1
        if drawn.backgrounds and is_found and not all(size):
            size = self._upright_size(match.entries[0])
        objects = drawn.merged(size)
        self.unread += drawn.unread
        self.backgrounds += len(drawn.backgrounds)
        if faults and not objects:
            self.log.reject_image(codes.FILE_INVALID, faults)
            return
        self.log.reject_objects(faults)
        image = image_ref(self.source.images_root, match, *size) if is_found else None
        embedded = None
        if fields.get("imagedata"):
            try:
                embedded = self._embedded(fields["imagedata"], label, size)
            except BadInputError:
                if image is None:
                    raise
        # The embedded copy is re-encoded, so the file comes first, unless it may be a preview.
        if embedded and image and paths.is_image(name) and _is_png(image.path) != _is_png(name):
            image = None
        image, spare = (image, embedded) if image else (embedded, None)
        if image:
            regions = (
                drawn.regions(objects, size) if self.context.settings.facts.is_semantic else None
            )
            yield self.source.sample(
                image, objects, label.split, where, spare_image=spare, regions=regions
            )
        else:
            name = name or f"{paths.stem_of(label.entry.path)}.*"
            self.log.reject(unmatched(where, name, match, self._index.sought, len(objects)))

    def _match(self, name: str, label: LabelFile, where: Place) -> Match:
        """The image that imagePath names comes before the one that the file is named after."""
        namesakes, folder = label.image.entries, paths.folder_of(label.entry.path)
        stated = posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
        if not name or [entry.path for entry in namesakes] == [stated]:
            return label.image
        named = match_image(self._index, name, folder, label.split)
        if len(namesakes) != 1:
            return named if named.entries else label.image
        if len(named.entries) != 1 or self._are_same(named.entries[0], namesakes[0]):
            return label.image
        # A label file that was copied or renamed with its image still names the old one.
        is_stale = self._has_other_label(named.entries[0].path, label.entry.path)
        used = label.image if is_stale else named
        message = (
            f"imagePath finds {named.entries[0].path}, and the file's name finds "
            f"{namesakes[0].path}; {used.entries[0].path} is used"
        )
        hint = "If that is the wrong image, correct imagePath."
        self.log.findings.append(codes.FILENAME_MISMATCH.at(where, message, hint))
        return used

    def _are_same(self, one: Entry, other: Entry) -> bool:
        root = self.context.scratch.storage.root(self.source.images_root)
        return one == other or (
            one.size == other.size and root.read(one.path) == root.read(other.path)
        )

    def _has_other_label(self, image: str, label: str) -> bool:
        folders = {paths.folder_of(image), paths.folder_of(label)}
        others = {posixpath.join(folder, f"{paths.stem_of(image)}.json") for folder in folders}
        root = self.context.scratch.storage.root(self.source.root)
        return any(root.read_if_there(path) is not None for path in others - {label})

    def _upright_size(self, image: Entry) -> Size:
        """Early releases of LabelMe do not declare it."""
        root = self.context.scratch.storage.root(self.source.images_root)
        return inspect_image(root.read(image.path)).labelled_size(
            (0, 0), self.context.settings.exif
        )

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
