"""Text and numbers as people really save them."""

import codecs
import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable

from labelmill.model.errors import BadInputError

# UTF-32's marks start with UTF-16's, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Western text has accents among plain letters; other code pages give long runs of high bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9],\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,. '\u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TRUE, _FALSE = {"true", "yes", "y", "on"}, {"false", "no", "n", "off", "", "none", "unspecified"}

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 2


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's zero bytes, give away."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None


def decode_text(data: bytes) -> tuple[str, bool]:
    """Return the text, and whether its encoding had to be guessed."""
    marked = marked_encoding(data)
    try:
        return data.decode(marked or "utf-8").lstrip("\ufeff").rstrip("\x1a\0"), False
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if not marked and not _NOT_WESTERN.search(data):
        try:
            return data.decode("cp1252"), True
        except UnicodeDecodeError:
            pass
    raise BadInputError(f"line {line} is not {marked or 'UTF-8'} text; save the file as UTF-8")


def peek_text(head: bytes) -> str:
    """The start of a file as lower-case text, good enough to tell what it is."""
    return head.decode(marked_encoding(head) or "utf-8", "replace").lower()


def clean_name(name: str) -> str:
    name = name.strip().strip("\ufeff\u200b\0").strip()
    return name if name.isascii() else unicodedata.normalize("NFC", name)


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


def list_briefly(names: Iterable[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
