import pytest

import labelmill
from tests.formats.reading import CAT, read, tree
from tests.support.datasets import make_voc, numbered, voc_xml
from tests.support.outputs import findings


@pytest.mark.parametrize("stray", ["a", "z"])
def test_the_surer_claim_on_an_image_wins_as_in_convert(tmp_path, stray):
    copy = {f"Annotations/{stray}.xml": voc_xml("m.jpg", [("dog", (1, 1, 9, 9))])}
    source = tree(tmp_path / "set", "Annotations/m.xml JPEGImages/m.jpg", copy)
    result = read(source, max_errors=1)
    assert (result.boxes, result.failed) == (CAT, False)
    assert read(source).failed
    labelmill.convert(source, tmp_path / "out", max_errors=1, workers=1)
    (lost,) = findings(tmp_path / "out", "image-missing")
    assert result.message("image-missing") == lost["message"]


def test_a_doubtful_claim_stands_when_it_is_the_only_one(tmp_path):
    tree(tmp_path, "JPEGImages/m.jpg", {"Annotations/a.xml": voc_xml("m.jpg", CAT)})
    assert read(tmp_path).boxes == CAT


def test_options_apply_and_repairs_are_reported(tmp_path):
    make_voc(tmp_path, {"a.jpg": [("cat", (2, 4, 70, 40)), ("dog", (1, 1, 9, 9))]})
    result = read(tmp_path, map={"cat": "pet"}, classes=["pet"], resize="128x48")
    assert result.boxes == [("pet", (4, 4, 128, 40))]
    assert result.codes == ["box-clipped", "class-excluded"]


def test_the_budget_is_judged_after_the_last_sound_sample(tmp_path):
    make_voc(tmp_path, numbered(3))
    (tmp_path / "JPEGImages/0000.jpg").unlink()
    result = read(tmp_path)
    assert (len(result.samples), result.failed) == (2, True)


def test_wrong_usage_is_raised_before_iterating(tmp_path):
    with pytest.raises(labelmill.UsageError, match="does not exist"):
        labelmill.read(tmp_path / "absent")
