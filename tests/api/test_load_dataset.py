import sys

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.support.datasets import make_coco

IMAGES = {
    "a.png": [("cat", (16, 12, 32, 48)), ("dog", (0, 0, 64, 24))],
    "empty.jpg": [],
    "grey.jpg": [("dog", (1, 1, 9, 9))],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    make_coco(folder / "in", IMAGES)
    Image.new("L", (64, 48), 90).save(folder / "in/images/grey.jpg")
    labelmill.convert(folder / "in", folder / "out [1]", val_split=0)
    return folder


def by_name(dataset):
    return {e["filename"].decode().rpartition("/")[2]: e for e in dataset.as_numpy_iterator()}


def test_examples_are_decoded(folder):
    examples = by_name(labelmill.load_dataset(folder / "out [1]"))
    assert examples.keys() == IMAGES.keys()
    first, empty = examples["a.png"], examples["empty.jpg"]
    assert np.array_equal(first["image"], Image.open(folder / "in/images/a.png"))
    assert first["boxes"].tolist() == [[0.25, 0.25, 1, 0.5], [0, 0, 0.5, 1]]
    assert (first["classes"].tolist(), first["class_names"].tolist()) == ([1, 2], [b"cat", b"dog"])
    assert (first["source_id"], first["is_crowd"].tolist()) == (1, [False, False])
    assert first["masks"].sum((1, 2)) == pytest.approx([16 * 36 / 2, 64 * 24 / 2], rel=0.05)
    assert (empty["boxes"].shape, empty["masks"].shape) == ((0, 4), (0, 48, 64))
    assert examples["grey.jpg"]["image"].shape == (48, 64, 3)


def test_examples_can_be_batched(folder):
    dataset = labelmill.load_dataset(folder / "out [1]")
    assert dataset.element_spec["image"].shape.as_list() == [None, None, 3]
    (batch,) = dataset.padded_batch(3)
    assert (batch["boxes"].shape, batch["masks"].shape) == ((3, 2, 4), (3, 2, 48, 64))


def test_an_export_without_masks_has_no_masks_key(folder, tmp_path):
    labelmill.convert(folder / "in", tmp_path, masks="off")
    (example,) = labelmill.load_dataset(tmp_path, "val")
    assert "masks" not in example


def test_mistakes_are_named(folder, monkeypatch):
    with pytest.raises(labelmill.UsageError, match="no split 'val'; the export has train"):
        labelmill.load_dataset(folder / "out [1]", "val")
    with pytest.raises(labelmill.UsageError, match="not a labelmill export"):
        labelmill.load_dataset(folder / "in")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(labelmill.UsageError, match=r"\[tensorflow\] extra"):
        labelmill.load_dataset(folder / "out [1]")
