import shutil
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labelmill
from labelmill.model.schema import Box, Object
from labelmill.rules.boxes import _duplicates
from labelmill.rules.health import near_namesakes
from tests.support.checking import errors, found
from tests.support.datasets import make_coco, make_voc, numbered, put

BOX = (8, 8, 40, 40)


@pytest.fixture(scope="module")
def unhealthy(tmp_path_factory):
    root = tmp_path_factory.mktemp("voc")
    # A column of boxes that share a left edge, with the duplicates at either end of the list.
    column = [("cat", (4, 4 * n, 20, 4 * n + 4)) for n in (*range(40), 0)]
    images = {
        "a.jpg": column,
        "copy.jpg": [("dog", BOX), ("Cat", BOX)],
        "leak.jpg": [("cat", (5, 5, 7, 30)), ("bird", BOX), ("dog", (20, 20, 70, 40))],
    }
    make_voc(root, images, (64, 200))
    for name in ("copy", "leak"):
        shutil.copy(root / "JPEGImages/a.jpg", root / f"JPEGImages/{name}.jpg")
    put(root / "ImageSets/Main/train.txt", "a\ncopy\n")
    put(root / "ImageSets/Main/val.txt", "leak\n")
    return labelmill.check(root)


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("duplicate-image", [("copy.jpg", "a.jpg")]),
        ("split-leak", [("leak.jpg", "is in val, and its copy JPEGImages/a.jpg in train")]),
        ("duplicate-box", [("a.xml, object 41", "box of object 1,")]),
        ("tiny-box", [("leak.xml, object 1", "2x25")]),
        ("class-absent", [("train", "1 of 4 classes has no training object"), ("val", "no Cat")]),
        ("class-imbalance", [("train", "cat has 41 objects")]),
        ("similar-names", [("classes", "'Cat' and 'cat'")]),
    ],
)
def test_each_rule_names_its_place(unhealthy, code, wanted):
    for finding, (place, words) in zip(found(unhealthy, code), wanted, strict=True):
        assert place in finding.where
        assert words in finding.message


def test_convert_warns_of_a_class_that_training_lacks(tmp_path):
    make_voc(tmp_path / "set", {"a.jpg": [("cat", BOX)], "b.jpg": [("bird", BOX)]})
    put(tmp_path / "set/ImageSets/Main/train.txt", "a\n")
    put(tmp_path / "set/ImageSets/Main/val.txt", "b\n")
    [group] = labelmill.convert(tmp_path / "set", tmp_path / "out").findings
    assert group.examples[0].message == (
        "1 of 2 classes has no training object, and cannot be learned: bird"
    )


def test_ill_health_is_no_error_and_is_not_ruled_out(unhealthy):
    assert unhealthy.ok
    assert unhealthy.ruled_out == [
        "unreadable annotations",
        "missing or damaged images",
        "wrong image sizes and EXIF rotation",
        "objects without a class",
        "labels that are wrong throughout",
        "near-identical images",
    ]


def test_a_check_claims_no_repair_but_offers_one(unhealthy):
    [group] = [group for group in unhealthy.groups if group.code == "box-clipped"]
    assert group.title == "box crosses the edge of the image"
    assert "-o OUTPUT, which mends this" in group.examples[0].hint
    assert found(unhealthy, "similar-names")[0].hint.endswith("--map Cat=cat")


def test_masks_away_from_boxes_and_mixed_sizes(tmp_path):
    def edit(document):
        document["annotations"][0]["segmentation"] = [[40, 2, 60, 2, 60, 20]]
        document["images"][1] |= {"width": 80, "height": 60}

    make_coco(tmp_path, {"0001.jpg": []}, (80, 60))
    result = labelmill.check(make_coco(tmp_path, numbered(3), edit=edit), trainer="dl4j-yolo")
    assert {g.code: g.count for g in result.groups} == {
        "mixed-image-sizes": 1,
        "mask-box-mismatch": 1,
    }
    assert result.image_sizes == {"64x48": 2, "80x60": 1}
    assert not [fault for fault in result.ruled_out if "mixed" in fault or "away" in fault]


def test_an_unread_image_leaves_nothing_ruled_out(tmp_path):
    make_voc(tmp_path, {"a.jpg": [("cat", BOX)], "b.jpg": [("cat", (9, 9, 9, 9))]})
    (tmp_path / "JPEGImages/b.jpg").unlink()
    result = labelmill.check(tmp_path)
    assert (result.ok, result.ruled_out) == (False, [])


@pytest.mark.parametrize(
    ("names", "is_similar"),
    [
        *((names, True) for names in ("car|Car", "car|cars", "box|boxes", "stop sign|stop_sign")),
        *((names, True) for names in ("person|perosn", "bicycle|bicyle", "class1|class_1")),
        *((names, False) for names in ("cat|car", "mouse|moose", "class1|class2", "1.5|15")),
        *((names, False) for names in ("class1|class11", "-|_", "rbc|wbc")),
    ],
)
def test_near_identical_names(names, is_similar):
    pair = tuple(sorted(names.split("|")))
    assert near_namesakes(pair) == [pair] * is_similar


@settings(max_examples=50)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(96, 102)] * 2), max_size=6))
def test_duplicate_boxes_are_found_whenever_comparing_all_pairs_finds_them(corners):
    objects = sorted((Object("cat", Box(*each)) for each in corners), key=lambda o: o.box.xmin)
    wanted = {id(a) for a, b in combinations(objects, 2) if a.box.iou(b.box) >= 0.95}
    assert {id(first) for first, _ in _duplicates(objects)} == wanted


@pytest.mark.parametrize(
    ("trainer", "severities"),
    [(None, ["info"]), ("tao-detectnet", ["info"]), ("tf-od", []), ("tao-yolo", [])],
)
def test_mixed_sizes_are_noted_unless_the_trainer_resizes(tmp_path, trainer, severities):
    for name, size in {"a.jpg": (64, 48), "b.jpg": (96, 64)}.items():
        make_voc(tmp_path, {name: [("cat", (8, 8, 40, 40))]}, size)
    groups = labelmill.check(tmp_path, trainer=trainer).groups
    assert [group.severity for group in groups if group.code == "mixed-image-sizes"] == severities


@pytest.mark.parametrize(("empty", "wanted"), [("train", ["labels-missing"]), ("val", [])])
def test_a_split_without_objects_is_an_error_if_it_is_trained_on(tmp_path, empty, wanted):
    for split in ("train", "val"):
        make_voc(tmp_path / split, {f"{split}.jpg": [] if split == empty else [("cat", BOX)]})
    assert [code for code, _, _ in errors(labelmill.check(tmp_path))] == wanted
