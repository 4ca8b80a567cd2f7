"""JSON as people really save it, with faults placed by line."""

import re
from typing import Any, TypeVar

import msgspec

from labelmill.model.errors import BadInputError

T = TypeVar("T")

TOO_DEEP = "the JSON is nested too deeply (the limit is Python's, about 1,000 levels)"
# Python's json module writes these words, though JSON has none of them.
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+")|-?Infinity|NaN', re.S)
_BYTE_OFFSET = re.compile(r"\s*\(byte (\d+)\)")


def decode_json(text: str, kind: type[T]) -> T:
    """Raises msgspec.ValidationError for sound JSON of another shape."""
    if "NaN" in text or "Infinity" in text:
        text = _NOT_FINITE.sub(lambda match: match[1] or f'"{match[0]}"', text)
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        raise
    except RecursionError:
        raise BadInputError(TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise BadInputError(_describe(str(error), text.encode())) from None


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
