"""DALI's reader, which TAO's SSD family uses, reads frame/* records through their index files."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from tests.support import tao
from tests.support.datasets import make_voc, numbered

pytestmark = pytest.mark.peers

READER = Path(__file__).with_name("dali_reader.py")


def voc_objects(file):
    return [
        (
            item.findtext("name").lower(),
            [float(item.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")],
        )
        for item in ElementTree.parse(file).iter("object")
    ]


@pytest.mark.parametrize("name", ["made", "voc-raccoon"])
def test_dali_gets_every_image_with_its_objects(request, tmp_path, name):
    if name == "made":
        awkward = {
            "empty.jpg": [],
            "over.png": [("Zebra", (-3, -3, 70, 50)), ("ant", (1, 2, 3, 4))],
        }
        source = make_voc(tmp_path / "in", numbered(9) | awkward)
    else:
        source = request.getfixturevalue("corpus") / name
    summary = labelmill.convert(source, tmp_path / "out", trainer="tao-ssd", val_split=0, shards=3)
    config = tao.parse_spec(summary.spec, "tao-ssd")
    subprocess.run(
        [peer_python("dali"), READER, config.data_sources[0].tfrecords_path, tmp_path / "result"],
        env=os.environ | PEER_VARIABLES,
        check=True,
    )
    samples = json.loads((tmp_path / "result").read_text())

    labels = {path.stem: path for path in source.rglob("*.xml")}
    images = {path.stem: path for path in source.rglob("*") if path.suffix in (".jpg", ".png")}
    classes = ["background", *sorted(tao.class_mapping(config).values())]
    assert sorted(sample["name"] for sample in samples) == sorted(labels)
    for sample in samples:
        with Image.open(images[sample["name"]]) as image:
            pixels, limits = np.asarray(image.convert("RGB")), image.size * 2
        assert sample["shape"] == [*pixels.shape] == [*sample["stated"], 3]
        np.testing.assert_allclose(sample["mean"], pixels.mean(axis=(0, 1)), atol=1)
        truth = voc_objects(labels[sample["name"]])
        assert [classes[id] for id in sample["ids"]] == [name for name, _ in truth]
        boxes = np.clip(np.reshape([box for _, box in truth], (-1, 4)), 0, limits)
        np.testing.assert_allclose(np.reshape(sample["boxes"], (-1, 4)) * limits, boxes, atol=0.01)
