"""Text and numbers as people really save them."""

import io
import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable
from itertools import islice

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Place

_NOT_ASCII_WORD = re.compile(r"[\w-]{0,30}[^\x00-\x7f](?:[\w-]|[^\x00-\x7f]){0,30}")
# No-break spaces, which look like plain ones.
_ODD_SPACE = re.compile("[\u00a0\u2007\u202f]")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9],\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,. '\u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TRUE, _FALSE = {"true", "yes", "y", "on"}, {"false", "no", "n", "off", "", "none", "unspecified"}

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 2


def decode(data: bytes, legacy: str = "windows-1252") -> tuple[str, bool]:
    """The text, and whether it was Unicode. All bytes become text here."""
    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):
        # The library fails on a file that is empty but for a byte order mark.
        return "", True
    # The import takes a tenth of a second, and the launcher seldom decodes text.
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so the library never gets to guess from statistics.
    found = UnicodeDammit(data, user_encodings=["utf-8", legacy, "latin-1"])
    return found.unicode_markup or "", str(found.original_encoding).startswith("utf")


def decode_text(data: bytes, where: Place | str, findings: list[Finding]) -> str:
    """A file's text. If it is not Unicode, a finding shows how its words were read."""
    text, is_unicode = decode(data)
    # DOS ends a file with Ctrl-Z, and some programs pad it with zeros.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise BadInputError("it has zero bytes, as UTF-16 without a mark does; save it as UTF-8")
    if not is_unicode:
        words = dict.fromkeys(word[0] for word in islice(_NOT_ASCII_WORD.finditer(text), 100))
        message = f"it is not UTF-8, and is read as {list_briefly(map(repr, words))}"
        findings.append(codes.ENCODING_GUESSED.at(where, message))
    return text


def peek_text(head: bytes) -> str:
    """The start of a file as lower-case text, good enough to tell what it is."""
    return decode(head)[0].lower()


def unix_lines(text: str) -> str:
    """Protobuf's text parser ends a line, and so a comment, only at a line feed."""
    return io.StringIO(text, newline=None).read()


def clean_name(name: str) -> str:
    name = name.strip().strip("\ufeff\u200b\0").strip()
    return name if name.isascii() else _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", name))


def parse_number(value: object, what: str) -> float:
    """A finite number, from a number or from text with a decimal point or comma."""
    try:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError(value)
        try:
            number = float(value)
        except ValueError:
            number = float(_plain_digits(str(value).strip(), what))
    except BadInputError:
        raise
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadInputError(f"{what} is {quoted(value)}, not a number")
    return number


def _plain_digits(text: str, what: str) -> str:
    text = text.replace("\u2212", "-")
    if _THOUSANDS_OR_DECIMAL.fullmatch(text):
        raise BadInputError(
            f"{what} is {text!r}, which may be {text.replace(',', '')} or "
            f"{text.replace(',', '.')}; write it without the comma"
        )
    grouped = _GROUPED.fullmatch(text)
    # No image is tens of thousands of pixels wide, so "45,700" has a decimal comma.
    if grouped and (grouped[1] != "," or "." in text):
        text = text.replace(grouped[1], "")
    return text.replace(",", ".")


def parse_flag(value: object, what: str) -> bool:
    if value is None or isinstance(value, int):
        return bool(value)
    word = value.strip().lower() if isinstance(value, str) else None
    if word in _TRUE or word in _FALSE:
        return word in _TRUE
    try:
        return parse_number(value, what) != 0
    except BadInputError:
        raise BadInputError(f"{what} is {quoted(value)}, not 0 or 1") from None


def quoted(value: object) -> str:
    """A user's value, cut to a length that suits a message."""
    return _SHORT.repr(value)


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def parse_side(value: object) -> int:
    """An image's declared width or height, or 0 if it is no use."""
    if type(value) is int and 0 <= value <= 1e9:
        return value
    try:
        return int(max(min(parse_number(value, "the size"), 1e9), 0))
    except BadInputError:
        return 0


def list_briefly(names: Iterable[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    rest = iter(names)
    listed, count = list(islice(rest, most)), sum(1 for _ in rest)
    more = f" and {count:,} more" if count else ""
    return ", ".join(listed) + more
