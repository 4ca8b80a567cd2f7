"""Reading an export with outside tools."""

import json
from pathlib import Path


def read_records(folder, pattern="*.tfrecord"):
    """Every record as {key: list of values}, through TensorFlow's own reader."""
    import tensorflow as tf

    records = []
    for path in sorted(Path(folder).glob(pattern)):
        # This reader checks the same checksums as tf.data, and needs no pipeline for each file.
        for raw in tf.compat.v1.io.tf_record_iterator(str(path)):
            features = tf.train.Example.FromString(raw).features.feature
            records.append(
                {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in features.items()}
            )
    return records


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def published(folder):
    """The bytes of every file, but for the work folder and the spec, which names the folder."""
    files = {str(p.relative_to(folder)): p for p in Path(folder).rglob("*") if p.is_file()}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if not name.startswith((".labelmill/", "spec/"))
    }


def findings(folder, code=None):
    """Those of the last run, whether it failed or not."""
    failed = Path(folder) / ".labelmill" / "findings.jsonl"
    path = failed if failed.exists() else Path(folder) / "findings.jsonl"
    listed = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [finding for finding in listed if code in (None, finding["code"])]


def manifest(folder):
    return json.loads((Path(folder) / "manifest.json").read_bytes())


def pixel_objects(records):
    """Each object as its image's name, its class and its corners, to a hundredth of a pixel."""
    objects = []
    for record in records:
        sides = (record["image/width"] + record["image/height"]) * 2
        corners = [record[f"image/object/bbox/{c}"] for c in ("xmin", "ymin", "xmax", "ymax")]
        for name, *box in zip(record["image/object/class/text"], *corners, strict=True):
            pixels = tuple(round(value * side, 2) for value, side in zip(box, sides, strict=True))
            objects.append((record["image/filename"][0].decode(), name.decode(), pixels))
    return sorted(objects)
