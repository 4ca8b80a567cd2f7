"""Reading Parquet shards in the layout that Transformers' detection scripts take.

A row has an `image` with its bytes, and `objects` with the lists `bbox` and `category`.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import google_crc32c
import msgspec
import pyarrow as pa
from msgspec import Struct
from pyarrow import parquet

from labelmill.formats.base import Evidence, ReadContext, Reader, spread
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.keypoints import from_slots, numbered
from labelmill.model.read_log import Detected
from labelmill.model.schema import Box, ImageRef, Object, Place, Sample, Skeleton, Span, Split
from labelmill.model.text import clean_name, list_briefly
from labelmill.storage.folder import Folder
from labelmill.storage.roots import ZIP_PREFIX

_ROWS_AT_ONCE = 16
_SHARD_ENDING = re.compile(r"(-\d+-of-\d+.*)?\.parquet$", re.I)
_UNREADABLE = (pa.ArrowException, OSError, BadInputError)


class ParquetUnit(Struct):
    source: Source
    path: str
    split: Split | None


class _Image(Struct):
    bytes: bytes
    path: str | None = None


class _Objects(Struct):
    bbox: list[tuple[float, float, float, float]]
    category: list[int | str]
    id: list[int | str | None] = []
    area: list[float | None] = []
    is_crowd: list[bool] = []
    segmentation: list[Any] = []
    keypoints: list[list[float]] = []


class _Row(Struct):
    image: _Image
    objects: _Objects
    image_id: int | str | None = None
    width: int = 0
    height: int = 0


def detect(listing: Listing) -> Evidence:
    def has_layout(path: str) -> bool:
        with suppress(*_UNREADABLE):
            return {"image", "objects"} <= set(_schema(listing.folder, path).names)
        return False

    # A damaged shard among sound ones is taken, so that it gets reported.
    files = listing.concat(
        files
        for files in listing.with_suffix(".parquet").values()
        if any(has_layout(entry.path) for entry in spread(files, 8))
    )
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[ParquetUnit]:
    source = listing.source
    units = [ParquetUnit(source, path, _split_of(path) or source.split) for path in files.paths()]
    told_by = "file and folder names" if any(unit.split for unit in units) else "none"
    shards = list_briefly(files.paths())
    context.log.detected.append(Detected(source.name, "parquet", shards, "in the rows", told_by))
    return iter(units)


def read(unit: ParquetUnit, context: ReadContext) -> Iterator[Sample]:
    where, log = unit.source.place(unit.path), context.log
    try:
        with _open(context.scratch.storage.root(unit.source.root), unit.path) as file:
            shard = parquet.ParquetFile(file)
            names = _class_names(shard.schema_arrow)
            log.classes += [(name, id) for id, name in enumerate(names, 1)]
            batches = shard.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            skeletons, unread = set[tuple[str, Skeleton]](), Counter[str]()
            for number, fields in enumerate(row for batch in batches for row in batch.to_pylist()):
                place = Place(where.file, f"row {number + 1}")
                try:
                    row = _parse(fields)
                    objects = list(_objects(row, names, context))
                except (BadInputError, msgspec.ValidationError) as error:
                    log.reject(codes.FILE_INVALID.at(place, str(error), images=1))
                    continue
                unread.update(fields.keys() - {*_Row.__struct_fields__})
                unread.update(fields["objects"].keys() - {*_Objects.__struct_fields__})
                if any(isinstance(each, list | dict) for each in row.objects.segmentation):
                    unread["segmentation"] += 1
                for item, slots in zip(objects, row.objects.keypoints, strict=False):
                    skeletons.add((item.name, Skeleton(numbered(len(slots) // 3))))
                id = row.image_id if isinstance(row.image_id, int) else None
                image = _image(row, unit.source, context)
                yield unit.source.sample(image, objects, unit.split, place, source_id=id)
            log.skeletons += sorted(skeletons)
            log.note_unread(where, "columns", unread)
    except _UNREADABLE as error:
        hint = "Copy or export the file again."
        log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error), hint))


def _open(folder: Folder, path: str) -> IO[bytes]:
    """Parquet is read from its end, and a member of a zip cannot be sought in."""
    return io.BytesIO(folder.read(path)) if folder.url.startswith(ZIP_PREFIX) else folder.open(path)


def _schema(folder: Folder, path: str) -> Any:
    with _open(folder, path) as file:
        return parquet.read_schema(file)


def _split_of(path: str) -> Split | None:
    name = _SHARD_ENDING.sub("", paths.name_of(path))
    return paths.settled(paths.split_in_name(name) or paths.split_of_folder(paths.folder_of(path)))


def _class_names(schema: Any) -> list[str]:
    """`datasets` stores the names of a ClassLabel in the schema. Without them, there are none."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        objects = json.loads(schema.metadata[b"huggingface"])["info"]["features"]["objects"]
        category = objects.get("feature", objects)["category"]
        return [clean_name(name) for name in category.get("feature", category)["names"]]
    return []


