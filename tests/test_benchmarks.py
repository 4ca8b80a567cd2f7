"""The benchmark's instruments: its data, its comparison of outputs and its memory gauge."""

import io
import itertools
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import labelmill
from benchmarks import __main__ as command
from benchmarks import (
    agreement,
    dataset,
    incremental,
    release,
    scale,
    scratch,
    serial_steps,
    startup,
    tiny,
)
from benchmarks.agreement import Disagreement, check_agreement, read_records
from benchmarks.measure import measure
from benchmarks.table import Row, Table, Target
from tests.support.command import labelmill_command
from tests.support.datasets import put

pytestmark = pytest.mark.bench


def annotations_in(folder):
    return json.loads((folder / dataset.COCO_ANNOTATIONS).read_text())["annotations"]


def test_a_larger_set_extends_a_smaller(tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    dataset.generate(small, 10)
    dataset.generate(large, 20)
    assert annotations_in(small) == [a for a in annotations_in(large) if a["image_id"] <= 10]
    for path in small.rglob("0*"):
        assert path.read_bytes() == (large / path.relative_to(small)).read_bytes()
    assert len({path.read_bytes() for path in (large / dataset.COCO_IMAGES).iterdir()}) == 20


@pytest.mark.parametrize(
    "draw",
    [
        lambda number: dataset.picture(number, (640, 480), small=False),
        lambda number: dataset.picture(number, (640, 480), small=True),
        tiny.picture,
    ],
    ids=["full", "small", "tiny"],
)
def test_no_two_pictures_look_alike(draw):
    pictures = (Image.open(io.BytesIO(draw(number)), formats=["JPEG"]) for number in range(20))
    thumbnails = [np.asarray(picture.convert("L").resize((8, 8)), int) for picture in pictures]
    for first, second in itertools.combinations(thumbnails, 2):
        assert np.abs(first - second).mean() > 10


@pytest.mark.parametrize(
    ("ours", "ours_on_few", "is_met"),
    [(12, 3, True), (12.1, 3, False), (10, 0.5, True), (10.1, 0.5, False)],
)
def test_only_start_up_may_be_lost_to_the_release(ours, ours_on_few, is_met):
    target = release.no_slower(ours, 10, ours_on_few=ours_on_few, theirs_on_few=1)
    assert target.is_met == is_met


def test_batches_in_other_processes_give_the_same_set(tmp_path, monkeypatch):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    objects = dataset.generate(whole, 10, small=True)
    monkeypatch.setattr(dataset, "BATCH_IMAGES", 6)
    assert dataset.generate(parts, 10, small=True) == objects == len(annotations_in(parts))
    for path in whole.rglob("*.*"):
        assert path.read_bytes() == (parts / path.relative_to(whole)).read_bytes()


def test_only_a_finished_set_is_reused(tmp_path):
    data = scratch.prepared(tmp_path, 3, small=True)
    (data.folder / "mark").touch()
    assert scratch.prepared(tmp_path, 3, small=True) == data
    assert (data.folder / "mark").exists()
    next(data.folder.glob("finished-*")).unlink()
    assert scratch.prepared(tmp_path, 3, small=True) == data
    assert not (data.folder / "mark").exists()


def whole_pixels(record):
    """With corners rounded up from hundredths of a pixel, as the generated VOC has them."""

    def rounded(box):
        edges = zip(box, record.size * 2, strict=True)
        return tuple(math.ceil(round(share * side, 2)) / side for share, side in edges)

    instances = (each._replace(box=rounded(each.box)) for each in record.instances)
    return record._replace(instances=sorted(instances))


def test_each_format_holds_the_same_objects(tmp_path):
    data = scratch.prepared(tmp_path, 10, small=True, formats=dataset.FORMATS)
    names = sorted(dataset.class_name(each["category_id"]) for each in annotations_in(data.folder))
    for name in dataset.FORMATS:
        labelmill.convert(data.folder / name, tmp_path / name)
        records = read_records(tmp_path / name).values()
        assert sorted(each.name.decode() for r in records for each in r.instances) == names
    check_agreement(tmp_path / "kitti", tmp_path / "voc", view=whole_pixels)
    with pytest.raises(Disagreement, match="box"):
        check_agreement(tmp_path / "kitti", tmp_path / "voc")
    scale.check_counts(tmp_path / "coco", data)
    with pytest.raises(SystemExit, match="10 of 11 images"):
        scale.check_counts(tmp_path / "coco", data._replace(images=11))
    with pytest.raises(SystemExit, match=f"0 of {len(names)} masks"):
        scale.check_counts(tmp_path / "voc", data)


def png(value, compress_level=6, at=(1, 1)):
    mask, encoded = Image.new("L", (4, 3)), io.BytesIO()
    mask.putpixel(at, value)
    mask.save(encoded, "PNG", compress_level=compress_level)
    return encoded.getvalue()


def write_record(folder, changes):
    import tensorflow as tf

    values = {
        "source_id": b"7",
        "encoded": b"pixels",
        "width": 4,
        "height": 3,
        "object/class/label": 1,
        "object/class/text": b"cat",
        "object/is_crowd": 0,
        "object/bbox/xmin": 0.0,
        "object/bbox/ymin": 0.0,
        "object/bbox/xmax": 0.5,
        "object/bbox/ymax": 0.5,
        "object/mask": png(1),
    }
    example = tf.train.Example()
    for key, value in (values | changes).items():
        if value is not None:
            kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(value)]
            getattr(example.features.feature[f"image/{key}"], kind).value.append(value)
    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "all.tfrecord")) as writer:
        writer.write(example.SerializeToString())
    return folder


