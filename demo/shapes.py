"""Draw a small instance-segmentation dataset of coloured shapes, in COCO format.

It holds all three kinds of COCO mask: a polygon for a shape that is wholly visible,
compressed RLE for one that is partly hidden or has a hole, and plain RLE for a crowd.
"""

import argparse
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from pycocotools import mask as coco_mask

CLASSES = ("circle", "ring", "star", "triangle")
SIZES = ((480, 360), (480, 320), (360, 480))
COLOURS = ("#ef476f", "#f78c3b", "#ffc93c", "#06c995", "#1b9aee", "#8657e0")
BACKDROPS = (("#fdf6ec", "#f3d9c6"), ("#eef7fb", "#c5dcef"), ("#2b3a5c", "#141b2d"))
# Pillow draws hard edges, so outlines are drawn this much larger and then reduced.
OVERSAMPLING = 3
# A shape may cover another only while this share of the other stays in view.
LEAST_VISIBLE = 0.55

Outline = list[float]  # x1, y1, x2, y2, ...
Mask = NDArray[np.bool_]
Size = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    name: str
    colour: str
    outlines: list[Outline]
    hole: Outline | None = None
    crowd: bool = False


def outline(x: float, y: float, radii: list[float], turn: float = 0) -> Outline:
    """Corners at even angles around (x, y), each at its own radius."""
    angles = (turn + math.tau * corner / len(radii) for corner in range(len(radii)))
    return [
        round(value, 1)
        for radius, angle in zip(radii, angles, strict=True)
        for value in (x + radius * math.cos(angle), y + radius * math.sin(angle))
    ]


def random_shape(rng: random.Random, size: Size) -> Shape:
    name = rng.choice(CLASSES)
    radius = rng.uniform(28, 72) * (1.25 if name in ("star", "triangle") else 1)
    x, y = (rng.uniform(radius + 4, side - radius - 4) for side in size)
    radii = {"star": [radius, radius * 0.48] * 5, "triangle": [radius] * 3}.get(name, [radius] * 48)
    hole = outline(x, y, [radius * 0.55] * 48) if name == "ring" else None
    return Shape(name, rng.choice(COLOURS), [outline(x, y, radii, rng.uniform(0, math.tau))], hole)


def random_crowd(rng: random.Random, size: Size) -> Shape:
    """A cluster of dots, labelled as one region."""
    x, y = (rng.uniform(60, side - 60) for side in size)
    spiral = [(10 * math.sqrt(dot), dot * 2.4) for dot in range(1, 24)]
    dots = [outline(x + r * math.cos(a), y + r * math.sin(a), [6] * 16) for r, a in spiral]
    return Shape("circle", rng.choice(COLOURS), dots, crowd=True)


def fill(outlines: list[Outline], size: Size) -> Mask:
    runs = coco_mask.merge(coco_mask.frPyObjects(outlines, size[1], size[0]))
    return np.asarray(coco_mask.decode(runs), dtype=bool)


def whole_mask(shape: Shape, size: Size) -> Mask:
    mask = fill(shape.outlines, size)
    return mask & ~fill([shape.hole], size) if shape.hole else mask


def arrange(shapes: list[Shape], size: Size) -> list[tuple[Shape, Mask]]:
    """Stack shapes from back to front, and return each with the part of it left in view."""
    stack: list[tuple[Shape, Mask]] = []
    areas: list[int] = []
    for shape in shapes:
        mask = whole_mask(shape, size)
        covered = [(below, visible & ~mask) for below, visible in stack]
        shares = (visible.sum() / area for (_, visible), area in zip(covered, areas, strict=True))
        if min(shares, default=1) >= LEAST_VISIBLE:
            stack = [*covered, (shape, mask)]
            areas.append(int(mask.sum()))
    return stack


def stencil(shape: Shape, size: Size) -> Image.Image:
    large = Image.new("L", (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING))
    pen = ImageDraw.Draw(large)
    for corners in shape.outlines:
        pen.polygon([value * OVERSAMPLING for value in corners], fill=255)
    if shape.hole:
        pen.polygon([value * OVERSAMPLING for value in shape.hole], fill=0)
    return large.reduce(OVERSAMPLING)


def paint(shapes: list[Shape], size: Size, backdrop: tuple[str, str]) -> Image.Image:
    downwards = Image.linear_gradient("L").resize(size)
    picture = Image.new("RGB", size, backdrop[0])
    picture.paste(backdrop[1], mask=downwards)
    for shape in shapes:
        cutout = stencil(shape, size)
        shadow = cutout.filter(ImageFilter.GaussianBlur(5)).point(lambda level: level // 3)
        picture.paste("black", (3, 6), shadow)
        picture.paste(shape.colour, mask=cutout)
    return picture


def plain_runs(mask: Mask) -> list[int]:
    """Lengths of the runs down each column in turn, starting with a run of background."""
    pixels = mask.ravel(order="F")
    starts = np.flatnonzero(np.diff(pixels, prepend=False))
    return [int(length) for length in np.diff(starts, prepend=0, append=pixels.size)]


def annotate(shape: Shape, visible: Mask, size: Size) -> dict[str, Any]:
    runs = coco_mask.encode(np.asfortranarray(visible, dtype=np.uint8))
    segmentation: list[Outline] | dict[str, Any]
    if shape.crowd:
        segmentation = {"size": runs["size"], "counts": plain_runs(visible)}
    elif np.array_equal(visible, fill(shape.outlines, size)):
        segmentation = shape.outlines
    else:
        segmentation = {"size": runs["size"], "counts": runs["counts"].decode()}
    return {
        "category_id": CLASSES.index(shape.name) + 1,
        "bbox": coco_mask.toBbox(runs).tolist(),
        "area": int(visible.sum()),
        "iscrowd": int(shape.crowd),
        "segmentation": segmentation,
    }


def draw_dataset(folder: Path, count: int = 40) -> Path:
    """Write `count` images under `folder`, and return the path of their annotation file."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    (folder / "annotations").mkdir(exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number in range(1, count + 1):
        rng = random.Random(number)
        size = rng.choice(SIZES)
        crowds = [random_crowd(rng, size)] if number % 8 == 0 else []
        stack = arrange(crowds + [random_shape(rng, size) for _ in range(rng.randint(4, 8))], size)
        name = f"shapes_{number:03d}.jpg"
        picture = paint([shape for shape, _ in stack], size, rng.choice(BACKDROPS))
        picture.save(folder / "images" / name, quality=92, subsampling=0)
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
        for shape, visible in stack:
            ids = {"id": len(annotations) + 1, "image_id": number}
            annotations.append(ids | annotate(shape, visible, size))
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, start=1)]
    path = folder / "annotations" / "instances.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m demo.shapes", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the dataset")
    target = parser.parse_args().folder
    draw_dataset(target)
    print(f"Drew a sample COCO dataset in {target}")
