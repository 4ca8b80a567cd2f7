"""tf.train.Example."""

import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from labelmill.formats.tfrecord.protos import message_classes
from labelmill.model.errors import BadInputError

# On the wire a map is a list of entries. Declared as that list, it is quicker to go through.
Example = message_classes(
    {
        "BytesList": {"value": "[bytes]"},
        "FloatList": {"value": "[float]"},
        "Int64List": {"value": "[int64]"},
        "Feature": {
            "bytes_list": "BytesList",
            "float_list": "FloatList",
            "int64_list": "Int64List",
        },
        "Entry": {"key": "string", "value": "Feature"},
        "Features": {"feature": "[Entry]"},
        "Example": {"features": "Features"},
    }
)["Example"]

# Features are encoded by hand: the library makes Python objects for each, and copies the image.
Feature = tuple[int, bytes, bytes]
"""The number of its list's field, and that list as it is on the wire, in two parts."""
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def blobs(values: Iterable[bytes]) -> Feature:
    parts = [part for value in values for part in (_field(1, len(value)), value)]
    # Joining a list of one makes no copy, which spares that of an image.
    return _BYTES_LIST, b"".join(parts[:1]), b"".join(parts[1:])


def texts(values: Iterable[str]) -> Feature:
    return _BYTES_LIST, b"", b"".join(map(_text, values))


def floats(values: Iterable[float]) -> Feature:
    numbers = array("f", values)
    if sys.byteorder == "big":
        numbers.byteswap()
    data = numbers.tobytes()
    return _FLOAT_LIST, data and _field(1, len(data)), data


def integers(values: Iterable[int]) -> Feature:
    data = b"".join(map(_varint, values))
    return _INT64_LIST, data and _field(1, len(data)), data


def encode_example(features: Mapping[str, Feature]) -> bytes:
    """Even an empty list has its type, for loaders that take their schema from the first record."""
    parts: list[bytes] = []
    for key, (kind, start, rest) in features.items():
        parts += _entry(key, kind, len(start) + len(rest)), start, rest
    return b"".join([_field(1, sum(map(len, parts))), *parts])


@lru_cache(maxsize=4096)
def _entry(key: str, kind: int, size: int) -> bytes:
    """All of a feature's entry but its list, which has this size."""
    typed = _field(kind, size)
    start = _text(key) + _field(2, len(typed) + size) + typed
    return _field(1, len(start) + size) + start


@lru_cache(maxsize=4096)
def _text(value: str) -> bytes:
    return _field(1, len(data := value.encode())) + data


@lru_cache(maxsize=4096)
def _field(number: int, size: int) -> bytes:
    """What comes before a field of this many bytes."""
    return _varint(number << 3 | 2) + _varint(size)


@lru_cache(maxsize=4096)
def _varint(value: int) -> bytes:
    value, digits = int(value) % (1 << 64), bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def decode_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """Each feature's values. One without a type has none."""
    try:
        entries = Example.FromString(payload).features.feature
    except DecodeError:
        raise BadInputError("not a tf.train.Example") from None
    return {
        str(entry.key): typed[0][1].value if (typed := entry.value.ListFields()) else ()
        for entry in entries
    }


def untyped_keys(payload: bytes) -> set[str]:
    entries = Example.FromString(payload).features.feature
    return {str(entry.key) for entry in entries if not entry.value.ListFields()}
