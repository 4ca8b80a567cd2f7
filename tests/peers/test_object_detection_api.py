"""The default trainer's own protos, decoder, training loop and evaluation."""

import json
import math
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from demo.shapes import draw_dataset
from tests.support.corpus import CORPUS


def run(task, export):
    script, result = Path(__file__).with_name("object_detection_api.py"), export.parent / "result"
    command = [peer_python("object-detection"), script, task, export / "spec/tf-od.config", result]
    subprocess.run(command, env=os.environ | PEER_VARIABLES, check=True)
    return json.loads(result.read_text())


@pytest.mark.peers
@pytest.mark.parametrize("name", ["demo", "coco-tiny2017"])
def test_the_decoder_gives_the_sources_labels(tmp_path, name):
    source = CORPUS / name
    if name == "demo":
        draw_dataset(source := tmp_path / "coco")
    elif not source.is_dir():
        pytest.skip("the corpus of real datasets is not at ../shared/corpus")
    summary = labelmill.convert(source, tmp_path / "export")
    decoded = {Path(image["name"]).name: image for image in run("decode", tmp_path / "export")}
    assert len(decoded) == summary.counts.written.images > 0
    for coco in map(COCO, source.rglob("instances*.json")):
        for id, image in coco.imgs.items():
            got, objects = decoded[Path(image["file_name"]).name], coco.imgToAnns[id]
            assert got["size"] == [image["height"], image["width"]]
            assert got["classes"] == [each["category_id"] for each in objects]
            assert got["mask_areas"] == [coco.annToMask(each).sum() for each in objects]
            corners = [(y, x, y + h, x + w) for x, y, w, h in (each["bbox"] for each in objects)]
            pixels = np.reshape(got["boxes"], (-1, 4)) * (got["size"] * 2)
            assert pixels == pytest.approx(np.reshape(corners, (-1, 4)), abs=0.02)


@pytest.mark.peers
def test_the_decoder_gives_the_sources_keypoints(corpus_more, tmp_path):
    source = corpus_more / "coco-keypoints-tiny2017"
    labelmill.convert(source, tmp_path / "export")
    decoded = {Path(image["name"]).name: image for image in run("decode", tmp_path / "export")}
    assert len(decoded) == 6
    for coco in map(COCO, source.rglob("*.json")):
        for id, image in coco.imgs.items():
            got = decoded[image["file_name"]]
            slots = np.reshape([each["keypoints"] for each in coco.imgToAnns[id]], (-1, 3))
            wanted = np.where(slots[:, 2:] > 0, slots[:, 1::-1], np.nan)
            pixels = np.reshape(got["keypoints"], (-1, 2)) * got["size"]
            assert pixels == pytest.approx(wanted, abs=0.01, nan_ok=True)


@pytest.mark.trains
def test_it_trains_and_evaluates(tmp_path):
    draw_dataset(tmp_path / "coco")
    labelmill.convert(tmp_path / "coco", tmp_path / "export")
    scalars = run("train", tmp_path / "export")
    losses = scalars["train/Loss/total_loss"]
    print("losses", losses, "mAP", scalars["eval/DetectionBoxes_Precision/mAP"])
    assert len(losses) == 6 and all(math.isfinite(loss) and loss > 0 for loss in losses)
    assert 0 <= scalars["eval/DetectionBoxes_Precision/mAP"][0] <= 1
    assert math.isfinite(scalars["eval/Loss/total_loss"][0])
