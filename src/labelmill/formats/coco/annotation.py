"""One COCO annotation."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from labelmill.formats.coco.document import Id, as_id
from labelmill.formats.json_text import TOO_DEEP, lower_keys
from labelmill.model import codes, keypoints, masks
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Box, Keypoint, Mask, Object, Place, Polygons, Runs
from labelmill.model.text import parse_flag, parse_number, plural, quoted

_USUAL_KEYS = frozenset(
    ("id", "image_id", "category_id", "bbox", "segmentation", "area", "iscrowd", "attributes")
)
_READ_KEYS = _USUAL_KEYS | {
    "is_crowd",
    "score",
    "ignore",
    "bbox_mode",
    "keypoints",
    "num_keypoints",
}
_READ_ATTRIBUTES = {"difficult", "truncated", "occluded", "pose", "rotation", "is_crowd"}
# detectron2's BoxMode, by number and by name. Its relative ones are scaled later, as fractions.
_BOX_MODES = {"0": "xyxy", "1": "xywh", "2": "xyxy", "3": "xywh", "4": "xywha"}
_BOX_MODES |= {form: form for form in _BOX_MODES.values()}
_MOST_AREA = 1e12
_Numbers = tuple[float, ...]


class _Plain(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Nearly every annotation is just this. msgspec checks it as it parses, in a third the time."""

    id: int
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    area: Annotated[float, msgspec.Meta(gt=0, lt=_MOST_AREA)] | None = None
    segmentation: tuple[Annotated[_Numbers, msgspec.Meta(min_length=6)], ...] = ()
    iscrowd: Literal[0, 1] = 0


_decode_plain = msgspec.json.Decoder(_Plain).decode


@dataclass
class Reading:
    """How to take a file's annotations, and what was met in them."""

    boxes: str = "auto"
    doubts_crowds: bool = True
    crowd_classes: tuple[str, ...] | None = None
    points: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of each class's keypoints."""
    uncertain: int = 0
    """CVAT's RLEs that were taken for single objects, with nothing to tell."""
    unread: Counter[str] = field(default_factory=Counter)


def parse_object(
    text: bytes | msgspec.Raw,
    categories: dict[Id, str | None],
    origin: Place,
    log: ReadLog,
    how: Reading,
) -> Object | None:
    """The object, or None once `log` says why not."""
    plain = None if how.boxes == "xyxy" else _plain_object(text, categories)
    return plain or _any_object(text, categories, origin, log, how)


def _plain_object(text: bytes | msgspec.Raw, categories: dict[Id, str | None]) -> Object | None:
    try:
        plain = _decode_plain(text)
    except msgspec.DecodeError:
        return None
    name, rings = categories.get(plain.category_id), plain.segmentation
    if name is None or any(len(ring) % 2 for ring in rings):
        return None
    x, y, width, height = plain.bbox
    box, mask = Box(x, y, x + width, y + height), Polygons(rings) if rings else None
    place, id = f"annotation {plain.id}", _own_id(plain.id)
    return Object(name, box, mask, plain.iscrowd == 1, area=plain.area, place=place, id=id)


def _any_object(
    text: bytes | msgspec.Raw,
    categories: dict[Id, str | None],
    origin: Place,
    log: ReadLog,
    how: Reading,
) -> Object | None:
    place = "an annotation"
    try:
        fields = msgspec.json.decode(text)
        if not _USUAL_KEYS.issuperset(fields):
            fields = lower_keys(fields)
        if (id := fields.get("id")) is not None:
            place = f"annotation {as_id(id)}"
        category = as_id(fields.get("category_id"))
        name = None if category is None else categories.get(category)
        if name is not None:
            item = _object(fields, name, origin, place, log, how)
            # CrowdHuman marks its crowds both ways.
            if item.crowd or not parse_flag(fields.get("ignore"), "ignore"):
                return item
            log.reject(
                codes.OBJECT_IGNORED.at(origin.of_object(place), "it has ignore 1", objects=1)
            )
            return None
        fault = "is given to two names" if category in categories else "is not in the categories"
        kind, message = codes.DANGLING_REFERENCE, f"category_id {quoted(category)} {fault}"
    except RecursionError:
        kind, message = codes.ANNOTATION_INVALID, TOO_DEEP
    except (BadInputError, msgspec.DecodeError) as error:
        kind, message = codes.ANNOTATION_INVALID, str(error)
    log.reject(kind.at(origin.of_object(place), message, objects=1))
    return None


