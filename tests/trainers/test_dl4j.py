"""The dl4j-yolo folder, read by the rules of DataVec's VocLabelProvider."""

import re

import pytest
from PIL import Image

import labelmill
from tests.support.datasets import make_coco, numbered
from tests.support.outputs import findings

TAGS = ("name", "xmin", "ymin", "xmax", "ymax")


def provided(image):
    """The XML is named by the URI less four characters, and in it the first of each tag wins."""
    name = image.as_uri().rpartition("/")[2][:-4]
    objects = []
    for line in (image.parents[1] / "Annotations" / f"{name}.xml").read_text("utf-8").splitlines():
        assert line.count("<") <= 2
        if "<object>" in line:
            objects.append({})
        for tag in TAGS:
            if objects and f"<{tag}>" in line:
                text = re.search(">(.*)<", line)[1]
                objects[-1].setdefault(tag, text if tag == "name" else int(text))
    return [tuple(found[tag] for tag in TAGS) for found in objects]


def convert(source, output, **options):
    summary = labelmill.convert(source, output, trainer="dl4j-yolo", **options)
    return summary, sorted((output / "JPEGImages").iterdir())


@pytest.mark.parametrize("origin", [0, 1])
def test_awkward_names_and_fractions_are_read(tmp_path, origin):
    objects = [("R&D <1>\nx", (2.4, 4.5, 45.7, 40)), ("猫", (3, 3, 4, 4)), ("猫", (9, 9, 9.4, 20))]
    names = ["a.jpeg", "a b.jpg", "a_b.jpg", "a.png", "50%.jpg", "猫.jpg", "犬.jpg"]
    source = make_coco(tmp_path / "in", dict.fromkeys(names, objects))
    summary, images = convert(source, tmp_path / "out", voc_origin=origin, allow_loss="box-empty")
    wanted = [("R_D _1__x", 2, 5, 46, 40), ("猫", 3, 3, 4, 4)]
    assert [provided(image) for image in images] == [wanted] * len(names)
    assert summary.counts.left_out.objects == len(names)
    assert {Image.open(image).size for image in images} == {(64, 48)}
    assert findings(tmp_path / "out", "mixed-image-sizes") == []
    assert len(findings(tmp_path / "out", "class-renamed")) == 1
    lists = (tmp_path / "out/ImageSets/Main").iterdir()
    listed = [name for path in lists for name in path.read_text().splitlines()]
    assert sorted(listed) == sorted(image.name[:-4] for image in images)


@pytest.mark.parametrize(("resize", "size"), [(None, (416, 416)), ("320x256", (320, 256))])
def test_mixed_sizes_become_one(corpus, tmp_path, resize, size):
    summary, images = convert(corpus / "voc-bigdl", tmp_path, resize=resize)
    assert [Image.open(image).size for image in images] == [size] * 6
    assert sum(len(provided(image)) for image in images) == 19
    # The source has this car at (156, 97, 351, 270) in 500x333.
    corners = (156 * size[0] / 500, 97 * size[1] / 333, 351 * size[0] / 500, 270 * size[1] / 333)
    assert provided(tmp_path / "JPEGImages/000012.jpg") == [("car", *map(round, corners))]
    warnings = findings(tmp_path, "mixed-image-sizes")
    assert [warning["severity"] for warning in warnings] == ([] if resize else ["warning"])
    assert "width = {}, height = {}".format(*size) in summary.spec


def test_classes_are_counted_as_the_reader_meets_them(tmp_path):
    def spread_ids(document):
        document["categories"].append({"id": 90, "name": "unused"})

    images = numbered(10) | {"rare.jpg": [("owl", (1, 1, 9, 9))]}
    summary, _ = convert(make_coco(tmp_path / "in", images, edit=spread_ids), tmp_path / "out")
    assert summary.num_classes == 3
    warnings = [f for f in findings(tmp_path / "out") if "no owl" in f["message"]]
    assert [(f["where"], f["severity"]) for f in warnings] == [("val", "warning")]
