"""Generate a dataset with the shape of COCO val2017, as COCO, Pascal VOC and KITTI.

Each image depends on its number alone, so a larger set extends a smaller one.
"""

import argparse
import functools
import hashlib
import io
import itertools
import math
import multiprocessing
import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image, ImageChops
from pycocotools import mask as coco_mask

from labelmill.model.masks import run_lengths

IMAGES = 5000
BATCH_IMAGES = 500
FORMATS = ("coco", "voc", "kitti")
COCO_IMAGES = Path("coco/images")
COCO_ANNOTATIONS = Path("coco/annotations/instances.json")

# COCO's commonest image sizes, and its 80 class ids.
SIZES = ((640, 480), (640, 427), (480, 640), (500, 375), (640, 426), (427, 640), (612, 612))
CLASS_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
# A few classes hold most of the objects.
CUMULATIVE_WEIGHTS = list(itertools.accumulate(0.946**rank for rank in range(len(CLASS_IDS))))
MEAN_OBJECTS, MOST_OBJECTS = 7.4, 63
EMPTY_SHARE, CROWD_SHARE = 0.01, 0.012

Size = tuple[int, int]
Annotation = dict[str, Any]


@functools.cache
def grain(size: Size) -> Image.Image:
    """Grey noise about mid-grey. It brings a JPEG to a photograph's 160 kB."""
    noise = 128 + 14 * np.random.default_rng(size).standard_normal((size[1], size[0]))
    return Image.fromarray(np.clip(noise, 0, 255).astype(np.uint8)).convert("RGB")


def random_colours(number: int, count: int) -> bytes:
    return hashlib.shake_128(b"%d" % number).digest(3 * count)


def picture(number: int, size: Size, small: bool) -> bytes:
    """A JPEG of soft colours. Each number has its own, so no two images look alike."""
    patches = Image.frombytes("RGB", (16, 12), random_colours(number, 16 * 12))
    image = patches.resize(size, Image.Resampling.BILINEAR)
    if not small:
        image = ImageChops.add(image, grain(size), offset=-128)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=5 if small else 94)
    return encoded.getvalue()


@functools.cache
def directions(corners: int) -> list[tuple[float, float]]:
    angles = (math.tau * corner / corners for corner in range(corners))
    return [(math.cos(angle), math.sin(angle)) for angle in angles]


def random_polygon(rng: random.Random, size: Size) -> list[float]:
    """A ragged ellipse of 8 to 43 corners, wholly inside the image."""
    scale = rng.lognormvariate(3.4, 0.9)
    axes = []
    for side in size:
        radius = min(max(scale * rng.uniform(0.6, 1.4), 4), side / 2 - 2)
        axes.append((rng.uniform(radius + 1, side - radius - 1), radius))
    (x, x_radius), (y, y_radius) = axes
    polygon = []
    for cos, sin in directions(rng.randint(8, 43)):
        dent = 0.7 + 0.3 * rng.random()
        # Several times as quick as round(value, 2).
        polygon.append(round(100 * (x + x_radius * dent * cos)) / 100)
        polygon.append(round(100 * (y + y_radius * dent * sin)) / 100)
    return polygon


def random_object(rng: random.Random, size: Size) -> Annotation:
    polygon = random_polygon(rng, size)
    (runs,) = coco_mask.frPyObjects([polygon], size[1], size[0])
    crowd = rng.random() < CROWD_SHARE
    segmentation: list[list[float]] | dict[str, Any] = [polygon]
    if crowd:
        segmentation = {"size": runs["size"], "counts": run_lengths(runs["counts"]).tolist()}
    xs, ys = polygon[::2], polygon[1::2]
    return {
        "category_id": rng.choices(CLASS_IDS, cum_weights=CUMULATIVE_WEIGHTS)[0],
        "bbox": [min(xs), min(ys), round(max(xs) - min(xs), 2), round(max(ys) - min(ys), 2)],
        "area": float(coco_mask.area(runs)),
        "iscrowd": int(crowd),
        "segmentation": segmentation,
    }


def objects_in(number: int, size: Size) -> list[Annotation]:
    rng = random.Random(number)
    if rng.random() < EMPTY_SHARE:
        return []
    objects = [random_object(rng, size)]
    while len(objects) < MOST_OBJECTS and rng.random() > 1 / MEAN_OBJECTS:
        objects.append(random_object(rng, size))
    return [
        {"id": number * 100 + place, "image_id": number, **found}
        for place, found in enumerate(objects)
    ]


def class_name(class_id: int) -> str:
    return f"class_{class_id}"


def corners_of(annotation: Annotation) -> tuple[float, float, float, float]:
    left, top, width, height = annotation["bbox"]
    return left, top, round(left + width, 2), round(top + height, 2)


def voc_label(name: str, size: Size, objects: list[Annotation]) -> str:
    lines = [
        "<annotation>",
        f"<filename>{name}</filename>",
        f"<size><width>{size[0]}</width><height>{size[1]}</height><depth>3</depth></size>",
    ]
    for annotation in objects:
        edges = zip(("xmin", "ymin", "xmax", "ymax"), corners_of(annotation), strict=True)
        box = "".join(f"<{tag}>{math.ceil(edge)}</{tag}>" for tag, edge in edges)
        lines.append(
            f"<object><name>{class_name(annotation['category_id'])}</name><pose>Unspecified</pose>"
            f"<truncated>0</truncated><difficult>0</difficult><bndbox>{box}</bndbox></object>"
        )
    return "\n".join([*lines, "</annotation>\n"])


