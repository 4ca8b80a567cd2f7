"""Parsers for option values. Each takes text or a Python value, and raises BadInputError."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from msgspec import Struct

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS, MAX_SIDE
from labelmill.model.text import clean_name, parse_flag, parse_number, quoted

_EQUALS, _COMMA = re.compile(r"(?<!\\)="), re.compile(r"(?<!\\),")
_ESCAPED = re.compile(r"\\([=,])")


class Budget(Struct, frozen=True):
    amount: float
    is_percent: bool

    def allows(self, total: int) -> int:
        return int(Fraction(str(self.amount)) * total / 100 if self.is_percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.is_percent else str(int(self.amount))


class Mount(Struct, frozen=True):
    local: str | None
    """None stands for the dataset's own folder."""
    container: str

    def __str__(self) -> str:
        return f"{self.local}:{self.container}" if self.local else self.container

    def covers(self, path: str) -> bool:
        return self.local is not None and f"{path}/".startswith(f"{self.local.rstrip('/')}/")


def text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise BadInputError(f"expected text, not {quoted(value)}")
    return value


def texts(value: object) -> tuple[str, ...]:
    return tuple(map(text, as_list(value)))


def path_or_lines(value: object) -> str | tuple[str, ...]:
    """Parse the path of a file, or a list that stands for its lines."""
    return texts(value) if isinstance(value, list | tuple | set) else text(value)


def path_or_ids(value: object) -> str | dict[str, int]:
    """Parse the path of a label map, or a mapping that stands for it."""
    return class_ids(value) if isinstance(value, Mapping) else text(value)


def class_ids(value: object) -> dict[str, int]:
    if not isinstance(value, Mapping):
        raise BadInputError(f"expected each class with its id, not {quoted(value)}")
    ids = {_name(name): whole_number(0, 2**53)(id) for name, id in value.items()}
    owners: dict[int, str] = {}
    for name, id in ids.items():
        if owners.setdefault(id, name) != name:
            raise BadInputError(f"id {id} is given to {owners[id]!r} and {name!r}; keep one")
    return ids


def flag(value: object) -> bool:
    return parse_flag(value, "the value")


def one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower().replace("_", "-") if isinstance(value, str) else None
        if word not in choices:
            raise BadInputError(f"{quoted(value)} is not one of {', '.join(choices)}")
        return word

    return parse


