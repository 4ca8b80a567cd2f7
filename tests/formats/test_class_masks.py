import json

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.support.datasets import make_coco, make_voc, numbered, put, put_image
from tests.support.outputs import findings

SEMANTIC = {"trainer": "model-garden-semantic", "val_split": 0}
INDICES = np.zeros((48, 64), np.uint8)
INDICES[4:40, 2:30], INDICES[:8, 40:], INDICES[44:] = 8, 12, 255


def put_mask(root, pixels, name="0000"):
    image = Image.fromarray(pixels)
    if image.mode == "L":
        image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(put(root / f"SegmentationClass/{name}.png", b""))


def class_masks(export):
    return [each["class_mask"] for each in labelmill.load_dataset(export).as_numpy_iterator()]


def test_pascals_indices_and_void_reach_records_and_voc(tmp_path):
    put_mask(source := make_voc(tmp_path / "in", numbered(2)), INDICES)
    summary = labelmill.convert(source, tmp_path / "out", **SEMANTIC)
    assert (summary.labels["cat"], summary.labels["dog"], summary.num_classes) == (8, 12, 21)
    assert np.array_equal(class_masks(tmp_path / "out"), [INDICES])
    assert len(findings(tmp_path / "out", "image-unsegmented")) == 1
    for origin in (source, tmp_path / "out"):
        labelmill.convert(origin, tmp_path / "voc", to="voc", fresh=True)
        assert np.array_equal(Image.open(tmp_path / "voc/SegmentationClass/0000.png"), INDICES)
    assert (tmp_path / "voc/labelmap.txt").read_text().endswith("ignored:224,224,192::\n")
    assert labelmill.convert(tmp_path / "voc", tmp_path / "back", **SEMANTIC).num_classes == 21


def test_coloured_masks_without_xml(tmp_path):
    put_image((source := tmp_path / "in") / "JPEGImages/0000.jpg")
    put(source / "labelmap.txt", "# label:color_rgb\nsky:9,9,9::\nbackground:0,0,0::\nroad:1,2,3::")
    colours = np.zeros((256, 3), np.uint8)
    colours[8], colours[12], colours[255] = (9, 9, 9), (1, 2, 3), (224, 224, 192)
    put_mask(source, colours[INDICES])
    summary = labelmill.convert(
        source, tmp_path / "out", resize="128x128", letterbox=True, **SEMANTIC
    )
    wanted = np.full((128, 128), 255)
    ids = np.select(
        [INDICES == 8, INDICES == 12],
        [summary.labels["sky"], summary.labels["road"]],
        INDICES.astype(int),
    )
    wanted[16:112] = np.kron(ids, np.ones((2, 2)))
    assert np.array_equal(class_masks(tmp_path / "out"), [wanted])
    assert labelmill.check(source).ok and labelmill.check(tmp_path / "out").ok
    with pytest.raises(labelmill.DataError, match="model-garden-semantic"):
        labelmill.convert(source, tmp_path / "boxes")


def test_a_mask_of_another_size_is_rejected(tmp_path):
    put_mask(make_voc(tmp_path / "in", numbered(1)), INDICES[:40])
    with pytest.raises(labelmill.DataError, match="class mask is 64x40"):
        labelmill.convert(tmp_path / "in", tmp_path / "out", **SEMANTIC)


def test_instance_masks_are_painted(tmp_path):
    labelmill.convert(make_coco(tmp_path / "in", numbered(1)), tmp_path / "out", **SEMANTIC)
    (mask,) = class_masks(tmp_path / "out")
    assert (mask[5, 28], mask[38, 3], mask.sum()) == (1, 0, pytest.approx(28 * 36 / 2, abs=10))


def test_panoptic_areas(corpus_more, tmp_path):
    file = corpus_more / "panoptic-coco/sample_data/panoptic_examples.json"
    wanted = np.zeros(256, int)
    for annotation in json.loads(file.read_text())["annotations"]:
        for segment in annotation["segments_info"]:
            wanted[segment["category_id"]] += segment["area"]
    wanted[255] = 9901
    labelmill.convert(file, tmp_path, **SEMANTIC)
    found = sum(np.bincount(mask.ravel(), minlength=256) for mask in class_masks(tmp_path))
    assert np.array_equal(found, wanted)
