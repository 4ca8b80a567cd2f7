"""A few losses are warnings. Many stop the run, with a command that then works."""

import json
import shlex
from typing import get_args

import numpy as np
import pytest
import yaml
from PIL import Image

import labelmill
from labelmill.cli import main
from labelmill.model import codes
from labelmill.model.findings import FINDING_TYPES, Effect
from labelmill.model.options import make_settings
from labelmill.rules.ceilings import CEILINGS
from labelmill.rules.hints import without_given
from tests.support.datasets import (
    cut_from_the_middle,
    make_coco,
    make_kitti,
    make_voc,
    numbered,
    put,
    put_image,
)
from tests.support.outputs import findings, pixel_objects, published, read_records

pytestmark = pytest.mark.slow

COUNT = 20
POINTS = ["nose", "tail"]


def spoiled(change, cases, count=COUNT, masks=True):
    """A maker of a COCO set in which `change` is applied to the first annotations."""

    def edit(document):
        for category in document["categories"]:
            category["keypoints"] = POINTS
        for annotation in document["annotations"][:cases]:
            annotation.update(change)

    return lambda root: make_coco(root, numbered(count), masks=masks, edit=edit)


def enlarged(root, cases=7):
    make_voc(root, numbered(COUNT))
    for path in sorted(root.rglob("*.jpg"))[:cases]:
        put_image(path, (128, 96))
    return root


def flat(root):
    make_voc(root, {f"{n}.png": objects for n, objects in enumerate(numbered(COUNT).values())})
    for n in range(8):
        levels = np.random.default_rng(n).integers(0, 255, (48, 64), np.uint16)
        Image.fromarray(levels).save(root / f"JPEGImages/{n}.png")
    return root


def damaged(root):
    make_voc(root, numbered(COUNT), (256, 192))
    for path in sorted(root.rglob("*.jpg"))[:5]:
        cut_from_the_middle(path, 2000)
    return root


NO_MASK, POSED = {"segmentation": []}, {"keypoints": [12, 10, 2, 20, 30, 2]}
ASTRAY = {"keypoints": [120, 100, 2, 200, 300, 2]}
YOLO = "--to yolo"
# Each has a maker, the flags given, the evidence, the flags printed, and the objects then written.
STOPS = {
    "invented masks": (spoiled(NO_MASK, 8), "", "8 of 20 objects have no mask", "--masks off", 20),
    "invented polygons": (spoiled(NO_MASK, 8), YOLO, "8 of 20 objects", "--masks off", 20),
    "invented in tiles": (spoiled(NO_MASK, 8), "--tile 64x24", "8 of 20", "--masks off", 40),
    "needed masks": (
        spoiled(NO_MASK, 8),
        "--trainer tao-mask-rcnn",
        "8 of 20 objects have no mask",
        "--missing-masks box",
        20,
    ),
    "required masks": (spoiled(NO_MASK, 12), "--masks require", "8 of", "--missing-masks box", 20),
    "lost masks": (spoiled(NO_MASK, 12), "", "8 of 20 objects would lose", "--masks off", 20),
    "lost polygons": (spoiled(NO_MASK, 12), YOLO, "8 of 20 objects would", "--masks off", 20),
    "masks and points": (spoiled(POSED, 8), YOLO, "8 of 20 objects would", "--masks require", 20),
    "points and masks": (spoiled(POSED, 20), YOLO, "20 of 20 objects would", "--masks off", 20),
    "points outside": (spoiled(ASTRAY, 20), "", "20 of 20", "--allow-loss keypoint-outside", 20),
    "flat boxes": (
        spoiled({"bbox": [5, 5, 0, 9]}, 3, masks=False),
        "",
        "3 of 20 objects have no area",
        "--allow-loss box-empty",
        17,
    ),
    "broken rings": (
        spoiled({"segmentation": [[1, 2, 3]]}, 8),
        "--to coco",
        "8 of 20",
        "--allow-loss ring-invalid",
        20,
    ),
    "masks elsewhere": (
        spoiled({"segmentation": [[50, 2, 60, 2, 60, 12]]}, 8),
        "",
        "8 of 20 objects have a box that disagrees",
        "--boxes from-masks",
        20,
    ),
    "dropped crowds": (spoiled({"iscrowd": 1}, 12), YOLO, "12 of 20", "--crowds drop", 8),
    "mostly crowds": (spoiled({"iscrowd": 1}, 12), "", "12 of 20", "--crowds keep", 20),
    "flat images": (flat, "", "8 of 20 images are 16-bit", "--stretch", 20),
    "only crowds": (spoiled({"iscrowd": 1}, 20), "", "20 of 20", "--crowds keep", 20),
    "enlarged": (enlarged, "", "7 of 20 images have another", "--declared-size scale", 20),
    "two faults": (
        spoiled(NO_MASK | ASTRAY, 8),
        "",
        "8 of 20",
        "--masks off --allow-loss keypoint-outside",
        20,
    ),
    "damaged under tiles": (
        damaged,
        "--tile 48x48 --max-errors 5%",
        "5 of 20 images rejected",
        "--max-errors 5",
        15,
    ),
}


