"""Records written by TensorFlow, with one fault a file."""

import gzip
import io
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.support.checking import by_file, errors, found
from tests.support.datasets import image_bytes, put
from tests.support.records import features, make_records, mask_png, serialize, write_records

CAT, DOG = ("cat", (8, 8, 32, 32)), ("dog", (36, 10, 60, 40))
MASKS, LABELS = "image/object/mask", "image/object/class/label"
INSIDE = np.zeros((48, 64), np.uint8)
INSIDE[8:32, 8:32] = 1


def record(name="a", changes=None, layout="C", objects=(CAT,)):
    extra = {"image/source_id": ["1"], MASKS: [mask_png(INSIDE)]} if layout == "C" else {}
    return features(layout, f"{name}.jpg", objects) | extra | (changes or {})


def write_each(folder, files, **options):
    for name, each in files.items():
        write_records(folder / f"{name}.tfrecord", [each], **options)
    return folder


def png(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()


def palette(colour):
    image = Image.fromarray(INSIDE)
    image.putpalette([0, 0, 0, *colour])
    return png(image)


def test_damaged_files_are_named_with_their_offsets(tmp_path):
    chance, wanted = random.Random(0), {}
    offsets = write_records(tmp_path / "sound.tfrecord", [record(n) for n in "abc"])
    sound = (tmp_path / "sound.tfrecord").read_bytes()
    edges = [offset + step for offset in offsets for step in (1, 7, 8, 11, 12)] + [len(sound) - 1]
    for n, place in enumerate(edges + chance.sample(range(1, len(sound)), 25)):
        flipped = bytearray(sound)
        flipped[place] ^= 1 << chance.randrange(8)
        damaged = {"flipped": flipped} | ({} if place in offsets else {"torn": sound[:place]})
        for kind, data in damaged.items():
            put(tmp_path / f"{kind}{n}.tfrecord", bytes(data))
            wanted[f"{kind}{n}.tfrecord"] = max(offset for offset in offsets if offset <= place)
    foreign = {
        "empty": b"",
        "photo": image_bytes(),
        "page": b"<html>Not found</html>",
        "noise": chance.randbytes(999),
        "zeros": bytes(4096),
        "packed": gzip.compress(b"not records at all"),
    }
    for name, data in foreign.items():
        put(tmp_path / f"{name}.tfrecord", data)
        wanted[f"{name}.tfrecord"] = 0
    result = labelmill.check(tmp_path)
    damage = [f for f in found(result, "corrupt-record") if f.severity == "error"]
    places = (re.fullmatch(r"(.*?), .*offset (\d+)", f.where).groups() for f in damage)
    assert {name: int(offset) for name, offset in places} == wanted
    assert result.ruled_out == []
    assert "whatever could not be read" in result.not_checked[0]


@pytest.mark.parametrize("data", [b"", b"some text, and no records"])
def test_a_lone_file_that_holds_no_records_is_an_error(tmp_path, data):
    result = labelmill.check(put(tmp_path / "train.tfrecord", data))
    [(code, where, _)] = errors(result)
    assert code == "corrupt-record"
    assert re.fullmatch(r"train.tfrecord, .*offset 0", where)


def test_mangled_payloads_under_sound_checksums_raise_nothing(tmp_path):
    chance, tiny = random.Random(1), [image_bytes((16, 16))]
    for layout, key in zip("ABC", ("unused", "frame/encoded", "image/encoded"), strict=True):
        sound = record(changes={key: tiny}, layout=layout)
        payloads = [b"", b"\xff" * 9, serialize({"text": ["no detection record"]})]
        for _ in range(60):
            payload = bytearray(serialize(sound))
            for _ in range(chance.randint(1, 4)):
                payload[chance.randrange(len(payload))] = chance.randrange(256)
            payloads.append(bytes(payload))
        odd = (None, [], [b"\xff"], [-1], [2**62], [float("nan")], [1e30], [0.5, 0.5], [1, 2])
        payloads += [sound | {key: values} for key in sound for values in odd]
        write_records(tmp_path / f"{layout}.tfrecord", payloads)
    result = labelmill.check(tmp_path)
    assert "A.tfrecord, record 1 at offset 0" in {f.where for f in found(result, "record-invalid")}


def test_empty_shards_are_errors_unless_the_images_ran_out(tmp_path):
    for split, counts in {"train": (2, 0), "val": (1, 0), "test": (0, 1)}.items():
        for n, count in enumerate(counts):
            write_records(tmp_path / f"{split}-{n}.tfrecord", [record(split)] * count)
    assert by_file(labelmill.check(tmp_path), "corrupt-record") == {
        ("train-1", "corrupt-record"): "error",
        ("val-1", "corrupt-record"): "warning",
        ("test-0", "corrupt-record"): "error",
    }


def test_mask_values_are_those_that_tensorflow_decodes(tmp_path):
    import tensorflow as tf

    kinds = {
        "ones": mask_png(INSIDE),
        "twos": mask_png(INSIDE * 2),
        "white": mask_png(INSIDE * 255),
        "one-bit": mask_png(INSIDE * 255, "1"),
        "rgb-ones": mask_png(INSIDE, "RGB"),
        "rgb-white": mask_png(INSIDE * 255, "RGB"),
        "rgba-ones": mask_png(INSIDE, "RGBA"),
        "alpha-ones": mask_png(INSIDE, "LA"),
        "red-ones": png(Image.fromarray(np.dstack([INSIDE, INSIDE * 0, INSIDE * 0]))),
        "palette-ones": palette((1, 1, 1)),
        "palette-red": palette((128, 0, 0)),
        "palette-black": palette((0, 0, 0)),
        "deep-ones": png(Image.fromarray(INSIDE.astype("<u2"))),
        "deep-scaled": png(Image.fromarray(INSIDE.astype("<u2") * 257)),
        "deep-white": png(Image.fromarray(INSIDE.astype("<u2") * 65535)),
    }
    write_each(tmp_path, {name: record(name, {MASKS: [data]}) for name, data in kinds.items()})
    truth = {name: tf.io.decode_png(data, channels=1).numpy().max() for name, data in kinds.items()}

    def reported(**options):
        findings = found(labelmill.check(tmp_path, **options), "mask-values")
        assert {finding.severity for finding in findings} == {"error"}
        return {f.where.split(".")[0]: int(re.findall(r"\d+", f.message)[1]) for f in findings}

    assert reported(trainer="tao-mask-rcnn") == {k: v for k, v in truth.items() if v != 1}
    # The Object Detection API takes anything above 0 for 1.
    assert reported(trainer="tf-od") == {k: v for k, v in truth.items() if v == 0}


@pytest.fixture
def faulty(tmp_path):
    bad_checksum = bytearray(mask_png(INSIDE))
    bad_checksum[-13] ^= 1
    files = {
        "sound": {},
        "bitmap": {"image/encoded": [image_bytes(format="BMP")]},
        "tiff": {"image/encoded": [image_bytes(format="TIFF")]},
        "cut-image": {"image/encoded": [image_bytes()[:900]]},
        "no-pixels": {"image/encoded": None},
        "no-size": {"image/width": None},
        "wrong-size": {"image/width": [60]},
        "no-ids": {LABELS: None},
        "no-labels": {LABELS: None, "image/object/class/text": None},
        "float-ids": {LABELS: [1.0]},
        "uneven": {"image/object/is_crowd": [0, 0]},
        "pixels": {"image/object/bbox/xmax": [32.0]},
        "swapped": {"image/object/bbox/xmin": [0.5], "image/object/bbox/xmax": [0.125]},
        "empty-mask": {MASKS: [b""]},
        "blank-mask": {MASKS: [mask_png(INSIDE * 0)]},
        "more-masks": {MASKS: [mask_png(INSIDE)] * 2},
        "small-mask": {MASKS: [mask_png(INSIDE[:40])]},
        "text-mask": {MASKS: [b"no PNG"]},
        "unsound-mask": {MASKS: [bytes(bad_checksum)]},
        "float-mask": {MASKS: INSIDE.astype(float).ravel().tolist()},
        "stray-mask": {MASKS: [mask_png(np.roll(INSIDE, 30, axis=1))]},
    }
    records = {name: record(name, changes) for name, changes in files.items()}
    return write_each(tmp_path, records | {"few-masks": record("few", objects=(CAT, DOG))})


def test_each_fault_of_layout_c_gets_its_code(faulty):
    result = labelmill.check(faulty, trainer="tao-mask-rcnn")
    graded = by_file(result, *(group.code for group in result.groups))
    wanted = {
        ("bitmap", "image-transcoded"): "warning",
        ("tiff", "tensorflow-rejects"): "error",
        ("cut-image", "tensorflow-rejects"): "error",
        ("no-pixels", "no-image-data"): "error",
        ("no-size", "record-keys"): "error",
        ("wrong-size", "size-wrong"): "error",
        ("no-ids", "labels-missing"): "error",
        ("no-labels", "labels-missing"): "error",
        ("float-ids", "tensorflow-rejects"): "error",
        ("uneven", "record-invalid"): "error",
        ("pixels", "record-invalid"): "error",
        ("swapped", "box-swapped"): "error",
        ("empty-mask", "masks-missing"): "error",
        ("few-masks", "masks-missing"): "error",
        ("blank-mask", "masks-missing"): "warning",
        ("more-masks", "mask-invalid"): "error",
        ("text-mask", "mask-invalid"): "error",
        ("small-mask", "mask-invalid"): "error",
        ("unsound-mask", "tensorflow-rejects"): "error",
        ("float-mask", "record-keys"): "error",
        ("stray-mask", "mask-box-mismatch"): "warning",
    }
    assert {key: graded.get(key) for key in wanted} == wanted
    assert {name for name, _ in graded} == {name for name, _ in wanted}
    assert ("bitmap", "tensorflow-rejects") not in graded


def test_the_object_detection_api_forgives_more(faulty):
    failing = {
        where.split(".")[0] for _, where, _ in errors(labelmill.check(faulty, trainer="tf-od"))
    }
    assert failing.isdisjoint({"sound", "no-ids", "no-size", "wrong-size", "float-mask"})
    assert "no-labels" in failing


@pytest.mark.slow
def test_two_workers_give_the_result_of_one(faulty):
    # Quick, or each worker would spend seconds on importing TensorFlow.
    one, two = (labelmill.check(faulty, quick=True, workers=count) for count in (1, 2))
    assert one == two
    assert len(one.groups) > 5


def test_without_tensorflow_it_still_decodes_and_says_what_is_left(faulty):
    program = (
        "import sys; sys.modules['tensorflow'] = None\n"
        "from labelmill.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    run = subprocess.run(
        [sys.executable, "-c", program, "check", faulty], capture_output=True, text=True
    )
    assert run.returncode == 1
    assert re.search(r"\[record-invalid\]\n.*cut-image", run.stdout), run.stderr
    assert re.search(r"\[mask-invalid\]\n(.*\n)*.*text-mask", run.stdout)
    assert "decoding by TensorFlow (install" in run.stdout
    assert "tensorflow-rejects" not in run.stdout


def test_blank_masks_throughout_are_an_error(tmp_path):
    write_each(tmp_path, {"train": record(changes={MASKS: [mask_png(INSIDE * 0)]})})
    result = labelmill.check(tmp_path)
    assert [code for code, _, _ in errors(result)] == ["masks-missing"]
    assert not [fault for fault in result.ruled_out if "mask" in fault]


def test_quick_rules_out_nothing_that_needs_pixels(tmp_path):
    write_each(tmp_path, {"train": record(changes={MASKS: [mask_png(INSIDE * 255)]})})
    quick, full = (labelmill.check(tmp_path, quick=quick) for quick in (True, False))
    assert (quick.ok, full.ok) == (True, False)
    assert not [fault for fault in quick.ruled_out if re.search("mask|Tensor|damaged im", fault)]
    assert "--quick" in quick.not_checked[0]
    assert "as far as it was checked" in quick.conclusion()
    assert "records that TensorFlow cannot decode" in full.ruled_out
    assert "mask values other than 0 and 1" not in full.ruled_out


def test_compressed_records_are_read_and_refused(tmp_path):
    for compression in ("GZIP", "ZLIB"):
        write_each(tmp_path, {compression: record(compression)}, compression=compression)
    result = labelmill.check(tmp_path, trainer="model-garden")
    assert [error[:2] for error in errors(result)] == [
        ("records-compressed", "GZIP.tfrecord"),
        ("records-compressed", "ZLIB.tfrecord"),
    ]
    assert result.splits["default"].masks == 2


def test_layout_a_needs_typed_keys_and_pixels(tmp_path):
    corners = {
        f"target/coordinates_{c}": [v]
        for c, v in zip(("x1", "y1", "x2", "y2"), (0.1, 0.1, 0.9, 0.9), strict=True)
    }
    files = {
        "sound": record(layout="A"),
        "untyped": record(layout="A", objects=()),
        "no-occlusion": record(layout="A", changes={"target/occlusion": None}),
        "normalised": record(layout="A", changes=corners),
    }
    result = labelmill.check(write_each(tmp_path, files), trainer="tao-yolo")
    assert [(code, where.split(".")[0]) for code, where, _ in errors(result)] == [
        ("record-invalid", "normalised"),
        ("record-keys", "no-occlusion"),
        ("record-keys", "untyped"),
    ]
    assert not [fault for fault in result.ruled_out if "images" in fault]


def test_layout_b_needs_float_ids_tight_boxes_and_an_index(tmp_path):
    make_records(tmp_path, {"a.jpg": [CAT], "b.jpg": [DOG]}, "B", "sound.tfrecord")
    changes = {
        "whole-ids": {"target/object_class_id": [1]},
        "names": {"target/object_class_id": None, "target/object_class": ["cat"]},
        "overshoot": {"target/coordinates_x2": [1.01]},
        "stale": {},
        "unindexed": {},
    }
    write_each(tmp_path, {n: record(n, c, "B") for n, c in changes.items()}, index=True)
    put(tmp_path / "idx-stale.tfrecord", "0 99\n")
    (tmp_path / "idx-unindexed.tfrecord").unlink()
    result = labelmill.check(tmp_path, trainer="tao-ssd")
    assert {
        (code, re.search(r"([\w-]+)\.tfrecord", where)[1]) for code, where, _ in errors(result)
    } == {
        ("record-keys", "whole-ids"),
        ("record-keys", "names"),
        ("box-clipped", "overshoot"),
        ("record-index", "stale"),
        ("record-index", "unindexed"),
    }
