"""Each layout is read as a folder, as a zip, and as a zip with a wrapping folder."""

import pytest

from tests.formats.reading import CAT, KITTI_ROW, coco, read, tree, zipped
from tests.support.datasets import voc_xml

CAPTIONS = '{"images": [], "annotations": []}'
CALIBRATION = "P0: " + "7.2e+02 " * 12

# The files, those with other content than one cat, and the split of each image that is read.
LAYOUTS = {
    "VOCdevkit": (
        "VOC2007/Annotations/1.xml VOC2007/JPEGImages/1.jpg VOC2007/SegmentationClass/1.png "
        "VOC2012/Annotations/1.xml VOC2012/JPEGImages/1.jpg",
        {
            "VOC2007/ImageSets/Main/test.txt": "1",
            "VOC2007/ImageSets/Layout/train.txt": "1 1",
            "VOC2012/ImageSets/Main/val.txt": "1",
            "VOC2012/ImageSets/Segmentation/train.txt": "1",
        },
        {"VOC2007/JPEGImages/1.jpg": "test", "VOC2012/JPEGImages/1.jpg": "val"},
    ),
    "Roboflow VOC": (
        "train/a_jpg.rf.0f.jpg train/a_jpg.rf.0f.xml valid/1.jpg valid/1.xml test/1.jpg test/1.xml",
        {"README.roboflow.txt": "Exported."},
        {"train/a_jpg.rf.0f.jpg": "train", "valid/1.jpg": "val", "test/1.jpg": "test"},
    ),
    "Roboflow COCO": (
        "train/1.jpg valid/1.jpg",
        {f"{split}/_annotations.coco.json": coco("1.jpg") for split in ("train", "valid")},
        {"train/1.jpg": "train", "valid/1.jpg": "val"},
    ),
    "CVAT COCO": (
        "images/Train/cam/1.jpg images/Validation/cam/1.jpg images/default/cam/1.jpg",
        {
            f"annotations/instances_{subset}.json": coco("cam/1.jpg")
            for subset in ("Train", "Validation", "default")
        },
        {
            "images/Train/cam/1.jpg": "train",
            "images/Validation/cam/1.jpg": "val",
            "images/default/cam/1.jpg": None,
        },
    ),
    "CVAT VOC": (
        "Annotations/a/1.xml Annotations/b/1.xml JPEGImages/a/1.png JPEGImages/b/1.png",
        {
            "ImageSets/Main/Train.txt": "a/1",
            "ImageSets/Main/Validation.txt": "b/1",
            "ImageSets/Main/cat_Train.txt": "a/1  1",
            "labelmap.txt": "# label:color_rgb:parts:actions\ncat:1,2,3::",
        },
        {"JPEGImages/a/1.png": "train", "JPEGImages/b/1.png": "val"},
    ),
    "CVAT KITTI": (
        "Train/image_2/1.jpg Train/label_2/1.txt Train/instance/1.png Train/semantic_rgb/1.png "
        "Test/image_2/1.jpg Test/label_2/1.txt",
        {"label_colors.txt": "1 2 3 cat"},
        {"Train/image_2/1.jpg": "train", "Test/image_2/1.jpg": "test"},
    ),
    "Label Studio COCO": (
        "images/0a1b2c3d-a.jpg",
        {"result.json": coco("../../media/upload/4/0a1b2c3d-a.jpg")},
        {"images/0a1b2c3d-a.jpg": None},
    ),
    "Label Studio VOC": ("Annotations/0a-a.xml images/0a-a.jpg", {}, {"images/0a-a.jpg": None}),
    "KITTI with lists": (
        "training/label_2/0.txt training/label_2/1.txt training/image_2/0.png "
        "training/image_2/1.png training/image_3/0.png testing/image_2/0.png",
        {
            "training/calib/0.txt": CALIBRATION,
            "ImageSets/train.txt": "0",
            "ImageSets/val.txt": "1",
            "ImageSets/test.txt": "0\n1",
        },
        {"training/image_2/0.png": "train", "training/image_2/1.png": "val"},
    ),
    "KITTI downloads side by side": (
        "data_object_label_2/training/label_2/0.txt data_object_image_2/training/image_2/0.png "
        "data_object_image_2/testing/image_2/0.png",
        {},
        {"data_object_image_2/training/image_2/0.png": None},
    ),
    "KITTI by split": (
        "train/images/1.png train/labels/1.txt val/images/1.png val/labels/1.txt",
        {"train/labels/classes.txt": "cat"},
        {"train/images/1.png": "train", "val/images/1.png": "val"},
    ),
    "KITTI by kind": (
        "images/train/1.png labels/train/1.txt images/val/1.png labels/val/1.txt",
        {},
        {"images/train/1.png": "train", "images/val/1.png": "val"},
    ),
    "official COCO": (
        "train2017/1.jpg val2017/2.jpg test2017/3.jpg",
        {
            "annotations/instances_train2017.json": coco("1.jpg"),
            "annotations/instances_val2017.json": coco("2.jpg"),
            "annotations/person_keypoints_val2017.json": coco("2.jpg"),
            "annotations/captions_val2017.json": CAPTIONS,
            "annotations/image_info_test2017.json": '{"images": [], "categories": []}',
        },
        {"train2017/1.jpg": "train", "val2017/2.jpg": "val"},
    ),
    "TACO": (
        "batch_1/000001.jpg batch_2/000001.JPG",
        {"annotations.json": coco("batch_1/000001.jpg", "batch_2/000001.JPG")},
        {"batch_1/000001.jpg": None, "batch_2/000001.JPG": None},
    ),
    "FiftyOne": ("data/1.jpg", {"labels.json": coco("1.jpg")}, {"data/1.jpg": None}),
    "Oxford pets": (
        "annotations/xmls/a.xml annotations/trimaps/a.png images/a.jpg",
        {"annotations/trainval.txt": "a 1 1 1"},
        {"images/a.jpg": None},
    ),
    "face masks": (
        "mask/1.png mask/1.xml no_mask/1.png no_mask/1.xml",
        {},
        {"mask/1.png": None, "no_mask/1.png": None},
    ),
    "VOC labels together, images by split": (
        "annotations/1.xml annotations/2.xml train/1.jpg val/2.jpg",
        {},
        {"train/1.jpg": "train", "val/2.jpg": "val"},
    ),
    "COCO labels together, images by split": (
        "train/1.jpg val/1.jpg",
        {"annotations.json": coco("train/1.jpg", "val/1.jpg")},
        {"train/1.jpg": "train", "val/1.jpg": "val"},
    ),
    "names and clutter": (
        "annotations/b.jpg.xml images/b.jpg annotations/[c]*.XML images/[c]*.jpg "
        "images/cafe\u0301.jpg annotations/caf\xe9.xml",
        {
            "annotations/[c]*.XML": voc_xml("[c]*.jpg", CAT),
            "annotations/._b.xml": b"\0\5\26\7",
            "__MACOSX/annotations/b.xml": b"\0\5\26\7",
            "images/.DS_Store": b"\0",
            "LICENSE.txt": "Free to use.",
        },
        {"images/b.jpg": None, "images/[c]*.jpg": None, "images/caf\xe9.jpg": None},
    ),
}


