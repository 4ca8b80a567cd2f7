"""Runs in Datumaro's environment: for each line of items and labels, prints CVAT's zip in hex."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import datumaro
import numpy as np


def annotation(shape, names, size):
    x, y, width, height = shape["box"]
    attributes = {"occluded": False} | {k: shape[k] for k in ("rotation", "is_crowd") if k in shape}
    common = {"label": names.index(shape["label"]), "group": shape.get("group", 0)}
    if shape["type"] == "rectangle":
        return datumaro.Bbox(x, y, width, height, attributes=attributes, **common)
    pixels = np.zeros(size, np.uint8)
    pixels[y : y + height, x : x + width] = 1
    return datumaro.Mask(pixels, attributes=attributes, **common)


def export(items, labels, size, folder):
    categories, names, made = datumaro.LabelCategories(), [each["name"] for each in labels], []
    for name in names:
        categories.add(name)
    for label in labels:
        for part in label.get("sublabels", ()):
            categories.add(part["name"], parent=label["name"])
    for number, item in enumerate(items):
        (file := folder / f"{number}.jpg").write_bytes(bytes.fromhex(item["pixels"]))
        shapes = [annotation(s, names, size) for s in item["shapes"] if s["type"] != "skeleton"]
        media = datumaro.Image.from_file(str(file), size=tuple(size))
        name = item["name"].removesuffix(".jpg")
        made.append(
            datumaro.DatasetItem(name, subset=item["subset"], media=media, annotations=shapes)
        )
    dataset = datumaro.Dataset.from_iterable(
        made, categories={datumaro.AnnotationType.label: categories}
    )
    dataset.export(str(folder / "out"), "coco_instances", save_media=True, reindex=True)
    return Path(shutil.make_archive(folder / "out", "zip", folder / "out")).read_bytes()


for line in sys.stdin:
    with tempfile.TemporaryDirectory() as home:
        print(export(*json.loads(line), Path(home)).hex(), flush=True)
