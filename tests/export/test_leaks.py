"""Validation is honest: kin share a split, a leak is measured, and its cure works."""

import json
import os
import random
import shlex

import pytest
import yaml

import labelmill
from labelmill.cli import main
from labelmill.model.registry import TRAINERS
from labelmill.model.summary import Leakage
from tests.support.datasets import make_coco, numbered, put
from tests.support.outputs import findings, manifest
from tests.support.scenes import (
    add,
    add_clips,
    add_photos,
    codes_of,
    divided_clips,
    remove,
    splits_of,
)

# HISTORIES=200 searches further than the suite has time for.
SEEDS = range(int(os.environ.get("HISTORIES", "12")))
TILES = ({}, {"tile": "32x24"}, {"tile": "40x40"})


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def clips(source):
    return add_clips(source, range(10), range(8))


@pytest.fixture
def leaking(source):
    """The source's val and test each have a frame of every clip, and photos of their own."""
    add_clips(source / "train", range(10), (0, 1, 2, 4, 6, 7))
    add_photos(add_clips(source / "val", range(10), [3]), 5)
    add_photos(add_clips(source / "test", range(10), [5]), 2, "other")
    return source


@pytest.fixture
def run(capsys):
    def printed(command):
        assert main(shlex.split(command)[1:]) == 0
        return capsys.readouterr().out

    return printed


def convert(source, **options):
    summary = labelmill.convert(source, "out", **{"to": "yolo"} | options)
    return summary, splits_of("out")


def held_out(splits):
    return {name for name, split in splits.items() if split == "val"}


def after(marker, text):
    (line,) = (line for line in text.splitlines() if marker in line)
    return line.partition(marker)[2]


@pytest.mark.parametrize("command", ["convert source -o out", "check source", "sync --config j"])
def test_a_sources_own_leak_is_measured(command, leaking, run):
    put("j", "sources: [source]\noutput: out\n")
    expected = {"val": {"images": 15, "leaked": 10}, "test": {"images": 12, "leaked": 10}}
    for _ in range(2):
        assert json.loads(run(f"labelmill {command} --json"))["leakage"] == expected
    line = after("near copy in train: ", run(f"labelmill {command}"))
    assert line == "10 of 15 in val (67%), 10 of 12 in test (83%)"
    if "check" not in command:
        assert manifest("out")["leakage"] == expected
        own = {path.stem: path.parts[-3] for path in leaking.rglob("*.jpg")}
        assert splits_of("out") == own


@pytest.mark.parametrize(
    "command",
    [
        "convert source -o out",
        "convert source -o out --val-split 30%",
        "convert source -o out --near-duplicates ignore",
        "sync --config j",
        "check source",
    ],
)
def test_the_printed_command_draws_a_clean_split(command, leaking, run):
    put("j", "sources: [source]\noutput: out\n")
    marker = "Draw the splits anew: " if "check" in command else "Run: "
    cure = after(marker, run(f"labelmill {command}")).replace("OUTPUT", "out")
    printed = run(cure)
    splits = splits_of("out")
    assert not divided_clips(splits)
    assert set(splits.values()) == {"train", "val", "test"}
    assert [each["leaked"] for each in manifest("out")["leakage"].values()] == [0, 0]
    assert "Run:" not in printed


def test_fold_prints_no_command_that_it_would_refuse(leaking, run):
    printed = run("labelmill convert source -o out --fold 1/5")
    assert "--fold keeps the source's test split" in printed
    assert "Run:" not in printed


def test_where_no_split_can_help_it_says_so(source, run):
    for step in range(20):
        add(source, f"still{step}", "still")
        with open(source / f"JPEGImages/still{step}.jpg", "ab") as file:
            file.write(bytes(step))
    for _ in range(2):
        printed = run("labelmill convert source -o out")
        assert "too much alike for any split" in printed
        assert "4 of 4 in val (100%)" in printed
        assert "Run:" not in printed


@pytest.mark.parametrize(
    ("frames", "severity", "hint"), [(100, "warning", "was cut"), (250, "info", "So few")]
)
def test_the_edge_of_a_block_is_told_as_that(frames, severity, hint, source):
    for step in range(frames):
        add(source, f"clip_{step:03d}", "clip", step)
    for _ in range(2):
        summary, _ = convert(source)
        (group,) = summary.findings
        assert (group.code, group.severity) == ("near-duplicate", severity)
        assert group.count == summary.leakage["val"].leaked <= 5
        assert hint in group.examples[0].hint


