"""The readings of a table's columns, and what its rows say against each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import NamedTuple

from msgspec import structs

from labelmill.formats.base import ReadContext
from labelmill.formats.csv.table import (
    CENTRE_AND_SIZE,
    CORNER_AND_SIZE,
    CORNERS,
    FOUR_CORNERS,
    Layout,
    arrangements,
    box_of,
    is_number,
    plain,
)
from labelmill.formats.readings import Reading, choose_reading
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Place, Size
from labelmill.model.text import parse_side

Form = tuple[str, ...]
"""What the box's columns hold, from left to right."""
_COMMON_CORNERS = (CORNERS, ("xmin", "xmax", "ymin", "ymax"), ("ymin", "xmin", "ymax", "xmax"))
# Of these groups, only the first that has a fitting form is offered.
_FORMS: tuple[Sequence[Form], ...] = (
    _COMMON_CORNERS,
    (CORNER_AND_SIZE, CENTRE_AND_SIZE),
    [form for form in permutations(CORNERS) if form not in _COMMON_CORNERS],
)
# Real boxes pass an edge by a pixel or two, and a few rows of a real table are faulty.
_SLACK, _FEW = 2, 0.02


class Specimen(NamedTuple):
    """A row that serves as evidence."""

    line: int
    cells: list[str]
    true_size: Callable[[], Size | None]
    """It opens the image, so it is called only for a table that is in doubt."""


def choose_layout(
    layout: Layout, rows: Sequence[Specimen], where: Place, context: ReadContext
) -> Layout | None:
    """Returns None, with a finding, if the run has to stop."""
    rows = [row for row in rows if sum(map(bool, row.cells)) >= 6]
    for offer in (_orders, partial(_forms, asked=context.settings.reading), _sizes):
        offered = offer(layout, rows)
        if not (chosen := choose_reading(list(offered), where, context)):
            return None
        layout = offered[chosen]
    return layout


def _orders(layout: Layout, rows: Sequence[Specimen]) -> dict[Reading, Layout]:
    """Which columns hold the box, the class and the image's size."""
    others = (n for name, n in layout.columns.items() if name in ("class", "width", "height"))
    orders = arrangements(layout, sorted([*layout.box.values(), *others]))
    name = next((name for name, other in orders.items() if other == layout), "as-headed")
    orders = {name: layout} | orders
    objections = {name: _against_order(other, rows) for name, other in orders.items()}
    if not objections[name] or (layout.header and all(objections.values())):
        objections = dict.fromkeys(orders, "the usual order fits") | {name: ""}
    offered = {}
    for name, other in orders.items():
        box, kind = ", ".join(map(other.title, other.box.values())), other.columns["class"]
        meaning = f"a box in columns {box} and a class in column {other.title(kind)}"
        # Only a class that is a word, in a table without a header, shows the order for sure.
        is_sure = not layout.header and not all(
            is_number(other.cell(r.cells, "class")) for r in rows
        )
        offered[Reading(name, meaning, objections[name], other != layout and not is_sure)] = other
    return offered


def _against_order(layout: Layout, rows: Sequence[Specimen]) -> str:
    faults = [f"line {r.line} {fault}" for r in rows if (fault := _row_fault(layout, r.cells))]
    if len(faults) > len(rows) / 4:
        return faults[0]
    classes = {layout.cell(row.cells, "class") for row in rows}
    if classes and all(map(str.isdecimal, classes)):
        for cells in map(set, zip(*(layout.box_cells(row.cells) for row in rows), strict=True)):
            is_fewer = all(map(str.isdecimal, cells)) and 2 * len(cells) <= len(classes)
            if is_fewer and 2 * max(map(float, cells)) < max(map(float, classes)):
                return "its classes vary like coordinates, and a coordinate like a class"
    return ""


def _row_fault(layout: Layout, row: list[str]) -> str:
    if not all(map(is_number, layout.box_cells(row))):
        return "has a word in its box"
    try:
        numbers = layout.numbers(row)
    except BadInputError:
        return ""
    size, name = _declared(layout, row), layout.cell(row, "class")
    if is_number(name) and name.replace(",", ".").partition(".")[2].strip("0"):
        return f"has the class {name}"
    if not is_number(layout.cell(row, "width")):
        return "has a word for the image's width"
    if size and max(list(numbers.values())[:2]) >= max(size) and not _is_box_size(layout, row):
        return f"has a box that starts outside its image of {size[0]}x{size[1]}"
    if "x4" in numbers and not layout.header:
        box = box_of(numbers)
        a, b, c, d = (complex(numbers[f"x{n}"], numbers[f"y{n}"]) for n in "1234")
        # The diagonals of a rectangle share their midpoint, in whatever order its corners come.
        if min(map(abs, (a + c - b - d, a + d - b - c))) > min(box.width, box.height) / 2:
            return "does not have the four corners of a rectangle"
    return ""


