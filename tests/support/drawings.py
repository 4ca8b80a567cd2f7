"""Sets in the formats of drawing tools and tables, written without labelmill."""

import io
import json
import re
import shlex

import numpy as np
from PIL import Image

import labelmill
from labelmill.cli import main
from tests.support.datasets import put, put_image
from tests.support.outputs import read_records


def labelme(root, shapes, name="a", **fields):
    put_image(root / f"{name}.jpg")
    document = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": f"{name}.jpg"}
    document |= {"imageData": None, "imageHeight": 48, "imageWidth": 64}
    put(root / f"{name}.json", json.dumps(document | fields))
    return root


def shape(kind, *points, label="cat", **fields):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, **fields}


def cvat(root, body, meta="", images=("a.jpg",)):
    for name in images:
        put_image(root / "images" / name)
    head = f"<annotations><version>1.1</version><meta><task>{meta}</task></meta>"
    put(root / "annotations.xml", f"{head}{body}</annotations>")
    return root


def cvat_image(shapes, name="a.jpg"):
    return f'<image id="0" name="{name}" width="64" height="48">{shapes}</image>'


def yolo(root, rows, config="names: [cat, dog]"):
    put_image(root / "images/a.jpg")
    put(root / "labels/a.txt", rows)
    if config:
        put(root / "data.yaml", config)
    return root


def table(root, text, name="labels.csv"):
    put_image(root / "a.jpg")
    put(root / name, text)
    return root


def convert_as_advised(capsys, source, output, *flags):
    """Run convert, then the command that it prints. Returns the first status and both outputs."""
    status = main(["convert", str(source), "-o", str(output), *flags])
    said = "".join(capsys.readouterr())
    (command,) = re.findall(r"Run: (.*--reading.*)", said)
    assert main(shlex.split(command)[1:]) == 0, capsys.readouterr()
    return status, said, "".join(capsys.readouterr())


def class_mask(source, output, **options):
    """Each pixel's class in the semantic record of a source of one image."""
    labels = labelmill.convert(source, output, trainer="model-garden-semantic", **options).labels
    names = {0: "", 255: "void"} | {number: name for name, number in labels.items()}
    (record,) = read_records(output)
    indices = np.asarray(Image.open(io.BytesIO(record["image/segmentation/class/encoded"][0])))
    return np.vectorize(names.__getitem__, [object])(indices)
