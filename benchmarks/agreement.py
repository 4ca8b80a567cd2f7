"""Compare two folders of TFRecords, read by TensorFlow so that neither writer is the judge."""

import hashlib
import io
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

# Corners are float32 shares of the image: this is under a hundredth of a pixel at 640.
BOX_TOLERANCE = 1e-5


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


def whole_pixels(record: Record) -> Record:
    """With corners rounded up from hundredths of a pixel, as the generated VOC has them."""

    def rounded(box: tuple[float, ...]) -> tuple[float, ...]:
        edges = zip(box, record.size * 2, strict=True)
        return tuple(math.ceil(round(share * side, 2)) / side for share, side in edges)

    instances = (each._replace(box=rounded(each.box)) for each in record.instances)
    return record._replace(instances=sorted(instances))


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