def test_a_leak_between_stored_splits_is_cured_by_the_printed_command(source, run):
    add_clips(source, range(10), (0, 12))
    before = convert(source)[1]
    assert divided_clips(before)
    add_clips(source, range(10), range(1, 12))
    printed = run("labelmill convert source -o out --to yolo")
    assert before.items() <= splits_of("out").items()
    assert manifest("out")["leakage"]["val"]["leaked"] > 0
    assert "too much alike" not in printed
    assert after("Run: ", printed).endswith(" --fresh")
    run(after("Run: ", printed))
    assert not divided_clips(splits_of("out"))


def test_folds_keep_clips_whole_and_validate_on_each_once(clips):
    seen = []
    for part in range(1, 6):
        _, splits = convert(clips, fold=f"{part}/5", fresh=True)
        assert not divided_clips(splits)
        assert len(held_out(splits)) == 16
        seen += held_out(splits)
    assert sorted(seen) == sorted(splits)


@pytest.mark.parametrize("is_one_scene", [True, False])
def test_a_class_that_grouping_keeps_out_of_val_is_reported(is_one_scene, source):
    add_photos(source, 60)
    for number in range(45):
        add(source, f"dog{number:02d}", "kennel" if is_one_scene else None, number // 8, "dog")
    labelmill.convert(source, "out")
    dogs = [split for name, split in splits_of("out").items() if name.startswith("dog")]
    messages = [finding["message"] for finding in findings("out", "class-thin")]
    if is_one_scene:
        assert set(dogs) == {"train"}
        assert [m.partition(",")[0] for m in messages] == ["it has 0 of the 45 images with dog"]
    else:
        assert dogs.count("val") > 2 and not messages


def test_a_test_split_keeps_clips_whole(clips):
    summary, splits = convert(clips, test_split=0.1)
    assert not divided_clips(splits)
    assert summary.leakage == {"val": Leakage(16, 0), "test": Leakage(8, 0)}


def test_sync_keeps_clips_whole(clips, run):
    put("j", "sources: [source]\noutput: out\nto: yolo\n")
    summary = json.loads(run("labelmill sync --config j --json"))
    assert summary["leakage"] == {"val": {"images": 16, "leaked": 0}}
    assert not divided_clips(splits_of("out"))


def test_dataset_convert_keeps_its_folds_and_reports_the_leak(source, run):
    add_clips(source, [0], range(20))
    for path in source.glob("JPEGImages/*"):
        put(source / f"labels/{path.stem}.txt", "cat 0 0 0 9 7 56 42 0 0 0 0 0 0 0\n")
    put(
        "spec",
        'kitti_config { root_directory_path: "source" image_dir_name: "JPEGImages" '
        'label_dir_name: "labels" image_extension: ".jpg" partition_mode: "random" '
        "num_partitions: 2 val_split: 20 num_shards: 1 }",
    )
    summary = json.loads(run("labelmill dataset-convert -d spec -o out/data --json"))
    assert summary["leakage"]["val"]["images"] == 4
    (group,) = (group for group in summary["findings"] if group["code"] == "near-duplicate")
    assert group["count"] == summary["leakage"]["val"]["leaked"] >= 2
    assert "clip0_03" in {each["where"].rpartition("/")[2][:8] for each in group["examples"]}
    assert "TAO's folds" in group["examples"][0]["hint"]


def test_ignored_near_duplicates_leak_until_they_are_grouped(clips, run):
    printed = run("labelmill convert source -o out --to yolo --near-duplicates ignore")
    assert divided_clips(splits_of("out"))
    assert manifest("out")["leakage"]["val"] == {"images": 16, "leaked": 16}
    assert "split-moved" in run(after("Run: ", printed))
    splits = splits_of("out")
    assert not divided_clips(splits)
    assert len(held_out(splits)) == 16


@pytest.mark.parametrize("options", [{}, {"fold": "2/5"}])
def test_new_frames_join_their_clip_and_move_nothing(options, clips):
    before = convert(clips, **options)[1]
    summary, splits = convert(add_clips(clips, range(10), range(8, 12)), **options)
    assert before.items() < splits.items()
    assert not divided_clips(splits)
    assert not summary.findings


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"fold": "2/5"}, {"to": "coco", "val_split": 0.2}])
@pytest.mark.parametrize("order", [(0, 1, 2, 0), (1, 0, 2, 1)])
def test_tiles_take_their_pictures_split(order, options, source):
    add_photos(source, 20)
    first, *later = (convert(source, **options, **TILES[number]) for number in order)
    assert len(held_out(first[1])) == 4
    for summary, splits in later:
        assert splits == first[1]
        assert "split-moved" not in codes_of(summary)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_copy_that_outlives_its_original_takes_its_split(is_late, source):
    names = [f"photo{number:02d}" for number in range(20)]
    add_photos(source, 20)
    for name in () if is_late else names:
        add(source, f"second-{name}", name)
    before = convert(source, dedupe=True)[1]
    for name in names:
        add(source, f"second-{name}", name)
        remove(source, name)
    assert convert(source, dedupe=True)[1] == {f"second-{n}": s for n, s in before.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", [{}, {"tile": "32x24"}, {"fold": "2/5"}])
def test_a_sample_of_an_export_leaves_val_and_moves_nothing(options, seed, source):
    before = convert(add_photos(source, 30), seed=seed, **options)[1]
    sample = convert(source, sample=5, seed=seed, **options)[1]
    assert sample.items() < before.items()
    assert set(sample.values()) == {"train", "val"}
    assert convert(source, seed=seed, **options)[1] == before


OUTPUTS = [{"to": "yolo"}, {"to": "parquet"}, {}, *({"trainer": name} for name in TRAINERS)]


@pytest.mark.slow
@pytest.mark.parametrize("has_test", [False, True])
@pytest.mark.parametrize("options", OUTPUTS, ids=lambda o: "".join(o.values()) or "default")
def test_val_is_held_out_of_train_where_the_source_has_none(options, has_test, source, tmp_path):
    images = list(numbered(13).items())
    make_coco(source / "train", dict(images[:10]))
    if has_test:
        make_coco(source / "test", dict(images[10:]))
    summary = labelmill.convert(source, "out", **options)
    sizes = {split: counts.images for split, counts in summary.counts.splits.items()}
    assert sizes == {"train": 8, "val": 2} | ({"test": 3} if has_test else {})
    assert "split-missing" not in codes_of(summary)
    if options.get("to") == "yolo":
        assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["val"] == "images/val"
    elif options.get("to") == "parquet":
        assert any(tmp_path.glob("out/data/val*.parquet"))
    elif options.get("trainer") == "rf-detr":
        assert len(list(tmp_path.glob("out/valid/*.jpg"))) == 2


@pytest.mark.parametrize("options", [*OUTPUTS[:3], {"trainer": "tao-detectnet"}], ids=str)
def test_a_val_share_of_0_means_none_and_warns(options, source, tmp_path):
    add_photos(source / "train", 5)
    summary = labelmill.convert(source, "out", val_split=0, **options)
    assert list(summary.counts.splits) == ["train"]
    assert [finding["where"] for finding in findings("out", "split-missing")] == ["val"]
    if options.get("to") == "yolo":
        assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["val"] is None
        assert len(list(labelmill.read("out"))) == 5
    elif "trainer" in options:
        assert summary.spec.count("tfrecords_path") == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_picture_changes_its_split_unannounced(seed, source):
    rng, present, ever = random.Random(seed), {}, {}
    fixed = rng.choice(({}, {}, {"fold": "1/4"}, {"test_split": 0.2}))
    pictures = [(f"photo{n:02d}", 0) for n in range(20)]
    pictures += [(f"clip{clip}", step) for clip in range(3) for step in range(8)]
    for day in range(6):
        for name in rng.sample(sorted(present), min(rng.choice((0, 2, 8)), len(present) // 2)):
            remove(source, name)
            del present[name]
        for scene, step in rng.sample(pictures, rng.choice((0, 3, 12)) if day else 20):
            name = f"{rng.choice(('', '', 'second-'))}{scene}_{step:02d}"
            add(source, name, scene, step)
            present[name] = scene, step
        options = fixed | rng.choice(TILES) | {"dedupe": rng.random() < 0.4}
        summary, splits = convert(source, sample=rng.choice((None, None, 5, "50%")), **options)
        now = {present[name]: split for name, split in splits.items()}
        assert all(now[present[name]] == split for name, split in splits.items())
        moved = [picture for picture, split in now.items() if ever.get(picture, split) != split]
        assert bool(moved) == ("split-moved" in codes_of(summary)), (day, options, moved)
        # Only the want of a val split is a reason to move.
        assert not moved or "val" not in {ever.get(picture) for picture in now}, (day, options)
        assert "val" in now.values() or "split-missing" in codes_of(summary)
        ever |= now
