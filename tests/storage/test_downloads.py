"""Datasets as they are downloaded: in tars, in several archives, or in files that do not open."""

import json
import os
import shlex
import shutil
import subprocess
import tarfile
from itertools import permutations
from pathlib import Path

import pytest

import labelmill
from labelmill.storage import unpacking
from tests.storage.test_other_stores import SIGNATURE, Plain, Signed, serving
from tests.support.datasets import (
    coco_document,
    image_bytes,
    make_voc,
    numbered,
    put,
    put_image,
)
from tests.support.outputs import findings, published

IMAGES = numbered(6)
TRAIN, VAL = (dict(list(IMAGES.items())[part]) for part in (slice(4), slice(4, None)))


def pack(folder, format="gztar"):
    base = folder.parent / "packed" / folder.name
    return shutil.make_archive(str(base), format, folder.parent, folder.name)


def records(folder):
    shards = {name: data for name, data in published(folder).items() if ".tfrecord" in name}
    assert shards
    return shards


def failure(sources, output, **options):
    with pytest.raises(labelmill.DataError):
        labelmill.convert(sources, output, **options)
    return {finding["code"]: finding for finding in findings(output)}


@pytest.fixture
def voc(tmp_path):
    return make_voc(tmp_path / "VOCdevkit" / "VOC2007", IMAGES)


@pytest.fixture
def coco(tmp_path):
    for name, images in {"train2017": TRAIN, "val2017": VAL}.items():
        put(tmp_path / f"coco/annotations/instances_{name}.json", json.dumps(coco_document(images)))
        for file in images:
            put(tmp_path / "coco" / name / file, image_bytes(seed=int(file[:4])))
    return tmp_path / "coco"


@pytest.fixture
def zips(coco):
    return [pack(coco / name, "zip") for name in ("annotations", "train2017", "val2017")]


def test_a_folder_and_its_archives_give_the_same_records(voc, tmp_path):
    labelmill.convert(voc, tmp_path / "folder")
    for format in ("zip", "tar", "gztar"):
        labelmill.convert(pack(voc.parent, format), tmp_path / format)
        assert records(tmp_path / format) == records(tmp_path / "folder")
        assert not list((tmp_path / format).rglob("*.tar"))


def test_a_tar_on_a_web_server(voc, tmp_path):
    labelmill.convert(voc, tmp_path / "folder")
    shutil.copy(pack(voc), tmp_path / "download")
    pack(voc, "tar")
    for handler, path in (
        (Plain, "VOCdevkit/packed/VOC2007.tar"),
        (Signed, f"download?{SIGNATURE}"),
    ):
        with serving(tmp_path, handler) as url:
            labelmill.convert(f"{url}/{path}", output := tmp_path / handler.__name__)
        assert records(output) == records(tmp_path / "folder")


def test_new_pixels_of_the_same_size_and_time_are_noticed(voc, tmp_path):
    for seed in (1, 2):
        file = put(voc / "JPEGImages/0001.jpg", image_bytes(seed=seed).ljust(5000, b"\0"))
        os.utime(file, (0, 0))
        labelmill.convert(pack(voc), tmp_path / "out")
    assert image_bytes(seed=2) in b"".join(records(tmp_path / "out").values())


def test_a_failed_run_names_the_member_and_leaves_no_copy(voc, tmp_path):
    put(voc / "Annotations/0002.xml", "<annotation><object>")
    found = failure(pack(voc), tmp_path / "out", max_errors=0)
    assert found["file-invalid"]["where"] == "VOC2007/Annotations/0002.xml"
    assert not list((tmp_path / "out").rglob("*.tar"))


def test_a_cut_tar_of_images_is_named(voc, tmp_path):
    os.truncate(images := pack(voc / "JPEGImages", "tar"), 3000)
    found = failure(voc / "Annotations", tmp_path / "out", images=images)
    assert found["source-invalid"]["message"].startswith("JPEGImages.tar is cut short")


def test_samples_give_their_pixels_from_one_unpacking(voc, monkeypatch):
    passes, index_tar = [], unpacking.index_tar
    monkeypatch.setattr(unpacking, "index_tar", lambda *a: passes.append(a) or index_tar(*a))
    samples = list(labelmill.read(pack(voc)))
    assert [sample.pixels().shape for sample in samples] == [(48, 64, 3)] * 6
    assert len(passes) == 1


def test_sources_of_images_serve_the_labels(coco, zips, tmp_path):
    labelmill.convert(coco, tmp_path / "whole")
    with tarfile.open(flat := tmp_path / "val2017.tgz", "w:gz") as archive:
        archive.add(coco / "val2017", ".")
    put(coco / "train2017/README.txt", "Photographs from Flickr")
    mixed, folders = [flat, zips[0], coco / "train2017"], sorted(coco.glob("[atv]*"))
    for number, sources in enumerate([zips, mixed, folders]):
        labelmill.convert(sources, output := tmp_path / str(number))
        assert records(output) == records(tmp_path / "whole")
        assert not findings(output, "image-unseen")


