"""Reading Parquet shards in Hugging Face's layouts for detection."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import google_crc32c
import msgspec
from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, spread
from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.formats.parquet.box_forms import FORMS, BoxSurvey, SampledBox, choose_form
from labelmill.formats.parquet.card import Card
from labelmill.formats.parquet.layout import Layout, Row, layout_of
from labelmill.formats.parquet.shards import UNREADABLE, open_shard, rows_of
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import stored_index
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import image_ref, unmatched
from labelmill.formats.sources.matching import match_image
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model import codes, masks
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.keypoints import numbered
from labelmill.model.limits import MAX_CONFIG_BYTES, MAX_IMAGE_BYTES
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import ImageRef, Object, Place, Sample, Size, Skeleton, Span, Split
from labelmill.model.text import clean_name, list_briefly, quoted
from labelmill.storage.file_kinds import LFS_POINTER
from labelmill.storage.images import inspect_image

_SHARD_ENDING = re.compile(r"(-\d+-of-\d+.*)?\.parquet$", re.I)
# Fewer rows are sampled where only the images tell their sizes.
_SHARDS_SAMPLED, _ROWS_SAMPLED, _IMAGES_SAMPLED = 16, 2000, 320
_COLUMNS_HINT = "A shard needs an image or file_name column, and objects with bbox and category."


class ParquetUnit(Struct):
    source: Source
    path: str
    split: Split | None
    form: str
    names: dict[int, str]
    """They name the class numbers if the shard's schema does not."""
    photographs: str
    """The scratch file that lists them, for rows that only name their image."""


class _Survey(Struct):
    boxes: BoxSurvey
    class_column: str = ""
    """The column of class numbers that a schema does not name."""
    class_numbers: set[int] = set()
    image_folders: set[str] = set()


def detect(listing: Listing) -> Evidence:
    def has_layout(path: str) -> bool:
        with suppress(*UNREADABLE), open_shard(listing.folder, path) as shard:
            return bool(layout_of(shard.schema_arrow))
        return False

    folders = listing.with_suffix(".parquet").values()
    # A damaged shard among sound ones is taken, so that it gets reported.
    files = listing.concat(
        files
        for files in folders
        if any(
            listing.head(entry).startswith(LFS_POINTER) or has_layout(entry.path)
            for entry in spread(files, 8)
        )
    )
    if folders and not files and not listing.images.photographs:
        files = listing.concat(folders)
    return Evidence(files, bool(files))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[ParquetUnit]:
    source, (home, card) = listing.source, _nearest_card(listing, files[0].path)
    survey = _survey(listing, files, context)
    survey.boxes.stated = survey.boxes.stated or "y-first" * card.puts_y_first
    if not (form := choose_form(survey.boxes, source.name, context)):
        return
    names = _class_names(survey, card, source, context) if survey.class_column else {}
    photographs = listing.images.stored(context.scratch)
    splits = [_split_of(path, card.split_of(path.removeprefix(home))) for path in files.paths()]
    listing.listed_folders |= survey.image_folders
    images = paths.describe_folders(survey.image_folders) if survey.image_folders else "in the rows"
    told_by = "file and folder names" if any(splits) else "none"
    shards = list_briefly(files.paths())
    context.log.detected.append(Detected(source.name, "parquet", shards, images, told_by))
    for path, split in zip(files.paths(), splits, strict=True):
        split = split or source.split
        yield ParquetUnit(source, path, split, form, names, photographs)


def read(unit: ParquetUnit, context: ReadContext) -> Iterator[Sample]:
    where, hint = unit.source.place(unit.path), "Download or export the file again."
    try:
        with open_shard(context.scratch.storage.root(unit.source.root), unit.path) as shard:
            try:
                layout = layout_of(shard.schema_arrow)
            except BadInputError:
                hint = _COLUMNS_HINT
                raise
            yield from _Shard(unit, layout, context).samples(rows_of(shard, layout.columns))
            unread = dict.fromkeys(layout.unread, shard.metadata.num_rows)
            context.log.note_unread(where, "columns", Counter(unread))
    except UNREADABLE as error:
        context.log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error), hint))


def _nearest_card(listing: Listing, path: str) -> tuple[str, Card]:
    """The README.md nearest above this shard, and its folder with a last slash."""
    homes = {entry.path[: -len("README.md")]: entry for entry in listing.named("README.md")}
    for home in sorted(filter(path.startswith, homes), reverse=True):
        with suppress(BadInputError, OSError):
            return home, Card(listing.text(homes[home], MAX_CONFIG_BYTES))
    return "", Card("")


def _split_of(path: str, in_card: str) -> Split | None:
    name = _SHARD_ENDING.sub("", paths.name_of(path))
    # The Hub converts the start of a large split into a folder such as partial-train.
    folder = paths.folder_of(path).replace("partial-", "")
    named = paths.split_in_name(in_card) or paths.split_in_name(name)
    return paths.settled(named or paths.split_of_folder(folder))


