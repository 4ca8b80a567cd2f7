"""Finding the columns of a table of boxes, however it was saved."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import islice, permutations

from msgspec import Struct, structs

from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.model.schema import Box
from labelmill.model.text import parse_number

_SPELLINGS = {
    "file": ("filename", "file", "imagepath", "path", "image", "imagename", "img", "imageid"),
    "class": ("class", "label", "labelname", "classname", "category", "name"),
    "width": ("imagewidth", "imgwidth", "width"),
    "height": ("imageheight", "imgheight", "height"),
    "crowd": ("isgroupof", "iscrowd"),
    "occluded": ("isoccluded", "occluded"),
    "truncated": ("istruncated", "truncated"),
    "difficult": ("difficult",),
    "score": ("score", "confidence", "conf", "probability", "prob"),
    "split": ("split", "subset", "set", "partition"),
}
_BOX_SPELLINGS = {
    "xmin": ("xmin", "left", "xtl", "bboxx", "x"),
    "ymin": ("ymin", "top", "ytl", "bboxy", "y"),
    "xmax": ("xmax", "right", "xbr"),
    "ymax": ("ymax", "bottom", "ybr"),
    "cx": ("cx", "xc", "xcenter", "xcentre", "centerx", "centrex"),
    "cy": ("cy", "yc", "ycenter", "ycentre", "centery", "centrey"),
    "width": ("bboxwidth", "boxwidth", "bboxw", "w", "width"),
    "height": ("bboxheight", "boxheight", "bboxh", "h", "height"),
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
CORNER_AND_SIZE = ("xmin", "ymin", "width", "height")
CENTRE_AND_SIZE = ("cx", "cy", "width", "height")
FOUR_CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_HELD_OUT: dict[str, paths.NamedSplit] = {
    **dict.fromkeys(("dev", "devel", "development", "devset", "tune", "tuning"), "val"),
    **dict.fromkeys(("holdout", "heldout", "holdoutset", "heldoutset"), "test"),
}
_NUMBER = re.compile(r"[-+]?[\d.,'\s]*(\d[eE][-+]?\d+)?")
# A title, notes and blank rows may stand above the header.
_ROWS_SEARCHED = 30


class Layout(Struct):
    separator: str
    header: list[str]
    """It is empty if the table has none."""
    first_line: int
    """The number of the first line of data."""
    count: int
    """The number of columns."""
    columns: dict[str, int]
    """The position of each column that is read, but for the box's."""
    box: dict[str, int] = {}
    """The position of each of the box's numbers."""

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(map(plain, self.header))

    def cell(self, row: list[str], name: str) -> str:
        column = self.columns.get(name, len(row))
        return row[column] if column < len(row) else ""

    def box_cells(self, row: list[str]) -> list[str]:
        return [row[column] if column < len(row) else "" for column in self.box.values()]

    def numbers(self, row: list[str]) -> dict[str, float]:
        cells = self.box_cells(row)
        if "," in "".join(cells) and self.is_open_images:
            cells = [cell.replace(",", ".") for cell in cells]
        return {name: parse_number(cell, name) for name, cell in zip(self.box, cells, strict=True)}

    def title(self, column: int) -> str:
        return self.header[column] if self.header else str(column + 1)


def box_of(numbers: Mapping[str, float]) -> Box:
    if "xmax" in numbers:
        return Box(**numbers)
    if "cx" in numbers:
        return Box.around(*(numbers[name] for name in CENTRE_AND_SIZE))
    if "xmin" in numbers:
        x, y, width, height = (numbers[name] for name in CORNER_AND_SIZE)
        return Box(x, y, x + width, y + height)
    xs, ys = ([numbers[name] for name in FOUR_CORNERS[axis::2]] for axis in (0, 1))
    return Box(min(xs), min(ys), max(xs), max(ys))


