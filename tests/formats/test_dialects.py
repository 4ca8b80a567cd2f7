"""What other tools put into COCO, VOC, KITTI and record files."""

import io
import json
import math

import numpy as np
import pytest
from PIL import Image

import labelmill
from labelmill.model.masks import bounds
from tests.formats.reading import BOX, CAT, KITTI_ROW, read, tree
from tests.support.datasets import coco_document, make_coco, make_voc, numbered, put, put_image
from tests.support.records import features, write_records


def with_first(tmp_path, **changes):
    def edit(document):
        document["annotations"][0] |= changes

    return make_coco(tmp_path, {"a.jpg": CAT}, masks=False, edit=edit)


@pytest.mark.parametrize(
    ("mode", "bbox"),
    [
        (0, BOX),
        ("BoxMode.XYXY_ABS", BOX),
        (1, (2, 4, 28, 36)),
        (2, (2 / 64, 4 / 48, 30 / 64, 40 / 48)),
        (4, (16, 22, 36, 28, 90)),
    ],
)
def test_bbox_mode(tmp_path, mode, bbox):
    [(_, box)] = read(with_first(tmp_path, bbox_mode=mode, bbox=bbox)).boxes
    assert box == pytest.approx(BOX)


def test_an_ignored_annotation_is_counted_and_leaves_a_background_image(tmp_path):
    got = read(with_first(tmp_path, ignore=1))
    assert (got.names, got.codes) == ({"images/a.jpg": []}, ["object-ignored"])
    assert read(with_first(tmp_path, ignore=1, iscrowd=1)).objects[0].crowd


def test_a_box_of_zeros_comes_from_the_outline(tmp_path):
    got = read(with_first(tmp_path, bbox=[0] * 4, segmentation=[[2, 4, 30, 4, 30, 40]]))
    assert (got.boxes, got.codes) == (CAT, ["box-derived"])


@pytest.mark.parametrize("key", ["coco_url", "path", "flickr_url"])
@pytest.mark.parametrize("file_name", ["stale.jpg", "frame.jpg"])
def test_another_key_finds_the_image(tmp_path, key, file_name):
    document = coco_document({"a": CAT, "b": [("dog", BOX)]})
    for image, folder in zip(document["images"], ("clip1", "clip2"), strict=True):
        image |= {"file_name": file_name, key: f"https://example.com/{folder}/frame.jpg?v=1"}
        put_image(tmp_path / folder / "frame.jpg")
    put(tmp_path / "labels.json", json.dumps(document))
    assert read(tmp_path).names == {"clip1/frame.jpg": ["cat"], "clip2/frame.jpg": ["dog"]}


def test_one_name_with_two_sets_of_labels_is_rejected(tmp_path):
    def edit(document):
        document["images"][1]["file_name"] = "0000.jpg"

    got = read(make_coco(tmp_path, numbered(3), edit=edit))
    assert (list(got.names), got.codes, got.failed) == (
        ["images/0002.jpg"],
        ["image-unseen", "labels-conflict", "labels-conflict"],
        True,
    )


def voc(tmp_path, *objects, head=""):
    body = "".join(f"<object><name>cat</name>{each}</object>" for each in objects)
    return read(tree(tmp_path, "a.jpg", {"a.xml": f"<annotation>{head}{body}</annotation>"}))


def corners(box=BOX, tag="bndbox"):
    return "<{0}><xmin>{1}</xmin><ymin>{2}</ymin><xmax>{3}</xmax><ymax>{4}</ymax></{0}>".format(
        tag, *box
    )


@pytest.mark.parametrize(
    ("element", "count"),
    [
        (
            f"<robndbox><cx>16</cx><cy>22</cy><w>36</w><h>28</h>"
            f"<angle>{math.pi / 2}</angle></robndbox>",
            1,
        ),
        (f"<segm>{corners(tag='box')}<mask>a_mask_0.png</mask></segm>", 1),
        (corners() * 3, 3),
        (f"<deleted>1</deleted>{corners()}", 0),
    ],
)
def test_voc_boxes(tmp_path, element, count):
    got = voc(tmp_path, element)
    assert (got.boxes, len(got.samples)) == (CAT * count, 1)


def test_voc_path_finds_the_image(tmp_path):
    cat = f"<object><name>cat</name>{corners()}</object>"
    text = f"<annotation><path>C:\\x\\photo.jpg</path>{cat}</annotation>"
    assert read(tree(tmp_path, "photo.jpg", {"1.xml": text})).boxes == CAT


@pytest.mark.parametrize(
    ("element", "words"),
    [("<points><point>1,2</point></points>", "name, points"), ("<pose>a & b</pose>", "&amp;")],
)
def test_voc_refusals_say_what_is_there(tmp_path, element, words):
    assert any(words in finding.message for finding in voc(tmp_path, element).findings)


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2), (2, 1, 3), (0, 0, 1)])
def test_each_mask_goes_to_the_box_that_it_lies_in(tmp_path, order):
    boxes, indices = (
        [(2, 2, 12, 12), (20, 2, 40, 20), (30, 30, 60, 44)],
        np.zeros((48, 64), np.uint8),
    )
    for index, (left, top, right, bottom) in zip(order, boxes, strict=True):
        indices[top:bottom, left:right] = index
    Image.fromarray(indices).save(buffer := io.BytesIO(), "PNG")
    put(tmp_path / "SegmentationObject/a.png", buffer.getvalue())
    got = read(make_voc(tmp_path, {"a.jpg": [("cat", box) for box in boxes]}))
    assert [o.mask and bounds(o.mask) for o in got.objects] == [
        o.box if n else None for o, n in zip(got.objects, order, strict=True)
    ]
    assert got.codes == ["mask-reassigned"] * (order != (1, 2, 3))


