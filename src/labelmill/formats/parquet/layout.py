"""Which columns of a shard hold the image and its objects, and the rows in one common form."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from labelmill.model.errors import BadInputError
from labelmill.model.text import clean_name, list_briefly, plural

Row = dict[str, Any]

# Each tuple lists the spellings of one column, likeliest first.
_IMAGE = ("image", "img", "jpg", "png", "image_bytes")
_FILE_NAME = ("file_name", "filename", "image_path", "image_name", "file_path", "path")
_OBJECTS = ("objects", "annotations", "detections")
_BOX = ("bbox", "bboxes", "boxes", "box", "bounding_box", "bounding_boxes")
_CLASS = (
    *("category", "categories", "label", "labels", "class", "classes"),
    *("category_name", "category_names", "class_name", "class_names"),
    *("category_id", "category_ids", "class_id", "class_ids", "class_labels", "name", "names"),
)
_OF_IMAGE = {
    "image_id": ("image_id",),
    "width": ("width", "image_width"),
    "height": ("height", "image_height"),
    "split": ("split",),
}
# The keys are those of a COCO annotation.
_OF_OBJECT = {
    "id": ("id", "bbox_id"),
    "area": ("area", "areas"),
    "iscrowd": ("iscrowd", "is_crowd"),
    "segmentation": ("segmentation", "segmentations"),
    "keypoints": ("keypoints",),
    "score": ("score", "scores"),
}
_NAMED_EDGES: dict[tuple[str, ...], str] = {
    ("xmin", "ymin", "xmax", "ymax"): "two-corners",
    ("x_min", "y_min", "x_max", "y_max"): "two-corners",
    ("x1", "y1", "x2", "y2"): "two-corners",
    ("left", "top", "right", "bottom"): "two-corners",
    ("x", "y", "width", "height"): "",
    ("x", "y", "w", "h"): "",
}
_OUR_FIELDS = ["id", "area", "bbox", "category", "is_crowd"]


@dataclass(frozen=True)
class Layout:
    image: str | None
    """The column of bytes, or of Hugging Face's pairs of bytes and a path."""
    of_image: dict[str, str]
    objects: str | None
    """The column that holds the objects' fields. Without it, they are columns themselves."""
    of_object: dict[str, str]
    edges: tuple[str, ...]
    """The names of a box's four numbers, if it is a struct."""
    has_row_per_object: bool
    has_class_text: bool
    names: list[str]
    """Those of the ClassLabel, if the schema has them."""
    unread: list[str]
    is_ours: bool

    @property
    def stated_form(self) -> str:
        return _NAMED_EDGES.get(self.edges, "")

    @property
    def label_columns(self) -> list[str]:
        own = [self.objects] if self.objects else self.of_object.values()
        return [*self.of_image.values(), *own]

    @property
    def columns(self) -> list[str]:
        return [*self.label_columns, *filter(None, [self.image])]

    def image_of(self, row: Row) -> tuple[bytes | None, str]:
        """The image's bytes, if the row holds them, and its name."""
        value = row.get(self.image or "")
        data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, "")
        return data, str(path or self.value(row, "file_name") or "")

    def value(self, row: Row, key: str) -> Any:
        return row.get(self.of_image.get(key, ""))

    def size_of(self, row: Row) -> tuple[int, int]:
        width, height = self.value(row, "width"), self.value(row, "height")
        is_sound = all(isinstance(side, int | float) and 0 < side < 1e9 for side in (width, height))
        return (int(width), int(height)) if is_sound else (0, 0)

    def objects_of(self, row: Row) -> list[Row] | None:
        """Each object's fields under COCO's keys. Returns None if the row has no labels."""
        held = row[self.objects] if self.objects else row
        if isinstance(held, list):
            return [self._renamed(fields or {}) for fields in held]
        if held is None or held[self.of_object["bbox"]] is None:
            return None
        if self.has_row_per_object:
            return [self._renamed(held)]
        count, lists = len(held[self.of_object["bbox"]]), {}
        for key, name in self.of_object.items():
            values = held[name] or []
            if len(values) == count:
                lists[name] = values
            elif values or key == "category":
                raise BadInputError(
                    f"it has {plural(count, 'box')}, and {plural(len(values), 'value')} of {name}"
                )
        return [self._renamed({name: lists[name][n] for name in lists}) for n in range(count)]

    def _renamed(self, fields: Row) -> Row:
        renamed = {key: fields.get(name) for key, name in self.of_object.items()}
        if isinstance(box := renamed["bbox"], dict):
            renamed["bbox"] = [box[edge] for edge in self.edges]
        return renamed


