import gzip

import numpy as np
import pytest

import labelmill
from tests.support.datasets import make_coco, numbered, put
from tests.support.records import features, write_records


@pytest.fixture
def export(tmp_path):
    def edit(document):
        for each in document["annotations"]:
            each["keypoints"] = [16, 8, 2]

    make_coco(tmp_path / "a", {"a.jpg": [("cat", (8, 4, 32, 24))] * 2, "empty.jpg": []}, edit=edit)
    make_coco(tmp_path / "b", {"b.jpg": [("cat", (8, 4, 32, 24))]}, (128, 32), edit=edit)
    labelmill.convert([tmp_path / "a", tmp_path / "b"], tmp_path / "out", val_split=0)
    return tmp_path / "out"


@pytest.mark.parametrize("size", [None, (96, 64), "64x96"])
def test_boxes_masks_and_keypoints_stay_true_in_a_batch(export, size):
    (batch,) = labelmill.load_dataset(export, batch_size=3, image_size=size).as_numpy_iterator()
    frame = np.array(batch["image"].shape[1:3])
    assert tuple(frame) == ((96, 64) if size else (48, 128)) and sorted(batch["num_objects"]) == [
        0,
        1,
        2,
    ]
    for n in np.flatnonzero(batch["num_objects"]):
        scale = frame / batch["size"][n] if size else np.ones(2)
        corners = batch["boxes"][n, 0].reshape(2, 2) * frame
        assert corners == pytest.approx(np.array([[4, 8], [24, 32]]) * scale)
        assert batch["keypoints"][n, 0, 0] * frame == pytest.approx(np.array([8, 16]) * scale)
        inside = np.argwhere(batch["masks"][n, 0])
        assert np.array([inside.min(0), inside.max(0) + 1]) == pytest.approx(corners, abs=3)


def test_shuffling_and_skipping_masks(tmp_path):
    labelmill.convert(make_coco(tmp_path / "in", numbered(20)), tmp_path / "out")
    plain = list(labelmill.load_dataset(path=tmp_path / "out", masks=False).as_numpy_iterator())
    mixed = labelmill.load_dataset(tmp_path / "out", shuffle=True, seed=1).as_numpy_iterator()
    first, second = ([each["filename"] for each in examples] for examples in (plain, mixed))
    assert "masks" not in plain[0] and first != second and sorted(first) == sorted(second)


def test_anybodys_records(tmp_path):
    record = features("C", "a.jpg", [("cat", (8, 4, 32, 24))])
    kept = {k: v for k, v in record.items() if k == "image/encoded" or "bbox" in k or "label" in k}
    write_records(file := tmp_path / "val.record", [kept] * 2)
    put(file, gzip.compress(file.read_bytes()))
    put(tmp_path / "map.pbtxt", "item { id: 1 name: 'cat' }")
    for dataset in (
        labelmill.load_dataset(file, batch_size=2),
        labelmill.load_dataset(tmp_path, "val", 2),
    ):
        (batch,) = dataset.as_numpy_iterator()
        assert (
            batch["class_names"].tolist() == [[b"cat"]] * 2
            and batch["size"].tolist() == [[48, 64]] * 2
        )
        assert batch["boxes"][0, 0] == pytest.approx([4 / 48, 8 / 64, 0.5, 0.5])
