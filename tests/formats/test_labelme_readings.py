"""LabelMe files whose labels, shapes or images can mean several things."""

import base64

import pytest

import labelmill
from labelmill.model import masks
from labelmill.model.schema import Box
from tests.formats.reading import read
from tests.support.datasets import image_bytes, put, put_image
from tests.support.drawings import class_mask, convert_as_advised, labelme, shape
from tests.support.outputs import read_records


def square(label, left, top, side, **fields):
    right, bottom = left + side, top + side
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return shape("polygon", *corners, label=label, **fields)


RING, HOLE = square("ring", 4, 4, 30), square("_background_", 10, 10, 10)


def areas(source):
    return [masks.to_pixels(item.mask, 64, 48).sum() for item in read(source).objects]


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ([RING, HOLE], [800]),
        ([HOLE, RING], [900]),
        ([RING, HOLE | {"label": "background"}], [800]),
        ([RING, shape("rectangle", (10, 10), (20, 20), label="__background__")], [800]),
        ([RING, HOLE, square("gem", 12, 12, 4)], [800, 16]),
        ([RING | {"group_id": 1}, HOLE, square("ring", 12, 12, 4, group_id=1)], [816]),
    ],
)
def test_a_background_cuts_the_shapes_drawn_before_it(tmp_path, shapes, wanted):
    assert areas(labelme(tmp_path, shapes)) == wanted


def test_a_cut_edge_moves_the_box_though_no_size_is_declared(tmp_path):
    shapes = [RING, square("_background_", 24, 0, 40)]
    (item,) = read(labelme(tmp_path, shapes, imageWidth=None, imageHeight=None)).objects
    assert item.box == Box(4, 4, 24, 34)


def test_a_class_mask_is_painted_in_order_and_ignore_is_void(tmp_path):
    inside, behind = square("gem", 5, 5, 2), square("coin", 30, 30, 10)
    shapes = [inside, behind, RING, HOLE, square("__ignore__", 50, 0, 5)]
    mask = class_mask(labelme(tmp_path / "in", shapes), tmp_path / "out")
    assert [(mask == name).sum() for name in ("ring", "gem", "coin", "void")] == [796, 4, 84, 25]


def test_a_painted_class_mask_is_scaled_from_its_declared_size(tmp_path):
    shapes = [square("ring", 8, 8, 60), square("__ignore__", 100, 0, 10)]
    source = labelme(tmp_path / "in", shapes, imageWidth=128, imageHeight=96)
    mask = class_mask(source, tmp_path / "out", declared_size="scale")
    assert [(mask == name).sum() for name in ("ring", "void")] == [900, 25]


def labelled(root, images):
    for number, labels in enumerate(images.split(",")):
        shapes = [square(label, 12 * n, 4, 10) for n, label in enumerate(labels.split())]
        labelme(root, shapes, name=f"image{number}")
    return root


def classes(result):
    return sorted({item.name for item in result.objects})


@pytest.mark.parametrize(
    "images",
    [
        "cat-1 dog-1, cat-1 cat-2, cat-2 cat-1 cat-3",
        "cat_0 dog_0, cat_0 cat_1, cat_1 cat_0 cat_2",
        "cat01 dog, cat01 cat02, cat01 cat02 cat03",
    ],
)
def test_numbered_instances_are_one_class(tmp_path, images):
    result = read(labelled(tmp_path, images))
    assert (classes(result), len(result.objects)) == (["cat", "dog"], 7)
    assert "count up" in result.message("reading-chosen")
    kept = read(tmp_path, reading="numbered-classes")
    assert (len(classes(kept)), kept.codes) == (4, [])


@pytest.mark.parametrize(
    "images",
    [
        "grade-2, grade-1 grade-3, grade-1 grade-2",
        "grade-1 grade-1, grade-1 grade-2 grade-2, grade-1 grade-1 grade-2",
        "type1, type1, type1",
    ],
)
def test_numbered_classes_stay(tmp_path, images):
    result = read(labelled(tmp_path, images))
    assert (classes(result), result.codes) == (sorted(set(images.replace(",", "").split())), [])


