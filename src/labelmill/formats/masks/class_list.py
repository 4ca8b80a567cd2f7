"""The file that names the classes of a folder of masks."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.text import clean_name

_FILE = re.compile(
    r"_?(class(es)?|labels?|codes|categories|id2label)"
    r"([_-]?(names|map|dict|list|colou?rs|class_dict))?(_seg)?\.(txt|csv|json|names)",
    re.I,
)
_GAP = r"[\s,;:=\"']+"
_COLOUR = rf"(\d+){_GAP}(\d+){_GAP}(\d+)"
_NAME = r"(?P<name>[^\W\d].*?)"
# A row has a name with a colour, with a number or with both, or a name alone.
_ROWS = [
    re.compile(rf"\"?{row}(?:{_GAP})?")
    for row in (
        rf"(?:(?P<id>\d+){_GAP})?{_NAME}{_GAP}(?P<colour>{_COLOUR})(?::.*)?",
        rf"(?P<colour>{_COLOUR}){_GAP}{_NAME}",
        rf"(?P<id>\d+){_GAP}{_NAME}",
        rf"{_NAME}\"?\s*[,;:=\t]\s*\"?(?P<id>\d+)",
    )
]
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
    files = listing.all_documents.where(lambda path: _FILE.fullmatch(paths.name_of(path)))
    files = files or listing.entries.where(lambda path: _FILE.fullmatch(path))
    for entry in sorted(files, key=lambda entry: entry.path.count("/")):
        if entry.size <= MAX_CONFIG_BYTES:
            text = listing.text(entry, MAX_CONFIG_BYTES)
            parse = _parse_json if paths.suffix_of(entry.path) == "json" else _parse_rows
            if (found := parse(text)).names:
                return found._replace(path=entry.path)
    if given := context.settings.label_map:
        ids = read_label_map(given, context.scratch.storage, [])
        if any(map(is_blank, ids)):
            return ClassList("--label-map", tuple(sorted(ids, key=ids.__getitem__)))
        return ClassList("--label-map", tuple(ids), tuple(ids.values()))
    return ClassList()


def _parse_json(text: str) -> ClassList:
    with suppress(msgspec.DecodeError):
        return ClassList("", tuple(map(clean_name, msgspec.json.decode(text, type=list[str]))))
    with suppress(msgspec.DecodeError):
        names = msgspec.json.decode(text, type=dict[int, str])
        return ClassList("", tuple(map(clean_name, names.values())), tuple(names))
    with suppress(msgspec.DecodeError):
        numbers = msgspec.json.decode(text, type=dict[str, int])
        return ClassList("", tuple(map(clean_name, numbers)), tuple(numbers.values()))
    return ClassList()


def _parse_rows(text: str) -> ClassList:
    lines = [line for line in map(str.strip, text.splitlines()) if line.strip(',;"\t')]
    # LabelMe lists __ignore__ as number -1.
    lines = [line for line in lines if not line.startswith(("#", "__ignore__"))]
    for form in _ROWS:
        rows = [form.fullmatch(line) for line in lines]
        # A title and a header may come first.
        found = [row.groupdict() for row in rows if row]
        if found and all(rows[-len(found) :]) and len(rows) - len(found) <= min(2, len(found)):
            return ClassList(
                names=tuple(clean_name(row["name"]) for row in found),
                numbers=tuple(int(row["id"]) for row in found if row.get("id")),
                colours=tuple(_packed(row["colour"]) for row in found if row.get("colour")),
            )
    is_plain = not any(re.search(r"[,;\t]", line) for line in lines[:1])
    return ClassList("", tuple(map(clean_name, lines))) if is_plain else ClassList()


def _packed(colour: str) -> int:
    red, green, blue = map(int, re.split(_GAP, colour))
    return red << 16 | green << 8 | blue
