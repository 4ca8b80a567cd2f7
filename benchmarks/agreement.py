"""Compare two outputs. TFRecords are read by TensorFlow, so that neither writer is the judge."""

import hashlib
import io
import json
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from PIL import Image

from benchmarks.dataset import class_name

# Corners are float32 shares of the image: this is under a hundredth of a pixel at 640.
BOX_TOLERANCE = 1e-5
# Under two pixels of the smallest image.
YOLO_TOLERANCE = 5e-3


class Instance(NamedTuple):
    label: int
    name: bytes
    crowd: int | None
    box: tuple[float, ...]
    mask: bytes | None


class Record(NamedTuple):
    image: bytes
    size: tuple[int, int]
    instances: list[Instance]


class Disagreement(Exception):
    """The two outputs do not hold the same data."""


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def mask_digest(png: bytes) -> bytes:
    """Writers compress differently, so masks are compared by their pixels."""
    mask = Image.open(io.BytesIO(png))
    # Outside this box every pixel is 0, so the box and its pixels settle the whole frame.
    box = mask.getbbox(alpha_only=False)
    inside = mask.crop(box).tobytes() if box else b""
    return digest(f"{mask.mode} {mask.size} {box}".encode() + inside)


def summarise(features: Any) -> Record:
    def values(key: str) -> list[Any]:
        feature = features[f"image/{key}"]
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    labels = values("object/class/label")
    edges = (values(f"object/bbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    masks: list[bytes | None] = [mask_digest(png) for png in values("object/mask")]
    columns = (
        labels,
        values("object/class/text"),
        values("object/is_crowd") or [None] * len(labels),
        zip(*edges, strict=True),
        masks or [None] * len(labels),
    )
    return Record(
        image=digest(values("encoded")[0]),
        size=(values("width")[0], values("height")[0]),
        instances=sorted(Instance(*row) for row in zip(*columns, strict=True)),
    )


def read_records(folder: Path, key: str = "source_id") -> dict[str, Record]:
    """Every record in the folder, whatever its split, by the feature image/<key>."""
    import tensorflow as tf  # Here, so that --help answers at once.

    def read_shard(shard: Any) -> list[tuple[str, Record]]:
        found = []
        for serialised in shard.as_numpy_iterator():
            features = tf.train.Example.FromString(serialised).features.feature
            name = features[f"image/{key}"].bytes_list.value[0].decode()
            # Writers differ in whether a file's name has its folder.
            found.append((name.rpartition("/")[2], summarise(features)))
        return found

    shards = [tf.data.TFRecordDataset(str(path)) for path in sorted(folder.glob("*.tfrecord"))]
    records: dict[str, Record] = {}
    # Decoding and hashing release the GIL.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for found in pool.map(read_shard, shards):
            for name, record in found:
                if name in records:
                    raise Disagreement(f"{folder} holds image {name} twice")
                records[name] = record
    return records


def named_boxes_and_image(record: Record) -> Record:
    """For a writer that numbers the classes in its own way, and has no crowd flag."""
    instances = (each._replace(label=0, crowd=None) for each in record.instances)
    return record._replace(instances=sorted(instances))


def named_boxes(record: Record) -> Record:
    """For such a writer that also encodes the images again."""
    return named_boxes_and_image(record)._replace(image=b"")


def differences(ours: Record, theirs: Record) -> Iterator[str]:
    if ours.image != theirs.image:
        yield "image bytes"
    if ours.size != theirs.size:
        yield "image size"
    if len(ours.instances) != len(theirs.instances):
        yield "number of objects"
        return
    for mine, other in zip(ours.instances, theirs.instances, strict=True):
        if (mine.label, mine.name) != (other.label, other.name):
            yield "class"
        if mine.crowd != other.crowd:
            yield "crowd flag"
        if not all(abs(a - b) <= BOX_TOLERANCE for a, b in zip(mine.box, other.box, strict=True)):
            yield "box"
        if mine.mask != other.mask:
            yield "mask pixels"


def check_agreement(
    our_folder: Path,
    their_folder: Path,
    key: str = "source_id",
    view: Callable[[Record], Record] = lambda record: record,
) -> str:
    """Say what was found equal, or raise Disagreement. `view` keeps what both can hold."""
    ours, theirs = read_records(our_folder, key), read_records(their_folder, key)
    if unmatched := ours.keys() ^ theirs.keys():
        raise Disagreement(f"{len(unmatched)} images are in one only, such as {min(unmatched)}")
    for name, record in ours.items():
        if found := sorted(set(differences(view(record), view(theirs[name])))):
            raise Disagreement(f"image {name} differs in {', '.join(found)}")
    instances = [instance for record in ours.values() for instance in record.instances]
    if not instances:
        raise Disagreement("neither output holds an object")
    masks = sum(instance.mask is not None for instance in instances)
    return f"{len(ours):,} images, {len(instances):,} objects, {masks:,} masks"


def read_yolo(folder: Path) -> dict[str, tuple[bytes, list[tuple[str, list[float]]]]]:
    """By stem: the image's digest, and its rows as a class name and numbers."""
    names = yaml.safe_load(next(folder.glob("data.y*ml")).read_text())["names"]
    labels, found = {path.stem: path for path in folder.rglob("*.txt")}, {}
    for image in folder.rglob("*.jpg"):
        rows = [line.split() for line in labels[image.stem].read_text().splitlines()]
        # SAHI numbers its rows by COCO's ids, although it lists the names without gaps.
        is_by_id = image.parent == labels[image.stem].parent
        named = [
            (class_name(int(row[0])) if is_by_id else names[int(row[0])], list(map(float, row[1:])))
            for row in rows
        ]
        found[image.stem] = digest(image.read_bytes()), named
    return found


def check_yolo_agreement(our_folder: Path, their_folder: Path) -> str:
    """Each of our rows must be among theirs. SAHI keeps crowds too, and rounds to pixels."""
    ours, theirs = read_yolo(our_folder), read_yolo(their_folder)
    if unmatched := ours.keys() ^ theirs.keys():
        raise Disagreement(f"{len(unmatched)} images are in one only, such as {min(unmatched)}")
    for stem, (image, rows) in ours.items():
        if image != theirs[stem][0]:
            raise Disagreement(f"image {stem} differs in its bytes")
        for name, box in rows:
            near = (other for label, other in theirs[stem][1] if label == name)
            if not any(math.dist(box, other) < YOLO_TOLERANCE for other in near):
                raise Disagreement(f"image {stem} has a {name} at {box} in ours only")
    counts = [sum(len(rows) for _, rows in each.values()) for each in (ours, theirs)]
    crowds = json.loads((our_folder / "manifest.json").read_bytes())["counts"]["left_out"][
        "objects"
    ]
    if counts[1] - counts[0] not in (0, crowds):
        raise Disagreement(f"they hold {counts[0]:,} and {counts[1]:,} objects")
    return (
        f"{len(ours):,} images, {counts[0]:,} objects; it also keeps {counts[1] - counts[0]} crowds"
    )


def check_floor(our_folder: Path, their_folder: Path) -> str:
    ours, theirs = (
        sum(p.stat().st_size for p in f.glob("*.*")) for f in (our_folder, their_folder)
    )
    if not theirs <= ours <= 1.5 * theirs:
        raise Disagreement(f"they hold {ours:,} and {theirs:,} bytes")
    return f"{ours / theirs:.3f} times its bytes"
