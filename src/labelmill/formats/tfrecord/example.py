"""tf.train.Example."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from labelmill.formats.tfrecord.protos import message_classes
from labelmill.model.errors import BadInputError

# On the wire a map is a list of entries. Declared as that list, it keeps our order of keys,
# so that the same features always give the same bytes.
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

Feature = tuple[str, list[bytes] | list[float] | list[int]]


def blobs(values: Iterable[bytes]) -> Feature:
    return "bytes_list", list(values)


def texts(values: Iterable[str]) -> Feature:
    return "bytes_list", [value.encode() for value in values]


def floats(values: Iterable[float]) -> Feature:
    return "float_list", list(values)


def integers(values: Iterable[int]) -> Feature:
    return "int64_list", list(map(int, values))


def encode_example(features: Mapping[str, Feature]) -> bytes:
    example = Example()
    add = example.features.feature.add
    for key, (kind, values) in features.items():
        typed = getattr(add(key=key).value, kind)
        if values:
            typed.value.extend(values)
        else:
            # Loaders that take their schema from the first record need even empty lists typed.
            typed.SetInParent()
    return bytes(example.SerializeToString())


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