def whole_number(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        number = parse_number(value, "the value")
        if not number.is_integer() or not least <= number <= most:
            raise BadInputError(f"{quoted(value)} is not a whole number from {least} to {most:,}")
        return int(number)

    return parse


def share(value: object) -> float:
    """Parse 0.2, 20% or, as in TAO, 20."""
    number, is_percent = _number_or_percent(value)
    if number == 1 and not is_percent and str(value).strip() != "1":
        raise BadInputError(f"{quoted(value)} may mean 1% or every image; write 1% or a share")
    fraction = number / 100 if is_percent or number >= 1 else number
    if not 0 <= fraction < 1:
        raise BadInputError(f"{quoted(value)} is not a share under 100%, such as 0.2, 20% or 20")
    return fraction


def score(value: object) -> float:
    """Most models score from 0 to 1, but some give percentages or logits."""
    number, is_percent = _number_or_percent(value)
    if is_percent:
        raise BadInputError(f"{quoted(value)} is not a score; write it as the labels do, as 0.25")
    return number


def budget(value: object) -> Budget:
    number, is_percent = _number_or_percent(value)
    if 0 < number < 1 and not is_percent:
        return Budget(float(Fraction(str(number)) * 100), True)
    if number < 0 or (number > 100 if is_percent else not number.is_integer()):
        raise BadInputError(f"{quoted(value)} is neither a count, such as 5, nor a share, as 1%")
    return Budget(number, is_percent)


def amount(value: object) -> Budget:
    """Parse a count of images, or a share of them."""
    if not _number_or_percent(value)[0]:
        raise BadInputError("0 would leave no image")
    return budget(value)


def pixels(value: object) -> float:
    if (number := parse_number(value, "it")) < 0:
        raise BadInputError(f"{quoted(value)} is not a number of pixels")
    return number


def fold(value: object) -> tuple[int, int]:
    parts = value.split("/") if isinstance(value, str) else as_list(value)
    numbers = list(map(whole_number(1, 1000), parts))
    if len(numbers) != 2 or not numbers[0] <= numbers[1] > 1:
        raise BadInputError(f"{quoted(value)} is not a part such as 1/5, counted from 1")
    return numbers[0], numbers[1]


def size(value: object) -> tuple[int, int]:
    sides = re.split(r"[x\u00d7*]", value.lower()) if isinstance(value, str) else as_list(value)
    if len(sides) != 2:
        raise BadInputError(f"{quoted(value)} is not a size such as 640x480")
    width, height = map(whole_number(1, MAX_SIDE), sides)
    if width * height > MAX_PIXELS:
        raise BadInputError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
    return width, height


def mounts(value: object, folder: str = "") -> tuple[Mount, ...]:
    """Parse PATH, Docker's LOCAL:PATH, LOCAL=PATH or a mapping.

    A relative LOCAL starts at `folder`.
    """
    given = [f"{a}={b}" for a, b in value.items()] if isinstance(value, Mapping) else texts(value)
    found = []
    for item in given:
        match = re.fullmatch(r"(?:(.+?)(?:=|:(?!//)))??((?:/|[a-z0-9]+://)[^:=]*)", item.strip())
        if not match:
            raise BadInputError(f"{quoted(item)} is not /PATH or LOCAL:/PATH")
        local, container = match[1], match[2].rstrip("/")
        if not container:
            raise BadInputError("a container cannot mount a folder at /; name one, such as /data")
        if local and "://" not in local:
            local = os.path.abspath(os.path.join(folder, os.path.expanduser(local)))
        found.append(Mount(local, container))
    return tuple(found)


def pattern(value: object) -> str:
    try:
        return re.compile(text(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInputError(f"{quoted(value)} is not a regular expression: {error}") from None


def names(value: object) -> tuple[str, ...]:
    """Parse a list, or one text with commas."""
    listed = value.split(",") if isinstance(value, str) else as_list(value)
    cleaned = tuple(dict.fromkeys(filter(None, map(_name, listed))))
    if not cleaned:
        raise BadInputError("no class is named")
    return cleaned


def renames(value: object) -> dict[str, str]:
    """Parse a mapping, or OLD=NEW texts."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = []
        for item in texts(value):
            # A backslash makes the = or comma after it part of a name.
            is_list = len(_EQUALS.findall(item)) > 1
            for pair in _COMMA.split(item) if is_list else [item]:
                old, new = [*_EQUALS.split(pair, maxsplit=1), ""][:2]
                pairs.append((_ESCAPED.sub(r"\1", old), _ESCAPED.sub(r"\1", new)))
    mapping: dict[str, str] = {}
    for old, new in ((_name(old), _name(new)) for old, new in pairs):
        if not old or not new:
            raise BadInputError(f"{quoted(old or new)} is not of the form OLD=NEW")
        if mapping.setdefault(old, new) != new:
            raise BadInputError(f"{old!r} is mapped to both {mapping[old]!r} and {new!r}")
    return mapping


def map_flag(old: str, new: str) -> str:
    """Write the --map flag for this pair, quoted for a shell."""
    pair = "=".join(re.sub("[=,]", r"\\\g<0>", name) for name in (old, new))
    return f"--map{'=' if pair.startswith('-') else ' '}{shlex.quote(pair)}"


def beam_arguments(value: object) -> tuple[str, ...]:
    """Parse Beam's flags, given as a list or as a mapping from name to value."""
    if not isinstance(value, Mapping):
        return texts(value)
    arguments = []
    for name, given in value.items():
        for item in as_list(given):
            if item is not False and item is not None:
                option = f"--{text(name).lstrip('-')}"
                arguments.append(option if item is True else f"{option}={_name(item)}")
    return tuple(arguments)


def storage_options(value: object) -> dict[str, dict[str, Any]]:
    # The values may be credentials, so the message does not quote them.
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        raise BadInputError("expected options by URL scheme, such as {s3: {anon: true}}")
    return {str(scheme): dict(options) for scheme, options in value.items()}


def _number_or_percent(value: object) -> tuple[float, bool]:
    if isinstance(value, str) and value.strip().endswith("%"):
        return parse_number(value.strip()[:-1], "the value"), True
    return parse_number(value, "the value"), False


def _name(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise BadInputError(f"expected a name, not {quoted(value)}")
    return clean_name(str(value))


def as_list(value: object) -> list[Any]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_many else [value]  # type: ignore[call-overload]
