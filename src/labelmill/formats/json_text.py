"""JSON as people really save it, with faults placed by line."""

import codecs
import re
from typing import Any, TypeVar

import msgspec

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.model.text import decode_text, marked_encoding

T = TypeVar("T")

TOO_DEEP = "the JSON is nested too deeply (the limit is Python's, about 1,000 levels)"
# Python's json module writes these words, though JSON has none of them.
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|-?Infinity|NaN', re.S)
_BYTE_OFFSET = re.compile(r"\s*\(byte (\d+)\)")


def as_utf8(data: bytes) -> tuple[bytes, bool]:
    """The same text in plain UTF-8, and whether its encoding had to be guessed."""
    if marked_encoding(data) or not _is_utf8(data):
        text, guessed = decode_text(data)
        return text.encode(), guessed
    return data, False


def decode_json(data: bytes, kind: type[T]) -> T:
    """Raises msgspec.ValidationError for sound JSON of another shape."""
    try:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            data = _NOT_FINITE.sub(lambda match: match[1] or b'"%s"' % match[0], data)
            return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        raise
    except RecursionError:
        raise BadInputError(TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise BadInputError(_describe(str(error), data)) from None


def lower_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in mapping.items()}


def _describe(error: str, data: bytes) -> str:
    if not data or data.isspace():
        return "not valid JSON, line 1: the file is empty"
    match = _BYTE_OFFSET.search(error)
    offset = int(match[1]) if match else len(data)
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    reason = _BYTE_OFFSET.sub("", error).removeprefix("JSON is malformed: ")
    if "truncated" in reason:
        reason = "the file is cut short"
    elif data[offset : offset + 2] in (b"//", b"/*"):
        reason = "JSON has no comments"
    return f"not valid JSON, line {line}, column {column}: {reason}"


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), MB):
            decoder.decode(data[start : start + MB], final=start + MB >= len(data))
    except UnicodeDecodeError:
        return False
    return True
