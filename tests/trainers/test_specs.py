import glob
import re

import pytest
import yaml

import labelmill
from labelmill.settings.options import TRAINER_NAMES
from labelmill.trainers.table import TRAINERS
from tests.support.datasets import make_coco, numbered
from tests.support.outputs import findings


def test_every_trainer_can_be_chosen():
    assert set(TRAINER_NAMES) == set(TRAINERS)


@pytest.mark.parametrize(
    ("trainer", "num_classes", "limit"),
    [
        ("tf-od", 9, "max_number_of_boxes: 201"),
        ("model-garden", 10, "max_num_instances: 201"),
        ("tao-mask-rcnn", 10, "max_num_instances: 201"),
        ("tao-efficientdet", 10, "max_instances_per_image: 202"),
    ],
)
def test_the_spec_fits_the_export(tmp_path, trainer, num_classes, limit):
    def edit(document):
        document["categories"].append({"id": 9, "name": "unused"})

    images = {**numbered(4), "crowded.jpg": [("cat", (1, 1, 30, 30))] * 201}
    source, output = make_coco(tmp_path / "in", images, edit=edit), tmp_path / "out [1]"
    spec = labelmill.convert(source, output, trainer=trainer).spec
    assert re.search(rf"num_classes: {num_classes}\b", spec)
    assert limit in spec
    assert len(findings(output, "too-many-objects")) == 1
    matched = []
    for path in re.findall(r'"(/.*)"', spec):
        if "*" in path:
            matched += glob.glob(path)
        else:
            assert (output / path).is_file()
    assert sorted(matched) == sorted(map(str, output.glob("*.tfrecord")))


def test_without_val_the_spec_evaluates_on_test(tmp_path):
    source = make_coco(tmp_path / "in", numbered(4))
    options = {"trainer": "model-garden", "val_split": 0, "test_split": 0.25}
    task = yaml.safe_load(labelmill.convert(source, tmp_path / "out", **options).spec)["task"]
    assert task["validation_data"]["input_path"] == f"{tmp_path}/out/test-*.tfrecord"
    assert task["annotation_file"] == f"{tmp_path}/out/annotations/instances_test.json"
