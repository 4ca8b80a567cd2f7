"""Reads what a model predicted: COCO results, or the rows that YOLO saves for each image.

Neither format says what its ids stand for. prediction_ids.py finds that out.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta, Raw, Struct, structs
from numpy.typing import NDArray

from labelmill.formats.base import ReadContext, spread
from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.formats.json_stream import NotPlainError, stream_items
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import locate_sources
from labelmill.formats.yolo.config import Config
from labelmill.formats.yolo.evidence import choose_row_reading
from labelmill.formats.yolo.rows import (
    LAYOUTS,
    RowReading,
    has_row,
    parse_fields,
    sort_values,
    split_row,
    to_object,
)
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import NOWHERE
from labelmill.model.text import decode, list_briefly, peek_text
from labelmill.storage.folder import Entry, Folder
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.schemes import without_credentials
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import Table

CORNERS = ("xmin", "ymin", "xmax", "ymax")
SCHEMA = pa.schema(
    {"image": pa.int32(), "class_id": pa.int32()} | dict.fromkeys((*CORNERS, "score"), pa.float32())
)
_ROWS_PER_BATCH = 50_000
_HEAD_BYTES = 1 << 16
_MOST_ID, _MOST_COORDINATE = 2**31 - 1, 1e9
_Coordinate = Annotated[float, Meta(gt=-_MOST_COORDINATE, lt=_MOST_COORDINATE)]
_Numbers = NDArray[np.float64]
"""A row for each box: its class id, its corners and its score."""


class ImageName(NamedTuple):
    """How the predictions name an image. Either field may be empty."""

    id: str
    file_name: str


@dataclass(frozen=True)
class Predictions:
    name: str
    """The file or folder, for messages."""
    images: list[ImageName]
    boxes: Table
    """It has the columns of SCHEMA. Its `image` is a position in `images`."""
    are_rows: bool
    """Whether they are YOLO's rows, whose corners are fractions of the image."""


class Result(Struct, gc=False):
    """One entry of a COCO results file, without its mask and keypoints."""

    image_id: int | str
    category_id: Annotated[int, Meta(ge=-_MOST_ID, le=_MOST_ID)]
    score: _Coordinate
    bbox: Annotated[tuple[_Coordinate, ...], Meta(max_length=4)] | None = None
    file_name: str | None = None


_decode_results = msgspec.json.Decoder(list[Result], strict=False).decode


def load_predictions(url: str, storage: Storage, settings: Settings | None = None) -> Predictions:
    """Read a results file, or a folder or archive with one or with YOLO's rows.

    A box takes 28 bytes. Raises BadInputError with the file, the place and the fix.
    """
    name = split_url(without_credentials(url))[1]
    if storage.kind(url) is None:
        raise BadInputError(f"{without_credentials(url)} does not exist; check the path")
    if storage.kind(url) == "file" and paths.suffix_of(name) == "json":
        parent, path = split_url(url)
        return load_results(storage.folder(parent), path, name)
    context = ReadContext(settings or Settings(), Scratch(storage, ""), ReadLog())
    listing = Listing(locate_sources([url], None, storage)[0], storage, context.log)
    if len(results := results_files(listing)) > 1:
        raise BadInputError(f"{name} holds {list_briefly(results.paths())}; give one of them")
    if results:
        return load_results(listing.folder, results[0].path, results[0].path)
    return _find_rows(listing, name, context)


def results_files(listing: Listing) -> Files:
    """Find the JSON files that start as a list of scored objects."""

    def is_results(entry: Entry) -> bool:
        text = peek_text(listing.head(entry, _HEAD_BYTES)).lstrip("\ufeff \t\r\n")
        has_keys = all(f'"{key}"' in text for key in ("image_id", "category_id", "score"))
        return text.startswith("[") and has_keys and '"annotations"' not in text

    folders = listing.with_suffix(".json").values()
    likely = (files for files in folders if any(map(is_results, spread(files, 50))))
    return listing.concat(likely).filter(is_results)


def load_results(folder: Folder, path: str, name: str) -> Predictions:
    numbers: dict[tuple[int | str, str | None], int] = {}
    batches = [
        _batch([numbers.setdefault((r.image_id, r.file_name), len(numbers)) for r in results], rows)
        for results, rows, _ in read_results(folder, path, name)
    ]
    images = [ImageName(str(id), file_name or "") for id, file_name in numbers]
    return Predictions(name, images, pa.Table.from_batches(batches, SCHEMA), are_rows=False)


def read_results(
    folder: Folder, path: str, name: str
) -> Iterator[tuple[list[Result], _Numbers, list[Raw]]]:
    """Yield about a megabyte of entries at a time: parsed, as numbers, and as text."""
    count = 0
    try:
        with folder.open(path) as file:
            for entries in stream_items(file):
                yield *_parse_results(entries, count, name), entries
                count += len(entries)
    except NotPlainError:
        place = f", after entry {count:,}" * bool(count)
        raise BadInputError(
            f"{name}{place}: it is not one JSON list in UTF-8, or is cut short, or holds NaN; "
            'COCO results are [{"image_id", "category_id", "bbox", "score"}, ...]'
        ) from None
    except (PermissionError, FileNotFoundError) as error:
        raise BadInputError(f"{name}: {describe_error(error)}") from None


