"""CVAT's COCO zips. Datumaro writes them for the server, and for `make test-peers`.

`make test` takes a quick imitation, which tests/peers holds to Datumaro's own output.
"""

import io
import json
import os
import subprocess
import zipfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.environments import PEER_VARIABLES, peer_python

WIDTH, HEIGHT = 64, 48


@contextmanager
def datumaro_exporter():
    command = [peer_python("datumaro"), Path(__file__).parents[1] / "peers/datumaro_cvat.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | PEER_VARIABLES, **pipes) as process:

        def export(items, labels):
            print(json.dumps([items, labels, [HEIGHT, WIDTH]]), file=process.stdin, flush=True)
            return bytes.fromhex(process.stdout.readline())

        yield export


def imitated_zip(items, labels):
    """Ids count from 1 in export order. It does not merge groups."""
    named = [(label["name"], "") for label in labels]
    named += [(part["name"], each["name"]) for each in labels for part in each.get("sublabels", ())]
    categories = [{"id": n, "name": a, "supercategory": b} for n, (a, b) in enumerate(named, 1)]
    documents, buffer, annotation_id = {}, io.BytesIO(), 0
    with zipfile.ZipFile(buffer, "w") as archive:
        for id, item in enumerate(items, 1):
            empty = {"categories": categories, "images": [], "annotations": []}
            document, name = documents.setdefault(item["subset"], empty), item["name"]
            archive.writestr(f"images/{item['subset']}/{name}", bytes.fromhex(item["pixels"]))
            document["images"].append(
                {"id": id, "width": WIDTH, "height": HEIGHT, "file_name": name}
            )
            for shape in (shape for shape in item["shapes"] if shape["type"] != "skeleton"):
                annotation_id += 1
                ids = {"image_id": id, "category_id": named.index((shape["label"], "")) + 1}
                document["annotations"].append({"id": annotation_id, **ids, **_annotation(shape)})
        for subset, document in documents.items():
            archive.writestr(f"annotations/instances_{subset}.json", json.dumps(document))
    return buffer.getvalue()


def _annotation(shape):
    x, y, width, height = box = list(map(float, shape["box"]))
    fields = {"segmentation": [], "area": width * height, "bbox": box, "iscrowd": 0}
    if shape["type"] == "rectangle":
        return fields | {"attributes": {"occluded": False, "rotation": shape["rotation"]}}
    if shape.get("is_crowd") is False:
        fields["segmentation"] = [[x, y, x + width, y, x + width, height, x, height]]
    else:
        counts = [int(columns * HEIGHT) for columns in (x, width, WIDTH - x - width)]
        fields |= {"segmentation": {"counts": counts, "size": [HEIGHT, WIDTH]}, "iscrowd": 1}
    return fields | {"attributes": {"occluded": False}}
