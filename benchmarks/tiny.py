"""Generate very many 32x32 images with three boxes each, and one COCO file for them all."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg

from benchmarks import dataset

SIDE, PATCHES, BOXES = 32, 8, 3


def picture(number: int) -> bytes:
    """A JPEG of 8x8 coloured squares. Each number has its own, so no two images look alike."""
    colours = np.frombuffer(dataset.random_colours(number, PATCHES**2), np.uint8)
    zoom = SIDE // PATCHES
    pixels = colours.reshape(PATCHES, PATCHES, 3).repeat(zoom, axis=1).repeat(zoom, axis=0)
    return bytes(simplejpeg.encode_jpeg(pixels, quality=50, colorsubsampling="420"))


def still_frame(number: int) -> bytes:
    """Picture 0 as a still camera films it: each frame has a little noise of its own."""
    noise = np.frombuffer(dataset.random_colours(number, SIDE**2), np.uint8) % 8
    pixels = simplejpeg.decode_jpeg(picture(0)).clip(0, 247) + noise.reshape(SIDE, SIDE, 3)
    return bytes(simplejpeg.encode_jpeg(pixels, quality=50, colorsubsampling="420"))


def _write_batch(folder: Path, numbers: range) -> dataset.Batch:
    images, annotations, home = [], [], str(folder / dataset.COCO_IMAGES)
    for number in numbers:
        name = f"{number:012d}.jpg"
        with open(f"{home}/{name}", "wb", buffering=0) as file:
            file.write(picture(number))
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        # A hash is several times as quick as seeding a random generator for each image.
        draws = hashlib.sha256(name.encode()).digest()
        for place in range(BOXES):
            left, top, width, height, kind = draws[5 * place : 5 * place + 5]
            box = [left % 16, top % 16, 4 + width % 12, 4 + height % 12]
            annotations.append(
                {
                    "id": number * BOXES + place,
                    "image_id": number,
                    "category_id": dataset.CLASS_IDS[kind % len(dataset.CLASS_IDS)],
                    "iscrowd": 0,
                    "bbox": box,
                    "area": box[2] * box[3],
                }
            )
    items = {(0, 0): dataset.json_items(annotations)}
    return dataset.Batch(dataset.json_items(images), items, len(annotations))


def generate(folder: Path, count: int) -> int:
    """Returns the number of objects."""
    return dataset.write_coco(folder, count, partial(_write_batch, folder))