def _parse_results(entries: list[Raw], before: int, name: str) -> tuple[list[Result], _Numbers]:
    with suppress(msgspec.DecodeError, ValueError):
        results = _decode_results(b"[%s]" % b",".join(entries))
        rows = np.array([(r.category_id, *(r.bbox or ()), r.score) for r in results])
        if rows.shape[1] == 6:
            rows[:, 3:5] += rows[:, 1:3]
            return results, rows
    parsed = []
    for number, entry in enumerate(entries, before + 1):
        try:
            parsed.append(_parse_result(entry))
        except (msgspec.DecodeError, BadInputError) as error:
            fault = str(error).replace("$[0].", "").removesuffix(" - at `$[0]`")
            raise BadInputError(f"{name}, entry {number:,}: {fault}; correct the file") from None
    return [result for result, _ in parsed], np.array([row for _, row in parsed])


def _parse_result(entry: Raw) -> tuple[Result, tuple[float, ...]]:
    """An entry without a bbox gets the box around its mask or its keypoints."""
    result, log = _decode_results(b"[%s]" % bytes(entry))[0], ReadLog()
    item = parse_object(entry, {result.category_id: "any"}, NOWHERE, log, Reading())
    if item is None and b'"segmentation"' not in bytes(entry):
        raise BadInputError(log.findings[-1].message)
    # A model may predict a mask without a pixel.
    corners = structs.astuple(item.box) if item else (0, 0, 0, 0)
    return result, (result.category_id, *corners, result.score)


def _find_rows(listing: Listing, name: str, context: ReadContext) -> Predictions:
    def has_rows(entry: Entry) -> bool:
        return has_row(peek_text(listing.head(entry)))

    folders = {
        folder or ".": files
        for folder, files in listing.with_suffix(".txt").items()
        if any(map(has_rows, spread(files.filter(lambda entry: entry.size), 8)))
    }
    if not folders:
        raise BadInputError(
            f"{name} holds no predictions; give a COCO results file, or the folder of text files "
            "that YOLO writes with save_txt=True save_conf=True"
        )
    files = listing.concat(folders.values())
    if len(set(map(paths.name_of, files.paths()))) < len(files):
        raise BadInputError(f"{name} holds several runs, in {list_briefly(folders)}; give one")
    files = files.filter(lambda entry: paths.name_of(entry.path) != "classes.txt")
    reading = choose_row_reading(listing, files, lambda path: Config(), context)
    if reading is None:
        unclear = context.log.findings[-1]
        raise BadInputError(f"{name}: {unclear.message}. {unclear.hint}")
    return load_rows(listing.folder, files, reading, Config(), name)


def load_rows(
    folder: Folder, files: Files, reading: RowReading, config: Config, name: str
) -> Predictions:
    boxes = pa.Table.from_batches(_row_batches(folder, files, reading, config), SCHEMA)
    images = [ImageName("", f"{paths.stem_of(path)}.txt") for path in files.paths()]
    return Predictions(name, images, boxes, are_rows=True)


def _row_batches(
    folder: Folder, files: Iterable[Entry], reading: RowReading, config: Config
) -> Iterator[Any]:
    def read(entry: Entry) -> _Numbers:
        try:
            return _parse_rows(
                decode(folder.read_entry(entry, MAX_IMAGE_BYTES))[0], reading, config
            )
        except (BadInputError, PermissionError, FileNotFoundError) as error:
            raise BadInputError(f"{entry.path}, {describe_error(error)}") from None

    images, parts = list[int](), list[_Numbers]()
    for number, rows in enumerate(folder.each(read, files)):
        images += [number] * len(rows)
        parts.append(rows)
        if len(images) >= _ROWS_PER_BATCH:
            yield _batch(images, np.concatenate(parts))
            images, parts = [], []
    if images:
        yield _batch(images, np.concatenate(parts))


def _parse_rows(text: str, reading: RowReading, config: Config) -> _Numbers:
    lines = text.splitlines()
    is_plain = (reading.layout, reading.form) == ("yolo", "centre")
    if is_plain and text.strip() and (rows := _plain_rows(lines)) is not None:
        return rows
    parsed = []
    for number, fields in enumerate(map(split_row, lines), 1):
        if not fields:
            continue
        try:
            index, values = parse_fields(fields)
            row = sort_values(index, values, LAYOUTS[reading.layout], config)
            box = to_object(index, row, reading, config, in_pixels=False, place="").box
        except BadInputError as error:
            raise BadInputError(f"line {number}: {error}; correct the file") from None
        if row.score is None:
            raise BadInputError(f"line {number}: it has no score; predict with save_conf=True")
        parsed.append((min(index, _MOST_ID), *structs.astuple(box), row.score))
    return np.array(parsed).reshape(-1, 6)


def _plain_rows(lines: list[str]) -> _Numbers | None:
    """Parse sound rows of a box and a score, ten times as fast. Returns None for any others."""
    try:
        rows = np.loadtxt(lines, ndmin=2, comments=None)
    except ValueError:
        return None
    ids, rest = rows[:, 0], rows[:, 1:]
    if rows.shape[1] != 6 or not (rows.min() >= 0 and rest.max() <= 1 and ids.max() <= _MOST_ID):
        return None
    centres, halves = rest[:, :2], rest[:, 2:4] / 2
    corners = np.column_stack((ids, centres - halves, centres + halves, rest[:, 4]))
    return None if (ids % 1).any() else corners


def _batch(images: Sequence[int], rows: _Numbers) -> Any:
    columns = [np.array(images, np.int32), rows[:, 0].astype(np.int32)]
    return pa.record_batch([*columns, *rows[:, 1:].T.astype(np.float32, "C")], schema=SCHEMA)
