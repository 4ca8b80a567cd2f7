"""The demo's sample is truthfully labelled, and converts cleanly."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageColor
from pycocotools.coco import COCO

import labelmill
from benchmarks.agreement import read_records
from demo.shapes import COLOURS, draw_dataset
from tests.support.outputs import findings


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, COCO(draw_dataset(folder))


def test_it_shows_every_kind_of_coco_mask(sample):
    _, coco = sample
    masks = [annotation["segmentation"] for annotation in coco.anns.values()]
    kinds = {"polygon" if isinstance(mask, list) else type(mask["counts"]) for mask in masks}
    assert kinds == {"polygon", str, list}


def test_each_mask_is_the_visible_part_of_one_shape(sample):
    folder, coco = sample
    palette = np.array([ImageColor.getrgb(colour) for colour in COLOURS])
    for image_id, image in coco.imgs.items():
        pixels = np.asarray(Image.open(folder / "images" / image["file_name"]))
        masks = [coco.annToMask(annotation) for annotation in coco.imgToAnns[image_id]]
        assert sum(masks).max() == 1
        for annotation, mask in zip(coco.imgToAnns[image_id], masks, strict=True):
            rows, columns = mask.nonzero()
            box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
            assert annotation["bbox"] == box
            # Soft edges and other shapes' shadows change the rest of its pixels.
            near = np.abs(pixels[rows, columns, None] - palette).max(axis=2) < 40
            assert near.mean(axis=0).max() > 0.7


def test_it_converts_with_masks_and_no_warning(sample, tmp_path):
    folder, coco = sample
    labelmill.convert(folder, tmp_path)

    records = read_records(tmp_path)
    assert len(records) == 40
    written = [instance for record in records.values() for instance in record.instances]
    assert Counter(instance.label for instance in written) == Counter(
        annotation["category_id"] for annotation in coco.anns.values()
    )
    assert all(instance.mask for instance in written)
    assert [finding for finding in findings(tmp_path) if finding["severity"] != "info"] == []
