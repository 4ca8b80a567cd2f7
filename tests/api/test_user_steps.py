"""A user's step sees pixels, and may return several samples."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import labelmill
from labelmill import Box, Object, Sample, UsageError
from labelmill.beam import MapSamples, ReadDataset, WriteDataset
from tests.support.datasets import image_bytes, make_kitti, make_voc, numbered, put, put_image
from tests.support.eager import run_eagerly
from tests.support.outputs import findings, manifest, read_records

OUT = Path("out")


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(source, *steps, reading=None, **writing):
    def build(pipeline):
        dataset = pipeline | ReadDataset(source, scratch="scratch", **reading or {})
        for step in steps:
            dataset |= MapSamples(step)
        dataset | WriteDataset(OUT, **writing)

    run_eagerly(build)
    return read_records(OUT)


def make_yolo(count=4):
    put("yolo/classes.txt", "cat\n")
    for n in range(count):
        put_image(f"yolo/images/{n}.jpg")
        put(f"yolo/labels/{n}.txt", "0 0.5 0.5 0.5 0.5\n0 0.25 0.25 0.125 0.125\n")
    return "yolo"


def counts():
    tallies = (manifest(OUT)["counts"][name] for name in ("read", "written", "left_out"))
    return [(tally["images"], tally["objects"]) for tally in tallies]


def test_a_size_filter_works_on_yolo():
    def without_small(sample):
        assert (sample.image.width, sample.image.height, sample.is_relative) == (64, 48, False)
        assert sample.objects[0].box == Box(16, 12, 48, 36)
        assert (sample.pixels().shape, sample.masks().shape) == ((48, 64, 3), (2, 48, 64))
        return sample.replace(objects=[o for o in sample.objects if o.box.width > 10])

    records = run(make_yolo(), without_small)
    assert [record["image/object/bbox/xmin"] for record in records] == [[0.25]] * 4
    assert counts() == [(4, 8), (4, 4), (0, 4)]


def turned_yolo():
    exif = Image.Exif()
    exif[0x0112] = 6
    make_yolo()
    put("yolo/images/0.jpg", image_bytes(exif=exif))
    return "yolo"


def wrong_size():
    source = make_voc(Path("voc"), numbered(4))
    put_image(source / "JPEGImages/0000.jpg", (128, 96))
    return source


def fractions():
    boxes = [(0.25, 0.25, 0.5, 0.75)] * 3 + [(0, 0, 1, 1)]
    return make_kitti(Path("kitti"), {f"{n}.jpg": [("Car", box)] for n, box in enumerate(boxes)})


def damaged():
    make_yolo()
    put("yolo/images/0.jpg", "no image")
    return "yolo"


@pytest.mark.parametrize(
    ("make", "options", "on_reader"),
    [
        (turned_yolo, {}, True),
        (turned_yolo, {"exif": "stored"}, True),
        (turned_yolo, {"exif": "stored"}, False),
        (wrong_size, {}, True),
        (wrong_size, {"declared_size": "scale"}, True),
        (wrong_size, {"declared_size": "scale"}, False),
        (fractions, {}, True),
        (damaged, {"max_errors": 1}, True),
    ],
)
def test_a_step_that_changes_nothing_loses_no_finding(make, options, on_reader):
    def same(sample):
        assert sample.pixels().shape[:2] == (sample.image.height, sample.image.width)
        assert all(item.box.xmax > 2 for item in sample.objects)
        return sample

    labelmill.convert(source := make(), "direct", **options)
    records = run(source, same, reading=options) if on_reader else run(source, same, **options)
    assert records == read_records("direct")
    ours, plain = ([f["code"] for f in findings(Path(folder))] for folder in (OUT, "direct"))
    assert ours == plain != []


def test_images_that_were_all_resized_still_stop_the_run():
    source = make_voc(Path("voc"), {f"{n}.jpg": [("cat", (9, 9, 60, 44))] for n in range(4)})
    for path in source.glob("JPEGImages/*"):
        put_image(path, (32, 24))
    with pytest.raises(labelmill.LabelmillError, match="fit only their declared size"):
        run(source, lambda sample: sample)


def test_variants_and_new_files_are_all_written_in_their_picture_s_split():
    def vary(sample):
        yield sample
        yield sample.replace(objects=sample.objects[:1])
        # Neither its name nor its pixels show where it came from.
        other = put_image(f"made/{Path(sample.key).stem}-other.jpg")
        yield Sample.from_file(other, [Object("dog", Box(1, 1, np.float32(9), 9))])

    def measure(sample):
        assert (sample.image.width, sample.image.height) == (64, 48)
        return sample

    # The pattern puts each original into a group that its new file is not in.
    run(make_yolo(10), vary, measure, group_by=r"images/(\d)")
    pictures = [
        sorted(Path(r["image/filename"][0].decode()).name[0] for r in read_records(OUT, pattern))
        for pattern in ("train-*", "val-*")
    ]
    assert [(len(each), len(set(each))) for each in pictures] == [(24, 8), (6, 2)]
    assert counts() == [(30, 40), (30, 40), (0, 0)]


def test_two_steps_that_copy_give_four_records():
    records = run(make_yolo(2), lambda s: [s, s], lambda s: (s, s))
    assert len({record["image/filename"][0] for record in records}) == 8


def test_copies_do_not_hide_what_a_step_drops():
    run(make_yolo(), lambda s: [] if s.key.endswith("0.jpg") else [s, s])
    assert counts() == [(7, 14), (6, 12), (1, 2)]
    assert len(findings(OUT, "step-dropped")) == 1


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda s: True, "images/0.jpg is of type bool"),
        (lambda s: [s.replace(split="train"), s.replace(split="val")], "different splits"),
        (lambda s: Sample.from_file("gone.jpg"), "gone.jpg, and there is no such file"),
        (
            lambda s: s.replace(objects=[s.objects[0].replace(mask=np.ones((9, 9)))]),
            r"shape \(9, 9\), where \(48, 64\)",
        ),
    ],
)
def test_a_step_s_wrong_result_is_named(step, words):
    with pytest.raises(UsageError, match=words):
        run(make_yolo(1), step)
