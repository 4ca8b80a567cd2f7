"""One VOC annotation file."""

import codecs
import re

from lxml import etree
from msgspec import Struct

from labelmill.model.errors import BadInputError
from labelmill.model.masks import bounds
from labelmill.model.schema import Box, Object, Part, Polygons
from labelmill.model.text import clean_name, parse_flag, parse_number

Element = etree._Element
Children = dict[str, Element]

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COORDINATE_TAG = re.compile(r"([xy])\d*")


class Annotation(Struct):
    filename: str
    width: int
    height: int
    objects: list[Object | str]
    """In the file's order, which instance masks rely on; text says why one is unusable."""
    derived: list[str]
    """The places of objects whose box was taken from a polygon."""


def new_parser() -> etree.XMLParser:
    # Without huge_tree, libxml2 refuses nesting past 256 levels and texts past 10 MB.
    return etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )


def parse_annotation(data: bytes, parser: etree.XMLParser, origin: int) -> Annotation | None:
    """None if it is XML, but not VOC's. `origin` is the number of the first pixel."""
    root = _parse_xml(data, parser)
    if _tag(root) != "annotation":
        return None
    top = _children(root)
    size = _children(top["size"]) if "size" in top else {}
    width, height = _side(size, "width"), _side(size, "height")
    annotation = Annotation(_text(top, "filename"), width, height, [], [])
    # Some scripts gather the objects in an <objects> element.
    for element in (*root, *top.get("objects", ())):
        if _tag(element) == "object":
            place = f"object {len(annotation.objects) + 1}"
            try:
                annotation.objects.append(_object(element, place, origin, annotation.derived))
            except BadInputError as error:
                annotation.objects.append(str(error))
    return annotation


def _parse_xml(data: bytes, parser: etree.XMLParser) -> Element:
    stripped = data.removeprefix(codecs.BOM_UTF8).lstrip()
    skipped_lines = data.count(b"\n", 0, len(data) - len(stripped))
    if not stripped:
        raise BadInputError("not valid XML, line 1: the file is empty")
    # Some programs pad a file with zeros. In UTF-16 a zero is half of a letter.
    padding = b"" if b"\0" in stripped[:4] else b"\x1a\0"
    try:
        root = etree.fromstring(stripped.rstrip(padding), parser)
    except etree.XMLSyntaxError as error:
        reason = re.sub(r",? line \d+, column \d+.*", "", str(error.msg), flags=re.S).strip()
        if "depth" in reason:
            reason = "it is nested past the limit of 256 levels"
        elif "encoding" in reason.lower() or "UTF-8" in reason:
            reason = "the text is not in the declared encoding; save the file as UTF-8"
        line = (error.lineno or 1) + skipped_lines
        raise BadInputError(f"not valid XML, line {line}: {reason}") from None
    for entity in root.iter(etree.Entity):
        raise BadInputError(
            f"line {entity.sourceline} uses the XML entity {entity.text}, "
            "and entities are not expanded; write the text out"
        )
    return root


def _object(element: Element, place: str, origin: int, derived: list[str]) -> Object:
    fields = _children(element)
    name = clean_name(_text(fields, "name"))
    if not name:
        raise BadInputError(f"{place} has no name")
    outline = _polygon(fields["polygon"], place) if "polygon" in fields else ()
    if "bndbox" in fields and len(fields["bndbox"]):
        box = _box(fields["bndbox"], place, origin)
        if "attributes" in fields and (rotation := _rotation(fields["attributes"], place)):
            box = box.turned(rotation)
    elif outline:
        box = bounds(Polygons((outline,)))
        derived.append(place)
    else:
        raise BadInputError(f"{place} has no box")
    pose = _text(fields, "pose")
    return Object(
        name,
        box,
        Polygons((outline,)) if len(outline) >= 6 else None,
        difficult=_level(fields, "difficult", place) > 0,
        truncated=_level(fields, "truncated", place),
        occluded=int(_level(fields, "occluded", place)),
        pose=pose if pose and pose.lower() != "unspecified" else None,
        parts=_parts(element, place, origin) if "part" in fields else (),
        place=place,
    )


def _box(element: Element, place: str, origin: int) -> Box:
    corners = _children(element)
    numbers = []
    for corner in _CORNERS:
        if corner not in corners:
            raise BadInputError(f"{place} has no {corner}")
        numbers.append(parse_number(corners[corner].text or "", f"{place}: {corner}"))
    if origin:
        for axis in (0, 1):
            low = axis if numbers[axis] <= numbers[axis + 2] else axis + 2
            numbers[low] = max(numbers[low] - origin, min(numbers[low], 0))
    return Box(*numbers)


def _rotation(attributes: Element, place: str) -> float:
    """CVAT gives a rotated rectangle as it was before the turn, and the degrees here."""
    for attribute in map(_children, attributes):
        if _text(attribute, "name") == "rotation":
            try:
                return parse_number(_text(attribute, "value"), f"{place}: rotation")
            except BadInputError:
                # Then it is a user's own attribute of that name.
                break
    return 0.0


def _polygon(element: Element, place: str) -> tuple[float, ...]:
    """Takes <x1><y1><x2>... as well as <pt><x><y></pt>..."""
    axes: dict[str, list[float]] = {"x": [], "y": []}
    for child in element.iter():
        if match := _COORDINATE_TAG.fullmatch(_tag(child)):
            axes[match[1]].append(parse_number(child.text or "", f"{place}: {match[0]}"))
    return tuple(value for point in zip(axes["x"], axes["y"], strict=False) for value in point)


def _parts(element: Element, place: str, origin: int) -> tuple[Part, ...]:
    parts = (_children(child) for child in element if _tag(child) == "part")
    return tuple(
        Part(clean_name(_text(part, "name")), _box(part["bndbox"], f"a part of {place}", origin))
        for part in parts
        if "bndbox" in part
    )


def _level(fields: Children, name: str, place: str) -> float:
    text = _text(fields, name)
    if text in ("", "0"):
        return 0.0
    try:
        return max(min(parse_number(text, name), 3.0), -1.0)
    except BadInputError:
        return float(parse_flag(text, f"{place}: {name}"))


def _side(size: Children, name: str) -> int:
    try:
        return int(max(min(parse_number(_text(size, name), name), 1e9), 0))
    except BadInputError:
        return 0


def _children(element: Element) -> Children:
    """Direct children only, since parts and attributes have names and boxes of their own."""
    return {_tag(child): child for child in reversed(element)}


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _text(fields: Children, name: str) -> str:
    element = fields.get(name)
    return "" if element is None else (element.text or "").strip()
