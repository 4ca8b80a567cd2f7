"""Compare two folders of TFRecords, read by TensorFlow so that neither writer is the judge."""

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

# Corners are float32 shares of the image: this is under a hundredth of a pixel at 640.
BOX_TOLERANCE = 1e-5


class Instance(NamedTuple):
    label: int
    name: bytes
    crowd: int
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
    return digest(f"{mask.mode} {mask.size}".encode() + mask.tobytes())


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
        values("object/is_crowd"),
        zip(*edges, strict=True),
        masks or [None] * len(labels),
    )
    return Record(
        image=digest(values("encoded")[0]),
        size=(values("width")[0], values("height")[0]),
        instances=sorted(Instance(*row) for row in zip(*columns, strict=True)),
    )


def read_records(folder: Path) -> dict[str, Record]:
    """Every record in the folder, whatever its split, by source id."""
    import tensorflow as tf  # Here, so that --help answers at once.

    records: dict[str, Record] = {}
    for shard in sorted(folder.glob("*.tfrecord")):
        for serialised in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator():
            features = tf.train.Example.FromString(serialised).features.feature
            source_id = features["image/source_id"].bytes_list.value[0].decode()
            if source_id in records:
                raise Disagreement(f"{folder} holds image {source_id} twice")
            records[source_id] = summarise(features)
    return records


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
        if not np.allclose(mine.box, other.box, rtol=0, atol=BOX_TOLERANCE):
            yield "box"
        if mine.mask != other.mask:
            yield "mask pixels"


def check_agreement(our_folder: Path, their_folder: Path) -> str:
    """Say what was found equal, or raise Disagreement."""
    ours, theirs = read_records(our_folder), read_records(their_folder)
    if unmatched := ours.keys() ^ theirs.keys():
        raise Disagreement(f"{len(unmatched)} images are in one only, such as {min(unmatched)}")
    for source_id, record in ours.items():
        if found := sorted(set(differences(record, theirs[source_id]))):
            raise Disagreement(f"image {source_id} differs in {', '.join(found)}")
    instances = [instance for record in ours.values() for instance in record.instances]
    if not instances:
        raise Disagreement("neither output holds an object")
    masks = sum(instance.mask is not None for instance in instances)
    return f"{len(ours):,} images, {len(instances):,} objects, {masks:,} masks"