def _parse(fields: dict[str, Any]) -> _Row:
    if isinstance(listed := fields.get("objects"), list):
        keys = listed[0] if listed and isinstance(listed[0], dict) else ("bbox", "category")
        if all(isinstance(each, dict) for each in listed):
            fields["objects"] = {key: [each[key] for each in listed] for key in keys}
    row = msgspec.convert(fields, _Row, strict=False)
    count = len(row.objects.bbox)
    for name, values in msgspec.structs.asdict(row.objects).items():
        if len(values) != count and (values or name == "category"):
            raise BadInputError(f"it has {count} values of bbox, and {len(values)} of {name}")
    return row


def _objects(row: _Row, names: list[str], context: ReadContext) -> Iterator[Object]:
    columns, settings = row.objects, context.settings
    for index, (x, y, third, fourth) in enumerate(columns.bbox):
        corner = (third, fourth) if settings.boxes == "xyxy" else (x + third, y + fourth)
        counts = columns.segmentation[index] if columns.segmentation else None
        mask = None
        if settings.reads_masks and isinstance(counts, str):
            mask = masks.from_counts(counts.encode(), row.width, row.height)
        id = columns.id[index] if columns.id else None
        yield Object(
            _class_name(columns.category[index], names),
            # float32 is good to a thousandth of a pixel.
            Box(*(round(edge, 3) for edge in (x, y, *corner))),
            mask,
            crowd=bool(columns.is_crowd and columns.is_crowd[index]),
            area=columns.area[index] if columns.area else None,
            place=f"object {index + 1}",
            id=id if isinstance(id, int) else None,
            keypoints=from_slots(columns.keypoints[index], ()) if columns.keypoints else (),
        )


def _class_name(category: int | str, names: list[str]) -> str:
    if isinstance(category, str) or not names:
        return clean_name(str(category))
    if not 0 <= category < len(names):
        raise BadInputError(f"it has the category {category}, and there are {len(names)} names")
    return names[category]


def _image(row: _Row, source: Source, context: ReadContext) -> ImageRef:
    """A page of Parquet may be compressed, so later steps get the bytes from a scratch file."""
    data, scratch = row.image.bytes, context.scratch
    stamp = f"{google_crc32c.value(data):08x}"
    span = Span(scratch.url, scratch.put_bytes(data), 0, len(data))
    parts = paths.foreign_parts(row.image.path or "")
    # The folders of an absolute path belong to another machine.
    is_relative = "/".join(parts) == row.image.path
    path = "/".join(parts if is_relative else parts[-1:]) or f"{stamp}-{len(data)}"
    if not paths.is_image(path):
        path += ".png" if data.startswith(b"\x89PNG") else ".jpg"
    size = row.width, row.height
    return ImageRef(source.root, path, *size, len(data), stamp, span, checksum=f"crc32c:{stamp}")


READER = Reader(detect, divide, ParquetUnit, read)
