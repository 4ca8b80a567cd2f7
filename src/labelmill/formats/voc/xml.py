"""One VOC annotation file."""

import math
import re

from lxml import etree
from msgspec import Struct, structs

from labelmill.formats.xml_text import Element, parse_xml
from labelmill.model.errors import BadInputError
from labelmill.model.masks import bounds
from labelmill.model.schema import Box, Object, Part, Polygons
from labelmill.model.scores import as_score
from labelmill.model.text import clean_name, list_briefly, parse_flag, parse_number

Children = dict[str, Element]

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_READ = {"name", "pose", "truncated", "difficult", "occluded", "part", "deleted", "type", "id"}
_READ |= {"bndbox", "robndbox", "polygon", "segm", "attributes", "score", "confidence"}
_COORDINATE_TAG = re.compile(r"([xy])\d*")


class Annotation(Struct):
    filename: str
    width: int
    height: int
    objects: list[Object | str | None]
    """In the file's order, which instance masks rely on. Text says why one is unusable, and None
    stands for a deleted one."""
    derived: list[str]
    """The places of objects whose box was taken from a polygon."""
    path: str
    unread: list[str]
    """The elements of objects that hold something, and are not read."""


def parse_annotation(data: bytes, parser: etree.XMLParser, origin: int) -> Annotation | None:
    """None if it is XML, but not VOC's. `origin` is the number of the first pixel."""
    root = parse_xml(data, parser)
    if _tag(root) != "annotation":
        return None
    top = _children(root)
    # LabelMe's XML has nrows and ncols in <imagesize>.
    size = _children(top.get("size", top.get("imagesize", root)))
    width, height = (
        _side(size, "width") or _side(size, "ncols"),
        _side(size, "height") or _side(size, "nrows"),
    )
    annotation = Annotation(_text(top, "filename"), width, height, [], [], _text(top, "path"), [])
    # Some scripts gather the objects in an <objects> element.
    for whole in (e for e in (*root, *top.get("objects", ())) if _tag(e) == "object"):
        for element in _one_name_each(whole):
            place = f"object {len(annotation.objects) + 1}"
            try:
                annotation.objects += _objects(element, place, origin, annotation)
            except BadInputError as error:
                annotation.objects.append(str(error))
    return annotation


def _one_name_each(element: Element) -> list[Element]:
    """Some scripts put several names, each with its box, into one <object>."""
    tags = [tag for tag in map(_tag, element) if tag in ("name", "bndbox")]
    if min(tags.count("name"), tags.count("bndbox")) < 2:
        return [element]
    parts = [etree.Element("object")]
    for child in list(element):
        if _tag(child) == tags[0] and tags[0] in _children(parts[-1]):
            parts.append(etree.Element("object"))
        parts[-1].append(child)
    if any(
        sum(_tag(child) == "name" for child in part) != 1 or "bndbox" not in _children(part)
        for part in parts
    ):
        raise BadInputError("an <object> has several names and boxes, which do not take turns")
    return parts


def root_tag(data: bytes, parser: etree.XMLParser) -> str:
    return _tag(parse_xml(data, parser))


def _objects(
    element: Element, place: str, origin: int, annotation: Annotation
) -> list[Object | None]:
    """Some tools put all the boxes of a class in one <object>."""
    fields = _children(element)
    if _level(fields, "deleted", place):
        return [None]
    if not (name := clean_name(_text(fields, "name"))):
        raise BadInputError(f"{place} has no name{_holding(fields)}")
    annotation.unread += [
        t for t in fields.keys() - _READ if len(fields[t]) or _text(fields, t) not in ("", "0")
    ]
    outline = _polygon(fields["polygon"], place) if "polygon" in fields else ()
    boxes = _boxes(element, fields, place, origin, annotation.unread)
    if not boxes and outline:
        boxes = [bounds(Polygons((outline,)))]
        annotation.derived.append(place)
    if not boxes:
        raise BadInputError(f"{place} has no box{_holding(fields)}")
    pose = _text(fields, "pose")
    first = Object(
        name,
        boxes[0],
        Polygons((outline,)) if len(outline) >= 6 else None,
        difficult=_level(fields, "difficult", place) > 0,
        truncated=_level(fields, "truncated", place),
        occluded=int(_level(fields, "occluded", place)),
        score=as_score(_text(fields, "score") or _text(fields, "confidence")),
        pose=pose if pose and pose.lower() != "unspecified" else None,
        parts=_parts(element, place, origin) if "part" in fields else (),
        place=place,
    )
    more = (
        structs.replace(first, box=box, mask=None, parts=(), place=f"{place}, box {n}")
        for n, box in enumerate(boxes[1:], 2)
    )
    return [first, *more]


def _holding(fields: Children) -> str:
    return f" (its elements are {list_briefly(sorted(fields), 8)})" if fields.keys() - _READ else ""


def _boxes(
    element: Element, fields: Children, place: str, origin: int, unread: list[str]
) -> list[Box]:
    rotation = _rotation(fields["attributes"], place) if "attributes" in fields else 0
    boxes = [_box(e, place, origin) for e in element if _tag(e) == "bndbox" and len(e)]
    if boxes:
        return [box.turned(rotation) for box in boxes] if rotation else boxes
    for child in element:
        if _tag(child) == "robndbox":
            # roLabelImg's: a centre, a size and radians.
            given = _children(child)
            *numbers, angle = (
                parse_number(_text(given, k), f"{place}: {k}")
                for k in ("cx", "cy", "w", "h", "angle")
            )
            boxes.append(Box.around(*numbers).turned(math.degrees(angle)))
        elif _tag(child) == "segm" and "box" in (given := _children(child)):
            # LabelMe's, for an object that was painted.
            boxes.append(_box(given["box"], place, origin))
            unread += ["segm/mask"] * ("mask" in given)
    return boxes


def _box(element: Element, place: str, origin: int) -> Box:
    corners = _children(element)
    numbers = []
    for corner in _CORNERS:
        if corner not in corners:
            raise BadInputError(f"{place} has no {corner}")
        number = parse_number(corners[corner].text or "", f"{place}: {corner}")
        # labelmill writes whole pixels, with the fraction beside them. An edit outdates that.
        if text := corners[corner].get("exact"):
            exact = parse_number(text, f"{place}: {corner}")
            number = exact if abs(exact - number) < 1 else number
        numbers.append(number)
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
