"""The outline of a COCO file. Annotations stay unparsed until a worker takes them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import attrgetter
from typing import IO, Annotated, Any

import msgspec
from msgspec import Raw, Struct

from labelmill.formats.coco.by_image import AnnotationsByImage
from labelmill.formats.json_stream import Batch, NotPlainError, as_list, stream_lists
from labelmill.formats.json_text import TOO_DEEP, decode_json, lower_keys
from labelmill.formats.sources.listing import Listing
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import distinct
from labelmill.model.limits import MAX_JSON_BYTES, MB
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Skeleton
from labelmill.model.text import (
    clean_name,
    decode_text,
    list_briefly,
    parse_side,
    quoted,
)
from labelmill.storage.archive import ZIP_FAULTS
from labelmill.storage.folder import Entry, check_size
from labelmill.storage.tables import Table, from_columns, joined, to_table

Id = int | str
# LVIS has only an address, or a stale name beside it. COCO Annotator has a path.
_NAME_KEYS = (
    "file_name",
    "filename",
    "path",
    "file_path",
    "coco_url",
    "absolute_url",
    "url",
    "flickr_url",
)
_decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
_LISTS = ("images", "categories", "annotations")
_OTHER_TASKS = {"caption": "captions", "segments_info": "panoptic segments"}
_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(\.0*)?", re.A)


class NotInstancesError(BadInputError):
    """Sound JSON that holds something else."""


class PanopticError(NotInstancesError):
    pass


class Image(Struct, array_like=True, gc=False):
    id: Id | None
    file_name: str
    width: int
    height: int
    other_names: list[str]


class Document(Struct):
    images: Table
    """Image rows."""
    categories: dict[Id, str | None]
    """The name of each id, or None if the id is given to two names."""
    classes: list[tuple[str, int | None]]
    unnamed: list[Id]
    """Categories that have no name, and go by their ids."""
    annotations: AnnotationsByImage
    supercategories: list[tuple[str, str]]
    skeletons: dict[str, Skeleton]
    stuff: set[str]
    """The panoptic classes that have no instances."""


_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Side = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
_Name = Annotated[str, msgspec.Meta(min_length=1)]


class _ImageId(Struct, gc=False):
    image_id: _Number | str


class _PlainImage(Struct, forbid_unknown_fields=True, gc=False):
    """Most files list their images like this, which msgspec checks as it parses."""

    id: _Number
    file_name: _Name
    width: _Side
    height: _Side
    coco_url: str | None = None
    flickr_url: str | None = None
    license: Raw = Raw()
    date_captured: Raw = Raw()


def _whole_lists(text: str) -> Iterator[Batch]:
    try:
        top = lower_keys(decode_json(text, dict[str, Raw]))
    except msgspec.ValidationError:
        raise NotInstancesError("not a COCO instances file: it is not a JSON object") from None
    return ((key, as_list(value)) for key, value in top.items())


def load_document(
    listing: Listing, entry: Entry, buffer: IO[bytes], log: ReadLog, panoptic: bool = False
) -> Document:
    check_size(entry.size, MAX_JSON_BYTES)
    with suppress(NotPlainError, *ZIP_FAULTS), listing.folder.open(entry.path) as file:
        return parse_document(stream_lists(file), buffer, panoptic)
    place = listing.source.place(entry.path)
    text = decode_text(listing.folder.read(entry.path), place, log.findings)
    return parse_document(_whole_lists(text), buffer, panoptic)


def parse_document(batches: Iterable[Batch], buffer: IO[bytes], panoptic: bool = False) -> Document:
    images = [to_table(Image, [])]
    categories: list[dict[str, Any]] = []
    annotations, is_list = AnnotationsByImage(buffer), {}
    tasks: set[str | None] = set()
    try:
        for key, items in batches:
            is_list[key] = items is not None
            if items and key == "images":
                images.append(_images(items))
            elif items and key == "categories":
                categories += map(_fields, items)
            elif items and key == "annotations":
                annotations.add(_image_ids(items), items)
                # One annotation with a box or a mask shows that this is an instances file.
                for item in takewhile(lambda _: None not in tasks, items):
                    tasks.add(_other_task(item))
    except RecursionError:
        raise BadInputError(TOO_DEEP) from None
    for key in _LISTS:
        if key not in is_list:
            has = f" (its keys are {list_briefly(is_list, 8)})" if is_list else ""
            raise NotInstancesError(f'not a COCO instances file: it has no "{key}"{has}')
    for key in _LISTS:
        if not is_list[key]:
            raise BadInputError(f'"{key}" is not a list')
    is_panoptic = tasks == {_OTHER_TASKS["segments_info"]}
    if tasks and None not in tasks and not (panoptic and is_panoptic):
        held = " and ".join(sorted(filter(None, tasks)))
        kind = PanopticError if is_panoptic else NotInstancesError
        raise kind(f"not a COCO instances file: it holds {held}")
    pairs = ((fields.get("name"), fields.get("supercategory")) for fields in categories)
    parents = [(clean_name(str(n)), p) for n, p in pairs if p and isinstance(p, str)]
    named = {clean_name(str(fields.get("name"))): fields for fields in categories}
    skeletons = {name: found for name, fields in named.items() if (found := _skeleton(fields))}
    stuff = {
        name for name, fields in named.items() if panoptic and fields.get("isthing") in (0, "0")
    }
    names, classes, unnamed = _categories(categories)
    return Document(joined(images), names, classes, unnamed, annotations, parents, skeletons, stuff)


def _skeleton(fields: dict[str, Any]) -> Skeleton | None:
    names, edges = fields.get("keypoints"), fields.get("skeleton")
    if not (names and isinstance(names, list)):
        return None
    points = distinct(clean_name(str(name)) for name in names)
    try:
        pairs = msgspec.convert(edges or [], list[tuple[int, int]])
    except msgspec.ValidationError:
        pairs = []
    # COCO counts from 1, and some tools from 0.
    by_number = dict(enumerate(points, int(all(map(all, pairs)))))
    known = (pair for pair in pairs if by_number.keys() >= set(pair))
    return Skeleton(points, tuple((by_number[a], by_number[b]) for a, b in known))


def as_id(value: object) -> Id | None:
    """Ids are keys: "7", 7.0 and 7 are one."""
    if type(value) is int and abs(value) < 1 << 63:
        return value
    if not isinstance(value, str | int | float):
        return None
    text = str(value).strip()
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else text


def _fields(item: Raw | bytes) -> dict[str, Any]:
    try:
        return lower_keys(_decode_fields(item))
    except msgspec.DecodeError:
        return {}


def _other_task(annotation: Raw) -> str | None:
    fields = _fields(annotation)
    if fields.get("bbox") or fields.get("segmentation"):
        return None
    return next((task for key, task in _OTHER_TASKS.items() if key in fields), None)


def _images(items: Sequence[Raw]) -> Table:
    try:
        plain = msgspec.json.decode(b"[%s]" % b",".join(items), type=list[_PlainImage])
    except msgspec.DecodeError:
        return to_table(Image, map(_image, items))
    columns = {name: list(map(attrgetter(name), plain)) for name in Image.__struct_fields__[:4]}
    urls = map(attrgetter("coco_url", "flickr_url"), plain)
    others = [[url for url in pair if url] if any(pair) else () for pair in urls]
    return from_columns(Image, **columns, other_names=others)


def _image(item: Raw) -> Image:
    fields = _fields(item)
    id = as_id(fields.get("id"))
    names = [str(n) for n in map(fields.get, _NAME_KEYS) if n and isinstance(n, (str, int))]
    file_name, *others = names or [""]
    width, height = parse_side(fields.get("width")), parse_side(fields.get("height"))
    return Image(id, file_name, width, height, others)


def _categories(
    entries: list[dict[str, Any]],
) -> tuple[dict[Id, str | None], list[tuple[str, int | None]], list[Id]]:
    names: dict[Id, str | None] = {}
    unnamed = []
    for number, fields in enumerate(entries, 1):
        id, name = as_id(fields.get("id")), fields.get("name")
        if id is None or isinstance(name, list | dict):
            raise BadInputError(f"category {number} needs an id and a name: {quoted(fields)}")
        if not (name := clean_name("" if name is None else str(name))):
            name = str(id)
            unnamed.append(id)
        names[id] = name if names.get(id, name) == name else None
    parents = {clean_name(str(fields.get("supercategory"))) for fields in entries[1:]}
    classes = [
        (name, id if isinstance(id, int) else None)
        for id, name in names.items()
        # Roboflow's parent entry and a background entry become classes only by being used.
        if name and not (id == 0 and (name in parents or name.strip("_").lower() == "background"))
    ]
    return names, classes, unnamed


def _image_ids(annotations: Sequence[Raw]) -> list[Id | None]:
    try:
        plain = msgspec.json.decode(b"[%s]" % b",".join(annotations), type=list[_ImageId])
    except msgspec.DecodeError:
        return [as_id(_fields(item).get("image_id")) for item in annotations]
    return [own if type(own := item.image_id) is int else as_id(own) for item in plain]


def describe(item: Raw) -> str:
    """Name a rejected annotation for a message."""
    id = as_id(_fields(item).get("id"))
    return "an annotation without an id" if id is None else f"annotation {id}"


def lists_only_images(listing: Listing, files: Iterable[Entry]) -> bool:
    """Whether these COCO files have no annotation, and so only give images their ids."""

    def has_annotation(entry: Entry) -> bool:
        with listing.folder.open(entry.path) as file:
            return any(b'"category_id"' in block for block in iter(lambda: file.read(MB), b""))

    return not any(map(has_annotation, files))
