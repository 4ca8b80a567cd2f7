"""A dataset that a tiny detector learns in seconds, written without labelmill.

Each image has two shapes on grey noise: red squares and blue discs. The image is not square, so
a converter that swaps x and y, or width and height, moves the boxes off the shapes.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 128, 96
CLASSES = ("square", "disc")
LEARNED = 0.6
"""A model has learned when its mAP50 on val reaches this."""


class Shape(NamedTuple):
    name: str
    left: int
    top: int
    right: int
    bottom: int


def draw(number: int) -> tuple[Image.Image, list[Shape]]:
    rng = np.random.default_rng(number)
    image = Image.fromarray(rng.integers(90, 130, (HEIGHT, WIDTH, 3), dtype=np.uint8))
    pen, shapes = ImageDraw.Draw(image), []
    for half in (0, WIDTH // 2):
        width, height = rng.integers(26, 48, 2).tolist()
        left, top = half + int(rng.integers(WIDTH // 2 - width)), int(rng.integers(HEIGHT - height))
        name = CLASSES[rng.integers(2)]
        corners = left, top, left + width - 1, top + height - 1
        if name == "square":
            pen.rectangle(corners, "red")
        else:
            pen.ellipse(corners, "blue")
        shapes.append(Shape(name, left, top, left + width, top + height))
    return image, shapes


def write_coco(folder: Path, labels: dict[int, list[Shape]]) -> None:
    document = {
        "images": [
            {"id": number, "file_name": f"{number}.jpg", "width": WIDTH, "height": HEIGHT}
            for number in labels
        ],
        "annotations": [
            {
                "id": 2 * number + index,
                "image_id": number,
                "category_id": CLASSES.index(name) + 1,
                "bbox": [left, top, right - left, bottom - top],
            }
            for number, shapes in labels.items()
            for index, (name, left, top, right, bottom) in enumerate(shapes)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(CLASSES, start=1)],
    }
    (folder / "instances.json").write_text(json.dumps(document))


def write_voc(folder: Path, labels: dict[int, list[Shape]]) -> None:
    (folder / "Annotations").mkdir()
    for number, shapes in labels.items():
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for name, left, top, right, bottom in shapes
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation><filename>{number}.jpg</filename>{size}{objects}</annotation>"
        (folder / f"Annotations/{number}.xml").write_text(text)


def write_kitti(folder: Path, labels: dict[int, list[Shape]]) -> None:
    (folder / "label_2").mkdir()
    for number, shapes in labels.items():
        rows = [
            f"{name} 0 0 0 {left} {top} {right} {bottom} 0 0 0 0 0 0 0\n"
            for name, left, top, right, bottom in shapes
        ]
        (folder / f"label_2/{number}.txt").write_text("".join(rows))


FORMATS = {
    "coco": ("images", write_coco),
    "voc": ("JPEGImages", write_voc),
    "kitti": ("image_2", write_kitti),
}


def write_source(root: Path, format: str, count: int = 100, *, shuffled: bool = False) -> Path:
    """Write images 1 to `count`. If `shuffled`, each gets the labels of the next."""
    images, write_labels = FORMATS[format]
    (root / images).mkdir(parents=True)
    labels = {}
    for number in range(1, count + 1):
        image, shapes = draw(number)
        image.save(root / images / f"{number}.jpg")
        labels[number] = draw(number % count + 1)[1] if shuffled else shapes
    write_labels(root, labels)
    return root