def test_masks_agree_however_they_are_compressed(tmp_path):
    ours = write_record(tmp_path / "ours", {})
    theirs = write_record(tmp_path / "theirs", {"object/mask": png(1, compress_level=0)})
    assert check_agreement(ours, theirs) == "1 images, 1 objects, 1 masks"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source_id": b"8"}, "in one only"),
        ({"encoded": b"other"}, "image bytes"),
        ({"width": 5}, "image size"),
        ({"object/class/label": 2}, "class"),
        ({"object/is_crowd": 1}, "crowd flag"),
        ({"object/bbox/xmax": 0.501}, "box"),
        ({"object/mask": png(255)}, "mask pixels"),
        ({"object/mask": png(1, at=(2, 1))}, "mask pixels"),
        ({"object/mask": png(0)}, "mask pixels"),
        ({"object/is_crowd": None}, "crowd flag"),
        ({"object/mask": None}, "mask pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_difference_is_named(changes, message, tmp_path):
    ours, theirs = write_record(tmp_path / "ours", {}), write_record(tmp_path / "theirs", changes)
    with pytest.raises(Disagreement, match=message):
        check_agreement(ours, theirs)


@pytest.mark.parametrize(
    ("view", "allowed", "refused"),
    [
        (agreement.named_boxes, {"encoded": b"other"}, {"object/class/text": b"dog"}),
        (agreement.named_boxes, {"object/is_crowd": None}, {"object/bbox/xmax": 0.501}),
        (agreement.named_boxes_and_image, {"object/class/label": 2}, {"encoded": b"other"}),
    ],
)
def test_a_view_hides_only_what_one_side_cannot_hold(view, allowed, refused, tmp_path):
    ours = write_record(tmp_path / "ours", {})
    check_agreement(ours, write_record(tmp_path / "allowed", allowed), view=view)
    with pytest.raises(Disagreement):
        check_agreement(ours, write_record(tmp_path / "refused", refused), view=view)


@pytest.mark.parametrize(
    ("row", "image", "message"),
    [
        ("0 0.5 0.5 0.2 0.2", "other", "bytes"),
        ("1 0.5 0.5 0.2 0.2", "pixels", "ours only"),
        ("0 0.5 0.5 0.2 0.21", "pixels", "ours only"),
        ("0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.1 0.1", "pixels", "1 and 2 objects"),
    ],
)
def test_a_difference_between_yolo_folders_is_named(tmp_path, row, image, message):
    for name, files in (("ours", ("0 0.5 0.5 0.2 0.2", "pixels")), ("theirs", (row, image))):
        put(tmp_path / name / "data.yaml", "names: [cat, dog]")
        put(tmp_path / name / "manifest.json", '{"counts": {"left_out": {"objects": 2}}}')
        put(tmp_path / name / "labels/1.txt", files[0])
        put(tmp_path / name / "images/1.jpg", files[1])
    assert agreement.check_yolo_agreement(tmp_path / "ours", tmp_path / "ours").startswith(
        "1 images"
    )
    with pytest.raises(Disagreement, match=message):
        agreement.check_yolo_agreement(tmp_path / "ours", tmp_path / "theirs")


def test_empty_outputs_do_not_agree(tmp_path):
    with pytest.raises(Disagreement, match="neither"):
        check_agreement(tmp_path, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_memory_counts_child_processes_too(tmp_path):
    hold = "import subprocess, sys; held = b'x' * 100_000_000; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", hold] * 2 + ["sleep", "1"]
    assert 200e6 < measure(command, tmp_path / "log").peak_bytes < 300e6


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
@pytest.mark.parametrize(
    ("words", "steps"),
    [(["convert", "-o", "out"], serial_steps.CONVERT_STEPS), (["check"], serial_steps.CHECK_STEPS)],
    ids=["convert", "check"],
)
def test_every_serial_step_is_logged(words, steps, tmp_path):
    tiny.generate(tmp_path, 10)
    variables = os.environ | serial_steps.logging_to(tmp_path / "steps")
    result = labelmill_command(*words, "coco", "--workers=1", cwd=tmp_path, env=variables)
    assert result.returncode == 0, result.stderr
    assert serial_steps.costs_in(tmp_path / "steps").keys() >= steps, result.stderr


def test_a_failed_run_is_not_a_measurement(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        measure([sys.executable, "-c", "raise SystemExit(3)"], tmp_path / "log")


def test_the_watcher_counts_rewritten_shards_and_moved_images(tmp_path):
    source, out = incremental.Source(tmp_path, 10, small=True), tmp_path / "out"
    watcher, seen = incremental.Watcher(out), []
    for step in incremental.STEPS:
        step.change(source)
        labelmill.convert(tmp_path / "coco", out, masks="off")
        seen.append((*watcher.look(), len(watcher.places)))
    assert seen == [(10, 0, 10), (0, 0, 10), (1, 0, 10), (1, 0, 11)]
    (out / "val-00000-of-00002.tfrecord").rename(out / "train-extra.tfrecord")
    assert watcher.look() == (1, 1)


@pytest.mark.parametrize(
    ("no_change", "missed"),
    [
        ((10, 0, 0), []),
        ((11, 0, 0), ["no change: 10% + 0 s = 10.0 s"]),
        ((9, 1, 0), ["no change: 0 rewritten"]),
        ((9, 0, 1), ["no change: 0 moved"]),
    ],
)
def test_a_missed_target_is_named(no_change, missed):
    figures = [(100, 8, 0), no_change, (9, 1, 0), (41, 2, 0)]
    rows = incremental.rows([[incremental.Outcome(*each) for each in figures]])
    assert Table(rows, "").missed() == [*missed, "1% more images: 35% + 5 s = 40.0 s"]


@pytest.mark.skipif(sys.platform != "linux", reason="the command needs Linux")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 1),
        (["--repeat=1"], 1),
        (["quick"], 0),
        (["--images=40"], 0),
        (["--small-images"], 0),
        (["--workers=1"], 0),
    ],
)
def test_a_missed_target_fails_a_run_of_the_default_size(arguments, status, monkeypatch, capsys):
    def suite(is_met):
        return lambda options: Table([Row("tool", {"Time": "1 s"}, [Target("soon", is_met)])], "")

    monkeypatch.setattr(command, "SUITES", {"slow": suite(False), "quick": suite(True)})
    monkeypatch.setattr(command, "PEER_VARIABLES", {})
    assert command.main(arguments) == status
    printed = capsys.readouterr().out
    assert "| yes" in printed
    assert ("Missed targets:\n  slow, tool: soon\n" in printed) == (arguments != ["quick"])


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_imports_are_read_from_the_log(tmp_path):
    measure([sys.executable, "-X", "importtime", "-c", "import xml.dom"], tmp_path / "log")
    assert "xml" in startup.imported_packages(tmp_path / "log")
    (tmp_path / "log").write_text("usage: labelmill")
    with pytest.raises(SystemExit, match="no imports"):
        startup.imported_packages(tmp_path / "log")