def _own_id(id: Id | None) -> int | None:
    """The id if COCOeval can use it: above 0, and exact as a float."""
    return id if isinstance(id, int) and 0 < id < 10**15 else None


def _object(
    fields: dict[str, Any], name: str, origin: Place, place: str, log: ReadLog, how: Reading
) -> Object:
    how.unread.update(key for key in fields.keys() - _READ_KEYS if fields[key])
    crowd = parse_flag(fields.get("iscrowd", fields.get("is_crowd")), "iscrowd")
    bbox = fields.get("bbox")
    box = (
        _box(bbox, fields.get("bbox_mode") if how.boxes in ("auto", "from-masks") else how.boxes)
        if bbox
        else None
    )
    points = parse_keypoints(fields.get("keypoints"), name, origin.of_object(place), log, how)
    if points and not (fields.get("segmentation") or (box and (box.width or box.height))):
        box = keypoints.box_around(points)
        log.findings.append(codes.BOX_DERIVED.at(origin.of_object(place), "it has only keypoints"))
    try:
        mask = _mask(fields.get("segmentation"), origin, place, log)
    except BadInputError as error:
        if box is None:
            raise BadInputError(f"it has no bbox, and {error}") from None
        log.findings.append(codes.MASK_INVALID.at(origin.of_object(place), str(error)))
        mask = None
    if box is None:
        if mask is None:
            raise BadInputError("it has neither a bbox nor a mask")
        box = masks.bounds(mask)
        log.findings.append(codes.BOX_DERIVED.at(origin.of_object(place), "it has no bbox"))
    area = _optional_number(fields.get("area"))
    area = area if area and 0 < area < _MOST_AREA else None
    score, id = _optional_number(fields.get("score")), _own_id(as_id(fields.get("id")))
    item = Object(
        name, box, mask, crowd, score=score, area=area, place=place, id=id, keypoints=points
    )
    attributes = fields.get("attributes")
    if not isinstance(attributes, dict):
        return item
    how.unread.update(
        f"attributes.{k}" for k in attributes.keys() - _READ_ATTRIBUTES if attributes[k]
    )
    return _with_attributes(item, attributes, how)


def parse_keypoints(
    values: object, name: str, where: Place, log: ReadLog, how: Reading
) -> tuple[Keypoint, ...]:
    try:
        if isinstance(values, list) and values and all(isinstance(v, list) for v in values):
            values = [value for slot in values for value in slot]
        numbers = _numbers(values, "keypoints") if values else ()
        return keypoints.from_slots(numbers, how.points.get(name, ())) if any(numbers) else ()
    except BadInputError as error:
        log.findings.append(codes.KEYPOINTS_INVALID.at(where, str(error)))
        return ()


def _with_attributes(item: Object, attributes: dict[str, Any], how: Reading) -> Object:
    """CVAT and Datumaro keep here what COCO has no key for."""

    def level(key: str) -> float:
        value = attributes.get(key)
        return max(min(1.0 if value is True else _optional_number(value) or 0.0, 3.0), -1.0)

    # CVAT, which always writes "occluded" and never "is_crowd", calls every brush mask a crowd.
    is_brush = "occluded" in attributes and isinstance(item.mask, Runs) and not level("is_crowd")
    is_single = is_brush and how.doubts_crowds and item.name not in (how.crowd_classes or ())
    how.uncertain += is_single and item.crowd and how.crowd_classes is None
    # It gives a rotated rectangle as it was before the turn.
    rotation = 0.0 if item.mask else _optional_number(attributes.get("rotation")) or 0.0
    return msgspec.structs.replace(
        item,
        box=item.box.turned(rotation) if rotation else item.box,
        crowd=item.crowd and not is_single,
        difficult=level("difficult") > 0,
        truncated=level("truncated"),
        occluded=int(level("occluded")),
        pose=pose if isinstance(pose := attributes.get("pose"), str) and pose else None,
    )


