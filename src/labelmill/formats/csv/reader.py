"""Reading tables of boxes: TensorFlow's and Roboflow's, RetinaNet's and Open Images'."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, sniff
from labelmill.formats.csv.table import CORNERS, Layout, find_layout, rows_of
from labelmill.formats.named_images import NamedImages
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import MACHINE_NAME
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_CONFIG_BYTES, MAX_TABLE_BYTES
from labelmill.model.schema import Box, Object, Place, Sample, Split
from labelmill.model.text import clean_name, decode, parse_number, parse_side
from labelmill.storage.folder import Entry

_COLUMNS_NEEDED = (
    "no row names the columns filename, class, xmin, ymin, xmax and ymax, "
    "and it is not RetinaNet's path, x1, y1, x2, y2, class"
)
Row = tuple[int, list[str]]
_decode_rows = msgspec.json.Decoder(Row).decode_lines


class Rows(Struct, array_like=True):
    name: str
    rows: list[Row]
    image: Match
    split: Split | None


class CsvUnit(Struct):
    source: Source
    path: str
    layout: Layout
    images: Sequence[Rows]
    names: dict[str, str]
    """Open Images' words for its machine ids."""
    sought: str


def detect(listing: Listing) -> Evidence:
    def has_boxes(entry: Entry) -> bool:
        with suppress(BadInputError):
            return bool(find_layout(decode(listing.head(entry, 1 << 14))[0]))
        return False

    tables = listing.concat(sniff(listing, suffix, has_boxes) for suffix in (".csv", ".tsv"))
    # A table that is named like the others but has lost its header must not be passed over.
    shapes = set(map(_shape, tables.filter(has_boxes).paths()))
    return Evidence(tables.where(lambda path: _shape(path) in shapes), bool(shapes))


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[CsvUnit]:
    log, images = context.log, NamedImages(listing, files, "csv")
    names, ids = _class_lists(listing, files)
    for entry in files:
        where = listing.source.place(entry.path)
        try:
            if not (layout := find_layout(text := listing.text(entry, MAX_TABLE_BYTES))):
                raise BadInputError(_COLUMNS_NEEDED)
            subsets = _by_image(text, layout)
        except (BadInputError, PermissionError) as error:
            log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            continue
        del text
        log.classes += ids if not layout.header else []
        for subset, listed in subsets.items():
            found = zip(listed.items(), images.find(entry, listed, subset), strict=True)
            paired = (Rows(name, _decode_rows(rows), *pair) for (name, rows), pair in found)
            for batch in batches(paired):
                used = {_cell(row, layout, "class") for each in batch for _, row in each.rows}
                words = {id: names[id] for id in used & names.keys()}
                yield CsvUnit(
                    listing.source, entry.path, layout, batch, words, listing.images.sought
                )
    log.detected.append(images.detected(files.paths()))


def _by_image(text: str, layout: Layout) -> dict[str, dict[str, bytearray]]:
    """Group the rows by subset and image. As JSON lines they take a tenth of the memory."""
    subsets: dict[str, dict[str, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
    for line, row in rows_of(text, layout.separator):
        # Tables that were joined repeat their header.
        if line >= layout.first_line and row != layout.header:
            images = subsets[_cell(row, layout, "split")]
            images[_cell(row, layout, "file")] += msgspec.json.encode((line, row)) + b"\n"
    return subsets


def read(unit: CsvUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, layout, unread = unit.source, context.log, unit.layout, Counter[str]()
    file, unnamed = source.place(unit.path), set[str]()
    others = {n: h for n, h in enumerate(layout.header) if h and n not in layout.columns.values()}
    for each in unit.images:
        where, objects, faults = Place(file.file, f"image {each.name}"), [], []
        for line, row in each.rows:
            unread.update(h for n, h in others.items() if "".join(row[n : n + 1]).strip("0"))
            try:
                objects += _objects(row, unit, f"line {line}")
            except BadInputError as error:
                faults.append((file.of_object(f"line {line}"), str(error)))
        if faults and not objects:
            log.reject_image(codes.ANNOTATION_INVALID, faults)
        elif len(each.image.entries) != 1:
            first = file.of_object(f"line {each.rows[0][0]}")
            log.reject(unmatched(first, each.name, each.image, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            unnamed.update(item.name for item in objects if MACHINE_NAME.fullmatch(item.name))
            size = (
                parse_side(_cell(each.rows[0][1], layout, side)) for side in ("width", "height")
            )
            image = image_ref(source.images_root, each.image, *size)
            yield source.sample(
                image, objects, each.split, where, is_relative=layout.is_open_images
            )
    if unnamed:
        message, hint = f"{min(unnamed)} is a machine's id", "Put class-descriptions.csv beside it."
        log.findings.append(codes.CLASS_UNNAMED.at(file, message, hint, count=len(unnamed)))
    log.note_unread(file, "columns", unread)


def _objects(row: list[str], unit: CsvUnit, place: str) -> list[Object]:
    """The row's object, or no object if it names only an image, which is background."""
    layout = unit.layout
    corners, name = [_cell(row, layout, corner) for corner in CORNERS], _cell(row, layout, "class")
    if len(row) > (count := len(layout.header) or 6) and any(row[count:]):
        raise BadInputError(f"it has {len(row)} cells for {count} columns; quote a comma in a cell")
    if not _cell(row, layout, "file"):
        raise BadInputError("it names no image")
    if not any(corners) and not name:
        return []
    if not name:
        raise BadInputError("it has no class")
    if layout.is_open_images:
        corners = [corner.replace(",", ".") for corner in corners]
    box = Box(*(parse_number(text, what) for text, what in zip(corners, CORNERS, strict=True)))
    # Open Images has -1 for a flag that nobody judged.
    crowd, difficult, truncated, occluded = (
        _cell(row, layout, flag).lower() in ("1", "1.0", "true", "yes")
        for flag in ("crowd", "difficult", "truncated", "occluded")
    )
    name = clean_name(unit.names.get(name, name))
    return [Object(name, box, None, crowd, difficult, float(truncated), int(occluded), place=place)]


def _cell(row: list[str], layout: Layout, name: str) -> str:
    column = layout.columns.get(name, len(row))
    return row[column] if column < len(row) else ""


def _shape(path: str) -> str:
    return re.sub(r"train(ing)?|val(id(ation)?)?|test", "*", path.lower())


def _class_lists(listing: Listing, files: Files) -> tuple[dict[str, str], list[tuple[str, int]]]:
    """Open Images' words by machine id, and RetinaNet's classes with their ids."""
    names, ids = dict[str, str](), list[tuple[str, int]]()
    tables = listing.entries.without(files).where(lambda path: path[-4:].lower() == ".csv")
    for entry in (e for e in tables if e.size <= MAX_CONFIG_BYTES and "class" in e.path.lower()):
        with suppress(BadInputError, PermissionError):
            text = listing.text(entry, MAX_CONFIG_BYTES)
            pairs = [
                row for separator in ",;\t" for _, row in rows_of(text, separator) if len(row) == 2
            ]
            names |= {id: word for id, word in pairs if MACHINE_NAME.fullmatch(id)}
            ids += [
                (clean_name(name), int(id) + 1)
                for name, id in pairs
                if id.isdecimal() and len(id) < 6
            ]
    return names, ids


READER = Reader(detect, divide, CsvUnit, read)
