"""From the features of a record, in any of the three layouts, to objects."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.keypoints import distinct, from_slots, numbered
from labelmill.model.schema import Box, Keypoint, Kitti3d, Object, Place, Size
from labelmill.model.text import clean_name, decode_text, list_briefly, plural
from labelmill.model.trainer import RecordLayout

Features = Mapping[str, Sequence[Any]]

IMAGE_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
FRAME_CORNERS = tuple(f"target/coordinates_{corner}" for corner in ("x1", "y1", "x2", "y2"))
FRAME_3D = (
    "target/observation_angle",
    *(f"target/world_bbox_{part}" for part in ("h", "w", "l", "x", "y", "z", "rot_y")),
)
_OF_IMAGE = ("encoded", "format", "filename", "source_id", "id", "key/sha256", "width", "height")
_OF_OBJECT = ("class/label", "class/text", "is_crowd", "area", "difficult", "truncated", "occluded")
_OF_TARGET = ("object_class", "object_class_id", "truncation", "occlusion")
_KEYPOINT = "image/object/keypoint/"
CLASS_MASK = "image/segmentation/class/encoded"
CLASS_MASK_FORMAT = "image/segmentation/class/format"
# Those that are read, and those that only restate what the image's bytes say.
_KNOWN_KEYS = {
    *(*IMAGE_CORNERS, *FRAME_CORNERS, *FRAME_3D),
    *(f"image/{key}" for key in (*_OF_IMAGE, "channels", "depth", "colorspace", "shape")),
    *(f"image/object/{key}" for key in (*_OF_OBJECT, "view", "mask")),
    *(f"{_KEYPOINT}{key}" for key in ("x", "y", "visibility", "num", "text")),
    *(f"frame/{key}" for key in ("id", "encoded", "width", "height")),
    *(f"target/{key}" for key in _OF_TARGET),
}
# Such text needs no search for its encoding.
_PLAIN_TEXT = re.compile(rb"[ -~]*")
_BOX_KEY = re.compile(r"box|x_?min", re.I)
# Labels may overshoot the image a little, but pixels would overshoot it many times over.
_MOST_NORMALISED = 2.0


class LabelsMissingError(BadInputError):
    pass


class DetectionRecord:
    """One record, under names that do not depend on its layout."""

    def __init__(self, features: Features, place: Place, findings: list[Finding]) -> None:
        def text(value: bytes) -> str:
            if _PLAIN_TEXT.fullmatch(value):
                return clean_name(value.decode())
            return clean_name(decode_text(value, Place(place.file), findings))

        self.features, self.place = features, place
        is_tao = any(key.startswith(("frame/", "target/")) for key in features)
        self.unread = [key for key in features.keys() - _KNOWN_KEYS if len(features[key])]
        has_other_boxes = any(map(_BOX_KEY.search, self.unread)) and features.keys().isdisjoint(
            (*IMAGE_CORNERS, *FRAME_CORNERS)
        )
        if has_other_boxes or not (is_tao or any(key.startswith("image/") for key in features)):
            keys = list_briefly(sorted(features, key=lambda k: (not _BOX_KEY.search(k), k)), 8)
            raise BadInputError(
                f"not a detection record of a known layout: its keys are {keys or 'none'}"
            )
        self.layout = RecordLayout.FRAME_PATH if is_tao else RecordLayout.IMAGE
        if "frame/encoded" in features or "target/object_class_id" in features:
            self.layout = RecordLayout.FRAME_IMAGE
        self.pixels = self._first(bytes, "image/encoded", "frame/encoded") or b""
        self.name = text(self._first(bytes, "image/filename", "frame/id") or b"")
        source_id = self._first(bytes, "image/source_id")
        source_id = source_id or self._first(int, "image/source_id", "image/id")
        self.source_id = text(source_id) if isinstance(source_id, bytes) else str(source_id or "")
        self.width = max(self._first(int, "image/width", "frame/width") or 0, 0)
        self.height = max(self._first(int, "image/height", "frame/height") or 0, 0)
        self.corners = {k: self._list(k) for k in (FRAME_CORNERS if is_tao else IMAGE_CORNERS)}
        self.count = max(map(len, self.corners.values()))
        self.highest = max(max(values, default=0) for values in self.corners.values())
        stored = self._list("image/object/class/text", "target/object_class", kind=bytes)
        names = {value: text(value) for value in set(stored)}
        self.texts = [names[value] for value in stored]
        self.ids = list(map(int, self._list("image/object/class/label", "target/object_class_id")))
        if any(not -(2**63) <= id < 2**63 for id in self.ids):
            raise BadInputError("a class id is too large to be a whole number of 64 bits")
        self.poses = [text(v) if v else "" for v in self._each("image/object/view", kind=bytes)]
        self.class_mask = self._first(bytes, CLASS_MASK)
        self._text = text
        self.masks = features.get("image/object/mask", ())

    def check_lengths(self) -> None:
        lengths = {key.rpartition("/")[2]: len(values) for key, values in self.corners.items()}
        lengths |= {k: len(v) for k, v in (("class text", self.texts), ("class id", self.ids)) if v}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{count} {key}" for key, count in lengths.items())
            raise BadInputError(f"its lists differ in length: {listed}")
        if self.count and not (self.ids or all(self.texts or [""])):
            raise LabelsMissingError(f"it has {plural(self.count, 'box')} but no class labels")
        if self.layout is not RecordLayout.FRAME_PATH and self.highest > _MOST_NORMALISED:
            found = f"a coordinate is {self.highest:g}, not 0 to 1"
            raise BadInputError(f"boxes are not normalised: {found}")

    def objects(self, names: Sequence[str], size: Size) -> list[Object]:
        scale = (1, 1) if self.layout is RecordLayout.FRAME_PATH else size
        # float32 is good to a thousandth of a pixel, and rounding there gives 81 back for 81.
        edges = [
            [round(value * scale[axis % 2], 3) for value in values]
            for axis, values in enumerate(self.corners.values())
        ]
        crowd, difficult = self._each("image/object/is_crowd"), self._each("image/object/difficult")
        area = self._each("image/object/area")
        truncated = self._each("image/object/truncated", "target/truncation")
        occluded = self._each("image/object/occluded", "target/occlusion")
        solid = list(zip(*(self._each(key) for key in FRAME_3D), strict=True))
        return [
            Object(
                names[n],
                Box(*(values[n] for values in edges)),
                crowd=bool(crowd[n]),
                difficult=bool(difficult[n]),
                truncated=round(float(truncated[n]), 6),
                occluded=int(max(min(occluded[n], 1000), -1000)),
                # Some converters store the area in normalised units.
                area=float(area[n]) if area[n] > 1 else None,
                pose=None if self.poses[n].lower() in ("", "unspecified") else self.poses[n],
                kitti=Kitti3d(*(round(v, 5) for v in solid[n])) if any(solid[n]) else None,
                place=f"object {n + 1}",
            )
            for n in range(self.count)
        ]

    def keypoints(self, size: Size) -> tuple[tuple[str, ...], list[tuple[Keypoint, ...]]]:
        """The names of the slots, and each object's points. Or neither."""
        xs, ys, flags = (self.features.get(_KEYPOINT + key, ()) for key in ("x", "y", "visibility"))
        if not len(xs):
            return (), []
        slots = len(xs) // max(self.count, 1)
        if {len(xs), len(ys), len(flags) or len(xs)} != {slots * self.count} or not slots:
            raise BadInputError(
                f"its keypoint lists do not divide among its {plural(self.count, 'box')}"
            )
        if any(isinstance(values[0], bytes) for values in (xs, ys, flags) if len(values)):
            raise BadInputError("its keypoints are text, not numbers")
        texts = self._list(_KEYPOINT + "text", kind=bytes)
        names = (
            distinct(map(self._text, texts[:slots])) if len(texts) == len(xs) else numbered(slots)
        )
        # The Object Detection API takes NaN for a point that is not labelled.
        numbers = [
            (round(x * size[0], 3), round(y * size[1], 3), flag if math.isfinite(x + y) else 0)
            for x, y, flag in zip(xs, ys, flags if len(flags) else [2] * len(xs), strict=True)
        ]
        rows = (numbers[n : n + slots] for n in range(0, len(numbers), slots))
        return names, [from_slots([value for slot in row for value in slot], names) for row in rows]

    def mask_values(self, size: Size) -> Sequence[Any]:
        """One entry an object: a PNG, or the Object Detection API's flat floats. Or none."""
        values = self.masks
        if len(values) and not isinstance(values[0], bytes):
            if len(values) != self.count * size[0] * size[1]:
                raise BadInputError("its masks are numbers, but not one image of them a box")
            return list(np.asarray(values, np.float32).reshape(self.count, size[1], size[0]))
        if len(values) not in (0, self.count):
            raise BadInputError(
                f"it has {plural(self.count, 'box')} but {plural(len(values), 'mask')}"
            )
        return values

    def _first(self, kind: type, *keys: str) -> Any:
        values = (value for key in keys for value in self.features.get(key, ())[:1])
        return next((value for value in values if isinstance(value, kind)), None)

    def _list(self, *keys: str, kind: type = float) -> Sequence[Any]:
        for key in keys:
            if values := self.features.get(key):
                if isinstance(values[0], bytes) != (kind is bytes):
                    raise BadInputError(f"{key} holds {'numbers' if kind is bytes else 'text'}")
                if kind is float and not math.isfinite(sum(values)):
                    raise BadInputError(f"{key} holds NaN or infinity")
                return values
        return ()

    def _each(self, *keys: str, kind: type = float) -> Sequence[Any]:
        """A list that trainers can do without: zeros unless it has one value an object."""
        try:
            values = self._list(*keys, kind=kind)
        except BadInputError:
            values = ()
        return values if len(values) == self.count else [0] * self.count
