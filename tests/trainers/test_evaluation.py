"""A perfect detector must score perfectly against the validation JSON."""

import pytest

import labelmill
from tests.support.datasets import make_coco, numbered
from tests.support.scoring import average_precision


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
