"""Datumaro reads our COCO, VOC and KITTI folders with the counts of their sources."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from tests.support.corpus import expected
from tests.support.datasets import make_coco

pytestmark = pytest.mark.peers

READER = Path(__file__).with_name("datumaro_reader.py")
IMPORTERS = {"coco": "coco_instances", "voc": "voc", "kitti": "kitti_detection"}
SETS = ("coco-tiny2017", "voc-bigdl", "voc-icevision", "kitti-avod", "tfrecord-roboflow")
PARTS = ("head", "hand", "foot")
ODD_NAMES = ["a:b", "#1", "two\nlines", "<猫 & 'x'>", "background"]


def load(folders, result):
    subprocess.run(
        [peer_python("datumaro"), READER, result, *folders],
        env=os.environ | PEER_VARIABLES,
        check=True,
    )
    return {Path(folder): items for folder, items in json.loads(result.read_text()).items()}


@pytest.fixture(scope="module")
def loaded(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("datumaro")
    folders = {(name, to): root / name / IMPORTERS[to] for name in SETS for to in IMPORTERS}
    for (name, to), folder in folders.items():
        labelmill.convert(corpus / name, folder, to=to, crowds="keep")
    items = load(folders.values(), root / "result.json")
    return {pair: items[folder] for pair, folder in folders.items()}


def named(items, *kinds):
    return [a["name"] for item in items for a in item["annotations"] if a["kind"] in kinds]


@pytest.mark.parametrize("to", IMPORTERS)
@pytest.mark.parametrize("name", SETS)
def test_images_splits_and_classes_agree(loaded, name, to):
    items, counts = loaded[name, to], expected(name)
    splits = counts.get("splits", {"default": counts["images"]})
    assert Counter(item["split"] for item in items) == {
        s.replace("valid", "val"): n for s, n in splits.items()
    }
    classes = counts["classes"]
    if to == "kitti":
        classes = {label.replace(" ", "_"): count for label, count in classes.items()}
    else:
        classes.pop("DontCare", None)
    if to == "coco":
        # It makes a shape of each ring, and a box only of an annotation without a mask.
        names = [
            n for item in items for _, n in {(a["id"], a["name"]) for a in item["annotations"]}
        ]
    else:
        names = [label for label in named(items, "bbox") if label not in PARTS]
    assert Counter(names) == classes


def test_voc_parts_and_instances_are_found(loaded):
    assert sum(name in PARTS for name in named(loaded["voc-bigdl", "voc"], "bbox")) == 10
    assert sorted(named(loaded["voc-icevision", "voc"], "mask")) == ["chair", "dog"]
    coco = loaded["coco-tiny2017", "voc"]
    assert Counter(named(coco, "mask")) == expected("coco-tiny2017")["classes"]


def test_odd_class_names_are_read(tmp_path):
    objects = [(name, (10 * n, 4, 10 * n + 8, 40)) for n, name in enumerate(ODD_NAMES)]
    labelmill.convert(make_coco(tmp_path / "in", {"a.jpg": objects}), tmp_path / "voc", to="voc")
    (items,) = load([tmp_path / "voc"], tmp_path / "result.json").values()
    assert named(items, "bbox") == ODD_NAMES
    assert sorted(named(items, "mask")) == sorted(ODD_NAMES)
    boxes = [a["box"] for a in items[0]["annotations"] if a["kind"] == "bbox"]
    assert boxes == [[10 * n, 4, 8, 36] for n in range(len(ODD_NAMES))]