def printed_commands(capsys):
    said = "".join(capsys.readouterr())
    lines = [line.strip() for line in said.splitlines()]
    return said, [shlex.split(line)[2:] for line in lines if line.startswith("Run: ")]


def rows(output):
    return [line.split() for path in output.glob("labels/*/*.txt") for line in path.open()]


def test_every_type_declares_its_effect_and_every_loss_has_a_ceiling():
    kinds = FINDING_TYPES.values()
    assert {kind.effect for kind in kinds} == set(get_args(Effect))
    assert {kind for kind in kinds if kind.effect == "lossy"} == CEILINGS.keys()
    for kind in kinds:
        if kind.effect != "noted":
            assert (kind.severity == "error") == (kind.effect in ("fatal", "rejected")), kind.code


@pytest.mark.parametrize("name", STOPS)
def test_a_large_loss_stops_and_the_printed_command_works(name, tmp_path, capsys):
    make, given, evidence, flags, objects = STOPS[name]
    output = tmp_path / "out"
    command = ["convert", str(make(tmp_path / "set")), "-o", str(output), *given.split()]
    assert main(command) == 1
    said, [again] = printed_commands(capsys)
    assert evidence in said and not published(output)
    assert again == command + flags.split()
    assert main([*again, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"]["written"]["objects"] == objects
    assert labelmill.check(output, quick=True).ok


@pytest.mark.parametrize("name", [name for name, stop in STOPS.items() if not stop[1]])
def test_check_fails_where_convert_stops(name, tmp_path, capsys):
    assert main(["check", str(STOPS[name][0](tmp_path / "set")), "--quick"]) == 1
    said, [again] = printed_commands(capsys)
    assert STOPS[name][2] in said
    assert main(again) == 0


@pytest.mark.parametrize(
    ("cases", "count", "stops"), [(2, 4, False), (3, 60, False), (3, 59, True), (4, 60, True)]
)
def test_the_ceiling_is_over_5_percent_and_at_least_3_cases(tmp_path, cases, count, stops):
    source = spoiled(NO_MASK, cases, count)(tmp_path / "set")
    assert main(["convert", str(source), "-o", str(tmp_path / "out")]) == stops
    assert stops or len(findings(tmp_path / "out", "mask-filled")) == cases


def test_a_sound_source_hides_no_loss_in_another(tmp_path):
    sources = [make_coco(tmp_path / "big", numbered(70)), spoiled(NO_MASK, 3, 4)(tmp_path / "few")]
    with pytest.raises(labelmill.DataError, match="few: 3 of 4 objects have no mask"):
        labelmill.convert(sources, tmp_path / "out")


def test_a_trainer_that_reads_no_masks_loses_none(tmp_path):
    source = spoiled(NO_MASK, 8)(tmp_path / "set")
    summary = labelmill.convert(source, tmp_path / "out", trainer="tao-efficientdet")
    assert summary.counts.written.objects == COUNT


def test_only_a_lossy_code_can_be_allowed():
    with pytest.raises(labelmill.UsageError, match="is not one of box-empty"):
        make_settings({"allow_loss": "image-missing"})


def test_scaled_labels_follow_their_enlarged_images(tmp_path):
    labelmill.convert(enlarged(tmp_path / "set"), tmp_path / "out", declared_size="scale")
    boxes = {name[-8:]: box for name, _, box in pixel_objects(read_records(tmp_path / "out"))}
    assert (boxes["0000.jpg"], boxes["0007.jpg"]) == ((4, 8, 60, 80), (2, 4, 37, 40))


@pytest.mark.parametrize("make", [make_voc, make_kitti, make_coco])
def test_an_image_that_lost_an_object_is_left_out(make, tmp_path):
    images = numbered(4)
    images["0000.jpg"].append(("cat", (float("nan"), 4, 30, 40)))
    images["0001.jpg"] = [("cat", (200, 200, 230, 240))]
    source, output = make(tmp_path / "set", images), tmp_path / "out"
    for path in source.rglob("*.json"):
        put(path, path.read_text().replace("NaN", '"x"'))
    labelmill.convert(source, output, max_errors=1)
    names = sorted(record["image/filename"][0][-8:] for record in read_records(output))
    assert names == [b"0002.jpg", b"0003.jpg"]
    assert len(findings(output, "image-incomplete")) == len(findings(output, "image-emptied")) == 1


@pytest.mark.parametrize(("masks", "columns"), [(True, 7), (False, 5)])
def test_a_stray_point_makes_no_pose_set(tmp_path, masks, columns):
    source, output = spoiled(POSED, 1, masks=masks)(tmp_path / "set"), tmp_path / "out"
    labelmill.convert(source, output, to="yolo")
    assert [len(row) for row in rows(output)] == [columns] * COUNT
    assert "kpt_shape" not in yaml.safe_load((output / "data.yaml").read_text())
    assert len(findings(output, "keypoints-dropped")) == 1


@pytest.mark.parametrize(("masks", "columns"), [("require", 7), ("off", 11)])
def test_masks_choose_the_rows_beside_a_keypoints_file(tmp_path, masks, columns):
    source = make_coco(tmp_path / "set", numbered(COUNT))
    posed = spoiled(POSED, COUNT)(tmp_path / "posed") / "annotations/instances.json"
    put(source / "annotations/person_keypoints_train.json", posed.read_text())
    (source / "annotations/instances.json").rename(source / "annotations/instances_train.json")
    labelmill.convert(source, tmp_path / "out", to="yolo", masks=masks)
    assert [len(row) for row in rows(tmp_path / "out")] == [columns] * COUNT


@pytest.mark.parametrize("overshoot", [1, 10, 150])
@pytest.mark.parametrize("half_width", [50, 130])
@pytest.mark.parametrize("make", [make_voc, make_coco])
def test_centred_people_may_pass_the_lower_edge(tmp_path, make, half_width, overshoot):
    def person(n):
        bottom = 440 if n % 3 else 480 + overshoot
        return "person", (310 + n - half_width, 40 + n, 310 + n + half_width, bottom)

    images = {f"{n}.jpg": [person(n)] for n in range(21)}
    extra = {"masks": False} if make is make_coco else {}
    source = make(tmp_path / "set", images, (640, 480), **extra)
    labelmill.convert(source, tmp_path / "out", verify=False)
    bottoms = [box[3] for _, _, box in pixel_objects(read_records(tmp_path / "out"))]
    assert sorted(bottoms) == [440] * 14 + [480] * 7


def test_a_keypoints_file_alone_gives_pose_rows(tmp_path):
    folder = spoiled(POSED, COUNT)(tmp_path / "set") / "annotations"
    (folder / "instances.json").rename(folder / "person_keypoints.json")
    labelmill.convert(tmp_path / "set", tmp_path / "out", to="yolo")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["kpt_shape"] == [2, 3]
    assert f"mask ({COUNT})" in findings(tmp_path / "out", "not-carried")[0]["message"]


@pytest.mark.parametrize(
    "options",
    [
        {"trainer": "tao-yolo"},
        {"trainer": "tao-detectnet"},
        {"trainer": "dl4j-yolo"},
        {"to": "kitti"},
    ],
)
def test_a_crowd_does_not_become_an_ordinary_box(tmp_path, options):
    source = spoiled({"iscrowd": 1}, 1)(tmp_path / "set")
    for crowds, objects in (("auto", COUNT - 1), ("objects", COUNT)):
        summary = labelmill.convert(source, tmp_path / crowds, crowds=crowds, **options)
        assert summary.counts.written.objects == objects


def test_voc_marks_a_crowd_as_difficult(tmp_path):
    labelmill.convert(spoiled({"iscrowd": 1}, 1)(tmp_path / "set"), tmp_path / "out", to="voc")
    texts = [path.read_text() for path in (tmp_path / "out/Annotations").iterdir()]
    assert sum(text.count("<difficult>1<") for text in texts) == 1


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"to": "yolo"}, "images/train/mine.JPG"),
        ({"to": "yolo"}, "images/val/old/mine.png"),
        ({"to": "kitti"}, "default/label_2/mine.txt"),
        ({"trainer": "tao-ssd"}, "val/image_2/mine.jpg"),
        ({"to": "parquet"}, "data/train-mine.parquet"),
        ({}, "train-old.tfrecord"),
    ],
)
def test_other_files_that_the_trainer_would_read_stop_the_run(tmp_path, options, name):
    source, output = make_voc(tmp_path / "set", numbered(10)), tmp_path / "out"
    put(output / "images/train/Thumbs.db", "mine")
    labelmill.convert(source, output, **options)
    put(output / name, "mine")
    make_voc(source, numbered(12))
    before = published(output)
    with pytest.raises(labelmill.DataError, match=f"{name}: labelmill did not write it"):
        labelmill.convert(source, output, **options)
    assert published(output) == before
    (output / name).unlink()
    assert labelmill.convert(source, output, **options).counts.written.images == 12