def _class_names(
    survey: _Survey, card: Card, source: Source, context: ReadContext
) -> dict[int, str]:
    if names := card.class_names(survey.class_column):
        return names
    if given := context.settings.label_map:
        ids = read_label_map(given, context.scratch.storage, [])
        # A label map counts from 1, and a ClassLabel from 0.
        are_ids = survey.class_numbers <= set(ids.values())
        if are_ids and survey.class_numbers - set(range(len(ids))):
            return {id: name for name, id in ids.items()}
        return dict(enumerate(sorted(ids, key=ids.__getitem__)))
    message = f"no schema or README.md names the classes in {survey.class_column}"
    context.log.findings.append(codes.CLASS_UNNAMED.at(source.name, message))
    return {}


def _survey(listing: Listing, files: Files, context: ReadContext) -> _Survey:
    """Look at the first labelled rows of some shards. `read` reports their faults."""
    survey, sampled = _Survey(BoxSurvey()), spread(files, _SHARDS_SAMPLED)
    for path in (entry.path for entry in sampled):
        with suppress(*UNREADABLE), open_shard(listing.folder, path) as shard:
            layout = layout_of(shard.schema_arrow)
            survey.boxes.stated, survey.boxes.is_ours = layout.stated_form, layout.is_ours
            if not (layout.names or layout.has_class_text):
                survey.class_column = layout.of_object["category"]
            has_sizes = {"width", "height"} <= layout.of_image.keys()
            rows = rows_of(shard, layout.label_columns if has_sizes else layout.columns)
            most = (_ROWS_SAMPLED if has_sizes else _IMAGES_SAMPLED) // len(sampled)
            for number, row, objects in islice(_labelled(rows, layout), most):
                size = _sampled_size(row, layout, path, listing, survey, context)
                for fields in objects:
                    _note_object(fields, size, f"{path}, row {number}", survey)
    return survey


def _labelled(rows: Iterator[Row], layout: Layout) -> Iterator[tuple[int, Row, list[Row]]]:
    for number, row in enumerate(rows, 1):
        with suppress(BadInputError):
            if objects := layout.objects_of(row):
                yield number, row, objects


def _sampled_size(
    row: Row, layout: Layout, path: str, listing: Listing, survey: _Survey, context: ReadContext
) -> Size:
    (data, name), size = layout.image_of(row), layout.size_of(row)
    with suppress(BadInputError, OSError):
        if name and not (data or (layout.image and all(size))):
            for entry in match_image(listing.images, name, paths.folder_of(path), None).entries[:1]:
                survey.image_folders.add(paths.folder_of(entry.path))
                folder = context.scratch.storage.root(listing.source.images_root)
                data = None if all(size) else folder.read_entry(entry, MAX_IMAGE_BYTES)
        if data and not all(size):
            return inspect_image(data).labelled_size(size, context.settings.exif)
    return size


def _note_object(fields: Row, size: Size, where: str, survey: _Survey) -> None:
    if isinstance(fields["category"], int):
        survey.class_numbers.add(fields["category"])
    with suppress(BadInputError):
        numbers = _box_numbers(fields["bbox"])
        if item := _as_coco(fields, "object", size, Place(), ReadLog()):
            outline = masks.bounds(item.mask) if item.mask else None
            survey.boxes.boxes.append(SampledBox(numbers, size, item.area, outline, where))


def _box_numbers(bbox: object) -> tuple[float, float, float, float]:
    with suppress(msgspec.ValidationError):
        numbers = msgspec.convert(bbox, tuple[float, float, float, float], strict=False)
        if math.isfinite(sum(numbers)):
            return numbers
    raise BadInputError(f"bbox is {quoted(bbox)}, not four numbers")


def _as_coco(fields: Row, name: str, size: Size, where: Place, log: ReadLog) -> Object | None:
    """Parse the fields as a COCO annotation whose bbox holds corners."""
    fields = fields | {"category_id": 0}
    del fields["category"]
    shape = fields.get("segmentation")
    if isinstance(shape, str) and shape:
        shape = {"counts": shape, "size": size[::-1]}
    if isinstance(shape, dict) and isinstance(counts := shape.get("counts"), bytes):
        shape = shape | {"counts": counts.decode(errors="replace")}
    text = msgspec.json.encode(fields | {"segmentation": shape})
    return parse_object(text, {0: name}, where, log, Reading(boxes="xyxy"))


