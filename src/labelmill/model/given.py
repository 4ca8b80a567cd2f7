"""Checking the samples that users' code makes, and bringing their values to the schema's types."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, msgpack, structs
from numpy.typing import NDArray

from labelmill.model import keypoints, masks
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.schema import SPLITS, Box, Keypoint, Mask, Object, Polygons, Runs, Sample

S = TypeVar("S", bound=Struct)

MAKE_A_SAMPLE = "make one with labelmill.Sample.from_file(path, objects=[...])"
_MASK_FORMS = "give a height x width array, or a polygon as [(x, y), ...], or a list of polygons"


def checked(sample: object, where: str) -> Sample:
    """Return the sample with plain values. Raises UsageError, which starts with `where`."""
    if not isinstance(sample, Sample):
        raise UsageError(f"{where} is {_kind(sample)}, not a Sample; {MAKE_A_SAMPLE}")
    try:
        return _checked_sample(sample)
    except BadInputError as error:
        raise UsageError(f"{where} ({sample.key}): {error}") from None


def _checked_sample(sample: Sample) -> Sample:
    if sample.split is not None and sample.split not in SPLITS:
        raise BadInputError(f"the split is {sample.split!r}; give 'train', 'val', 'test' or None")
    if not isinstance(sample.key, str) or {"", ".", ".."} & set(sample.key.split("/")):
        raise BadInputError("the key is not a relative path; give one such as 'images/a.jpg'")
    given = _listed(sample.objects, "objects")
    objects = _checked_objects(given, "object")
    ignored = _checked_objects(_listed(sample.dont_care, "dont_care"), "dont_care")
    group = None if sample.group is None else str(sample.group)
    sample = _typed(sample.replace(objects=(), dont_care=(), group=group))
    if not sample.image.width:
        sample = sample.replace(framing=None, is_size_binding=False)
    for number, (before, item) in enumerate(zip(given, objects, strict=True)):
        if not isinstance(item.mask, Runs) or (sample.image.width and type(before.mask) is Runs):
            continue
        width, height = size = item.mask.width, item.mask.height
        if not sample.image.width:
            # The image is opened later, and must have this size then.
            sample = sample.at_size(*size).replace(is_size_binding=True)
        elif size != (sample.image.width, sample.image.height):
            raise BadInputError(
                f"object {number} has a mask of shape {(height, width)}, where "
                f"{(sample.image.height, sample.image.width)} is expected; "
                "give every mask the image's height x width"
            )
    return sample.replace(objects=objects, dont_care=ignored)


def _listed(items: Any, name: str) -> list[Any]:
    if not isinstance(items, Iterable):
        raise BadInputError(f"{name} is {_kind(items)}; give a list")
    return list(items)


def _checked_objects(items: list[Any], noun: str) -> tuple[Object, ...]:
    objects = []
    for number, item in enumerate(items):
        try:
            objects.append(_checked_object(item))
        except BadInputError as error:
            raise BadInputError(f"{noun} {number}: {error}") from None
    return tuple(objects)


def _checked_object(item: Any) -> Object:
    if not isinstance(item, Object):
        raise BadInputError(f"it is {_kind(item)}; give labelmill.Object(name, labelmill.Box(...))")
    if not isinstance(item.name, str) or not item.name.strip():
        raise BadInputError(f"the class is {item.name!r}; give its name as text, such as 'cat'")
    mask, points = _mask(item.mask), _keypoints(item.keypoints)
    item = _typed(structs.replace(item, box=_box(item.box, mask), mask=None, keypoints=points))
    named = {
        "box": structs.astuple(item.box),
        "keypoints": [value for point in item.keypoints for value in (point.x, point.y)],
        "score, area or truncation": (item.score or 0, item.area or 0, item.truncated),
    }
    for name, values in named.items():
        if not all(map(math.isfinite, values)):
            raise BadInputError(f"NaN or infinity is in its {name}; correct it or leave it out")
    if len({point.name for point in item.keypoints}) < len(item.keypoints):
        raise BadInputError("two keypoints have one name; give each its own")
    checked: Object = structs.replace(item, mask=mask)
    return checked


def _box(box: Any, mask: Mask | None) -> Box:
    if isinstance(box, Box):
        return box
    if box is None and mask:
        return masks.bounds(mask)
    raise BadInputError(f"the box is {_kind(box)}; give labelmill.Box(xmin, ymin, xmax, ymax)")


def _mask(mask: Any) -> Mask | None:
    if mask is None or isinstance(mask, Runs):
        return mask
    if isinstance(mask, Polygons):
        return Polygons(tuple(map(_ring, mask.rings)))
    if isinstance(mask, Mapping) and {"size", "counts"} <= mask.keys():
        (height, width), counts = map(int, mask["size"]), mask["counts"]
        counts = counts.encode() if isinstance(counts, str) else counts
        return masks.from_counts(counts, width, height)
    if isinstance(mask, list | tuple):
        if not mask:
            return None
        is_one_ring = _numbers(mask[0]).size <= 2
        return Polygons(tuple(map(_ring, [mask] if is_one_ring else mask)))
    array = np.asarray(mask)
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"the mask is {_kind(mask)}; {_MASK_FORMS}")
    if array.dtype != bool and (array.ndim == 1 or array.shape[1:] in ((2,), (1, 2))):
        return Polygons((_ring(array),))
    return _runs(array)


def _runs(array: NDArray[Any]) -> Runs:
    pixels = array.squeeze() if array.ndim > 2 else array
    if pixels.ndim != 2 or not pixels.size:
        raise BadInputError(f"the mask has the shape {array.shape}; {_MASK_FORMS}")
    inside, top = pixels != 0, pixels.max()
    if pixels.dtype != bool and (top not in (0, 1, 255) or (pixels[inside] != top).any()):
        raise BadInputError(
            "the mask has values other than 0 and 1, or 0 and 255; "
            "choose the object's pixels, as with mask == number or mask > 0.5"
        )
    return masks.from_pixels(inside)


def _ring(points: Any) -> tuple[float, ...]:
    array = _numbers(points)
    if array.size < 6 or array.size % 2 or (array.ndim > 1 and array.shape[-1] != 2):
        raise BadInputError(f"a polygon needs three or more points of x and y; {_MASK_FORMS}")
    if not np.isfinite(array).all():
        raise BadInputError("NaN or infinity is in its polygon; correct it or leave it out")
    return tuple(array.ravel().tolist())


def _numbers(values: Any) -> NDArray[np.float64]:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise BadInputError(f"a polygon holds something else than numbers; {_MASK_FORMS}") from None


def _keypoints(points: Any) -> tuple[Keypoint, ...]:
    """Rows of x and y, or of x, y and COCO's flag, are numbered from 1."""
    listed = [] if points is None else _listed(points, "keypoints")
    if all(isinstance(point, Keypoint) for point in listed):
        return tuple(listed)
    try:
        rows = np.asarray(listed, float)
    except (TypeError, ValueError):
        rows = np.zeros(0)
    if rows.shape[1:] not in ((2,), (3,)):
        raise BadInputError(
            "its keypoints are not understood; give a list of labelmill.Keypoint(name, x, y)"
        )
    rows = rows if rows.shape[1] == 3 else np.c_[rows, np.full(len(rows), 2)]
    return keypoints.from_slots(rows.ravel().tolist(), ())


def _typed(value: S) -> S:
    """Turn NumPy's and PyTorch's scalars into Python's, and check each field's type."""
    try:
        encoded = msgpack.encode(value, enc_hook=_plain)
        return msgpack.decode(encoded, type=type(value), strict=False)
    except (OverflowError, UnicodeError) as error:
        raise BadInputError(f"a value cannot be stored ({error}); correct it") from None
    except msgspec.ValidationError as error:
        fault, _, position = str(error).partition(" - at ")
        field = value.__struct_fields__[int(re.findall(r"\d+", position)[0])]
        raise BadInputError(f"its {field} has a wrong type ({fault}); correct it") from None


def _plain(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise BadInputError(f"it holds {_kind(value)}; give numbers and text")
    return value.tolist()


def _kind(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"
