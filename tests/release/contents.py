"""What an export holds for each image, read without labelmill."""

import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.release.cases import files_of

# Decoded values of one JPEG may differ by this much between builds of its encoder.
JPEG_TOLERANCE = 4
_SHARD = re.compile(r"(?!idx-)(.+?)(?:-shard)?-\d{5}-of-\d{5}(?:\.tfrecord|\.parquet)?")
_IMAGE_SUFFIXES = (".jpg", ".png")
_MASK_FOLDERS = ("SegmentationObject", "SegmentationClass")
_LABEL_FOLDERS = ("labels", "label_2", "Annotations")


@dataclass
class Stored:
    """One image of an export."""

    split: str | None = None
    id: int | None = None
    shard: str | None = None
    content: dict = field(default_factory=dict)
    """Its pixels and labels, class ids included."""
    files: dict = field(default_factory=dict)
    """The path that holds each part of the content."""

    def add(self, path, parts):
        self.content |= parts
        self.files |= dict.fromkeys(parts, path)


class Picture:
    """An encoded image that is compared by its pixels."""

    def __init__(self, data):
        image = Image.open(io.BytesIO(data))
        self.header = image.format, image.mode, image.size, getattr(image, "quantization", None)
        self.pixels = np.asarray(image, int)
        self.tolerance = JPEG_TOLERANCE if image.format == "JPEG" else 0

    def __eq__(self, other):
        if self.header != other.header:
            return False
        return np.abs(self.pixels - other.pixels).max() <= self.tolerance


def images_of(case, export):
    """Each image by its file name, without the extension."""
    images, files = {}, files_of(case.folder(export))
    pixels = Picture if case.encodes else bytes

    def image(name):
        return images.setdefault(
            Path(name).name.removesuffix(".jpg").removesuffix(".png"), Stored()
        )

    for name, path in files.items():
        folders = Path(name).parts[:-1]
        if ".labelmill" in folders:
            continue
        if shard := _SHARD.fullmatch(path.name):
            read = _rows if path.suffix == ".parquet" else _records
            for file_name, id, parts in read(path, pixels):
                stored = image(file_name)
                assert stored.shard is None, f"{file_name} is in two shards"
                split = "val" if shard[1] == "validation" else shard[1]
                stored.split, stored.id, stored.shard = split, id, name
                stored.add(name, parts)
        elif path.suffix in _IMAGE_SUFFIXES and folders[-1] in _MASK_FOLDERS:
            image(name).add(name, {folders[-1]: Picture(path.read_bytes())})
        elif path.suffix in _IMAGE_SUFFIXES:
            image(name).add(name, {"image file": pixels(path.read_bytes())})
        elif set(folders) & set(_LABEL_FOLDERS):
            stored = image(path.stem)
            stored.add(name, {"label file": path.read_bytes()})
            if path.suffix == ".txt":
                stored.split = folders[-1] if folders[0] == "labels" else folders[-2]
        elif folders == ("ImageSets", "Main"):
            for stem in path.read_text().split():
                image(stem).split = path.stem
        elif folders == ("annotations",) and "--to coco" in case.command:
            for file_name, id, parts in _coco_images(path):
                stored = image(file_name)
                stored.split, stored.id = path.stem.removeprefix("instances_"), id
                stored.add(name, parts)
    assert images
    assert all(stored.split and stored.content for stored in images.values())
    return images


def places(images):
    return {name: [stored.split, stored.id] for name, stored in images.items()}


def contents(images):
    return {name: stored.content for name, stored in images.items()}


def _records(path, pixels):
    import tensorflow as tf

    for raw in tf.compat.v1.io.tf_record_iterator(str(path)):
        features = tf.train.Example.FromString(raw).features.feature
        record = {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in features.items()}
        if "frame/id" in record:
            yield record["frame/id"][0].decode(), None, record
            continue
        (encoded,) = record["image/encoded"]
        assert record.pop("image/key/sha256") == [hashlib.sha256(encoded).hexdigest().encode()]
        record["image/encoded"] = pixels(encoded)
        if "image/object/mask" in record:
            record["image/object/mask"] = [Picture(png) for png in record["image/object/mask"]]
        yield record["image/filename"][0].decode(), int(record.pop("image/source_id")[0]), record


def _rows(path, pixels):
    for row in pq.read_table(path).to_pylist():
        image = row.pop("image")
        del row["objects"]["id"]
        yield image["path"], row.pop("image_id"), row | {"image": pixels(image["bytes"])}


def _coco_images(path):
    """Annotation ids are left out, since they are not promised to stay."""
    document = json.loads(path.read_bytes())
    for entry in document["images"]:
        id = entry.pop("id")
        objects = [
            {key: value for key, value in annotation.items() if key not in ("id", "image_id")}
            for annotation in document["annotations"]
            if annotation["image_id"] == id
        ]
        name = Path(entry.pop("file_name")).name
        yield name, id, entry | {"objects": objects, "categories": document["categories"]}
