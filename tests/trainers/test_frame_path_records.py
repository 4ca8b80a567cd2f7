"""Every image path is rebuilt by TAO's rule, from the records and the emitted spec."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import labelmill
from labelmill.model.errors import UsageError
from tests.support import tao
from tests.support.corpus import expected
from tests.support.datasets import image_bytes, make_coco, make_voc, numbered, put
from tests.support.outputs import findings, published, read_records

pytestmark = pytest.mark.slow

TRAINERS = ("tao-detectnet", "tao-yolo", "tao-faster-rcnn")
BOX = (2, 4, 30, 40)


class Export:
    def __init__(self, source, output, trainer="tao-detectnet", mounts=None, **options):
        self.output = output
        self.summary = labelmill.convert(source, output, trainer=trainer, **options)
        self.config = tao.parse_spec(self.summary.spec, trainer)
        loaded = tao.load_layout_a(self.config, mounts)
        self.train, self.val = loaded["train"], loaded["val"]
        self.records = self.train + self.val

    @property
    def objects(self):
        return {record["path"].stem: tao.objects(record) for record in self.records}

    def assert_in_place(self):
        assert findings(self.output, "images-copied") == []
        assert not (self.output / "images").exists()

    def assert_copied(self, reason, count):
        [finding] = findings(self.output, "images-copied")
        assert reason in finding["message"]
        copies = sorted((self.output / "images").iterdir())
        assert sorted(record["path"] for record in self.records) == copies
        assert len(copies) == count


def by_stem(images):
    return {Path(name).stem: objects for name, objects in images.items()}


@pytest.fixture
def source(tmp_path):
    return make_voc(tmp_path / "in", numbered(5))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("trainer", TRAINERS)
def test_images_are_used_where_they_are(source, output, trainer):
    export = Export(source, output, trainer)
    export.assert_in_place()
    assert (len(export.train), len(export.val)) == (4, 1)
    assert export.objects == by_stem(numbered(5))
    assert {record["path"].parent for record in export.records} == {source / "JPEGImages"}
    assert not any(str(source).encode() in data for data in published(output).values())


@pytest.mark.parametrize("extension", ["png", "jpeg", "JPG"])
def test_awkward_names_in_place(tmp_path, output, extension):
    stems = ["a.b.c", "x.jpg", "two words", "cafe\u0301", "猫", "it's"]
    images = {f"{stem}.{extension}": [("cat", BOX)] for stem in stems}
    export = Export(make_voc(tmp_path / "in", images), output)
    export.assert_in_place()
    assert export.objects == by_stem(images)


def test_images_elsewhere_are_used_in_place(source, output, tmp_path):
    shutil.move(source / "JPEGImages", tmp_path / "pictures")
    export = Export(source, output, images=tmp_path / "pictures")
    export.assert_in_place()
    assert {record["path"].parent for record in export.records} == {tmp_path / "pictures"}


def test_mixed_extensions_and_equal_stems(tmp_path, output):
    names = ["a.jpg", "a.png", "b.JPG", "c.jpeg", "night/a.jpg"]
    put(tmp_path / "in/images/night/a.jpg", image_bytes(seed=1))
    images = {name: [("cat", (1, 1, 10 + n, 20))] for n, name in enumerate(names)}
    source = make_coco(tmp_path / "in", images)
    export = Export(source, output)
    export.assert_copied("extensions differ", 5)
    assert {record["path"].read_bytes(): tao.objects(record) for record in export.records} == {
        (source / "images" / name).read_bytes(): objects for name, objects in images.items()
    }


@pytest.mark.parametrize(("name", "format"), [("a.JPG", "JPEG"), ("a.bmp", "BMP")])
def test_an_extension_that_faster_rcnn_refuses(tmp_path, output, name, format):
    names = [f"{n}{name}" for n in range(5)]
    for seed, each in enumerate(names):
        put(tmp_path / "in/images" / each, image_bytes(format=format, seed=seed))
    source = make_coco(tmp_path / "in", {each: [("cat", BOX)] for each in names})
    Export(source, output, "tao-faster-rcnn").assert_copied(f"end in {Path(name).suffix}", 5)


def test_a_bitmap_named_jpg(source, output):
    put(source / "JPEGImages/0001.jpg", image_bytes(format="BMP"))
    Export(source, output).assert_copied("repair", 5)


def test_a_zip(source, output, tmp_path):
    export = Export(shutil.make_archive(tmp_path / "set", "zip", source), output)
    export.assert_copied("not files on this disk", 5)
    assert export.objects == by_stem(numbered(5))


def test_several_sources_with_the_same_names(source, output, tmp_path):
    other = make_voc(tmp_path / "other", numbered(5, ["owl"]), size=(80, 60))
    export = Export([source, other], output)
    export.assert_copied("several roots", 10)
    for record in export.records:
        assert (record["frame/width"] == [80]) == (record["target/object_class"] == [b"owl"])


@pytest.mark.parametrize(("frame", "size"), [("upright", [48, 64]), ("stored", [64, 48])])
def test_exif_rotation(source, output, frame, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    put(source / "JPEGImages/0001.jpg", image_bytes(exif=exif))
    Export(source, output, exif=frame).assert_copied("repair", 5)
    with Image.open(output / "images/0001.jpg") as image:
        assert [*image.size] == size
        assert 0x0112 not in image.getexif()


def test_a_resize(source, output):
    export = Export(source, output, resize="128x24")
    export.assert_copied("resized", 5)
    assert {(*r["frame/width"], *r["frame/height"]) for r in export.records} == {(128, 24)}
    assert export.objects["0000"] == [("cat", (4, 2, 60, 20))]


@pytest.mark.parametrize("trainer", ["tf-od", "tao-ssd"])
def test_records_as_the_source(source, output, tmp_path, trainer):
    labelmill.convert(source, tmp_path / "records", trainer=trainer, val_split=0)
    export = Export(tmp_path / "records", output, val_split=0.2)
    export.assert_copied("not files on this disk", 5)
    for stem, [(name, box)] in by_stem(numbered(5)).items():
        assert export.objects[stem] == [(name, pytest.approx(box, abs=1e-3))]


def test_mounting_only_the_output_makes_it_whole(source, output):
    export = Export(source, output, mount="/workspace/data/", mounts={"/workspace/data": output})
    export.assert_copied("--mount", 5)


def test_mounting_a_parent_of_both(source, output, tmp_path):
    export = Export(source, output, mount=f"{tmp_path}:/data", mounts={"/data": tmp_path})
    export.assert_in_place()
    assert export.config.data_sources[0].tfrecords_path == "/data/out/data-fold-*"


def test_mounting_each(source, output):
    mounts = {"/images": source, "/records": output}
    Export(source, output, mount=[f"{source}:/images", "/records"], mounts=mounts).assert_in_place()


def test_a_mount_covers_folders_and_not_prefixes(source, tmp_path):
    with pytest.raises(UsageError, match="no --mount covers"):
        labelmill.convert(source, tmp_path / "output", mount=f"{tmp_path}/out:/data")
    assert not (tmp_path / "output").exists()


def test_copies_come_and_go_with_the_need(source, output):
    Export(source, output).assert_in_place()
    Export(source, output, mount="/data", mounts={"/data": output}).assert_copied("--mount", 5)
    export = Export(source, output)
    assert {record["path"].parent for record in export.records} == {source / "JPEGImages"}
    assert list(output.glob("images/*")) == []


def test_a_rejected_image_forces_no_copy(tmp_path, output):
    source = make_voc(tmp_path / "in", {**numbered(5), "broken.png": [("cat", BOX)]})
    put(source / "JPEGImages/broken.png", b"not an image")
    export = Export(source, output, max_errors=1)
    export.assert_in_place()
    assert len(export.records) == 5


def test_a_record_without_objects_has_every_key_with_its_type(tmp_path, output):
    import tensorflow as tf

    source = make_voc(tmp_path / "in", {"empty.jpg": [], "full.jpg": [("cat", BOX)]})
    labelmill.convert(source, output, trainer="tao-detectnet", val_split=0)
    raw = tf.data.TFRecordDataset([str(path) for path in output.glob("data-fold-*")])
    first, second = (
        {key: feature.WhichOneof("kind") for key, feature in example.features.feature.items()}
        for example in map(tf.train.Example.FromString, raw.as_numpy_iterator())
    )
    assert first == second
    assert {key: kind for key, kind in first.items() if kind != "float_list"} == {
        "frame/id": "bytes_list",
        "frame/width": "int64_list",
        "frame/height": "int64_list",
        "target/object_class": "bytes_list",
        "target/occlusion": "int64_list",
    }
    assert len(first) == 18


def test_names_are_lower_cased_and_merged(tmp_path, output):
    images = numbered(5, ["Car", "CAR", "Van", "Traffic Light", "Émeu"])
    export = Export(make_voc(tmp_path / "in", images), output, map="Van=CaR")
    names = [objects[0][0] for _, objects in sorted(export.objects.items())]
    assert names == ["car", "car", "car", "traffic light", "émeu"]
    assert tao.class_mapping(export.config) == {
        "car": "car",
        "traffic light": "traffic_light",
        "émeu": "emeu",
    }
    assert export.summary.labels == {"car": 1, "traffic light": 2, "émeu": 3}


def test_difficult_objects_reach_yolo(source, output):
    label = source / "Annotations/0000.xml"
    label.write_text(label.read_text().replace("</name>", "</name><difficult>1</difficult>"))
    export = Export(source, output, "tao-yolo")
    assert [r["path"].stem for r in export.records if r["target/occlusion"] == [1]] == ["0000"]
    assert export.config.include_difficult_in_training


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(
    ("listed", "train", "val"),
    [
        ({"train": "012", "val": "3", "test": "4"}, "012", "3"),
        ({"train": "0123", "test": "4"}, "0123", "4"),
        ({"val": "012", "test": "34"}, "", "012"),
    ],
)
def test_splits_mean_the_same_to_tao(source, output, trainer, listed, train, val):
    for split, digits in listed.items():
        put(source / f"ImageSets/Main/{split}.txt", "".join(f"000{n}\n" for n in digits))
    export = Export(source, output, trainer, val_split=None if "val" in listed else 0)
    for records, digits in ((export.train, train), (export.val, val)):
        assert "".join(sorted(record["path"].stem[-1] for record in records)) == digits
    assert bool(findings(output, "split-missing")) == (len(listed) < 3)
    assert len(read_records(output, "*-fold-*")) == 5


@pytest.mark.parametrize("trainer", TRAINERS)
def test_without_val_every_image_trains(source, output, trainer):
    export = Export(source, output, trainer, val_split=0)
    assert (len(export.train), len(export.val)) == (5, 0)
    assert "There are no validation images" in export.summary.spec


def test_an_output_named_like_a_fold(source, tmp_path):
    # TAO looks for the fold's name in the whole path.
    export = Export(source, tmp_path / "fold-000-of-005")
    assert (len(export.train), len(export.val)) == (4, 1)


def test_a_box_under_a_pixel_is_reported(tmp_path, output):
    images = {**numbered(4), "thin.jpg": [("cat", (5, 5, 5.9, 30)), ("cat", (5, 5, 6, 6))]}
    export = Export(make_voc(tmp_path / "in", images), output)
    assert export.objects["thin"] == [("cat", (5, 5, 6, 6))]
    assert [finding["objects"] for finding in findings(output, "box-empty")] == [1]


@pytest.mark.parametrize("trainer", ["tao-detectnet", "tao-ssd"])
def test_ids_never_shift_unasked(source, output, trainer):
    def convert(**options):
        return labelmill.convert(source, output, trainer=trainer, **options).labels

    convert()
    make_voc(source, {"z.jpg": [("Zebra", BOX)]})
    assert convert() == {"cat": 1, "dog": 2, "zebra": 3}
    before = published(output)
    make_voc(source, {"a.jpg": [("ant", BOX)]})
    with pytest.raises(UsageError, match=r"'cat' from id 1 to 2.*--fresh") as caught:
        convert()
    assert caught.value.exit_status == 2
    assert published(output) == before
    assert convert(fresh=True) == {"ant": 1, "cat": 2, "dog": 3, "zebra": 4}


def test_faster_rcnn_refuses_background(source, output):
    with pytest.raises(UsageError, match="background"):
        labelmill.convert(source, output, trainer="tao-faster-rcnn", map="cat=Background")


@pytest.mark.parametrize("name", ["voc-raccoon", "tfrecord-raccoon", "coco-tiny2017", "kitti-avod"])
def test_real_sets(corpus, output, name):
    export = Export(corpus / name, output)
    assert len({record["path"] for record in export.records}) == expected(name)["images"]