def test_labels_that_an_option_names_are_classes(tmp_path):
    source = labelled(tmp_path, "cat-1, cat-1 cat-2, cat-1 cat-2 cat-3")
    assert classes(read(source, map={"cat-2": "dog"})) == ["cat-1", "cat-3", "dog"]


def test_doubtful_numbers_warn_and_the_command_merges_them(tmp_path, capsys):
    source = labelled(tmp_path / "in", "cat-1 cat-2, cat-1 cat-2, cat-1 cat-2 cat-2")
    status, said, said_next = convert_as_advised(capsys, source, tmp_path / "out", "--fresh")
    assert status == 0 and "--map cat-2=cat" in said and "--reading" not in said_next
    result = read(tmp_path / "out")
    assert (classes(result), len(result.objects)) == (["cat"], 6)


@pytest.mark.parametrize(
    ("preview", "stated", "photo"),
    [
        ("ann/0.png", "../photos/0.jpg", "photos/0.jpg"),
        ("ann/0.jpg", "..\\photos\\0.jpg", "photos/0.jpg"),
        ("ann/0.png", "D:\\work\\photos\\0.jpg", "photos/0.jpg"),
        ("ann/0.png", "street.jpg", "ann/street.jpg"),
    ],
)
def test_image_path_wins_over_a_preview(tmp_path, preview, stated, photo):
    labelme(tmp_path / "ann", [RING], name="0", imagePath=stated)
    (tmp_path / "ann/0.jpg").unlink()
    put(tmp_path / preview, image_bytes(format="PNG" if preview.endswith("png") else "JPEG"))
    put_image(tmp_path / photo)
    result = read(tmp_path)
    assert [sample.image.path for sample in result.samples] == [photo]
    assert f"{photo} is used" in result.message("filename-mismatch")


def test_the_embedded_image_wins_over_a_preview(tmp_path):
    labelme(tmp_path / "in", [RING], imageData=base64.b64encode(photo := image_bytes()).decode())
    (tmp_path / "in/a.jpg").unlink()
    put_image(tmp_path / "in/a.png")
    labelmill.convert(tmp_path / "in", tmp_path / "out")
    assert [record["image/encoded"] for record in read_records(tmp_path / "out")] == [[photo]]


def test_a_copy_of_the_named_image_is_no_conflict(tmp_path):
    labelme(tmp_path / "ann", [RING], imagePath="../photos/a.jpg")
    put_image(tmp_path / "photos/a.jpg")
    result = read(tmp_path)
    assert result.names == {"ann/a.jpg": ["ring"]} and "filename-mismatch" not in result.codes


def test_a_copied_file_keeps_its_own_image(tmp_path):
    labelme(tmp_path, [RING])
    labelme(tmp_path, [square("gem", 1, 1, 9)], name="a_flipped", imagePath="a.jpg")
    result = read(tmp_path)
    assert result.names == {"a.jpg": ["ring"], "a_flipped.jpg": ["gem"]}
    assert "a_flipped.jpg is used" in result.message("filename-mismatch")


def test_flags_are_read_or_counted(tmp_path):
    flags = {"difficult": True, "Occluded": True, "wet": True, "dry": False}
    shapes = [
        RING | {"flags": flags, "description": "a note"},
        square("gem", 40, 4, 9, flags={"truncated": True, "iscrowd": True, "occluded": False}),
    ]
    result = read(labelme(tmp_path, shapes, flags={"night": True, "day": False}))
    found = [(o.difficult, o.occluded, o.truncated, o.crowd) for o in result.objects]
    assert found == [(True, 1, 0, False), (False, 0, 1, True)]
    assert "description (1), flag wet (1), image flag night (1)" in result.message("not-carried")
