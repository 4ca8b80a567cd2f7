import json

import numpy as np
import pytest
import yaml

import labelmill
from labelmill.model.schema import Box
from tests.formats.reading import read
from tests.support.datasets import coco_document, make_coco, numbered, put
from tests.support.outputs import findings, read_records
from tests.support.scoring import average_precision

NAMES = ["left_ear", "right_ear", "tail"]


def with_points(document):
    document["categories"][0] |= {"keypoints": NAMES, "skeleton": [[1, 3]]}
    for each in document["annotations"]:
        each |= {"keypoints": [16, 12, 2, 9, 9, 0, 20, 30, 1], "num_keypoints": 2}


def test_a_keypoints_file_joins_its_instances_and_moves_with_resizing(tmp_path):
    images = numbered(5, ["cat"])
    with_points(people := coco_document(images))
    source = make_coco(tmp_path / "in", images)
    (source / "annotations/instances.json").rename(source / "annotations/instances_x.json")
    put(source / "annotations/person_keypoints_x.json", json.dumps(people))
    summary = labelmill.convert(source, out := tmp_path / "out", resize="128x128", letterbox=True)
    record = read_records(out)[0]
    assert record["image/object/keypoint/x"] == [32 / 128, 0, 40 / 128]
    assert record["image/object/keypoint/y"] == [40 / 128, 0, 76 / 128]
    assert record["image/object/keypoint/visibility"] == [2, 0, 1]
    assert summary.counts.written.objects == 5 and "num_keypoints: 3" in summary.spec
    assert 'keypoints { id: 2 label: "tail" }' in (out / "label_map.pbtxt").read_text()
    example = next(labelmill.load_dataset(out).as_numpy_iterator())
    assert np.array_equal(example["keypoints"] * 128, [[[40, 32], [0, 0], [76, 40]]])
    labelmill.convert(out, tmp_path / "yolo", to="yolo", masks="off")
    config = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert (config["kpt_names"], config["flip_idx"]) == ({0: NAMES}, [1, 0, 2])


def test_points_alone_get_a_box_and_stray_ones_are_reported(tmp_path):
    def edit(document):
        with_points(document)
        first, second, third = document["annotations"]
        del first["bbox"]
        second["keypoints"][0], third["keypoints"] = 99, [1, 1, 2]

    result = read(make_coco(tmp_path, numbered(3, ["cat"]), masks=False, edit=edit), max_errors=1)
    items = [sample.objects[0] for sample in sorted(result.samples, key=lambda s: s.key)]
    assert items[0].box == Box(16, 12, 20, 30) and [len(o.keypoints) for o in items] == [2, 1, 0]
    assert sorted(result.codes) == ["box-derived", "keypoint-outside", "keypoints-invalid"]


def test_the_sources_keypoints_score_ap_1(corpus_more, tmp_path):
    source = corpus_more / "coco-keypoints-tiny2017"
    labelmill.convert(source, tmp_path)
    assert findings(tmp_path, "not-carried") == []
    files = list(source.rglob("person_keypoints*.json"))
    assert average_precision(files, tmp_path, "keypoints") == pytest.approx(1)
