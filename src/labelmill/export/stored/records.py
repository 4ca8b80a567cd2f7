"""Records of any layout: an export's, which its index locates, and other people's."""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelmill.export.manifest import Manifest
from labelmill.export.stored.base import (
    Export,
    ExportedImages,
    Index,
    IndexEntry,
    LabelledImage,
    StoredImages,
    read_verified,
    size_of,
)
from labelmill.formats.tfrecord.example import decode_example
from labelmill.formats.tfrecord.features import DetectionRecord
from labelmill.formats.tfrecord.framing import unframed
from labelmill.formats.tfrecord.record_masks import decode_mask
from labelmill.formats.tfrecord.records import (
    HEAD_SIZE,
    Record,
    TornFileError,
    is_compressed,
    read_records,
    record_spans,
)
from labelmill.model.errors import BadInputError, LabelmillError
from labelmill.model.schema import NOWHERE, Object, Size
from labelmill.model.trainer import RecordLayout
from labelmill.rules.spec_text import parse_tree
from labelmill.samples.rgb import decode_rgb
from labelmill.storage.folder import Entry, Folder, is_inside
from labelmill.storage.images import decode_image, inspect_image, turn_upright
from labelmill.storage.roots import ZIP_PREFIX, Storage
from labelmill.trainers.base import find_trainer

# A label map is believed if this many records agree with it.
_RECORDS_COMPARED = 20


class ImageFolder(NamedTuple):
    """Where the images are that records only name."""

    url: str
    suffix: str = ""
    """It completes the names in frame/* records."""

    def read(self, name: str, storage: Storage) -> bytes:
        path = name + self.suffix
        if not is_inside(path):
            raise BadInputError(f"it names its image as {path!r}; convert it with --images")
        if (data := storage.folder(self.url).read_if_there(path)) is None:
            raise BadInputError(
                f"its image {path} is not in {self.url}; give the images' folder as images="
            )
        return data


def image_folder(home: Folder, manifest: Manifest, given: str | None) -> ImageFolder | None:
    """Read the images' folder from the export's spec, unless it is given."""
    layout = find_trainer(manifest.settings["trainer"]).facts.layout
    if layout is not RecordLayout.FRAME_PATH or not manifest.spec:
        return None
    tree = parse_tree((home.read_if_there(manifest.spec) or b"").decode())
    url, extension = given or tree.text("image_directory_path"), tree.text("image_extension")
    return ImageFolder(url, f".{extension}") if url and extension else None


class ExportedRecords(ExportedImages):
    def __init__(self, export: Export, split: str, images: ImageFolder | None) -> None:
        super().__init__(export)
        self._shards, self._index = export.load_index(split, keeps_fragments=False)
        self._images, self._names = images, self.classes

    def __len__(self) -> int:
        return len(self._index)

    def place(self, position: int) -> str:
        entry = self._index[position]
        return _place(f"{self.export.url}/{self._shards[entry.shard]}", entry)

    def read(self, position: int, masks: bool) -> LabelledImage:
        entry, folder = self._index[position], self.export.folder
        record = _parse(unframed(folder.read(self._shards[entry.shard], entry.start, entry.end)))
        if record.source_id not in ("", str(entry.image_id)):
            raise BadInputError("it holds another image than the index says; open the export again")
        data = record.pixels or (entry.files and read_verified(folder, entry.files[0]))
        pixels = decode_rgb(data or _named_image(record, self._images, self.export.storage))
        names = [self._names[id] for id in record.ids] or record.texts
        _, objects = _objects(record, names, size_of(pixels), masks)
        image = self.labelled(pixels, entry.name, entry.image_id or 0, objects)
        image.class_mask = _class_mask(record) if masks else None
        return image


class RecordSource(NamedTuple):
    """One of somebody's record files."""

    root: str
    entry: Entry
    names: dict[int, str]
    """Its label map, if it has one."""
    images: ImageFolder | None = None

    @property
    def url(self) -> str:
        return f"{self.root.removeprefix(ZIP_PREFIX)}/{self.entry.path}"


