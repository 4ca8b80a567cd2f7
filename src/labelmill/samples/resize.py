"""Resizing an image together with its boxes and masks."""

from typing import NamedTuple

import numpy as np
import pic_scale
from msgspec import structs
from numpy.typing import NDArray
from PIL import Image

from labelmill.model import keypoints, masks
from labelmill.model.schema import Box, Mask, Object, Part, Polygons, Runs, Sample, Size
from labelmill.storage.images import decode_image, opened

# Smaller JPEGs gain nothing from the quicker way.
_LEAST_PHOTOGRAPH = 256 * 256


class Placement(NamedTuple):
    """Where the old image lands in the new one."""

    old: Size
    new: Size
    inner: Size
    left: int
    top: int

    def x(self, value: float) -> float:
        return value * self.inner[0] / self.old[0] + self.left

    def y(self, value: float) -> float:
        return value * self.inner[1] / self.old[1] + self.top

    def ring(self, ring: tuple[float, ...]) -> tuple[float, ...]:
        (wide, high), (width, height), moved = self.inner, self.old, list(ring)
        moved[::2] = [round(x * wide / width + self.left, 3) for x in ring[::2]]
        moved[1::2] = [round(y * high / height + self.top, 3) for y in ring[1::2]]
        return tuple(moved)

    def box(self, box: Box) -> Box:
        return Box(self.x(box.xmin), self.y(box.ymin), self.x(box.xmax), self.y(box.ymax))


def shrunk(size: Size, most: int | None) -> Size:
    """The size keeps its shape, and has no side over `most`."""
    return place(size, (most, most), True).inner if most and max(size) > most else size


def place(old: Size, new: Size, letterbox: bool) -> Placement:
    if not letterbox:
        return Placement(old, new, new, 0, 0)
    scale = min(new[0] / old[0], new[1] / old[1])
    inner = (max(round(old[0] * scale), 1), max(round(old[1] * scale), 1))
    return Placement(old, new, inner, (new[0] - inner[0]) // 2, (new[1] - inner[1]) // 2)


def resize_image(data: bytes, is_jpeg: bool, to: Placement) -> Image.Image:
    if is_jpeg and to.old[0] * to.old[1] > _LEAST_PHOTOGRAPH:
        inner = _resized_photograph(data, to.inner)
    else:
        image = decode_image(data)
        # Pillow warns of a palette's transparency, which trainers ignore.
        image.info.pop("transparency", None)
        is_deep = image.mode.startswith("I")
        image = image.convert("I" if is_deep else "L" if image.mode in ("L", "1") else "RGB")
        inner = image.resize(to.inner, Image.Resampling.BICUBIC)
    canvas = Image.new(inner.mode, to.new)
    canvas.paste(inner, (to.left, to.top))
    return canvas


def _resized_photograph(jpeg: bytes, size: Size) -> Image.Image:
    """libjpeg halves it while that leaves enough. The rest is Pillow's bicubic, to 2 levels."""
    with opened(jpeg) as file:
        drafted = file.draft(None, size)
        file.load()
        image = file if file.mode in ("L", "RGB") else file.convert("RGB")
    if drafted and drafted[1][2:] != image.size:
        # Its last row or column stands for less than the others, which only Pillow can allow for.
        return image.resize(size, Image.Resampling.BICUBIC, drafted[1])
    resized: Image.Image = pic_scale.resize(
        image, size, pic_scale.Resampling.CATMULL_ROM, workers=1
    )
    return resized


def resize_labels(
    sample: Sample, runs: list[Runs | None], to: Placement
) -> tuple[Sample, list[Runs | None]]:
    moved = [_move(item, to) for item in sample.objects]
    objects, drawn = [], []
    for item, before in zip(moved, runs, strict=True):
        mask, after = move_mask(item, before, to) if before else (None, None)
        objects.append(structs.replace(item, mask=mask))
        drawn.append(after)
    regions = tuple(_move(region, to) for region in sample.dont_care)
    sample = sample.at_size(*to.new)
    return structs.replace(sample, objects=tuple(objects), dont_care=regions), drawn


def _move(item: Object, to: Placement) -> Object:
    scale = to.inner[0] * to.inner[1] / (to.old[0] * to.old[1])
    parts = tuple(Part(part.name, to.box(part.box)) for part in item.parts)
    area = item.area and item.area * scale
    points = keypoints.moved(item.keypoints, to.x, to.y)
    return structs.replace(item, box=to.box(item.box), area=area, parts=parts, keypoints=points)


def move_mask(item: Object, before: Runs, to: Placement) -> tuple[Mask, Runs]:
    extent = masks.bounds(item.mask or before)
    # A polygon that overshoots the image would spill into the letterbox's bars.
    is_inside = min(extent.xmin, extent.ymin, to.old[0] - extent.xmax, to.old[1] - extent.ymax) >= 0
    mask: Mask | None
    if isinstance(item.mask, Polygons) and is_inside:
        mask = Polygons(tuple(map(to.ring, item.mask.rings)))
    else:
        mask = masks.from_patch(_scale_mask(before, to), to.left, to.top, to.new)
    runs = mask and masks.to_runs(mask, *to.new)
    if not (mask and runs) or masks.is_empty(runs):
        # It has shrunk to less than a pixel, and an empty mask would teach nothing.
        mask = runs = masks.from_box(item.box, *to.new)
    return mask, runs


def _scale_mask(runs: Runs, to: Placement) -> NDArray[np.bool_]:
    """The pixels that are at least half covered."""
    image = Image.fromarray(masks.to_pixels(runs, *to.old) * np.uint8(255))
    inside = np.asarray(image.resize(to.inner, Image.Resampling.BILINEAR)) > 127
    # A thin line covers half of no pixel.
    if inside.any():
        return inside
    return np.asarray(image.resize(to.inner, Image.Resampling.NEAREST)) > 0
