"""Reading tables of boxes: TensorFlow's and Roboflow's, RetinaNet's and Open Images'."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, sniff, spread
from labelmill.formats.csv.columns import Specimen, choose_layout
from labelmill.formats.csv.table import Layout, box_of, find_layout, is_number, rows_of, split_of
from labelmill.formats.named_images import NamedImages
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref, unmatched
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import MACHINE_NAME
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_CONFIG_BYTES, MAX_IMAGE_BYTES, MAX_TABLE_BYTES
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import SPLITS, Object, Place, Sample, Size, Split
from labelmill.model.scores import as_score
from labelmill.model.text import clean_name, decode, list_briefly, parse_side, plural, quoted
from labelmill.storage.folder import Entry
from labelmill.storage.images import inspect_image

_COLUMNS_NEEDED = "no row names the columns filename, class, xmin, ymin, xmax and ymax"
_ADD_HEADER = "Give the table a header with those names, in the order of its columns."
_IMAGES_SAMPLED = 100
Row = tuple[int, list[str]]
_decode_rows = msgspec.json.Decoder(Row).decode_lines


class Table(NamedTuple):
    entry: Entry
    layout: Layout
    subsets: dict[str, dict[str, bytearray]]
    """The rows by subset and image. As JSON lines they take a tenth of the memory."""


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
    def head(entry: Entry) -> str:
        return decode(listing.head(entry, 1 << 14))[0]

    def has_boxes(entry: Entry) -> bool:
        with suppress(BadInputError):
            if layout := find_layout(text := head(entry)):
                # A path and then many numbers may as well be a camera's pose.
                classes = (layout.cell(row, "class") for _, row in rows_of(text, layout.separator))
                return bool(layout.header) or layout.count == 6 or not all(map(is_number, classes))
        return False

    def may_have_boxes(entry: Entry) -> bool:
        return any(len(re.findall(r"[,;\t|\[ ]\d", line)) >= 4 for line in head(entry).splitlines())

    tables = listing.concat(sniff(listing, suffix, has_boxes) for suffix in (".csv", ".tsv"))
    if not (shapes := set(map(_shape, tables.filter(has_boxes).paths()))):
        # Beside nothing but photographs, a table is meant as labels. Its refusal names the columns.
        doubtful = tables.filter(may_have_boxes)
        is_alone = doubtful and len(listing.candidates) <= len(tables) + len(
            listing.images.photographs
        )
        return Evidence(doubtful, sure=bool(is_alone))
    # A table that is named like the others but has lost its header must not be passed over.
    return Evidence(tables.where(lambda path: _shape(path) in shapes), sure=True)


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[CsvUnit]:
    log, images = context.log, NamedImages(listing, files, "csv")
    names, ids = _class_lists(listing, files)
    alike: dict[str, list[Table]] = defaultdict(list)
    for entry in files:
        if table := _load(listing, entry, log):
            alike[repr(structs.replace(table.layout, first_line=0, separator=""))].append(table)
    for tables in alike.values():
        layout = _layout_of(tables, listing, images, context)
        splits = _splits_of(tables, listing.source, context)
        if layout is None or splits is None:
            continue
        log.classes += ids if not layout.header else []
        for table in tables:
            for batch in batches(_with_images(table, splits, images)):
                used = {layout.cell(row, "class") for each in batch for _, row in each.rows}
                words = {id: names[id] for id in used & names.keys()}
                path, sought = table.entry.path, listing.images.sought
                yield CsvUnit(listing.source, path, layout, batch, words, sought)
    log.detected.append(images.detected(files.paths()))


def _load(listing: Listing, entry: Entry, log: ReadLog) -> Table | None:
    where = listing.source.place(entry.path)
    subsets: dict[str, dict[str, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
    try:
        if not (layout := find_layout(text := listing.text(entry, MAX_TABLE_BYTES))):
            first = quoted("".join(text[:1000].strip().splitlines()[:1]))
            message = f"{_COLUMNS_NEEDED}; it starts with {first}"
            log.findings.append(codes.SOURCE_INVALID.at(where, message, _ADD_HEADER))
            return None
        for line, row in rows_of(text, layout.separator):
            # Tables that were joined repeat their header.
            if line >= layout.first_line and row != layout.header:
                images = subsets[layout.cell(row, "split")]
                images[layout.cell(row, "file")] += msgspec.json.encode((line, row)) + b"\n"
    except (BadInputError, PermissionError) as error:
        log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
        return None
    # A spreadsheet's merged cells give the split only in an image's first row.
    for images in [listed for subset, listed in subsets.items() if subset and "" in subsets]:
        for name in images.keys() & subsets[""].keys():
            images[name] += subsets[""].pop(name)
    return Table(entry, layout, subsets)


def _layout_of(
    tables: list[Table], listing: Listing, images: NamedImages, context: ReadContext
) -> Layout | None:
    """Tables with the same columns are read in one way, which none of them may contradict."""

    @cache
    def true_size(entry: Entry, subset: str, name: str) -> Size | None:
        (match,) = images.match(entry, [name], subset)
        with suppress(BadInputError, PermissionError, FileNotFoundError):
            if len(match.entries) == 1:
                folder = context.scratch.storage.root(listing.source.images_root)
                header = inspect_image(folder.read_entry(match.entries[0], MAX_IMAGE_BYTES))
                return header.labelled_size((0, 0), context.settings.exif)
        return None

    def choose(some: list[Table], log: ReadLog) -> Layout | None:
        named = [(t, s, name) for t in some for s, listed in t.subsets.items() for name in listed]
        rows = [
            Specimen(line, row, partial(true_size, table.entry, subset, name))
            for table, subset, name in spread(named, _IMAGES_SAMPLED)
            for line, row in spread(_decode_rows(table.subsets[subset][name]), 10)
        ]
        where = listing.source.place(list_briefly(table.entry.path for table in some))
        return choose_layout(tables[0].layout, rows, where, replace(context, log=log))

    layout = choose(tables, context.log)
    # A header of x and y leaves the choice open in a small table, which contradicts nothing.
    is_tested = layout and len(tables) > 1 and "xmax" in tables[0].layout.box
    for table in tables if is_tested else ():
        if sum(map(len, table.subsets.values())) > 2 and not choose([table], own := ReadLog()):
            hint = "Give its columns the order that they have in the other tables."
            where, message = listing.source.place(table.entry.path), own.findings[-1].message
            context.log.findings.append(codes.SOURCE_INVALID.at(where, message, hint))
    return layout


def _splits_of(
    tables: list[Table], source: Source, context: ReadContext
) -> dict[str, Split | None] | None:
    """The split of each value in the split column, or None if the run has to stop."""
    named = {value: split_of(value) for table in tables for value in table.subsets if value}
    splits = {value: paths.settled(split) for value, split in named.items()}
    if not (unknown := sorted(value for value, split in named.items() if not split)):
        return splits
    values, layout = list_briefly(map(quoted, unknown)), tables[0].layout
    offered: dict[Reading, dict[str, Split | None]] = {
        Reading(f"others-{split}", f"{split} data"): splits | dict.fromkeys(unknown, split)
        for split in SPLITS[::-1]
    }
    unsplit: dict[Reading, dict[str, Split | None]] = {
        Reading("no-split-column", "a column that is not about splits"): {}
    }
    # Holding the unknown rows out is the safe choice, if others are left to train on.
    offered = offered | unsplit if {"train", "trainval"} & {*named.values()} else unsplit | offered
    column = f"column {layout.title(layout.columns['split'])} says {values}"
    chosen = choose_reading(list(offered), source.place(tables[0].entry.path, column), context)
    return offered[chosen] if chosen else None


def _with_images(
    table: Table, splits: dict[str, Split | None], images: NamedImages
) -> Iterator[Rows]:
    for subset, listed in table.subsets.items():
        found = images.find(table.entry, listed, subset if subset in splits else "")
        for (name, rows), (match, split) in zip(listed.items(), found, strict=True):
            yield Rows(name, _decode_rows(rows), match, splits.get(subset) or split)


def read(unit: CsvUnit, context: ReadContext) -> Iterator[Sample]:
    source, log, layout, unread = unit.source, context.log, unit.layout, Counter[str]()
    file, unnamed = source.place(unit.path), set[str]()
    used = {*layout.columns.values(), *layout.box.values()}
    others = {n: heading for n, heading in enumerate(layout.header) if heading and n not in used}
    is_relative = layout.is_open_images
    for each in unit.images:
        where, objects, faults = Place(file.file, f"image {each.name}"), [], []
        for line, row in each.rows:
            unread.update(h for n, h in others.items() if "".join(row[n : n + 1]).strip("0"))
            try:
                objects += _objects(row, unit, f"line {line}")
            except BadInputError as error:
                faults.append((where.of_object(f"line {line}"), str(error)))
        if faults and not objects:
            log.reject_image(codes.ANNOTATION_INVALID, faults)
        elif len(each.image.entries) != 1:
            first = file.of_object(f"line {each.rows[0][0]}")
            log.reject(unmatched(first, each.name, each.image, unit.sought, len(objects)))
        else:
            log.reject_objects(faults)
            unnamed.update(item.name for item in objects if MACHINE_NAME.fullmatch(item.name))
            size = (parse_side(layout.cell(each.rows[0][1], side)) for side in ("width", "height"))
            image = image_ref(source.images_root, each.image, *size)
            yield source.sample(image, objects, each.split, where, is_relative=is_relative)
    if unnamed:
        message, hint = f"{min(unnamed)} is a machine's id", "Put class-descriptions.csv beside it."
        log.findings.append(codes.CLASS_UNNAMED.at(file, message, hint, count=len(unnamed)))
    log.note_unread(file, "columns", unread)


def _objects(row: list[str], unit: CsvUnit, place: str) -> list[Object]:
    """The row's object, or no object if it names only an image, which is background."""
    layout = unit.layout
    name = layout.cell(row, "class")
    if any(row[layout.count :]):
        cells = f"{plural(len(row), 'cell')} for {layout.count} columns"
        raise BadInputError(f"it has {cells}; quote a comma in a cell")
    if not layout.cell(row, "file"):
        raise BadInputError("it names no image")
    if not name and not any(layout.box_cells(row)):
        return []
    if not name:
        raise BadInputError("it has no class")
    box = box_of(layout.numbers(row))
    # Open Images has -1 for a flag that nobody judged.
    crowd, difficult, truncated, occluded = (
        layout.cell(row, flag).lower() in ("1", "1.0", "true", "yes")
        for flag in ("crowd", "difficult", "truncated", "occluded")
    )
    name = clean_name(unit.names.get(name, name))
    item = Object(name, box, None, crowd, difficult, float(truncated), int(occluded), place=place)
    return [item if (score := _score(row, layout)) is None else item.replace(score=score)]


def _score(row: list[str], layout: Layout) -> float | None:
    """Open Images gives a confidence of 1 to the boxes that people drew."""
    score = as_score(layout.cell(row, "score").removesuffix("%").replace(",", "."))
    return None if score == 1 and layout.is_open_images else score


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