@pytest.mark.parametrize(
    ("kind", "given", "hint"),
    [
        (codes.IMAGE_MISSING, {"images": "pictures"}, "Restore the image, correct its name."),
        (codes.BOXES_OFF_MASKS, {"boxes": "from-masks"}, "Give --boxes xywh to keep the boxes."),
        (codes.SPLIT_UNLISTED, {"val_split": "10%"}, codes.SPLIT_UNLISTED.hint),
        (codes.CLASS_ABSENT, {"val_split": 0.2}, "Label more of it."),
        (codes.IMAGE_EMPTY, {"drop_empty": True}, codes.IMAGE_EMPTY.hint),
    ],
)
def test_no_hint_advises_a_flag_that_was_given(kind, given, hint):
    assert without_given(kind.hint, make_settings(given)) == hint


def test_a_run_s_findings_advise_no_flag_that_was_given(tmp_path):
    source, output = make_voc(tmp_path / "set", numbered(5)), tmp_path / "out"
    (source / "JPEGImages/0001.jpg").unlink()
    labelmill.convert(source, output, images=source / "JPEGImages", max_errors=1)
    [finding] = findings(output, "image-missing")
    assert "--images" not in finding["hint"]


@pytest.mark.parametrize("format", ["csv", "yolo"])
def test_an_image_that_lost_a_row_is_left_out(tmp_path, format):
    source, output, names = tmp_path / "set", tmp_path / "out", list(numbered(8))
    for name in names:
        put_image(source / name)
    if format == "csv":
        lines = "".join(f"{name},cat,2,4,30,40\n" for name in names)
        put(source / "a.csv", f"filename,class,xmin,ymin,xmax,ymax\n{lines}0003.jpg,cat,2,4,x,9\n")
    else:
        put(source / "data.yaml", "names: [cat]")
        for name in names:
            broken = "0 0.5 x 0.2 0.2\n" * (name == "0003.jpg")
            put((source / name).with_suffix(".txt"), f"0 0.5 0.5 0.2 0.2\n{broken}")
    labelmill.convert(source, output, max_errors=1)
    written = {record["image/filename"][0].decode() for record in read_records(output)}
    assert written == set(names) - {"0003.jpg"}
