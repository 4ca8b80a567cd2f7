"""The outline of a COCO file. Annotations stay unparsed until a worker takes them."""

import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw, Struct

from labelmill.formats.json_text import TOO_DEEP, decode_json, lower_keys
from labelmill.model.errors import BadInputError
from labelmill.model.text import clean_name, parse_number, quoted

Id = int | str
_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(\.0*)?", re.A)


class NotInstancesError(BadInputError):
    """Sound JSON that holds something else."""


class Image(Struct, gc=False):
    id: Id | None
    file_name: str
    width: int
    height: int
    place: str


class Document(Struct):
    images: list[Image]
    categories: dict[Id, str | None]
    """None for an id that is given to two names."""
    classes: list[tuple[str, int | None]]
    annotations: dict[Id | None, list[Raw]]
    """By image id."""


class _ImageId(Struct, gc=False):
    image_id: Any = None


def parse_document(data: bytes) -> Document:
    try:
        top = lower_keys(decode_json(data, dict[str, Raw]))
    except msgspec.ValidationError:
        raise NotInstancesError("not a COCO instances file: it is not a JSON object") from None
    for key in ("images", "categories", "annotations"):
        if key not in top:
            raise NotInstancesError(f'not a COCO instances file: it has no "{key}"')
    try:
        images = [_image(item, n) for n, item in enumerate(_items(top, "images"), 1)]
        categories, classes = _categories([_fields(item) for item in _items(top, "categories")])
        return Document(images, categories, classes, _by_image(_items(top, "annotations")))
    except RecursionError:
        raise BadInputError(TOO_DEEP) from None


def as_id(value: object) -> Id | None:
    """Ids are keys: "7", 7.0 and 7 are one."""
    if type(value) is int and abs(value) < 1 << 63:
        return value
    if not isinstance(value, str | int | float):
        return None
    text = str(value).strip()
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else text


def _items(top: dict[str, Raw], key: str) -> list[Raw]:
    try:
        return msgspec.json.decode(top.get(key, b"null"), type=list[Raw] | None) or []
    except msgspec.ValidationError:
        raise BadInputError(f'"{key}" is not a list') from None


def _fields(item: Raw) -> dict[str, Any]:
    try:
        return lower_keys(msgspec.json.decode(item, type=dict[str, Any]))
    except msgspec.DecodeError:
        return {}


def _image(item: Raw, number: int) -> Image:
    fields = _fields(item)
    id = as_id(fields.get("id"))
    # LVIS has only the address.
    names = (fields.get(key) for key in ("file_name", "filename", "coco_url"))
    file_name = next((str(name) for name in names if name and isinstance(name, str | int)), "")
    place = f'entry {number} of "images"' if id is None else f"image {id}"
    return Image(id, file_name, _side(fields.get("width")), _side(fields.get("height")), place)


def _side(value: object) -> int:
    try:
        return int(max(min(parse_number(value, "the size"), 1e9), 0))
    except BadInputError:
        return 0


def _categories(
    entries: list[dict[str, Any]],
) -> tuple[dict[Id, str | None], list[tuple[str, int | None]]]:
    names: dict[Id, str | None] = {}
    for number, fields in enumerate(entries, 1):
        id, name = as_id(fields.get("id")), fields.get("name")
        if id is None or isinstance(name, list | dict):
            raise BadInputError(f"category {number} needs an id and a name: {quoted(fields)}")
        name = clean_name("" if name is None else str(name)) or str(id)
        names[id] = name if names.get(id, name) == name else None
    parents = {clean_name(str(fields.get("supercategory"))) for fields in entries[1:]}
    classes = [
        (name, id if isinstance(id, int) else None)
        for id, name in names.items()
        # Roboflow's parent entry and a background entry become classes only by being used.
        if name and not (id == 0 and (name in parents or name.strip("_").lower() == "background"))
    ]
    return names, classes


def _by_image(annotations: list[Raw]) -> dict[Id | None, list[Raw]]:
    decode = msgspec.json.Decoder(_ImageId).decode
    grouped = defaultdict(list)
    for item in annotations:
        try:
            id = decode(item).image_id
        except msgspec.DecodeError:
            id = None
        grouped[as_id(_fields(item).get("image_id") if id is None else id)].append(item)
    return grouped


def describe(item: Raw) -> str:
    """The place of an annotation that goes no further."""
    id = as_id(_fields(item).get("id"))
    return "an annotation without an id" if id is None else f"annotation {id}"