def _forms(layout: Layout, rows: Sequence[Specimen], asked: Sequence[str]) -> dict[Reading, Layout]:
    """What the box's four numbers are."""
    usual, columns = tuple(layout.box), list(layout.box.values())
    if set(usual) == set(FOUR_CORNERS):
        return {Reading("four-corners", "four corners"): layout}
    titles = [layout.title(column) for column in columns]
    centred = tuple({"xmin": "cx", "ymin": "cy"}.get(name, name) for name in usual)
    is_bare = "width" in usual and "x" in map(plain, titles)
    forms = [usual, *[centred] * is_bare, *(form for group in _FORMS for form in group)]
    layouts = {f: structs.replace(layout, box=dict(zip(f, columns, strict=True))) for f in forms}
    objections, guesses = dict.fromkeys(layouts, "another form fits better"), set(forms) - {usual}

    def misfits(form: Form, is_sound: Callable[[Box, Size], bool] = _fits) -> list[str]:
        return _misfits(layouts[form], rows, is_sound, lambda row: row.true_size())

    def objection(faults: list[str]) -> str:
        share = f"{len(faults)} of {len(rows)} boxes are reversed or outside their image"
        return f"{share} (such as {faults[0]})" if len(faults) > _FEW * len(rows) else ""

    def is_doubtful(form: Form) -> bool:
        faults = _misfits(layouts[form], rows, _is_usable, lambda r: _declared(layout, r.cells))
        return _are_many(faults, rows)

    objections[usual] = ""
    if is_bare:
        # The header does not say whether x and y are the corner or the centre.
        objections[usual], objections[centred] = map(objection, map(misfits, (usual, centred)))
        guesses |= {usual} if len(misfits(centred)) < 3 else set()
    elif is_doubtful(usual) and _are_many(faults := misfits(usual, _is_usable), rows):
        common, sized, rare = ([f for f in group if not objection(misfits(f))] for group in _FORMS)
        # Corners that are only reversed give the same boxes, and are repaired later.
        axes = [name[0] for name in usual]
        is_reversed = any([name[0] for name in form] == axes for form in common + rare)
        rough = [form for form in _COMMON_CORNERS if not objection(misfits(form, _is_usable))]
        if best := sized if is_reversed else common or sized or rough or rare:
            objections |= dict.fromkeys(best, "") | {usual: objection(faults)}
    meanings = {form: "/".join(form) for form in layouts}
    meanings[usual] += f" (the columns {', '.join(titles)})"
    return {
        Reading("-".join(form), meanings[form], objections[form], form in guesses): other
        for form, other in layouts.items()
        # A reading that was given for another table must not spoil a sound one.
        if "-".join(form) not in asked or not is_doubtful(form) or is_doubtful(usual)
    }


def _misfits(
    layout: Layout,
    rows: Sequence[Specimen],
    is_sound: Callable[[Box, Size], bool],
    size_of: Callable[[Specimen], Size | None],
) -> list[str]:
    faults = []
    for row in rows:
        with suppress(BadInputError):
            numbers = layout.numbers(row.cells)
            box = box_of(numbers)
            if max(numbers.values()) <= 1:
                is_fit = is_sound(box.scaled(1000, 1000), (1000, 1000))
            else:
                is_fit = is_sound(box, size_of(row) or (10**9, 10**9))
            faults += [f"line {row.line}"] * (not is_fit and any(numbers.values()))
    return faults


def _fits(box: Box, size: Size) -> bool:
    return box.fits(*size, _SLACK)


def _is_usable(box: Box, size: Size) -> bool:
    """Whether its corners are in order, and most of it lies in the image."""
    return min(box.width, box.height) >= 0 and box.overlap(Box(0, 0, *size)) >= 0.75 * box.area


def _are_many(faults: list[str], rows: Sequence[Specimen]) -> bool:
    return len(faults) >= max(3, len(rows) / 10) or len(faults) >= max(2, len(rows) / 2)


def _sizes(layout: Layout, rows: Sequence[Specimen]) -> dict[Reading, Layout]:
    """Whether width and height are the image's, or only repeat the box's."""
    sized = [row.cells for row in rows if _declared(layout, row.cells)]
    own = [row for row in sized if _is_box_size(layout, row)]
    # A box over the whole image has its size in both readings.
    is_own = len(own) > 0.9 * len(sized) and any(min(layout.numbers(r).values()) > 1 for r in own)
    of_image = "its width and height are those of the boxes" * is_own
    of_box = "they differ from those of the boxes" * (not is_own)
    columns = {name: n for name, n in layout.columns.items() if name not in ("width", "height")}
    return {
        Reading("image-size", "boxes with the image's size", of_image): layout,
        Reading("box-size", "boxes with their own size", of_box): structs.replace(
            layout, columns=columns
        ),
    }


def _declared(layout: Layout, row: list[str]) -> Size | None:
    width, height = (parse_side(layout.cell(row, side)) for side in ("width", "height"))
    return (width, height) if width and height else None


def _is_box_size(layout: Layout, row: list[str]) -> bool:
    with suppress(BadInputError):
        box, (width, height) = box_of(layout.numbers(row)), _declared(layout, row) or (0, 0)
        return abs(box.width - width) <= 1 and abs(box.height - height) <= 1
    return False
