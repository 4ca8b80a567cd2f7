"""Reading KITTI label folders."""

import math
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from labelmill.formats.base import Evidence, ReadContext, Reader, batches, spread
from labelmill.formats.label_files import LabelFile, pair_labels, read_labels
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import image_ref, unmatched
from labelmill.formats.sources.matching import match_image
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Kitti3d, Object, Sample
from labelmill.model.text import clean_name, decode_text, parse_number, peek_text, plural
from labelmill.storage.folder import Entry

DONT_CARE = "DontCare"
_FIELDS = (
    *("truncated", "occluded", "alpha", "left", "top", "right", "bottom"),
    *("height", "width", "length", "x", "y", "z", "rotation_y", "score"),
)
_NUMERIC = re.compile(r"[-+\u2212]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
_FRACTION = re.compile(r"-?[0-2]?([.,]\d*)?|[\d.]+e-\d+")
_CLUTTER = re.compile(r"(readme|licen[cs]e|copying|notice|classes|label_colors|labelmap)\b", re.I)


class KittiUnit(Struct):
    source: Source
    labels: Sequence[LabelFile]
    sought: str


def detect(listing: Listing) -> Evidence:
    folders = listing.with_suffix(".txt")
    named = set(filter(paths.is_in_label_folder, folders))

    def holds_rows(folder: str) -> bool:
        filled = folders[folder].filter(lambda entry: entry.size and not _is_clutter(entry))
        return any(_has_row(peek_text(listing.head(entry))) for entry in spread(filled, 8))

    def labels_an_image(entry: Entry) -> bool:
        if entry.size:
            return _has_row(peek_text(listing.head(entry)))
        stem, folder = paths.stem_of(entry.path), paths.folder_of(entry.path)
        return bool(match_image(listing.images, stem, folder, None, stems=True).entries)

    sure = any(map(holds_rows, sorted(named)))
    # Rows in other folders, beside a label folder, are usually a detector's results.
    chosen = named if sure else set(filter(holds_rows, folders))
    sure = sure or bool(chosen)
    files = listing.concat(folders[folder] for folder in sorted(chosen or named))
    return Evidence(files.filter(lambda e: not _is_clutter(e) or labels_an_image(e)), sure)


def divide(listing: Listing, files: Files, context: ReadContext) -> Iterator[KittiUnit]:
    for labels in batches(pair_labels(listing, files, "kitti", context)):
        yield KittiUnit(listing.source, labels, listing.images.sought)


def read(unit: KittiUnit, context: ReadContext) -> Iterator[Sample]:
    source, log = unit.source, context.log
    for label, data in read_labels(source, unit.labels, context):
        where = source.place(label.entry.path)
        try:
            text = decode_text(data, where, log.findings)
        except BadInputError as error:
            log.reject(codes.FILE_INVALID.at(where, str(error), images=1))
            continue
        rows, faults = parse_rows(text)
        if faults and all(map(_is_dont_care, rows)):
            # Kept, it would teach the trainer that the image is all background.
            _, message, hint = faults[0]
            log.reject(codes.FILE_INVALID.at(where, message, hint, images=1, objects=len(faults)))
            continue
        for place, message, hint in faults:
            row = where.of_object(place)
            log.reject(codes.ANNOTATION_INVALID.at(row, message, hint, objects=1))
        keep_all = context.settings.keep_dontcare
        objects = tuple(row for row in rows if keep_all or not _is_dont_care(row))
        if len(label.image.entries) != 1:
            name = f"{paths.stem_of(label.entry.path)}.*"
            log.reject(unmatched(where, name, label.image, unit.sought, len(objects)))
            continue
        image = image_ref(source.images_root, label.image)
        regions = () if keep_all else tuple(filter(_is_dont_care, rows))
        yield source.sample(image, objects, label.split, where, dont_care=regions)


def parse_rows(text: str) -> tuple[list[Object], list[tuple[str, str, str | None]]]:
    rows, faults = [], []
    for number, line in enumerate(text.splitlines(), 1):
        fields, place = line.split(), f"line {number}"
        if not fields:
            continue
        try:
            rows.append(_parse_row(fields, place))
        except BadInputError as error:
            is_yolo = len(fields) == 5 and fields[0].isdecimal()
            hint = "This looks like YOLO: give --from yolo, or keep the two formats apart."
            faults.append((place, str(error), hint if is_yolo else None))
    return rows, faults


def _parse_row(fields: list[str], place: str) -> Object:
    # The name takes in the words that follow it, as long as enough fields are left.
    words = 1
    while len(fields) - words > 14 and not _NUMERIC.fullmatch(fields[words]):
        words += 1
    texts = fields[words:]
    if len(texts) not in (14, 15):
        raise BadInputError(f"{place} has {plural(len(texts) + 1, 'field')}, expected 15 or 16")
    try:
        numbers = list(map(float, texts))
    except ValueError:
        numbers = [math.nan]
    if not math.isfinite(sum(numbers)):
        numbers = [parse_number(t, f"{place}: {f}") for f, t in zip(_FIELDS, texts, strict=False)]
    if abs(numbers[1]) > 1000 or not numbers[1].is_integer():
        raise BadInputError(
            f"{place}: occluded is {texts[1]}, not a level from 0 to 3; "
            "if the class name ends in a number, join it on with _"
        )
    return Object(
        clean_name(" ".join(fields[:words])),
        Box(*numbers[3:7]),
        truncated=numbers[0],
        occluded=int(numbers[1]),
        score=numbers[14] if len(numbers) == 15 else None,
        kitti=Kitti3d(numbers[2], *numbers[7:14]),
        place=place,
    )


def _has_row(text: str) -> bool:
    for fields in map(str.split, text.splitlines()):
        # Calibration rows start with "P0:", and tracking rows with a frame number and an id.
        if 15 <= len(fields) <= 24 and not fields[0].endswith(":"):
            numeric = [_NUMERIC.fullmatch(field) is not None for field in fields]
            # YOLO's polygons and poses have a class's number, and then nothing above 2.
            if numeric[0] and all(_FRACTION.fullmatch(field) for field in fields[1:]):
                continue
            if all(numeric[-14:]) and (not numeric[0] or len(fields) <= 16):
                return True
    return False


def _is_clutter(entry: Entry) -> bool:
    stem = paths.stem_of(entry.path)
    return bool(_CLUTTER.match(stem) or (stem.isalpha() and paths.split_named(stem)))


def _is_dont_care(row: Object) -> bool:
    return row.name.lower() == DONT_CARE.lower()


READER = Reader(detect, divide, KittiUnit, read, has_label_files=True)