def split_of(value: str) -> paths.NamedSplit | None:
    """The split that a cell names. Only a plain word means train: "not_train" does not."""
    split = paths.split_in_name(value)
    return paths.split_named(value) if split == "train" else split or _HELD_OUT.get(plain(value))


def rows_of(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line's number."""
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
    """Without a header, the layout is the first of the `arrangements` that suits the cells."""
    for separator in ",;\t|":
        rows = list(islice(rows_of(text[: 1 << 16], separator), _ROWS_SEARCHED))
        for at, (line, row) in enumerate(rows):
            below = [cells for _, cells in rows[at + 1 :]]
            if layout := _named(Layout(separator, row, line + 1, len(row), {}), below):
                return layout
            # Under a header that is not known, the columns could mean anything.
            is_headed = any(sum(map(bool, other)) >= 5 for _, other in rows[:at])
            if not is_headed and (layout := _unnamed(separator, line, [row, *below])):
                return layout
    return None


def _named(layout: Layout, rows: list[list[str]]) -> Layout | None:
    names = list(map(plain, layout.header))
    points = [f"{a}{n}" for n in range(10) if {f"x{n}", f"y{n}"} <= set(names) for a in "xy"]
    box = _positions(names, _BOX_SPELLINGS)
    if len(points) in (2, 4, 8):
        numbered = FOUR_CORNERS if len(points) == 8 else CORNERS
        box = dict(zip(numbered, map(names.index, points), strict=False)) | box
    forms = (CORNERS, FOUR_CORNERS, CENTRE_AND_SIZE, CORNER_AND_SIZE)
    if not (form := next((form for form in forms if box.keys() >= set(form)), None)):
        return None
    box = {name: box[name] for name in sorted(form, key=box.__getitem__)}
    others = ["" if n in box.values() else name for n, name in enumerate(names)]
    columns = _positions(others, _SPELLINGS)
    for n in (n for n, name in enumerate(others) if name and n not in columns.values()):
        # A column of splits is known by its values too, whatever its heading.
        if rows and all(split_of("".join(row[n : n + 1])) for row in rows):
            columns.setdefault("split", n)
    is_whole = {"file", "class"} <= columns.keys()
    return structs.replace(layout, columns=columns, box=box) if is_whole else None


def _positions(names: list[str], spellings: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    return {
        name: names.index(found)
        for name, words in spellings.items()
        if (found := next((word for word in words if word in names), None))
    }


def _unnamed(separator: str, line: int, rows: list[list[str]]) -> Layout | None:
    files = [n for n, cell in enumerate(rows[0]) if paths.is_image(cell)]
    if not files or len(rows[0]) < 6:
        return None
    # A background row has empty cells, which do not show where the class is.
    for row in [row for row in rows if sum(map(bool, row)) >= 6] or rows[:1]:
        count = max(6, *(n + 1 for n, cell in enumerate(row) if cell))
        used = [n for n in range(count) if n != files[0]]
        bare = Layout(separator, [], line, count, {"file": files[0]})
        for layout in arrangements(bare, used).values():
            if all(is_number(row[n]) for n in used if n != layout.columns["class"]):
                return layout
    return None


def arrangements(layout: Layout, used: list[int]) -> dict[str, Layout]:
    """Each order in which the `used` columns may hold a box, a class and the image's size."""
    form = tuple(layout.box) or (FOUR_CORNERS if len(used) > 8 else CORNERS)
    parts: dict[str, tuple[str, ...]] = {"box": form, "class": ("class",)}
    if len(used) == len(form) + 3:
        parts["size"] = ("width", "height")
    elif len(used) != len(form) + 1:
        return {}
    found = {}
    for order in permutations(parts):
        free = iter(used)
        at = {part: {name: next(free) for name in parts[part]} for part in order}
        columns = layout.columns | at["class"] | at.get("size", {})
        found["-".join(order)] = structs.replace(layout, columns=columns, box=at["box"])
    return found


def is_number(cell: str) -> bool:
    """An empty cell passes too."""
    return _NUMBER.fullmatch(cell) is not None


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())
