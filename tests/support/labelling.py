"""A dataset that changes from one export to the next, and what became of it in an export."""

import io
import os
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tests.support.datasets import image_bytes, make_coco, put


class Project:
    """A COCO folder. `images` maps a file name to its objects; save() writes them out."""

    def __init__(self, root, images):
        self.root, self.images = root, dict(images)
        self.save()

    def save(self, renumber=None):
        """`renumber` seeds new ids for images, annotations and categories, as tools give them."""
        edit = None if renumber is None else lambda d: _renumber(d, random.Random(renumber))
        return make_coco(self.root, self.images, edit=edit)

    def repaint(self, name, seed):
        path = self.root / "images" / name
        # File times are too coarse to tell two writes in quick succession apart.
        later = path.stat().st_mtime_ns + 10**9
        os.utime(put(path, image_bytes(seed=seed)), ns=(later, later))


def _renumber(document, rng):
    for table, reference in (("images", "image_id"), ("categories", "category_id")):
        ids = [entry["id"] for entry in document[table]]
        new = dict(zip(ids, rng.sample(ids, len(ids)), strict=True))
        for entry in document[table]:
            entry["id"] = new[entry["id"]]
        for annotation in document["annotations"]:
            annotation[reference] = new[annotation[reference]]
        document[table].sort(key=lambda entry: entry["id"])
    ids = [annotation["id"] for annotation in document["annotations"]]
    for annotation, id in zip(document["annotations"], rng.sample(ids, len(ids)), strict=True):
        annotation["id"] = id


class Stored(NamedTuple):
    shard: str
    split: str
    source_id: int
    pixels: bytes
    objects: list
    """(class name, box, mask pixels)"""
    class_ids: dict


def stored(folder):
    """Each image of an export of image/* records by its base name, as TensorFlow reads it."""
    images = {}
    for path in Path(folder).glob("*.tfrecord"):
        for record in _records(path):
            name = record["image/filename"][0].decode().rpartition("/")[2]
            assert name not in images
            names = [text.decode() for text in record["image/object/class/text"]]
            edges = (record[f"image/object/bbox/{e}"] for e in ("xmin", "ymin", "xmax", "ymax"))
            masks = [
                Image.open(io.BytesIO(m)).tobytes() for m in record.get("image/object/mask", [])
            ]
            images[name] = Stored(
                path.name,
                path.name.partition("-")[0],
                int(record["image/source_id"][0]),
                record["image/encoded"][0],
                list(
                    zip(names, zip(*edges, strict=True), masks or [None] * len(names), strict=True)
                ),
                dict(zip(names, record["image/object/class/label"], strict=True)),
            )
    return images


def _records(path):
    """Setting up a tf.data pipeline for each small file would take most of these tests' time."""
    import tensorflow as tf

    for raw in tf.compat.v1.io.tf_record_iterator(str(path)):
        features = tf.train.Example.FromString(raw).features.feature
        yield {key: getattr(f, f.WhichOneof("kind")).value for key, f in features.items()}


def places(images):
    return {name: (image.split, image.source_id) for name, image in images.items()}


def contents(images):
    return {name: (image.pixels, image.objects) for name, image in images.items()}


def stamps(folder, pattern="*.tfrecord"):
    """What tells whether a file was touched. The work folder is left out."""
    paths = {str(path.relative_to(folder)): path for path in Path(folder).glob(pattern)}
    return {
        name: (path.stat().st_ino, path.stat().st_mtime_ns)
        for name, path in paths.items()
        if path.is_file() and ".labelmill" not in name
    }


def touched(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
