"""The benchmark's instruments: its data, its comparison of outputs and its memory gauge."""

import io
import json
import subprocess
import sys

import pytest
from PIL import Image

import labelmill
from benchmarks import dataset, incremental
from benchmarks.agreement import Disagreement, check_agreement, read_records
from benchmarks.measure import measure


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


@pytest.mark.parametrize("source_format", dataset.FORMATS)
def test_each_format_holds_the_same_objects(source_format, tmp_path):
    dataset.generate(tmp_path, 10, small=True)
    labelmill.convert(tmp_path / source_format, tmp_path / "out")
    records = read_records(tmp_path / "out").values()
    assert sorted(each.name.decode() for record in records for each in record.instances) == sorted(
        dataset.class_name(each["category_id"]) for each in annotations_in(tmp_path)
    )


def png(value, compress_level=6):
    encoded = io.BytesIO()
    Image.new("L", (4, 3), value).save(encoded, "PNG", compress_level=compress_level)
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
        ({"object/mask": None}, "mask pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_difference_is_named(changes, message, tmp_path):
    ours, theirs = write_record(tmp_path / "ours", {}), write_record(tmp_path / "theirs", changes)
    with pytest.raises(Disagreement, match=message):
        check_agreement(ours, theirs)


def test_empty_outputs_do_not_agree(tmp_path):
    with pytest.raises(Disagreement, match="neither"):
        check_agreement(tmp_path, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_memory_counts_child_processes_too(tmp_path):
    hold = "import subprocess, sys; held = b'x' * 100_000_000; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", hold] * 2 + ["sleep", "1"]
    assert 200e6 < measure(command, tmp_path / "log").peak_bytes < 300e6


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
    ("no_change", "met"),
    [((20, 0, 0), "yes"), ((21, 0, 0), "NO"), ((9, 1, 0), "NO"), ((9, 0, 1), "NO")],
)
def test_a_missed_target_is_shown(no_change, met):
    figures = [(100, 8, 0), no_change, (9, 1, 0), (41, 2, 0)]
    rows = incremental.rows([[incremental.Outcome(*each) for each in figures]])
    assert [row[-1] for row in rows] == ["", met, "yes", "NO"]
