"""open_dataset against pycocotools, Pillow and TensorFlow's parser."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import labelmill
from labelmill.model.mask_arrays import draw_masks
from labelmill.model.masks import from_pixels
from labelmill.storage.local import LocalFolder
from tests.release.cases import CASES
from tests.support.datasets import image_bytes, make_coco, numbered, put
from tests.support.records import features, label_map, make_records, mask_png, write_records

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

IMAGES = {
    "a.png": [("big cat", (16, 12, 32, 48)), ("dog", (34, 0, 64, 24))],
    "empty.jpg": [],
    "grey.jpg": [("dog", (1, 1, 19, 9))],
}
IDS = {3: "big cat", 7: "dog"}
EXPORTS = {
    **{to: {"to": to} for to in ("tfrecord", "coco", "yolo", "voc", "kitti", "parquet")},
    **{name: {"trainer": name} for name in ("rf-detr", "tao-ssd", "tao-detectnet", "dl4j-yolo")},
}
HOLD_MASKS = {"tfrecord", "coco", "yolo", "voc", "parquet", "rf-detr"}


def with_gaps_in_ids(document):
    for category, id in zip(document["categories"], IDS, strict=True):
        category["id"] = id
    for annotation in document["annotations"]:
        annotation["category_id"] = list(IDS)[annotation["category_id"] - 1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = make_coco(tmp_path_factory.mktemp("source"), IMAGES, edit=with_gaps_in_ids)
    Image.open(folder / "images/grey.jpg").convert("L").save(folder / "images/grey.jpg")
    return folder


@pytest.fixture(scope="module")
def export(source, tmp_path_factory):
    """Give the export of this name, which is made on first use."""
    root = tmp_path_factory.mktemp("exports [1]")

    def made(name):
        if not (root / name).exists():
            labelmill.convert(source, root / name, val_split=0, **EXPORTS[name])
        return root / name

    return made


def assert_same(first, second):
    np.testing.assert_equal(list(first), list(second))


@pytest.mark.parametrize("name", EXPORTS)
def test_each_format_gives_the_source_s_values(name, source, export):
    coco = COCO(source / "annotations/instances.json")
    data = labelmill.open_dataset(export(name))
    assert sorted(item["image_id"] for item in data) == [1, 2, 3]
    assert list(data.classes.values()) == list(IDS.values())
    if name in ("tfrecord", "coco"):
        assert data.classes == IDS
    for item in data:
        truth = coco.imgToAnns[item["image_id"]]
        picture = Image.open(source / "images" / coco.imgs[item["image_id"]]["file_name"])
        # DetectNet takes one type of image file, so some are encoded again.
        if name != "tao-detectnet":
            assert np.array_equal(item["image"], picture.convert("RGB"))
        assert item["image"].shape == (48, 64, 3) and item["image"].flags.writeable
        types = [item[key].dtype for key in ("image", "boxes", "labels")]
        assert types == [np.uint8, np.float32, np.int64]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in truth)]
        assert item["boxes"].tolist() == corners and item["boxes"].shape == (len(truth), 4)
        names = [IDS[each["category_id"]] for each in truth]
        assert item["class_names"] == [data.classes[label] for label in item["labels"]] == names
        assert ("masks" in item) == (name in HOLD_MASKS)
        if "masks" in item:
            masks = np.reshape([coco.annToMask(each) for each in truth], (-1, 48, 64))
            assert np.array_equal(item["masks"], masks)
    copy = pickle.dumps(data)
    assert len(copy) < 1000 and repr(pickle.loads(copy)) == repr(data)
    assert_same(pickle.loads(copy), data)
    assert "masks" not in labelmill.open_dataset(export(name), masks=False)[0]


@pytest.mark.parametrize("to", ["tfrecord", "coco", "yolo", "parquet"])
def test_keypoints_and_crowds(to, tmp_path):
    def edit(document):
        document["categories"][0]["keypoints"] = ["nose", "tail"]
        document["categories"][1]["keypoints"] = ["tail", "paw"]
        for annotation, points in zip(document["annotations"], given, strict=True):
            annotation["keypoints"] = points
        document["annotations"][2]["iscrowd"] = int(to != "yolo")

    given = [20, 14, 2, 0, 0, 0], [40, 3, 1, 50.5, 8, 2], [0] * 6
    make_coco(tmp_path / "in", IMAGES, masks=False, edit=edit)
    labelmill.convert(tmp_path / "in", tmp_path / "out", to=to, val_split=0)
    items = {item["image_id"]: item for item in labelmill.open_dataset(tmp_path / "out")}
    absent = [0, 0, 0]
    slots = [[[20, 14, 2], absent, absent], [absent, [40, 3, 1], [50.5, 8, 2]]]
    assert items[1]["keypoints"].tolist() == slots
    assert items[2]["keypoints"].shape == (0, 3, 3)
    assert items[3]["is_crowd"].tolist() == [to != "yolo"]


def test_class_masks_hold_the_class_ids(source, tmp_path):
    labelmill.convert(source, tmp_path / "records", trainer="model-garden-semantic", val_split=0)
    labelmill.convert(tmp_path / "records", tmp_path / "voc", to="voc")
    coco = COCO(source / "annotations/instances.json")
    painted = sum(coco.annToMask(each) * each["category_id"] for each in coco.imgToAnns[1])
    for folder in (tmp_path / "records", tmp_path / "voc"):
        data = labelmill.open_dataset(folder)
        (item,) = (item for item in data if item["image_id"] == 1)
        for id, name in data.classes.items():
            (own,) = (own for own in IDS if IDS[own] == name)
            assert np.array_equal(item["class_mask"] == id, painted == own)


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.98, 1])
def test_masks_of_any_shape_are_drawn(share):
    pixels = np.random.default_rng(0).random((4, 23, 31)) < share
    pixels[1], pixels[2, :5], pixels[3, :, :9] = False, False, False
    masks = [None, *map(from_pixels, pixels)]
    assert np.array_equal(draw_masks(masks, (31, 23)), [pixels[1], *pixels])


def test_indices(export):
    data = labelmill.open_dataset(export("tfrecord"))
    assert_same([data[-1], data[np.int64(1)], data[-3]], [data[2], data[1], data[0]])
    for index in (3, -4):
        with pytest.raises(IndexError):
            data[index]


@pytest.mark.parametrize("options", [{"keep": 2}, {"trainer": "tao-ssd"}, {"to": "parquet"}])
def test_splits(options, tmp_path):
    make_coco(tmp_path / "in", numbered(8))
    labelmill.convert(tmp_path / "in", tmp_path / "out", val_split=0.25, **options)
    train, val, valid, validation = (
        [item["image_id"] for item in labelmill.open_dataset(tmp_path / "out", split)]
        for split in ("train", "val", "valid", "validation")
    )
    assert val == valid == validation and len(val) == 2
    assert sorted(train + val) == list(range(1, 9))
    with pytest.raises(labelmill.UsageError, match="no split 'test'; the export has train, val"):
        labelmill.open_dataset(tmp_path / "out", "test")


def test_opening_reads_no_image_and_a_record_is_one_read(export, tmp_path, monkeypatch):
    folder, reads, read = export("tfrecord"), [], LocalFolder.read

    def noting(self, path, *span):
        data = read(self, path, *span)
        reads.extend([len(data)] * path.endswith(".tfrecord"))
        return data

    monkeypatch.setattr(LocalFolder, "read", noting)
    data = labelmill.open_dataset(folder)
    assert reads == []
    assert len(list(data)) == len(reads) == 3
    assert sum(reads) == sum(file.stat().st_size for file in folder.glob("*.tfrecord"))

    # Without its index, the headers are walked.
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".labelmill"))
    reads.clear()
    walked = labelmill.open_dataset(tmp_path / "copy")
    # The file's start is read once, to tell its format.
    assert set(reads[1:]) == {64}
    assert_same(walked, data)


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("tfrecord", "*.tfrecord", r"tfrecord, record \d at offset \d+: its checksum is wrong"),
        ("yolo", "labels/*/a.txt", r"image a: labels/\w+/a.txt has changed"),
        ("coco", "annotations/*", r"instances_\w+.json has changed"),
        ("parquet", "data/*", r"\.parquet is damaged"),
    ],
)
def test_damage_is_named(name, files, message, export, tmp_path):
    file = next(shutil.copytree(export(name), tmp_path / "copy").glob(files))
    file.write_bytes(file.read_bytes()[:-6])
    with pytest.raises(labelmill.LabelmillError, match=message):
        list(labelmill.open_dataset(tmp_path / "copy"))


def test_a_pickle_refuses_an_export_that_has_changed(tmp_path):
    labelmill.convert(make_coco(tmp_path / "in", numbered(2)), tmp_path / "out", val_split=0)
    copy = pickle.dumps(labelmill.open_dataset(tmp_path / "out"))
    labelmill.convert(make_coco(tmp_path / "in", numbered(3)), tmp_path / "out", val_split=0)
    with pytest.raises(labelmill.TryAgainError, match="has changed since it was opened"):
        pickle.loads(copy)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["tfrecord", "parquet"])
def test_threads_and_a_forked_process_read_the_same(name, export):
    data, context = labelmill.open_dataset(export(name)), multiprocessing.get_context("fork")
    with ThreadPoolExecutor(4) as pool:
        assert_same(pool.map(data.__getitem__, [0, 1, 2] * 8), list(data) * 8)
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(list(data)), daemon=True)
    child.start()
    assert ours.poll(60)
    assert_same(ours.recv(), data)
    child.join()


def test_neither_tensorflow_nor_beam_is_imported(export):
    program = (
        "import sys, labelmill; [labelmill.open_dataset(path)[0] for path in sys.argv[1:]]; "
        "sys.exit(', '.join({'tensorflow', 'apache_beam'} & sys.modules.keys()) or None)"
    )
    records = next(export("tfrecord").glob("*.tfrecord"))
    subprocess.run([sys.executable, "-c", program, export("voc"), records], check=True)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_other_people_s_records(compression, tmp_path):
    for file, count in (("train-0.record", 2), ("train-1.record", 3), ("valid.record", 1)):
        make_records(tmp_path, numbered(count), file=file, compression=compression)
    data = labelmill.open_dataset(tmp_path)
    assert data.classes == {1: "cat", 2: "dog"}
    assert [(item["image_id"], *item["labels"]) for item in data] == [
        *enumerate([1, 2, 1, 2, 1], 1)
    ]
    assert data[-1]["boxes"].tolist() == [[4, 4, 32, 40]]
    assert_same(pickle.loads(pickle.dumps(data)), data)
    sizes = {("", "val"): 1, ("valid.record", "train"): 1, ("train-*", "train"): 5, ("*", "val"): 1}
    assert {key: len(labelmill.open_dataset(tmp_path / key[0], key[1])) for key in sizes} == sizes
    with pytest.raises(labelmill.UsageError, match=r"no split 'test'; .* has train, val"):
        labelmill.open_dataset(tmp_path, "test")
    with pytest.raises(labelmill.UsageError, match="matches no record file"):
        labelmill.open_dataset(tmp_path / "test-*")
    put(file := tmp_path / "train-1.record", file.read_bytes()[:-30])
    with pytest.raises(labelmill.LabelmillError, match=r"train-1.record, record 3 .* cut short"):
        labelmill.open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("absent", "mapped", "classes"),
    [
        ("", {}, {2: "dog"}),
        ("", {"person": 1, "bicycle": 2}, {2: "dog"}),
        ("text", {"cat": 1, "dog": 2}, {1: "cat", 2: "dog"}),
        ("text", {}, {2: "2"}),
        ("label", {"dog": 5}, {5: "dog"}),
        ("label", {}, {1: "dog"}),
    ],
)
def test_a_label_always_has_its_class(absent, mapped, classes, tmp_path):
    record = features("C", "a.jpg", [("dog", (1, 2, 30, 40))])
    write_records(tmp_path / "a.record", [record | {f"image/object/class/{absent}": None}])
    put(tmp_path / "label_map.pbtxt", label_map(mapped))
    data = labelmill.open_dataset(tmp_path)
    assert data.classes == classes
    assert [classes[label] for label in data[0]["labels"]] == data[0]["class_names"] != []
    with pytest.raises(labelmill.UsageError, match="no split 'val'"):
        labelmill.open_dataset(tmp_path, "val")


def test_empty_files_are_no_dataset(tmp_path):
    with pytest.raises(labelmill.UsageError, match="are empty"):
        labelmill.open_dataset(put(tmp_path / "a.tfrecord", b""))


def test_records_that_only_name_their_images(tmp_path):
    record = features("C", "a.jpg", [("dog", (1, 2, 30, 40))])
    image = put(tmp_path / "images/a.jpg", record["image/encoded"][0])
    write_records(file := tmp_path / "a.record", [record | {"image/encoded": [b""]}])
    with pytest.raises(labelmill.LabelmillError, match=r"record 1 .* no image; .* images="):
        labelmill.open_dataset(file)[0]
    (item,) = labelmill.open_dataset(file, images=image.parent)
    assert np.array_equal(item["image"], Image.open(image))


def test_other_people_s_masks_and_turned_images(tmp_path):
    mask, exif = np.random.default_rng(0).random((48, 64)) < 0.5, Image.Exif()
    exif[0x0112] = 6
    record = features("C", "a.jpg", [("dog", (1, 2, 30, 40))])
    record["image/encoded"] = [image_bytes((48, 64), exif=exif)]
    masks = ([mask_png(each * 255)] for each in (mask, mask[:9]))
    write_records(tmp_path / "a.record", [record | {"image/object/mask": png} for png in masks])
    data, stored = labelmill.open_dataset(tmp_path), put(tmp_path / "a", record["image/encoded"][0])
    assert np.array_equal(data[0]["image"], np.rot90(Image.open(stored), -1))
    assert np.array_equal(data[0]["masks"], [mask])
    with pytest.raises(labelmill.LabelmillError, match=r"record 2 .*: a mask is 64x9"):
        data[1]


@pytest.mark.parametrize("name", ["tfrecord-raccoon", "tfrecord-roboflow"])
def test_real_records_are_read_as_tensorflow_reads_them(name, corpus):
    import tensorflow as tf

    file = min(path for path in (corpus / name).rglob("*record") if path.is_file())
    data = labelmill.open_dataset(file)
    for item, payload in zip(data, tf.data.TFRecordDataset(str(file)), strict=True):
        truth = tf.train.Example.FromString(payload.numpy()).features.feature
        encoded = truth["image/encoded"].bytes_list.value[0]
        pixels = tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE").numpy()
        assert np.array_equal(item["image"], pixels)
        keys = (f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
        edges = np.transpose([truth[key].float_list.value for key in keys])
        assert item["boxes"] == pytest.approx(edges * (pixels.shape[1::-1] * 2), abs=1e-3)
        assert list(item["labels"]) == list(truth["image/object/class/label"].int64_list.value)
        names = [text.decode() for text in truth["image/object/class/text"].bytes_list.value]
        assert [data.classes[label] for label in item["labels"]] == names


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_released_exports_open_whole(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case.unpack("sources", f"exports/{case.name}")
    folder = Path("exports", case.name)
    counts = json.loads((case.home(folder) / "manifest.json").read_text())["counts"]["splits"]
    for split, expected in counts.items():
        split = {"fold-000": "val", "fold-001": "train"}.get(split, split)
        data = labelmill.open_dataset(
            folder, split if len(counts) > 1 else "train", images=case.images
        )
        names = Counter(data.classes[label] for item in data for label in item["labels"])
        assert (len(data), names) == (expected["images"], expected["classes"])
