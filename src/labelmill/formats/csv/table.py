"""Finding the columns of a table of boxes, however it was saved."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage.images import IMAGE_SUFFIXES

_SPELLINGS = {
    "file": ("filename", "file", "imagepath", "path", "image", "imagename", "img", "imageid"),
    "class": ("class", "label", "labelname", "classname", "category", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "crowd": ("isgroupof", "iscrowd"),
    "occluded": ("isoccluded", "occluded"),
    "truncated": ("istruncated", "truncated"),
    "difficult": ("difficult",),
    "split": ("split", "subset", "set"),
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_RETINANET = ("file", *CORNERS, "class")
_NUMBER = re.compile(r"\s*-?[\d.,]*\s*")
# A title, notes and blank rows may stand above the header.
_ROWS_SEARCHED = 30


class Layout(Struct):
    separator: str
    columns: dict[str, int]
    header: list[str]
    """Empty for RetinaNet's table, which has none."""
    first_line: int
    """The number of the first line of data."""

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(map(_plain, self.header))


def rows_of(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line's number, but for blank ones."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip(" \t\u00a0\0\x1a") for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadInputError(f"line {reader.line_num}: {error}; is a quote left open?") from None


def _lines(text: str) -> Iterator[str]:
    """StringIO takes four bytes a character, so it gets a stretch at a time."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + MB) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline=None)
        start = end


def find_layout(text: str) -> Layout | None:
    for separator in ",;\t|":
        for line, row in islice(rows_of(text[: 1 << 16], separator), _ROWS_SEARCHED):
            plain = list(map(_plain, row))
            columns = {
                name: plain.index(found)
                for name, spellings in _SPELLINGS.items()
                if (found := next((s for s in spellings if s in plain), None))
            }
            if columns.keys() >= set(_RETINANET):
                return Layout(separator, columns, row, line + 1)
            is_path = paths.suffix_of(row[0]) in IMAGE_SUFFIXES
            if (
                is_path
                and len(row) >= 6
                and not any(row[6:])
                and all(map(_NUMBER.fullmatch, row[1:5]))
            ):
                # Under a header that is not known, the same shape may mean x, y, width, height.
                above = [r for n, r in islice(rows_of(text, separator), _ROWS_SEARCHED) if n < line]
                if any(sum(map(bool, other)) >= 5 for other in above):
                    break
                return Layout(separator, {name: n for n, name in enumerate(_RETINANET)}, [], line)
    return None


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())
