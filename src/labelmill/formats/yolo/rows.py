"""One row of a YOLO label file, in fractions of the image."""

import math
import re

from labelmill.formats.yolo.config import Config
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import from_slots
from labelmill.model.schema import Box, Object, Polygons
from labelmill.model.text import parse_number, quoted

_SEPARATOR = re.compile(r",?[\s;]+")
# Anything past this is a pixel.
_MOST_FRACTION = 2


def split_row(line: str) -> list[str]:
    """Empty for a blank line or a comment. Between spaces, a comma is a decimal one."""
    fields = _SEPARATOR.split(text) if (text := line.partition("#")[0].strip(" \t,;\0\x1a")) else []
    return text.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]


def has_row(text: str) -> bool:
    for fields in map(split_row, text.splitlines()):
        try:
            first, *rest = map(float, fields[:5])
        except ValueError:
            continue
        if first.is_integer() and len(rest) == 4 and all(abs(v) <= _MOST_FRACTION for v in rest):
            return True
    return False


def parse_row(fields: list[str], config: Config, place: str) -> Object:
    index, *values = _numbers(fields)
    if not index.is_integer() or index < 0:
        raise BadInputError(f"the class is {quoted(fields[0])}, not a whole number from 0")
    name = config.names.get(int(index)) if config.names else str(int(index))
    if name is None:
        raise BadInputError(
            f"class {int(index)} is not among the {len(config.names)} of {config.path}"
        )
    skeleton = config.skeletons.get(int(index), config.skeletons.get(-1))
    count = config.dimensions * len(skeleton.points) if skeleton else _evident_slots(values)
    if len(values) in (4, 5) or (count and len(values) - count in (4, 5)):
        if min(values[2:4]) < 0:
            raise BadInputError("its width or height is negative")
        slots = values[4 : 4 + count] if len(values) > 5 else []
        score = values[-1] if len(values) > 4 + len(slots) else None
        if config.dimensions == 2:
            pairs = zip(slots[::2], slots[1::2], strict=True)
            # Exporters write a point that is not labelled as 0 0, or below.
            slots = [v for x, y in pairs for v in (x, y, 2 * (min(x, y) >= 0 and x + y > 0))]
        points = from_slots(slots, skeleton.points if skeleton else ()) if slots else ()
        return Object(name, Box.around(*values[:4]), score=score, place=place, keypoints=points)
    if skeleton:
        raise BadInputError(f"it has {len(fields)} fields, but kpt_shape asks for {5 + count}")
    if len(values) < 6 or len(values) % 2:
        raise BadInputError(
            f"it has {len(fields)} fields: a box has 5, a polygon an odd number from 7, "
            "and a pose needs kpt_shape in data.yaml"
        )
    outline = Polygons((tuple(values),))
    return Object(name, masks.bounds(outline), outline, place=place)


def _evident_slots(values: list[float]) -> int:
    """No polygon has a 2, so such a row is a pose although no kpt_shape says so."""
    flags = values[6::3]
    return 3 * len(flags) if len(values) % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2} else 0


def _numbers(fields: list[str]) -> list[float]:
    try:
        if math.isfinite(sum(numbers := list(map(float, fields)))):
            return numbers
    except ValueError:
        pass
    return [parse_number(field, f"field {n}") for n, field in enumerate(fields, 1)]
