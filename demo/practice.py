"""Draw the practice data of the guides in docs/guides: small pictures of two shapes, with boxes."""

import argparse
import io
import json
import math
import random
import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from demo.shapes import Shape, outline, stencil

WIDTH, HEIGHT = 192, 128
# Each class has one colour, so that a tiny model learns it in seconds.
COLOURS = {"circle": "#1b9aee", "star": "#ffc93c", "triangle": "#ef476f"}
CLASSES = tuple(COLOURS)
# The pictures of mislabelled.zip whose first box has another class, or is left out.
WRONG_CLASS = ("shapes_017.jpg", "shapes_058.jpg", "shapes_121.jpg")
MISSING_BOX = ("shapes_036.jpg", "shapes_094.jpg")

Files = dict[str, bytes]


@dataclass(frozen=True)
class Box:
    name: str
    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Picture:
    name: str
    jpeg: bytes
    boxes: tuple[Box, ...]


def draw(name: str, seed: int, shift: float = 0) -> Picture:
    """Draw a shape in each half. One seed with several shifts gives the frames of a video."""
    rng = random.Random(seed)
    # A mottled background keeps pictures with the same shapes from being near-duplicates.
    mottle = Image.frombytes("L", (9, 6), bytes(rng.randint(20, 220) for _ in range(54)))
    image = mottle.resize((WIDTH, HEIGHT)).convert("RGB")
    boxes = []
    for left in (0, WIDTH // 2):
        kind, radius = rng.choice(CLASSES), rng.uniform(28, 42)
        x = left + rng.uniform(radius, WIDTH / 2 - radius - 4) + shift
        y = rng.uniform(radius, HEIGHT - radius)
        radii = {"circle": [radius] * 48, "star": [radius, radius / 2] * 5}.get(kind, [radius] * 3)
        corners = outline(x, y, radii, rng.uniform(0, math.tau))
        xs, ys = corners[::2], corners[1::2]
        shape = Shape(kind, COLOURS[kind], [corners])
        image.paste(shape.colour, mask=stencil(shape, image.size))
        boxes.append(Box(kind, round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return Picture(name, jpeg.getvalue(), tuple(boxes))


def series(prefix: str, count: int, first_seed: int) -> list[Picture]:
    return [draw(f"{prefix}_{n + 1:03d}.jpg", first_seed + n) for n in range(count)]


def as_coco(pictures: list[Picture], folder: str = "") -> Files:
    boxes = [(id, box) for id, picture in enumerate(pictures, start=1) for box in picture.boxes]
    document = {
        "images": [
            {"id": id, "file_name": picture.name, "width": WIDTH, "height": HEIGHT}
            for id, picture in enumerate(pictures, start=1)
        ],
        "annotations": [
            {
                "id": id,
                "image_id": image_id,
                "category_id": CLASSES.index(box.name) + 1,
                "bbox": [box.left, box.top, box.right - box.left, box.bottom - box.top],
            }
            for id, (image_id, box) in enumerate(boxes, start=1)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(CLASSES, start=1)],
    }
    files = {f"{folder}images/{picture.name}": picture.jpeg for picture in pictures}
    return files | {f"{folder}annotations.json": json.dumps(document).encode()}


def as_voc(pictures: list[Picture]) -> Files:
    files = {}
    for picture in pictures:
        objects = "".join(
            f"<object><name>{box.name}</name><bndbox><xmin>{box.left}</xmin><ymin>{box.top}</ymin>"
            f"<xmax>{box.right}</xmax><ymax>{box.bottom}</ymax></bndbox></object>"
            for box in picture.boxes
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation><filename>{picture.name}</filename>{size}{objects}</annotation>"
        files[f"JPEGImages/{picture.name}"] = picture.jpeg
        files[f"Annotations/{Path(picture.name).stem}.xml"] = text.encode()
    return files


def write_zip(path: Path, files: Files) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def write_folder(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def with_wrong_class(picture: Picture) -> Picture:
    first, *rest = picture.boxes
    other = CLASSES[CLASSES.index(first.name) - 1]
    return replace(picture, boxes=(replace(first, name=other), *rest))


def mislabel(picture: Picture) -> Picture:
    if picture.name in MISSING_BOX:
        return replace(picture, boxes=picture.boxes[1:])
    return with_wrong_class(picture) if picture.name in WRONG_CLASS else picture


def second_source(first: list[Picture]) -> list[Picture]:
    """This source spells a class differently, has a stray click, and repeats three pictures."""
    pictures = series("extra", 27, first_seed=2000)
    pictures[4] = replace(pictures[4], boxes=(*pictures[4].boxes, Box("star", 90, 8, 91, 10)))
    pictures += [replace(first[n], name=f"extra_{28 + n:03d}.jpg") for n in range(3)]
    return [replace(picture, boxes=tuple(map(respell, picture.boxes))) for picture in pictures]


def respell(box: Box) -> Box:
    return replace(box, name="Circle") if box.name == "circle" else box


def draw_practice(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    photos = series("shapes", 160, first_seed=0)
    frames = [
        draw(f"video{video}_{frame}.jpg", seed=1000 + video, shift=frame / 2)
        for video in range(1, 5)
        for frame in range(1, 6)
    ]
    download = photos[:80] + frames
    write_zip(folder / "shapes.zip", as_coco(download))
    # Every fifth picture goes to val, so each video has frames on both sides.
    val = download[::5]
    train = [picture for picture in download if picture not in val]
    write_zip(folder / "presplit.zip", as_coco(train, "train/") | as_coco(val, "val/"))

    write_folder(folder / "extra", as_voc(second_source(photos)))
    write_folder(folder / "trial", as_voc(series("trial", 12, first_seed=3000)))

    write_zip(folder / "week1.zip", as_coco([with_wrong_class(photos[0]), *photos[1:40]]))
    write_zip(folder / "week2.zip", as_coco([photos[0], *photos[2:43]]))

    write_zip(folder / "mislabelled.zip", as_coco([mislabel(picture) for picture in photos]))
    for name in ("quick.yaml", "tiny-yolo.yaml"):
        shutil.copy(Path(__file__).with_name(name), folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo.practice", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the data")
    target = parser.parse_args().folder
    draw_practice(target)
    print(f"Drew the practice data in {target}")


if __name__ == "__main__":
    main()