@pytest.mark.parametrize("wrapper", [None, "", "My set/", "mask/"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(tmp_path, layout, wrapper):
    names, files, splits = LAYOUTS[layout]
    folder = tree(tmp_path / "set", names, files)
    result = read(folder if wrapper is None else zipped(folder, wrapper))
    assert [f for f in result.findings if f.severity != "info"] == []
    assert (result.splits, result.boxes) == (splits, CAT * len(splits))


@pytest.mark.parametrize("above", ["training", "training_data", "test"])
@pytest.mark.parametrize("layout", ["Roboflow VOC", "Roboflow COCO", "CVAT KITTI", "official COCO"])
def test_a_folder_above_the_splits_does_not_name_them(tmp_path, layout, above):
    names, files, splits = LAYOUTS[layout]
    tree(tmp_path / above, names, files)
    assert read(tmp_path).splits == {f"{above}/{key}": split for key, split in splits.items()}


@pytest.mark.parametrize(
    ("layout", "part", "splits"),
    [
        ("official COCO", "annotations/instances_val2017.json", {"val2017/2.jpg": "val"}),
        ("official COCO", "annotations", {"train2017/1.jpg": "train", "val2017/2.jpg": "val"}),
        ("FiftyOne", "labels.json", {"data/1.jpg": None}),
        ("Roboflow COCO", "valid", {"1.jpg": None}),
        ("Roboflow VOC", "valid/1.xml", {"1.jpg": None}),
        ("VOCdevkit", "VOC2012/Annotations", {"JPEGImages/1.jpg": "val"}),
        ("VOCdevkit", "VOC2012/Annotations/1.xml", {"JPEGImages/1.jpg": "val"}),
        ("Oxford pets", "annotations/xmls", {"images/a.jpg": None}),
        ("KITTI by split", "val/labels", {"images/1.png": None}),
        ("KITTI by kind", "labels/val", {"images/val/1.png": "val"}),
        ("KITTI by kind", "labels/val/1.txt", {"images/val/1.png": "val"}),
    ],
)
def test_a_part_given_directly(tmp_path, layout, part, splits):
    result = read(tree(tmp_path, *LAYOUTS[layout][:2]) / part)
    assert (result.splits, result.failed) == (splits, False)


def test_one_kitti_file_beside_its_image(tmp_path):
    tree(tmp_path, "a.png b.png b.txt", {"a.txt": KITTI_ROW})
    assert read(tmp_path / "a.txt").names == {"a.png": ["cat"]}


def test_split_folders_given_side_by_side(tmp_path):
    tree(tmp_path, *LAYOUTS["Roboflow COCO"][:2])
    samples = read([tmp_path / "train", tmp_path / "valid"]).samples
    assert [(s.source, s.split) for s in samples] == [("train", "train"), ("valid", "val")]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("labels", ["a.xml", "a.txt", "a.json"])
def test_images_elsewhere(tmp_path, labels, packed):
    source = tree(tmp_path / "one", labels, {"a.json": coco("a.jpg")} if "json" in labels else {})
    images = tree(tmp_path / "other", "day/a.jpg")
    assert read(source).codes == ["image-missing"]
    assert read(source, images=zipped(images) if packed else images).names == {"day/a.jpg": ["cat"]}


def test_two_formats_are_joined_unless_one_is_chosen(tmp_path):
    tree(tmp_path, "a.jpg a.xml b.jpg", {"coco.json": coco("b.jpg")})
    assert read(tmp_path).names == {"a.jpg": ["cat"], "b.jpg": ["cat"]}
    assert read(tmp_path, format="coco").names == {"b.jpg": ["cat"]}


def test_a_folder_without_annotations(tmp_path):
    result = read(tree(tmp_path, "a.jpg"))
    assert (result.failed, result.codes) == (True, ["no-annotations"])


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("Annotations/{}/1.xml", "JPEGImages/{}/1.jpg"),
        ("{}/1.xml", "{}/1.jpg"),
        ("{}/labels/1.txt", "{}/images/1.jpg"),
        ("annotations/instances_{}.json", "images/{}/1.jpg"),
    ],
)
def test_many_folders_with_the_same_frame_names(tmp_path, label, image):
    pairs = {image.format(f"v{n}"): label.format(f"v{n}") for n in range(12)}
    files = {name: coco("1.jpg") for name in pairs.values() if name.endswith(".json")}
    result = read(tree(tmp_path, " ".join([*pairs, *pairs.values()]), files))
    assert {s.key: s.place.file for s in result.samples} == pairs


def test_many_folders_in_one_coco_file(tmp_path):
    names = [f"v{n}/1.jpg" for n in range(12)]
    result = read(tree(tmp_path, " ".join(names), {"coco.json": coco(*names)}))
    assert [(s.source_id, s.key) for s in result.samples] == list(enumerate(names, 1))