def test_the_order_of_the_sources_makes_no_difference(zips):
    expected = [(f"train2017/{name}", "train") for name in TRAIN]
    expected += [(f"val2017/{name}", "val") for name in VAL]
    for sources in permutations(zips):
        assert sorted((each.key, each.split) for each in labelmill.read(sources)) == expected


def test_archives_with_the_same_file_names_keep_their_own_images(tmp_path):
    sources = []
    for seed, split in enumerate(("train", "val")):
        put(tmp_path / split / "images/a.jpg", image_bytes(seed=seed))
        sources.append(shutil.make_archive(str(tmp_path / split), "zip", tmp_path / split))
        document = coco_document({"a.jpg": [("cat", (2, 2, 30, 30))]})
        put(tmp_path / "labels" / f"{split}.json", json.dumps(document))
    samples = labelmill.read([pack(tmp_path / "labels"), *sources])
    assert {s.split: s.key for s in samples} == {s: f"{s}/images/a.jpg" for s in ("train", "val")}


def test_images_that_serve_nobody(coco, zips, tmp_path):
    put_image(coco / "test2017/x.jpg")
    found = failure([*zips, pack(coco / "test2017")], tmp_path / "out")
    assert found["no-annotations"]["where"] == "test2017.tar.gz"

    put_image(coco / "val2017/extra.jpg")
    summary = labelmill.convert([*zips[:2], pack(coco / "val2017")], tmp_path / "out")
    (unseen,) = findings(tmp_path / "out", "image-unseen")
    assert unseen["where"] == "val2017.tar.gz: val2017/" and "extra.jpg" in unseen["message"]
    assert summary.counts.written.images == len(IMAGES)


def test_parts_serve_yolo_labels_and_a_stranger_is_no_background(tmp_path):
    parts = []
    for name, images in {"one": TRAIN, "two": VAL, "stranger": ["x.jpg"]}.items():
        for image in images:
            put_image(tmp_path / name / "images" / image)
        parts.append(shutil.make_archive(str(tmp_path / name), "zip", tmp_path / name))
    for image in IMAGES:
        put(tmp_path / "yolo/labels" / image.replace("jpg", "txt"), "0 0.5 0.5 0.25 0.25\n")
    put(tmp_path / "yolo/classes.txt", "cat\n")
    samples = labelmill.read([tmp_path / "yolo", *parts[:2]])
    assert [len(sample.objects) for sample in samples] == [1] * len(IMAGES)
    found = failure([tmp_path / "yolo", *parts], tmp_path / "out")
    assert found["no-annotations"]["where"] == "stranger.zip"


def test_a_labelled_source_lends_no_images(coco, zips, tmp_path):
    make_voc(tmp_path / "other", VAL)
    found = failure([*zips[:2], tmp_path / "other"], tmp_path / "out")
    assert "instances_val2017.json" in found["image-missing"]["where"]
    assert "--annotations" in found["image-missing"]["hint"]
    chosen = ["annotations/instances_train2017.json"]
    summary = labelmill.convert(zips[:2], tmp_path / "out", annotations=chosen)
    assert summary.counts.written.images == len(TRAIN)


def test_a_folder_of_archives_names_them_as_sources(coco, zips, tmp_path):
    folder = (coco / "packed").rename(tmp_path / "it's; here")
    message = failure(folder, tmp_path / "out")["no-annotations"]["message"]
    sources = shlex.split(message.partition("; give ")[2])
    assert labelmill.convert(sources, tmp_path / "out").counts.written.images == len(IMAGES)
    message = failure(pack(folder, "zip"), tmp_path / "out")["no-annotations"]["message"]
    assert "cannot be read inside an archive; unpack it with: unzip " in message


def test_the_command_for_a_split_archive_joins_it(voc, tmp_path):
    data, folder = Path(pack(voc)).read_bytes(), tmp_path / "it's $(here)"
    for name, part in {"aa": data[:900], "ab": data[900:], "md5": b"x"}.items():
        put(folder / f"voc.tgz.{name}", part)
    message = failure(folder, tmp_path / "out")["no-annotations"]["message"]
    subprocess.run(message.partition(" with: ")[2], shell=True, check=True)
    assert (folder / "voc-joined.tgz").read_bytes() == data


def test_an_export_is_read_from_its_archives(voc, tmp_path):
    labelmill.convert(voc, tmp_path / "out")
    for format in ("zip", "gztar"):
        assert len(list(labelmill.read(pack(tmp_path / "out", format)))) == len(IMAGES)


@pytest.mark.parametrize(
    ("name", "kind", "program"),
    [
        ("a $(b).MP4", "a video", "ffmpeg"),
        ("a b.rar", "a RAR archive", "unar"),
        ("a.7z", "a 7-Zip archive", "7z"),
        ("a.json.gz", "a compressed file", "gunzip"),
        ("a.tar.zst", "Zstandard", "zstd"),
    ],
)
def test_a_file_that_is_not_read_is_named_with_its_cure(tmp_path, name, kind, program):
    file = put(tmp_path / "in" / name, b"\0" * 100)
    with pytest.raises(labelmill.DataError) as caught:
        list(labelmill.read(file))
    message = caught.value.summary.findings[0].examples[0].message
    words = shlex.split(message.partition(" with: ")[2])
    assert kind in message and program in words and str(file) in words