class _Shard:
    def __init__(self, unit: ParquetUnit, layout: Layout, context: ReadContext) -> None:
        self._unit, self._layout, self._context = unit, layout, context
        named = dict(enumerate(layout.names)) or unit.names
        self._names = {} if layout.has_class_text else named
        self._skeletons: set[tuple[str, Skeleton]] = set()

    def samples(self, rows: Iterator[Row]) -> Iterator[Sample]:
        log, first = self._context.log, min(self._names, default=1)
        log.classes += [(name, number + (first < 1)) for number, name in self._names.items()]
        samples = filter(None, (self._sample(row, number) for number, row in enumerate(rows, 1)))
        yield from _joined(samples) if self._layout.has_row_per_object else samples
        log.skeletons += sorted(self._skeletons)

    def _sample(self, row: Row, number: int) -> Sample | None:
        layout, source, log = self._layout, self._unit.source, self._context.log
        where, size = source.place(self._unit.path, f"row {number}"), layout.size_of(row)
        try:
            if (listed := layout.objects_of(row)) is None:
                log.reject(codes.IMAGE_UNLABELLED.at(where, "its boxes are null", images=1))
                return None
            parsed = [self._object(each, n, size, where) for n, each in enumerate(listed, 1)]
            objects = list(filter(None, parsed))
            if not (image := self._image(row, where, len(objects))):
                return None
        except BadInputError as error:
            log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
            return None
        id, named = layout.value(row, "image_id"), str(layout.value(row, "split"))
        split = self._unit.split
        if not split and not image.span:
            split = paths.settled(paths.split_of_folder(paths.folder_of(image.path)))
        # The Hub calls a dataset's only split train, whatever its own column says.
        if split in (None, "train"):
            split = paths.settled(paths.split_named(named)) or split
        id = id if isinstance(id, int) else None
        return source.sample(image, objects, split, where, source_id=id)

    def _object(self, fields: Row, number: int, size: Size, where: Place) -> Object | None:
        """Raises BadInputError if it has no usable box or class, which rejects its image."""
        box = FORMS[self._unit.form](*_box_numbers(fields["bbox"]))
        # float32 is good to a thousandth of a pixel. Fractions need more digits.
        digits = 3 if max(box.xmax, box.ymax) > 2 else 7
        fields["bbox"] = [round(edge, digits) for edge in structs.astuple(box)]
        if not self._context.settings.reads_masks:
            fields.pop("segmentation", None)
        name = self._class_name(fields["category"])
        if not (item := _as_coco(fields, name, size, where, self._context.log)):
            return None
        if item.keypoints:
            slots = fields["keypoints"]
            count = len(slots) if isinstance(slots[0], list) else len(slots) // 3
            self._skeletons.add((name, Skeleton(numbered(count))))
        return item.replace(place=f"object {number}")

    def _class_name(self, category: object) -> str:
        if isinstance(category, str) and (name := clean_name(category)):
            return name
        if not isinstance(category, int | float) or category % 1 or category < 0:
            raise BadInputError(f"an object has the class {quoted(category)}")
        if self._names and category not in self._names:
            count = len(self._names)
            raise BadInputError(f"an object has the class {category}, and there are {count} names")
        return self._names.get(int(category), str(int(category)))

    def _image(self, row: Row, where: Place, objects: int) -> ImageRef | None:
        (data, name), size = self._layout.image_of(row), self._layout.size_of(row)
        if data:
            return self._copied(data, name, size)
        if not name:
            raise BadInputError("it has neither an image's bytes nor its path")
        unit, index = self._unit, stored_index(self._context.scratch, self._unit.photographs)
        match = match_image(index, name, paths.folder_of(unit.path), unit.split)
        if len(match.entries) == 1:
            return image_ref(unit.source.images_root, match, *size)
        self._context.log.reject(unmatched(where, name, match, index.sought, objects))
        return None

    def _copied(self, data: bytes, name: str, size: Size) -> ImageRef:
        """A page of Parquet may be compressed, so later steps get the bytes from a scratch file."""
        scratch, stamp = self._context.scratch, f"{google_crc32c.value(data):08x}"
        span = Span(scratch.url, scratch.put_bytes(data), 0, len(data))
        parts = paths.foreign_parts(name)
        # The folders of an absolute path belong to another machine.
        is_relative = "/".join(parts) == name and ":" not in name
        path = "/".join(parts if is_relative else parts[-1:]) or f"{stamp}-{len(data)}"
        if not paths.is_image(path):
            path += ".png" if data.startswith(b"\x89PNG") else ".jpg"
        root = self._unit.source.root
        return ImageRef(root, path, *size, len(data), stamp, span, checksum=f"crc32c:{stamp}")


def _joined(samples: Iterator[Sample]) -> Iterator[Sample]:
    """Join the rows of each image, in a shard that has a row for each object."""
    rows: dict[tuple[ImageRef, Split | None], list[Sample]] = {}
    for sample in samples:
        rows.setdefault((sample.image, sample.split), []).append(sample)
    for own in rows.values():
        objects = (item.replace(place=row.place.entry) for row in own for item in row.objects)
        yield own[0].replace(objects=tuple(objects))


READER = Reader(detect, divide, ParquetUnit, read)
