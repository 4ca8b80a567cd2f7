"""A perfect detector must score perfectly against the validation JSON."""

from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import labelmill
from tests.support.datasets import make_coco, numbered
from tests.support.outputs import read_records


def average_precision(source, export, kind):
    truth = COCO(export / "annotations/instances_val.json")
    # A trainer knows an image by its record's source_id, and a class by the label there.
    ids = {
        Path(record["image/filename"][0].decode()).name: int(record["image/source_id"][0])
        for record in read_records(export, "val-*")
    }
    classes = {category["name"]: id for id, category in truth.cats.items()}
    results = [
        {"image_id": ids[name], "category_id": classes[coco.cats[each["category_id"]]["name"]]}
        | {"score": 1.0, **{key: each[key] for key in ("bbox", "keypoints") if key in each}}
        | ({"segmentation": coco.annToRLE(each)} if kind == "segm" else {})
        for coco in map(COCO, source)
        for each in coco.anns.values()
        if (name := coco.imgs[each["image_id"]]["file_name"]) in ids and not each["iscrowd"]
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("kind", ["bbox", "segm"])
@pytest.mark.parametrize("name", ["made", "coco-tiny2017"])
def test_the_sources_labels_score_ap_1(request, tmp_path, name, kind):
    def from_zero(document):
        for entry in (*document["annotations"], *document["images"]):
            entry.update({key: entry[key] - 1 for key in entry.keys() & {"id", "image_id"}})

    if name == "made":
        source = make_coco(tmp_path / "coco", numbered(10), edit=from_zero)
    else:
        source = request.getfixturevalue("corpus") / name
    labelmill.convert(source, tmp_path / "out", val_split=0.5)
    files = list(source.rglob("instances*.json"))
    assert average_precision(files, tmp_path / "out", kind) == pytest.approx(1)
