"""Outside readers of YOLO folders, Parquet and semantic records."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from demo.shapes import draw_dataset

pytestmark = pytest.mark.peers
OFFLINE = {"YOLO_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def run(environment, script, *arguments, home):
    command = [peer_python(environment), Path(__file__).with_name(script), *arguments]
    variables = os.environ | PEER_VARIABLES | OFFLINE | {"YOLO_CONFIG_DIR": str(home)}
    subprocess.run([*command, home / "result"], env=variables, check=True)
    return json.loads((home / "result").read_text())


def outline(coco, annotation):
    if isinstance(annotation["segmentation"], list):
        return np.concatenate(annotation["segmentation"])
    x, y, width, height = coco_mask.toBbox(coco.annToRLE(annotation))
    return [x, y, x + width, y + height]


@pytest.mark.parametrize(
    ("loader", "name", "options"),
    [
        *(("ultralytics", "demo", {"masks": masks}) for masks in ("off", "auto")),
        ("ultralytics", "coco-keypoints-tiny2017", {}),
        *(("supervision", "demo", {"masks": masks}) for masks in ("off", "auto")),
        *(("datasets", name, {"crowds": "drop"}) for name in ("demo", "coco-keypoints-tiny2017")),
    ],
)
def test_the_loader_gives_the_sources_boxes(request, tmp_path, loader, name, options):
    if name == "demo":
        draw_dataset(source := tmp_path / "coco")
    else:
        source = request.getfixturevalue("corpus_more") / name
    to = "parquet" if loader == "datasets" else "yolo"
    images = labelmill.convert(source, tmp_path / "out", to=to, **options).counts.written.images
    found = run("loaders", "loaders.py", loader, tmp_path / "out", home=tmp_path)
    assert len(found) == images
    for coco in map(COCO, source.rglob("*.json")):
        for id, image in coco.imgs.items():
            single = [each for each in coco.imgToAnns[id] if not each["iscrowd"]]
            for each in single if options.get("masks") == "auto" else ():
                # A polygon's row has no box but the one around it.
                corners = np.reshape(outline(coco, each), (-1, 2)).clip(
                    0, (image["width"], image["height"])
                )
                each["bbox"] = [*corners.min(axis=0), *np.ptp(corners, axis=0)]
            wanted = [[coco.cats[each["category_id"]]["name"], *each["bbox"]] for each in single]
            assert found[Path(image["file_name"]).stem] == [
                pytest.approx(o, abs=0.02) for o in wanted
            ]


def test_model_garden_reads_the_panoptic_areas(corpus_more, tmp_path):
    file, wanted = (
        corpus_more / "panoptic-coco/sample_data/panoptic_examples.json",
        [0] * 255 + [9901],
    )
    for annotation in json.loads(file.read_text())["annotations"]:
        for segment in annotation["segments_info"]:
            wanted[segment["category_id"]] += segment["area"]
    labelmill.convert(file, tmp_path / "out", trainer="model-garden-semantic", val_split=0)
    spec = tmp_path / "out/spec/model-garden-semantic.yaml"
    assert run("model-garden", "model_garden_semantic.py", spec, home=tmp_path) == wanted
