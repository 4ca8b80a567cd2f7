"""The file that names the classes of a folder of masks."""

import csv
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.text import clean_name, parse_number

_FILE = re.compile(
    r"_?(class(es)?|labels?|codes|categories|id2label)"
    r"([_-]?(names|map|dict|list|colou?rs|class_dict))?(_seg)?\.(txt|csv|json|names)",
    re.I,
)
_GAP = r"[\s,;:=]+"
_COLOUR = rf"(?P<r>\d+){_GAP}(?P<g>\d+){_GAP}(?P<b>\d+)"
_NAME = r"(?P<name>[^\W\d][^,;:=]*?)"
# Without a header, a row has a name with a colour, with a number or with both, or a name alone.
_ROWS = [
    re.compile(row)
    for row in (
        rf"(?:(?P<id>\d+){_GAP})?{_NAME}{_GAP}{_COLOUR}(?::.*)?",
        rf"{_COLOUR}{_GAP}{_NAME}",
        rf"(?P<id>\d+){_GAP}{_NAME}",
        rf"{_NAME}\s*[,;:=\t]\s*(?P<id>\d+)",
        r"(?P<name>(?!.*[,;:=\t]\s*\d)[^`]+)",
    )
]
_HEADINGS = {
    **dict.fromkeys(("name", "class", "label", "category", "classname", "classnames"), "name"),
    **dict.fromkeys(("id", "index", "value", "pixelvalue", "classid", "number"), "id"),
    **{heading: heading[0] for heading in ("r", "g", "b", "red", "green", "blue")},
}
_BLANK = re.compile(r"_*(background|bg|unlabell?ed)_*", re.I)
_VOID = re.compile(r"_*(void|ignored?)_*", re.I)


class ClassList(NamedTuple):
    path: str = ""
    names: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    """Each name's value in a mask, if the file states it."""
    colours: tuple[int, ...] = ()
    """Each name's colour as 0xRRGGBB, if the file states it."""


def is_blank(name: str) -> bool:
    return _BLANK.fullmatch(name) is not None


def is_void(name: str) -> bool:
    return _VOID.fullmatch(name) is not None


def find_class_list(listing: Listing, context: ReadContext) -> ClassList:
    files = listing.entries.where(lambda path: _FILE.fullmatch(paths.name_of(path)))
    for entry in sorted(files, key=lambda entry: entry.path.count("/")):
        try:
            text = listing.text(entry, MAX_CONFIG_BYTES)
            return parse_class_list(text, entry.path)
        except (BadInputError, csv.Error, OSError) as error:
            message = f"it is not read as a list of classes: {describe_error(error)}"
            hint = "Give one name a line, or the columns name and id, or name, r, g and b."
            where = listing.source.place(entry.path)
            context.log.findings.append(codes.FILE_SKIPPED.at(where, message, hint))
    if given := context.settings.label_map:
        ids = read_label_map(given, context.scratch.storage, [])
        if any(map(is_blank, ids)):
            return ClassList("--label-map", tuple(sorted(ids, key=ids.__getitem__)))
        return ClassList("--label-map", tuple(ids), tuple(ids.values()))
    return ClassList()


def parse_class_list(text: str, path: str) -> ClassList:
    if paths.suffix_of(path) == "json":
        rows = _json_rows(text)
    else:
        lines = [line for line in text.splitlines() if line.strip(' ,;"\t')]
        # LabelMe lists __ignore__ as number -1.
        lines = [line for line in lines if not line.startswith(("#", "__ignore__"))]
        headed = _headed_rows(lines, paths.suffix_of(path) == "csv")
        rows = _bare_rows(lines) if headed is None else headed
    names = tuple(clean_name(row.get("name", "")) for row in rows)
    if not (names and all(names)) or any(map(paths.is_image, names)):
        raise BadInputError("not every row names a class")
    numbers = tuple(_whole(row["id"]) for row in rows if "id" in row)
    colours = tuple(
        _whole(row["r"]) << 16 | _whole(row["g"]) << 8 | _whole(row["b"])
        for row in rows
        if row.keys() >= {*"rgb"}
    )
    if len(set(numbers)) not in (0, len(names)) or len(colours) not in (0, len(names)):
        raise BadInputError("not every class has a value of its own")
    return ClassList(path, names, numbers, colours)


def _json_rows(text: str) -> list[dict[str, str]]:
    with suppress(msgspec.DecodeError):
        found = msgspec.json.decode(text, type=list[str] | dict[str, str | int])
        if isinstance(found, list):
            return [{"name": name} for name in found]
        return [
            {"name": value, "id": key}
            if isinstance(value, str)
            else {"name": key, "id": str(value)}
            for key, value in found.items()
        ]
    raise BadInputError("it is neither a list of names, nor names with their numbers")


def _headed_rows(lines: list[str], is_table: bool) -> list[dict[str, str]] | None:
    """The rows under a header, which may follow a title. Only a table heads a sole column."""
    for start, line in enumerate(lines[:4]):
        header, *rows = csv.reader(lines[start:], delimiter=max(",;\t", key=line.count))
        keys = [_HEADINGS.get(re.sub(r"\W|_", "", cell).lower(), "") for cell in header]
        has_values = "id" in keys or {*"rgb"} <= set(keys)
        if "name" in keys and (has_values or (is_table and len(keys) == 1 and not start)):
            return [dict(zip(keys, row, strict=False)) for row in rows]
    return None


def _bare_rows(lines: list[str]) -> list[dict[str, str]]:
    for form in _ROWS:
        rows = list(filter(None, (form.fullmatch(line.replace('"', "").strip()) for line in lines)))
        if len(rows) == len(lines):
            return [{key: text for key, text in row.groupdict().items() if text} for row in rows]
    raise BadInputError("its rows are not all of one form")


def _whole(text: str) -> int:
    if (number := parse_number(text, "a value")) % 1:
        raise BadInputError(f"{text} is not a whole number")
    return int(number)
