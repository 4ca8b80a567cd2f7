"""Record files of each layout, written by TensorFlow and without labelmill."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.datasets import image_bytes, put

IDS = {"cat": 1, "dog": 2}


def features(layout, name, objects, size=(64, 48), ids=IDS):
    """One record as {key: values}. `objects` are (name, (xmin, ymin, xmax, ymax)) in pixels."""
    names = [class_name for class_name, _ in objects]
    scale = (1, 1) if layout == "A" else size
    edges = [[box[n] / scale[n % 2] for _, box in objects] for n in range(4)]
    pixels = image_bytes(size, seed=zlib.crc32(name.encode()))
    if layout == "C":
        corners = (f"image/object/bbox/{c}" for c in ("xmin", "ymin", "xmax", "ymax"))
        return {
            "image/encoded": [pixels],
            "image/format": ["jpeg"],
            "image/filename": [name],
            "image/width": [size[0]],
            "image/height": [size[1]],
            "image/object/class/text": names,
            "image/object/class/label": [ids[n] for n in names],
            **dict(zip(corners, edges, strict=True)),
        }
    corners = (f"target/coordinates_{c}" for c in ("x1", "y1", "x2", "y2"))
    record = {
        "frame/id": [name.rpartition(".")[0]],
        "frame/width": [size[0]],
        "frame/height": [size[1]],
        "target/occlusion": [0] * len(objects),
        **dict(zip(corners, edges, strict=True)),
    }
    if layout == "A":
        return record | {"target/object_class": names}
    class_ids = [float(ids[n]) for n in names]
    return record | {"frame/encoded": [pixels], "target/object_class_id": class_ids}


def serialize(record):
    """Types follow the values. None leaves the key out, and an empty list has no type."""
    import tensorflow as tf

    example = tf.train.Example()
    for key, values in record.items():
        if values is None:
            continue
        feature = example.features.feature[key]
        if values and isinstance(values[0], str | bytes):
            feature.bytes_list.value.extend(v.encode() if isinstance(v, str) else v for v in values)
        elif values:
            typed = feature.float_list if isinstance(values[0], float) else feature.int64_list
            typed.value.extend(values)
    return example.SerializeToString(deterministic=True)


def write_records(path, records, compression="", index=False):
    """`records` are features or payloads. Returns their offsets. `index` adds DALI's idx- file."""
    import tensorflow as tf

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    payloads = [r if isinstance(r, bytes) else serialize(r) for r in records]
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    lengths = [len(payload) + 16 for payload in payloads]
    offsets = [sum(lengths[:n]) for n in range(len(lengths))]
    if index:
        lines = (f"{offset} {length}\n" for offset, length in zip(offsets, lengths, strict=True))
        put(path.with_name(f"idx-{path.name}"), "".join(lines))
    return offsets


def label_map(ids=IDS):
    return "".join(f"item {{\n  id: {id}\n  name: '{name}'\n}}\n" for name, id in ids.items())


def make_records(root, images, layout="C", file="data.tfrecord", compression="", ids=IDS):
    """`images` maps a file name to its objects. Images that are named go in image_2/."""
    folder = "image_2/" if layout == "A" else ""
    records = [features(layout, folder + n, objects, ids=ids) for n, objects in images.items()]
    write_records(root / file, records, compression, index=layout == "B")
    if layout == "A":
        for name in images:
            put(root / folder / name, image_bytes(seed=zlib.crc32(name.encode())))
    else:
        put(root / "label_map.pbtxt", label_map(ids))
    return root


def mask_png(pixels, mode="L"):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).convert(mode).save(buffer, "PNG")
    return buffer.getvalue()