@pytest.mark.parametrize(
    ("names", "image"),
    [
        ("image_2/0.png image_3/0.png label_3/0.txt", "image_3/0.png"),
        ("image_00/0.png image_02/0.png label_00/0.txt", "image_00/0.png"),
        ("depth/0.png rgb/0.png normals/0.png boxes/0.txt", "rgb/0.png"),
        ("images/depth/0.png images/color/0.png labels/0.txt", "images/color/0.png"),
        ("depth/0.png cam/0.png labels/0.txt", "cam/0.png"),
        ("depth/0.png labels/0.txt", "depth/0.png"),
    ],
)
def test_the_right_one_of_several_pictures(tmp_path, names, image):
    assert list(read(tree(tmp_path, names)).names) == [image]


@pytest.mark.parametrize(
    ("name", "split"),
    [("test_data_voc", None), ("TestDataset", None), ("test", "test"), ("test2017", "test")],
)
def test_test_in_the_name_of_a_whole_dataset(tmp_path, name, split):
    make_voc(tmp_path / "voc" / name, {"a.jpg": CAT})
    put_image(tmp_path / "coco/a.jpg")
    put(tmp_path / f"coco/{name}.json", json.dumps(coco_document({"a.jpg": CAT})))
    write_records(tmp_path / f"records/{name}.tfrecord", [features("C", "a.jpg", CAT)])
    for format in ("voc", "coco", "records"):
        assert [sample.split for sample in read(tmp_path / format).samples] == [split]
    make_voc(tmp_path / "voc/train", {"b.jpg": CAT})
    assert "train" in read(tmp_path / "voc").splits.values()


@pytest.mark.parametrize("row", ["b 1 1 1", "b 0", "b,3,1", "b\t1"])
def test_split_lists_with_columns(tmp_path, row):
    files = {"ImageSets/train.txt": "a 2 1 0\n", "ImageSets/test.txt": row}
    assert read(tree(tmp_path, "a.jpg a.xml b.jpg b.xml", files)).splits == {
        "a.jpg": "train",
        "b.jpg": "test",
    }


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("gt/a.txt", KITTI_ROW.strip() + " 0" * 12, "gt/a.txt has rows of 27 fields"),
        ("x/b.xml", "<dataset><frames/></dataset>", "dataset, frames"),
        ("b.json", '{"frames": [], "fps": 3}', "frames, fps"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, name, text, words):
    got = read(tree(tmp_path, "a.jpg", {name: text}))
    assert got.failed and words in got.findings[0].message


def test_one_record_a_box_across_shards(tmp_path):
    dog = [("dog", (40, 4, 60, 20))]
    for number, objects in enumerate([CAT, dog, dog]):
        write_records(tmp_path / f"train-{number}.tfrecord", [features("C", "a.jpg", objects)])
    got = read(tmp_path)
    assert (got.boxes, len(got.samples)) == (CAT + dog, 1)
    counts = labelmill.convert(tmp_path, tmp_path.with_name("joined")).counts
    assert (counts.written.objects, counts.left_out.images, counts.left_out.objects) == (2, 2, 1)


def test_records_with_other_keys_are_named(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image/filename": ["a"], "objects/bbox": [0.1] * 4}])
    assert "objects/bbox" in read(tmp_path).message("record-invalid")


def test_what_is_not_carried_is_counted(tmp_path):
    more = {"image/object/weight": [1.0]}
    write_records(tmp_path / "r/a.tfrecord", [features("C", f"{n}.jpg", CAT) | more for n in "ab"])
    put_image(make_voc(tmp_path / "v", {"a.jpg": CAT}) / "SegmentationClass/a.png")
    voc(tmp_path / "e", corners() + "<actions><jumping>1</jumping></actions>")
    with_first(tmp_path / "c", track=7, attributes={"colour": "red"})
    wanted = {
        "r": "image/object/weight (2)",
        "v": "1 class mask",
        "e": "actions (1)",
        "c": "attributes.colour (1), track (1)",
    }
    for name, words in wanted.items():
        assert words in read(tmp_path / name).message("not-carried")


def test_supercategories_survive(tmp_path):
    def edit(document):
        for category, parent in zip(document["categories"], ("feline", "canine"), strict=True):
            category["supercategory"] = parent

    labelmill.convert(
        make_coco(tmp_path / "coco", numbered(2), edit=edit),
        tmp_path / "out",
        to="coco",
        map={"dog": "wolf"},
    )
    written = json.loads((tmp_path / "out/annotations/instances_default.json").read_bytes())
    assert {c["name"]: c["supercategory"] for c in written["categories"]} == {
        "cat": "feline",
        "wolf": "canine",
    }