def layout_of(schema: Any) -> Layout:
    """Raises BadInputError if the shard has no images, no boxes or no classes."""
    columns = {field.name: field.type for field in schema}
    nested = (
        name for name in _among(_OBJECTS, columns) if pa.types.is_struct(_item(columns[name]))
    )
    objects = next(nested, None)
    fields = {field.name: field.type for field in _item(columns[objects])} if objects else columns
    images = list(_among((*_IMAGE, *_FILE_NAME), columns))
    image = next((name for name in images if _holds_bytes(columns[name])), None)
    file_name = next((name for name in images if _is_text(columns[name])), None)
    box, classes = next(_among(_BOX, fields), None), list(_among(_CLASS, fields))
    if not ((image or file_name) and box and classes):
        lacking = "images" if not (image or file_name) else "classes" if box else "boxes"
        found = [*columns, *(f"{objects}.{name}" for name in fields if objects)]
        raise BadInputError(
            f"none of its columns holds {lacking}: it has {list_briefly(found, 12)}"
        )

    is_listed = bool(objects and _is_list(columns[objects]))
    edges = _edge_names(box, _item(fields[box]))
    has_row_per_object = not is_listed and _depth(fields[box]) + bool(edges) < 2
    depth = 0 if is_listed or has_row_per_object else 1
    if not (classes := [name for name in classes if _depth(fields[name]) == depth]):
        raise BadInputError(f"none of its columns holds one class for each box of {box}")
    features = _features(schema)
    names = {name: _class_labels(features, objects, name) for name in classes}
    category = max(classes, key=lambda name: bool(names[name]) or _is_text(_item(fields[name])))

    of_image = _found(_OF_IMAGE, columns) | ({"file_name": file_name} if file_name else {})
    usable = {name: kind for name, kind in fields.items() if _depth(kind) >= depth}
    of_object = _found(_OF_OBJECT, usable) | {"bbox": box, "category": category}
    read = {image, objects, *of_image.values()}
    unread = [name for name in fields if name not in {*of_object.values(), *classes}]
    unread = [*columns, *unread] if objects else unread
    return Layout(
        image=image,
        of_image=of_image,
        objects=objects,
        of_object=of_object,
        edges=edges,
        has_row_per_object=has_row_per_object,
        has_class_text=_is_text(_item(fields[category])),
        names=names[category],
        unread=sorted(set(unread) - read),
        is_ours=bool(features) and list(fields)[: len(_OUR_FIELDS)] == _OUR_FIELDS,
    )


def _among(spellings: Iterable[str], columns: Iterable[str]) -> Iterator[str]:
    by_lower = {name.lower(): name for name in columns}
    return (by_lower[spelling] for spelling in spellings if spelling in by_lower)


def _found(wanted: Mapping[str, Iterable[str]], columns: Mapping[str, Any]) -> dict[str, str]:
    return {key: name for key in wanted if (name := next(_among(wanted[key], columns), None))}


def _edge_names(box: str, kind: Any) -> tuple[str, ...]:
    if not pa.types.is_struct(kind):
        return ()
    names = [field.name for field in kind]
    for edges in _NAMED_EDGES:
        if set(edges) <= set(names):
            return edges
    raise BadInputError(f"{box} has the fields {list_briefly(names, 8)}, which name no box")


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _item(kind: Any) -> Any:
    return _item(kind.value_type) if _is_list(kind) else kind


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if _is_list(kind) else 0


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _features(schema: Any) -> Any:
    """`datasets` describes the columns in the schema's metadata."""
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return None


def _class_labels(feature: Any, objects: str | None, column: str) -> list[str]:
    with suppress(LookupError, TypeError, AttributeError):
        for name in filter(None, (objects, column)):
            feature = feature[name]
            # A list is written as [feature], or as a Sequence, List or LargeList of the feature.
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [clean_name(name) for name in feature["names"]]
    return []