class ForeignRecords(StoredImages):
    """A compressed or zipped file allows no seeking, so its records go into a temporary file."""

    def __init__(
        self, storage: Storage, files: Sequence[RecordSource], every: Sequence[RecordSource]
    ) -> None:
        """`every` has the files of all splits, so that the splits agree on their classes."""
        self._storage, self._files, self._every = storage, files, every
        each = storage.root(files[0].root).each
        heads = enumerate(each(self._head, files))
        is_zip = files[0].root.startswith(ZIP_PREFIX)
        self._packed = {shard for shard, head in heads if is_zip or is_compressed(head)}
        self._expanded, spans = self._expand()
        plain = [shard for shard in range(len(files)) if shard not in self._packed]
        spans |= zip(plain, each(self._walk, plain), strict=True)
        self._index = Index(entry for shard in sorted(spans) for entry in spans[shard])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_expanded": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._expanded, _ = self._expand()

    def __len__(self) -> int:
        return len(self._index)

    def place(self, position: int) -> str:
        entry = self._index[position]
        url = self._files[entry.shard].url
        return (
            f"{url}, record {entry.number}" if entry.shard in self._packed else _place(url, entry)
        )

    @cached_property
    def classes(self) -> dict[int, str]:
        """Take the label map if the first records agree with it, and else read all records."""
        mapped = {id: name for file in self._every for id, name in file.names.items()}
        found, unnumbered, agrees = dict[int, str](), set[str](), bool(mapped)
        records = (record for file in self._every for record in self._sound_records(file))
        for count, record in enumerate(records, 1):
            texts = record.texts or [""] * len(record.ids)
            for id, text in zip(record.ids, texts, strict=False):
                found[id] = text or mapped.get(id, str(id))
                agrees = agrees and found[id] == mapped.get(id)
            if not record.ids:
                unnumbered.update(texts)
                agrees = agrees and unnumbered.issubset(mapped.values())
            if agrees and count == _RECORDS_COMPARED:
                break
        if not agrees:
            new = sorted(unnumbered - set(found.values()))
            mapped = found | dict(enumerate(new, max(found, default=0) + 1))
        return dict(sorted(mapped.items()))

    def read(self, position: int, masks: bool) -> LabelledImage:
        entry = self._index[position]
        file = self._files[entry.shard]
        if entry.shard in self._packed:
            record = _parse(self._expanded[entry.start : entry.end])
        else:
            folder = self._storage.root(file.root)
            record = _parse(unframed(folder.read(file.entry.path, entry.start, entry.end)))
        data = record.pixels or _named_image(record, file.images, self._storage)
        pixels = _as_labelled(data, (record.width, record.height))
        labels = record.ids or [self._id_of(text) for text in record.texts]
        texts = record.texts or [""] * len(labels)
        names = [
            text or file.names.get(id, str(id)) for text, id in zip(texts, labels, strict=True)
        ]
        keypoints, objects = _objects(record, names, size_of(pixels), masks)
        is_numbered = record.source_id.isdecimal() and len(record.source_id) < 19
        return LabelledImage(
            pixels=pixels,
            name=record.name or record.source_id,
            image_id=int(record.source_id) if is_numbered else position + 1,
            objects=objects,
            labels=labels,
            has_masks="image/object/mask" in record.features,
            keypoints=keypoints,
            class_mask=_class_mask(record) if masks else None,
        )

    def _id_of(self, text: str) -> int:
        if (id := next((id for id, name in self.classes.items() if name == text), None)) is None:
            raise BadInputError(f"its class {text!r} has no id; add it to the label map")
        return id

    def _head(self, file: RecordSource) -> bytes:
        size = min(HEAD_SIZE, file.entry.size)
        return self._storage.root(file.root).read(file.entry.path, 0, size)

    def _walk(self, shard: int) -> list[IndexEntry]:
        file = self._files[shard]
        spans = record_spans(self._storage.root(file.root), file.entry)
        try:
            return [IndexEntry(shard, number, *span) for number, span in enumerate(spans, 1)]
        except TornFileError as error:
            raise _damage(file, error.record, str(error)) from None

    def _records(self, file: RecordSource) -> Iterator[Record]:
        try:
            yield from read_records(self._storage.root(file.root), file.entry, self._head(file))
        except TornFileError as error:
            raise _damage(file, error.record, str(error)) from None

    def _sound_records(self, file: RecordSource) -> Iterator[DetectionRecord]:
        """A damaged record is reported when it is asked for."""
        for record in self._records(file):
            try:
                yield _parse(record.payload)
            except BadInputError:
                continue

    def _expand(self) -> tuple[Any, dict[int, list[IndexEntry]]]:
        """Copy the payloads of the packed files. The copy goes when its last user ends."""
        spans: dict[int, list[IndexEntry]] = {shard: [] for shard in sorted(self._packed)}
        if not spans:
            return b"", spans
        with tempfile.TemporaryFile(prefix="labelmill-") as copy:
            for shard, entries in spans.items():
                for record in self._records(self._files[shard]):
                    if record.payload is None:
                        raise _damage(self._files[shard], record, "its checksum is wrong")
                    start = copy.tell()
                    copy.write(record.payload)
                    entries.append(IndexEntry(shard, record.number, start, copy.tell()))
            copy.flush()
            if not copy.tell():
                return b"", spans
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ), spans


def _damage(file: RecordSource, record: Record, fault: str) -> LabelmillError:
    other = ", or give the folder that holds an export's manifest" if record.number == 1 else ""
    return LabelmillError(f"{file.url}, {record.place}: {fault}; copy the file again{other}")


def _place(url: str, entry: IndexEntry) -> str:
    return f"{url}, {Record(entry.number, entry.start, None).place}"


def _parse(payload: bytes | None) -> DetectionRecord:
    if payload is None:
        raise BadInputError("its checksum is wrong, so the file is damaged or has been replaced")
    record = DetectionRecord(decode_example(payload), NOWHERE, [])
    record.check_lengths()
    return record


def _named_image(record: DetectionRecord, images: ImageFolder | None, storage: Storage) -> bytes:
    if images is None:
        raise BadInputError("it holds no image; give the images' folder as images=")
    return images.read(record.name, storage)


def _as_labelled(data: bytes, declared: Size) -> NDArray[np.uint8]:
    """Turn the image as `convert` would."""
    header, pixels = inspect_image(data), decode_rgb(data)
    if not header.is_labelled_upright(declared, "auto"):
        return pixels
    return np.array(turn_upright(Image.fromarray(pixels), header.orientation))


def _objects(
    record: DetectionRecord, names: Sequence[str], size: Size, masks: bool
) -> tuple[tuple[str, ...], list[Object]]:
    """Return the names of the keypoint slots, and the objects."""
    objects, (slots, points) = record.objects(names, size), record.keypoints(size)
    for number, value in enumerate(record.mask_values(size) if masks else ()):
        objects[number] = objects[number].replace(
            mask=decode_mask(value)[0], area=objects[number].area
        )
    for number, own in enumerate(points):
        objects[number] = objects[number].replace(keypoints=own)
    return slots, objects


def _class_mask(record: DetectionRecord) -> NDArray[Any] | None:
    return np.array(decode_image(record.class_mask).getchannel(0)) if record.class_mask else None
