"""A check finds no error in what convert published."""

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.support.checking import errors, found
from tests.support.datasets import make_coco, numbered


@pytest.mark.parametrize("to", ["coco", "voc", "kitti", "yolo", "tfrecord"])
def test_a_train_split_without_objects_stops_every_format(tmp_path, to):
    make_coco(tmp_path / "in/train", {"background.jpg": []})
    make_coco(tmp_path / "in/val", numbered(2))
    with pytest.raises(labelmill.DataError, match="no training image has an object"):
        labelmill.convert(tmp_path / "in", tmp_path / "out", to=to)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".labelmill"]


def test_a_box_on_the_corner_pixel_is_not_taken_for_fractions(tmp_path):
    images = numbered(3) | {"corner.jpg": [("cat", (0, 0, 1, 1))]}
    source = make_coco(tmp_path / "in", images, masks=False)
    summary = labelmill.convert(source, tmp_path / "out", trainer="tao-yolo")
    assert summary.counts.written.objects == 4
    assert errors(labelmill.check(tmp_path / "out")) == []


def test_a_flat_image_that_is_drawn_into_a_small_split_stays_a_warning(tmp_path):
    source = make_coco(tmp_path / "in", {f"{n}.png": [("cat", (2, 2, 30, 30))] for n in range(5)})
    flat = np.random.default_rng(0).integers(1000, 1100, (48, 64), np.uint16)
    Image.fromarray(flat).save(source / "images/1.png")
    labelmill.convert(source, tmp_path / "out", val_split=0.2, seed=0, keep_16_bit=True)
    result = labelmill.check(tmp_path / "out")
    (finding,) = found(result, "image-flat")
    assert "val-" in finding.where and result.splits["val"].images == 1
    assert errors(result) == []


def test_areas_of_masks_that_happen_to_fit_two_corners_prove_nothing(tmp_path):
    def with_areas(document):
        for annotation in document["annotations"]:
            annotation["area"] = 36

    # Read as corners, [5, 0, 9, 9] has this area too.
    objects = [("cat", (x, y, x + 9, y + 9)) for x, y in [(20, 20), (30, 20), (40, 20), (5, 0)]]
    objects += [("dog", (0, 5, 9, 14))]
    images = {f"{n}.jpg": objects for n in range(3)}
    source = make_coco(tmp_path / "in", images, edit=with_areas)
    assert errors(labelmill.check(source)) == []
    labelmill.convert(source, tmp_path / "out", trainer="tao-mask-rcnn")
    assert errors(labelmill.check(tmp_path / "out")) == []
