"""Generate very many 32x32 images with three boxes each, and one COCO file for them all."""

import random
from functools import partial
from pathlib import Path

from benchmarks import dataset

SIDE, BOXES = 32, 3


def _write_batch(folder: Path, numbers: range) -> dataset.Batch:
    images, annotations = [], []
    for number in numbers:
        name, rng = f"{number:012d}.jpg", random.Random(number)
        jpeg = dataset.numbered_jpeg(number, (SIDE, SIDE), True)
        (folder / dataset.COCO_IMAGES / name).write_bytes(jpeg)
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        for place in range(BOXES):
            box = [rng.randrange(16), rng.randrange(16), rng.randrange(4, 16), rng.randrange(4, 16)]
            ids = {"id": number * BOXES + place, "image_id": number}
            kind = {"category_id": rng.choice(dataset.CLASS_IDS), "iscrowd": 0}
            annotations.append(ids | kind | {"bbox": box, "area": box[2] * box[3]})
    items = {(0, 0): dataset.json_items(annotations)}
    return dataset.Batch(dataset.json_items(images), items, len(annotations))


def generate(folder: Path, count: int) -> int:
    """Returns the number of objects."""
    return dataset.write_coco(folder, count, partial(_write_batch, folder))