def _box(bbox: object, mode: object) -> Box:
    word = "xywh" if mode is None else str(mode).lower().removeprefix("boxmode.").partition("_")[0]
    if (form := _BOX_MODES.get(word)) is None:
        raise BadInputError(f"bbox_mode is {quoted(mode)}, none of detectron2's; give --boxes")
    numbers = _numbers(bbox, "bbox")
    if len(numbers) != len(form):
        raise BadInputError(
            f"bbox has {plural(len(numbers), 'number')}, expected [x, y, width, height]"
        )
    x, y, third, fourth = numbers[:4]
    if form == "xywha":
        return Box.around(x, y, third, fourth).turned(numbers[4])
    return Box(x, y, third, fourth) if form == "xyxy" else Box(x, y, x + third, y + fourth)


def _mask(segmentation: object, origin: Place, place: str, log: ReadLog) -> Mask | None:
    """The shape tells the form; iscrowd does not."""
    if not segmentation:
        return None
    if isinstance(segmentation, list) and len(segmentation) == 1:
        segmentation = segmentation[0] if isinstance(segmentation[0], dict) else segmentation
    if isinstance(segmentation, dict):
        return _runs(lower_keys(segmentation))
    if not isinstance(segmentation, list):
        raise BadInputError(f"segmentation is {quoted(segmentation)}, neither polygons nor RLE")
    rings = []
    for ring in _rings(segmentation):
        numbers = _numbers(ring, "a polygon coordinate")
        if len(numbers) >= 6 and len(numbers) % 2 == 0:
            rings.append(numbers)
        elif numbers:
            fault = "an odd number of coordinates" if len(numbers) % 2 else "under three points"
            message, action = f"a ring has {fault}", " and is dropped"
            where = origin.of_object(place)
            log.findings.append(codes.RING_INVALID.at(where, message, action=action))
    return Polygons(tuple(rings)) if rings else None


def _rings(segmentation: list[Any]) -> list[Any]:
    """Scripts also write one bare ring, or rings of [x, y] pairs."""
    first = segmentation[0]
    if not isinstance(first, list):
        return [segmentation]
    if len(first) == 2 and len(segmentation) >= 3 and _are_pairs(segmentation):
        segmentation, first = [segmentation], segmentation
    if first and isinstance(first[0], list) and all(map(_are_pairs, segmentation)):
        return [[value for pair in ring for value in pair] for ring in segmentation]
    return segmentation


def _are_pairs(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(i, list) and len(i) == 2 for i in items)


def _runs(rle: dict[str, Any]) -> Runs | None:
    counts, size = rle.get("counts"), _numbers(rle.get("size"), "the RLE size")
    if len(size) != 2:
        raise BadInputError("the RLE size is not [height, width]")
    height, width = map(int, size)
    if isinstance(counts, str):
        runs = masks.from_counts(counts.strip().encode(), width, height)
    else:
        runs = masks.from_counts(list(map(int, _numbers(counts, "an RLE count"))), width, height)
    return runs if masks.area(runs) else None


def _numbers(values: object, what: str) -> _Numbers:
    try:
        return msgspec.convert(values, _Numbers)
    except msgspec.ValidationError:
        if not isinstance(values, list):
            raise BadInputError(f"{what} is {quoted(values)}, not a list of numbers") from None
        return tuple(parse_number(value, what) for value in values)


def _optional_number(value: object) -> float | None:
    if value is None or (type(value) is float and math.isfinite(value)):
        return value
    try:
        return parse_number(value, "the value")
    except BadInputError:
        return None
