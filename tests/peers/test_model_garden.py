"""Model Garden's own decoder and Mask R-CNN parser read our records; pycocotools is the truth."""

import os
import pickle
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from demo.shapes import draw_dataset

pytestmark = pytest.mark.peers

READER = Path(__file__).with_name("model_garden_reader.py")
PADDING = -1
# Images in train, images in val, objects.
COUNTS = {"demo": (32, 8, 201), "coco-tiny2017": (8, 10, 85)}


@dataclass
class Loaded:
    name: str
    splits: dict
    truth: dict

    def pairs(self):
        """Each example with its source image and annotations."""
        for example in self.splits["train"] + self.splits["val"]:
            coco = self.truth[example["source_id"]]
            yield example, coco, coco.imgToAnns[example["source_id"]]


@pytest.fixture(scope="module", params=COUNTS)
def loaded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "demo":
        source = folder / "source"
        draw_dataset(source)
    else:
        source = request.getfixturevalue("corpus") / request.param
    labelmill.convert(source, folder / "export", trainer="model-garden")
    subprocess.run(
        [peer_python("model-garden"), READER, folder / "export", folder / "result"],
        env=os.environ | PEER_VARIABLES,
        check=True,
    )
    files = map(COCO, source.rglob("instances*.json"))
    truth = {image_id: coco for coco in files for image_id in coco.imgs}
    return Loaded(request.param, pickle.loads((folder / "result").read_bytes()), truth)


def test_evaluation_sees_every_image_and_object_once(loaded):
    train, val = loaded.splits["train"], loaded.splits["val"]
    objects = sum(example["evaluation_objects"] for example in train + val)
    assert (len(train), len(val), objects) == COUNTS[loaded.name]
    assert sorted(example["source_id"] for example in train + val) == sorted(loaded.truth)


def test_decoder_gives_the_source_classes_crowds_and_boxes(loaded):
    for example, coco, annotations in loaded.pairs():
        image = coco.imgs[example["source_id"]]
        assert example["image_shape"] == [image["height"], image["width"], 3]
        assert example["classes"] == [each["category_id"] for each in annotations]
        assert example["crowds"] == [bool(each["iscrowd"]) for each in annotations]
        corners = [(y, x, y + h, x + w) for x, y, w, h in (each["bbox"] for each in annotations)]
        pixels = np.reshape(example["boxes"], (-1, 4)) * ([image["height"], image["width"]] * 2)
        np.testing.assert_allclose(pixels, np.reshape(corners, (-1, 4)), atol=0.01)


def test_decoder_gives_the_masks_of_pycocotools_as_zeros_and_ones(loaded):
    values = set()
    for example, coco, annotations in loaded.pairs():
        masks = np.frombuffer(example["masks"], np.uint8)
        assert np.array_equal(masks, np.ravel([coco.annToMask(each) for each in annotations]))
        values.update(np.flatnonzero(np.bincount(masks)))
    assert values == {0, 1}


def test_training_gets_a_target_for_every_object_but_crowds(loaded):
    for example, _, annotations in loaded.pairs():
        wanted = [each["category_id"] for each in annotations if not each["iscrowd"]]
        assert [label for label in example["training_classes"] if label != PADDING] == wanted
        assert (example["positive_anchors"] > 0) == bool(wanted)
        for target in np.array(example["training_masks"][: len(wanted)]):
            assert target.min() >= 0
            assert target.max() == 1