def kitti_label(objects: list[Annotation]) -> str:
    lines = []
    for annotation in objects:
        box = " ".join(f"{edge:.2f}" for edge in corners_of(annotation))
        no_3d_box = " ".join(["0.00"] * 7)
        lines.append(f"{class_name(annotation['category_id'])} 0.00 0 0.00 {box} {no_3d_box}\n")
    return "".join(lines)


def add_labelled_image(image: Path, images: Path, label_path: Path, label: str) -> None:
    """Give another format its label file, and the image as a hard link to spare the disk."""
    images.mkdir(parents=True, exist_ok=True)
    label_path.parent.mkdir(exist_ok=True)
    if not (images / image.name).exists():
        (images / image.name).hardlink_to(image)
    label_path.write_text(label)


class Batch(NamedTuple):
    """Some images' share of the COCO file, as JSON list items."""

    images: bytes
    annotations: dict[tuple[int, int], bytes]
    """By crowd flag and class."""
    objects: int


def json_items(items: list[Any]) -> bytes:
    """Spaced as in COCO's own files, without the list's brackets."""
    return msgspec.json.format(msgspec.json.encode(items), indent=0)[1:-1]


def write_batch(folder: Path, small: bool, formats: Collection[str], numbers: range) -> Batch:
    voc, kitti = folder / "voc", folder / "kitti"
    images, groups = [], defaultdict(list)
    for number in numbers:
        size = SIZES[number % len(SIZES)]
        path = folder / COCO_IMAGES / f"{number:012d}.jpg"
        path.write_bytes(picture(number, size, small))
        objects = objects_in(number, size)
        images.append({"id": number, "file_name": path.name, "width": size[0], "height": size[1]})
        for annotation in objects:
            groups[annotation["iscrowd"], annotation["category_id"]].append(annotation)
        if "voc" in formats:
            xml = voc / "Annotations" / f"{path.stem}.xml"
            add_labelled_image(path, voc / "JPEGImages", xml, voc_label(path.name, size, objects))
        if "kitti" in formats:
            text = kitti / "label_2" / f"{path.stem}.txt"
            add_labelled_image(path, kitti / "image_2", text, kitti_label(objects))
    annotations = {group: json_items(members) for group, members in groups.items()}
    return Batch(json_items(images), annotations, sum(map(len, groups.values())))


def in_batches(write: Callable[[range], Batch], count: int) -> Iterator[Batch]:
    numbers = range(1, count + 1)
    parts = [numbers[start : start + BATCH_IMAGES] for start in range(0, count, BATCH_IMAGES)]
    if len(parts) == 1:
        yield write(numbers)
        return
    # The caller may have TensorFlow's threads running, which a fork does not survive.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(write, parts)


def generate(
    folder: Path, count: int, *, small: bool = False, formats: Collection[str] = FORMATS
) -> int:
    """Write images 1 to `count` under folder/coco, voc and kitti. Returns the number of objects."""
    return write_coco(folder, count, functools.partial(write_batch, folder, small, formats))


def write_coco(folder: Path, count: int, write: Callable[[range], Batch]) -> int:
    (folder / COCO_IMAGES).mkdir(parents=True, exist_ok=True)
    (folder / COCO_ANNOTATIONS).parent.mkdir(exist_ok=True)
    images, pieces, objects = [], [], 0
    categories = [{"id": class_id, "name": class_name(class_id)} for class_id in CLASS_IDS]
    with (
        tempfile.TemporaryFile(dir=folder) as spill,
        (folder / COCO_ANNOTATIONS).open("wb") as document,
    ):
        for batch in in_batches(write, count):
            images.append(batch.images)
            objects += batch.objects
            for group, text in batch.annotations.items():
                pieces.append((group, spill.tell(), spill.write(text)))
        document.write(b'{"images": [%b], "annotations": [' % b", ".join(images))
        # COCO's own files list objects by class, crowds last, so a reader has to gather them.
        for place, (_, start, length) in enumerate(sorted(pieces)):
            spill.seek(start)
            document.write((b", " if place else b"") + spill.read(length))
        document.write(b'], "categories": [%b]}' % json_items(categories))
    return objects


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_size_options(parser: argparse.ArgumentParser, default: int | None = IMAGES) -> None:
    parser.add_argument(
        "--images", type=positive, default=default, help=f"how many (default: {IMAGES})"
    )
    parser.add_argument(
        "--small-images", action="store_true", help="the same pixel sizes in about 6 kB a file"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dataset", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the dataset")
    add_size_options(parser)
    parser.add_argument(
        "--formats", nargs="+", choices=FORMATS, default=FORMATS, help="coco is always written"
    )
    options = parser.parse_args()
    if len(list((options.folder / COCO_IMAGES).glob("*.jpg"))) > options.images:
        parser.error(f"{options.folder} holds a larger set: choose another folder")
    generate(options.folder, options.images, small=options.small_images, formats=options.formats)
    print(f"Wrote {options.images} images in {options.folder}")


if __name__ == "__main__":
    main()
