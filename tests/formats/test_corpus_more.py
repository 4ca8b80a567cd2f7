"""Real sets of the further formats, against counts that were taken without labelmill."""

import json
from collections import Counter

import pytest

import labelmill
from tests.formats.reading import read

SETS = (
    *("yolo-detect-cones", "yolo-segment-potholes", "yolo-pose-pitch", "darknet-yolomark"),
    *("labelme-nuts", "cvat-garments", "csv-microcontrollers", "coco-keypoints-tiny2017"),
    "panoptic-coco",
)
STUFF = ("grass-merged", "gravel", "sky-other-merged", "tree-merged")


@pytest.mark.runner
@pytest.mark.parametrize("name", SETS)
def test_it_converts_to_its_counts(corpus_more, tmp_path, name):
    wanted = json.loads((corpus_more / "expected.json").read_text())[name]
    source = corpus_more / name / wanted["source"]
    # Half of its objects have no mask.
    options = {"missing_masks": "box"} if name == "cvat-garments" else {}
    counts = labelmill.convert(source, tmp_path, **options).counts
    classes = sum((Counter(split.classes) for split in counts.splits.values()), Counter())
    assert classes == {name: n for name, n in wanted["classes"].items() if name not in STUFF}
    assert counts.written.images == wanted["images"]
    if name == "csv-microcontrollers":
        # It has only train and test, so a fifth of train is held out.
        wanted["splits"] |= {"train": wanted["splits"]["train"] - 2, "val": 2}
    assert wanted["splits"] in ({}, {name: split.images for name, split in counts.splits.items()})
    objects = [item for sample in read(tmp_path).samples for item in sample.objects]
    assert sum(len(item.keypoints) for item in objects) == wanted["keypoints"]


def test_the_table_gives_the_boxes_of_the_xml(corpus, corpus_more):
    def boxes(source):
        samples = read(source).samples
        return {s.key.split("/")[-1]: [(o.name, o.box) for o in s.objects] for s in samples}

    table, xml = boxes(corpus_more / "csv-microcontrollers"), boxes(corpus / "voc-microcontrollers")
    assert len(table) == 16 and table == {name: xml[name] for name in table}
