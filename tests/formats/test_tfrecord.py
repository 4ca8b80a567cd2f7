"""Records that TensorFlow wrote, as a source."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import labelmill
from labelmill.cli import main
from tests.formats.reading import BOX, CAT, read, zipped
from tests.support.corpus import expected
from tests.support.datasets import image_bytes, put
from tests.support.outputs import findings, manifest, read_records
from tests.support.records import (
    features,
    label_map,
    make_records,
    mask_png,
    serialize,
    write_records,
)

PETS = {"a.jpg": [("cat", BOX), ("dog", (10.5, 0, 64, 48))], "b.jpg": [], "c.jpg": CAT}
BOXES = [item for objects in PETS.values() for item in objects]
TEXT, LABEL = "image/object/class/text", "image/object/class/label"


def read_changed(folder, changes, layout="C", **options):
    write_records(folder / "data.record", [features(layout, "a.jpg", CAT) | changes])
    return read(folder, **options)


def convert(source, output, **options):
    return labelmill.convert(source, output, workers=1, **options)


@pytest.mark.parametrize("in_zip", [False, True])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("layout", "ABC")
def test_every_layout_however_it_is_packed(tmp_path, layout, compression, in_zip):
    source = make_records(tmp_path / "set", PETS, layout, "part", compression)
    result = read(zipped(source, "export/") if in_zip else source)
    assert (result.boxes, len(result.samples), result.codes) == (BOXES, 3, [])


@pytest.mark.parametrize(
    ("compression", "zip_method"),
    [("", None), ("GZIP", None), ("ZLIB", None), ("", zipfile.ZIP_STORED)],
)
def test_pixels_and_ids_reach_the_output(tmp_path, compression, zip_method):
    ids = {"cat": 7, "dog": 3}
    records = [
        features("C", name, objects, ids=ids) | {"image/source_id": [id]}
        for (name, objects), id in zip(PETS.items(), ["139", "c-5.jpg", "16777216"], strict=True)
    ]
    source = tmp_path / "set"
    write_records(source / "train.record", records, compression)
    convert(source if zip_method is None else zipped(source, "", zip_method), tmp_path / "out")
    written = {r["image/encoded"][0]: r for r in read_records(tmp_path / "out")}
    after = [written[record["image/encoded"][0]] for record in records]
    assert [r["image/source_id"] for r in after] == [[b"139"], [b"1"], [b"16777216"]]
    assert [r[LABEL] for r in after] == [[7, 3], [], [7]]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_large_compressed_files_joined_end_to_end(tmp_path, compression):
    for name in "ab":
        records = [features("C", f"{name}{n}.jpg", CAT, (500, 400)) for n in range(2)]
        write_records(tmp_path / name, records, compression)
    joined = put(
        tmp_path / "set/all", (tmp_path / "a").read_bytes() + (tmp_path / "b").read_bytes()
    )
    assert list(read(joined).names) == ["a0.jpg", "a1.jpg", "b0.jpg", "b1.jpg"]


@pytest.mark.parametrize("magic", [b"\x78\x9c", b"\x1f\x8b\x08"])
def test_a_length_that_looks_like_compression(tmp_path, magic):
    length, record = int.from_bytes(magic, "little"), features("C", "a.jpg", CAT)
    excess = len(serialize(record | {"pad": [bytes(length)]})) - length
    path = tmp_path / "data.record"
    write_records(path, [record | {"pad": [bytes(length - excess)]}])
    assert path.read_bytes().startswith(magic)
    assert read(path).boxes == CAT


@pytest.mark.parametrize(
    "splits",
    [
        {"train-00000-of-00002": "train", "train-00001-of-00002": "train", "val-0-of-1": "val"},
        {"coco_train.record-00000-of-00100": "train", "coco_val.record-00000-of-00050": "val"},
        {"train/x.tfrecord": "train", "valid/x.tfrecord": "val", "test/x.tfrecord": "test"},
        {"k-fold-000-of-002-shard-00000-of-00001": "val", "k-fold-001-of-002": "train"},
        {"k-fold-000-of-002": None},
        {"k-fold-000-of-003": None, "k-fold-001-of-003": None, "k-fold-002-of-003": None},
        {"train": "train", "eval": "val", "0001.bin": None, "trainval.tfrecords": None},
        {"TEST.TFRECORD": "test", "default.tfrec": None},
    ],
)
def test_shard_names_and_their_splits(tmp_path, splits):
    for n, name in enumerate(splits):
        write_records(tmp_path / name, [features("C", f"{n}.jpg", CAT)], index=True)
    put(tmp_path / "k-fold_warning.json", "{}")
    put(tmp_path / "LICENSE", "Words.")
    write_records(tmp_path / "events.out.tfevents.1.host", [b"an event"])
    result = read(tmp_path)
    assert result.splits == {f"{n}.jpg": split for n, split in enumerate(splits.values())}
    assert result.codes == []


@pytest.mark.parametrize(
    ("changes", "ids", "name", "codes"),
    [
        ({LABEL: None}, None, "cat", []),
        ({TEXT: None}, {"lynx": 1}, "lynx", []),
        ({TEXT: [""]}, {"lynx": 1}, "lynx", []),
        ({TEXT: None}, None, "1", ["class-unnamed"]),
        ({TEXT: None}, {"lynx": 2}, "1", ["class-unnamed"]),
        ({}, {"lynx": 1}, "cat", ["label-conflict"]),
    ],
)
def test_class_text_or_label(tmp_path, changes, ids, name, codes):
    if ids:
        put(tmp_path / "map.pbtxt", label_map(ids))
    result = read_changed(tmp_path, changes)
    assert (result.boxes, result.codes) == ([(name, BOX)], codes)


@pytest.mark.parametrize(
    "text",
    [
        'item {\n  name: "lynx",\n  id: 1,\n  display_name: "Lynx"\n}\nitem { id: 9 name: "x" }',
        "item { name: '/m/04g2r' id: 1 display_name: 'lynx' }",
        "\ufeff# classes\r\nitem {\r\n id: 1\r\n name: 'lynx'\r\n}\r\n",
        label_map({"lynx": 1}).encode("utf-16"),
    ],
)
def test_label_map_styles(tmp_path, text):
    put(tmp_path / "map.pbtxt", text)
    assert read_changed(tmp_path, {TEXT: None}).names == {"a.jpg": ["lynx"]}


def test_each_file_takes_the_nearest_label_map(tmp_path):
    for split, name in (("train", "lynx"), ("valid", "puma")):
        write_records(tmp_path / split / "x.tfrecord", [features("B", f"{split}.jpg", CAT)])
        put(tmp_path / split / "x.pbtxt", label_map({name: 1}))
    assert read(tmp_path).names == {"train.jpg": ["lynx"], "valid.jpg": ["puma"]}
    assert read(tmp_path / "valid/x.tfrecord").names == {"valid.jpg": ["puma"]}


def test_a_given_label_map_names_ids_and_a_broken_one_is_reported(tmp_path):
    put(tmp_path / "set/map.pbtxt", "item { id: 1 name: 'cat'")
    given = put(tmp_path / "names.txt", "lynx\n")
    result = read_changed(tmp_path / "set", {}, "B", label_map=str(given))
    assert (result.names, result.codes) == ({"a.jpg": ["lynx"]}, ["file-skipped"])


@pytest.mark.parametrize("declared", [["jpg"], ["jpeg"], [""], None])
def test_the_bytes_decide_the_format(tmp_path, declared):
    png = image_bytes(format="PNG")
    changes = {"image/encoded": [png], "image/format": declared, "image/filename": None}
    (sample,) = read_changed(tmp_path, changes).samples
    assert (sample.key[-4:], sample.image.size) == (".png", len(png))


@pytest.mark.parametrize(("width", "codes"), [(None, []), ([0], []), ([640], ["size-wrong"])])
def test_the_image_decides_the_size(tmp_path, width, codes):
    result = read_changed(tmp_path, {"image/width": width})
    assert (result.boxes, result.codes) == (CAT, codes)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("/home/someone/set/a.jpg", "a.jpg"),
        ("C:\\Users\\someone\\a.jpg", "a.jpg"),
        ("../../a.jpg", "a.jpg"),
        ("day/a.jpg", "day/a.jpg"),
    ],
)
def test_absolute_file_names_lose_their_folders(tmp_path, name, key):
    assert read_changed(tmp_path, {"image/filename": [name]}).names == {key: ["cat"]}


def test_layout_a_with_an_absolute_id_and_kitti_fields(tmp_path):
    put(tmp_path / "images/image_2/a.png", image_bytes(format="PNG"))
    changes = {
        "frame/id": ["/data/kitti/image_2/a"],
        "target/occlusion": [2],
        "target/truncation": [0.3],
        "target/world_bbox_h": [1.65],
    }
    result = read_changed(tmp_path / "records", changes, "A", images=str(tmp_path / "images"))
    (item,) = result.objects
    assert result.samples[0].key == "image_2/a.png"
    assert (item.occluded, item.truncated, item.kitti.height) == (2, 0.3, 1.65)


def test_flags_of_layout_c(tmp_path):
    flags = {"is_crowd": [1], "difficult": [1], "truncated": [1], "view": ["Left"], "area": [90.0]}
    (item,) = read_changed(tmp_path, {f"image/object/{k}": v for k, v in flags.items()}).objects
    found = (item.crowd, item.difficult, item.truncated, item.pose, item.area)
    assert found == (True, True, 1, "Left", 90)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"image/object/bbox/xmin": [0.1] * 3}, "record-invalid", "3 xmin, 1 ymin"),
        ({"image/object/bbox/xmax": None}, "record-invalid", "0 xmax"),
        ({TEXT: ["cat", "dog"]}, "record-invalid", "2 class text"),
        ({"image/object/bbox/xmax": [412.0]}, "record-invalid", "boxes are not normalised"),
        ({"image/object/bbox/xmax": [float("nan")]}, "record-invalid", "NaN"),
        ({"image/object/bbox/xmax": ["0.5"]}, "record-invalid", "holds text"),
        ({TEXT: None, LABEL: None}, "labels-missing", "no class labels"),
        ({"image/encoded": [""]}, "no-image-data", "records hold no image data"),
    ],
)
def test_a_bad_record_is_rejected_by_its_number(tmp_path, changes, code, words):
    good = features("C", "a.jpg", CAT)
    offsets = write_records(tmp_path / "x.record", [good, features("C", "b.jpg", CAT) | changes])
    result = read(tmp_path)
    assert (result.failed, list(result.names), result.codes) == (True, ["a.jpg"], [code])
    assert result.findings[0].where == f"x.record, record 2 at offset {offsets[1]}"
    assert words in result.message(code)


@pytest.mark.parametrize(
    ("payload", "words"), [(b"\xff\xff", "not a tf.train.Example"), ({"x": [1]}, "its keys are x")]
)
def test_records_of_something_else(tmp_path, payload, words):
    write_records(tmp_path / "x.record", [payload])
    assert words in read(tmp_path).message("record-invalid")


def patch():
    pixels = np.zeros((48, 64), np.uint8)
    pixels[6:30, 3:20] = pixels[30:38, 10:28] = 1
    return pixels


@pytest.mark.parametrize(
    "stored",
    [
        [mask_png(patch())],
        [mask_png(patch() * 255)],
        [mask_png(patch() * 255, "1")],
        [mask_png(patch(), "RGBA")],
        patch().ravel().astype(float).tolist(),
    ],
    ids=["ones", "255", "one-bit", "rgba", "floats"],
)
def test_anything_but_zero_is_inside_a_mask(tmp_path, stored):
    (item,) = read_changed(tmp_path, {"image/object/mask": stored}).objects
    assert item.mask.counts == coco_mask.encode(np.asfortranarray(patch()))["counts"]


@pytest.mark.parametrize(
    "stored", [[mask_png(patch())] * 2, [b"not a PNG"], [mask_png(patch()[:40])], [1.0, 0.0]]
)
def test_a_bad_mask_is_rejected_and_its_box_stays(tmp_path, stored):
    result = read_changed(tmp_path, {"image/object/mask": stored})
    assert (result.boxes, result.objects[0].mask, result.codes) == (CAT, None, ["mask-invalid"])


def test_masks_are_written_one_a_box_in_zeros_and_ones(tmp_path):
    masks = {"image/object/mask": [mask_png(patch() * 255), b""]}
    write_records(tmp_path / "set/train.record", [features("C", "a.jpg", CAT * 2) | masks])
    convert(tmp_path / "set", tmp_path / "out")
    (record,) = read_records(tmp_path / "out")
    drawn, filled = (np.asarray(Image.open(io.BytesIO(m))) for m in record["image/object/mask"])
    assert np.array_equal(drawn, patch())
    assert filled.sum() == 28 * 36


def test_raccoon_records_agree_with_their_voc_files(corpus):
    def by_name(source):
        samples = read(source).samples
        return {s.key.split("/")[-1]: [(o.name, o.box) for o in s.objects] for s in samples}

    voc = by_name(corpus / "voc-raccoon")
    for source in ("tfrecord-raccoon", "tfrecord-raccoon/data/test.record"):
        records = by_name(corpus / source)
        assert (len(records), sum(map(len, records.values()))) == (12, 13)
        assert records == {name: voc[name] for name in records}


def test_roboflow_keeps_its_splits_and_ids(corpus, tmp_path):
    source = corpus / "tfrecord-roboflow"
    convert(source, tmp_path)

    def contents(records):
        return sorted((r["image/encoded"], r[TEXT], r[LABEL]) for r in records)

    for ours, theirs in (("val", "valid"), ("test", "test")):
        written = read_records(tmp_path, f"{ours}-*")
        assert len(written) == expected("tfrecord-roboflow")["splits"][theirs]
        assert contents(written) == contents(read_records(source / theirs))
    assert manifest(tmp_path)["labels"]["bishop"] == 1


def test_cvat_needs_its_images(corpus, tmp_path, capsys):
    source, output = corpus / "tfrecord-cvat/tfrecord_format", tmp_path / "out"
    command = ["convert", str(source), "-o", str(output), "--workers", "1"]
    assert main(command) == 1
    printed = "".join(capsys.readouterr())
    assert "records hold no image data" in printed
    assert "--images" in printed
    assert len(findings(output, "no-image-data")) == 100
    assert not list(output.glob("*.tfrecord"))

    (tmp_path / "images").mkdir()
    for record in read_records(source):
        image = Image.new("RGB", (record["image/width"][0], record["image/height"][0]))
        image.save(tmp_path / "images" / record["image/filename"][0].decode(), "JPEG")
    assert main([*command, "--images", str(tmp_path / "images"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"]["written"]["images"] == 100
    names = [name.decode() for record in read_records(output) for name in record[TEXT]]
    assert {name: names.count(name) for name in names} == expected("tfrecord-cvat")["classes"]
