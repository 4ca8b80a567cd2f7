"""Sources with a split, options or a map of their own."""

import json
import shlex

import pytest

import labelmill
from labelmill.cli import main
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.outputs import findings
from tests.support.scenes import add, add_photos, codes_of, splits_of


@pytest.fixture
def two(tmp_path):
    return add_photos(tmp_path / "a", 10, "a"), add_photos(tmp_path / "b", 4, "b")


def counts(summary):
    return {split: each.images for split, each in summary.counts.splits.items()}


@pytest.mark.parametrize(
    ("split", "options", "expected"),
    [
        ("test", {}, {"train": 8, "val": 2, "test": 4}),
        ("test", {"to": "voc"}, {"train": 8, "val": 2, "test": 4}),
        ("val", {}, {"train": 10, "val": 4}),
        ("train", {"val_split": 0.5}, {"train": 9, "val": 5}),
        ("train", {"fold": "1/2"}, {"train": 9, "val": 5}),
    ],
)
def test_a_pinned_source_stays_whole(two, tmp_path, split, options, expected):
    summary = labelmill.convert([two[0], f"{split}={two[1]}"], tmp_path / "out", **options)
    assert counts(summary) == expected
    rows = (tmp_path / "out/images.csv").read_text().splitlines()
    assert sum(row.startswith('"b"') and f',"{split}",' in row for row in rows) == 4


def test_check_and_read_take_a_split_and_a_real_path_may_look_like_one(two, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {sample.split for sample in labelmill.read("test=b")} == {"test"}
    assert labelmill.check(["train=a", "val=b"]).splits["val"].images == 4
    two[0].rename("test=b")
    assert [sample.split for sample in labelmill.read("test=b")] == [None] * 10


@pytest.mark.parametrize("options", [{}, {"val_split": 0.3}, {"fold": "1/3"}])
def test_copies_of_held_out_images_stay_out_of_a_drawn_train(two, tmp_path, options):
    add(two[0], "copy", "b00")
    add(two[0], "near", "b01", step=1)
    summary = labelmill.convert([two[0], f"test={two[1]}"], tmp_path / "out", **options)
    splits = splits_of(tmp_path / "out")
    assert (splits["copy"], splits["near"], summary.leakage["test"].leaked) == ("test", "test", 0)


def test_a_leak_between_pinned_sources_is_measured(two, tmp_path):
    add(two[0], "copy", "b00")
    summary = labelmill.convert([f"train={two[0]}", f"val={two[1]}"], tmp_path / "out")
    assert summary.leakage["val"].leaked == 1
    assert "stays whole" in findings(tmp_path / "out", "split-leak")[0]["hint"]


def test_a_trainer_that_needs_val_is_not_left_without_one(two, tmp_path):
    with pytest.raises(labelmill.DataError, match="rf-detr needs them"):
        labelmill.convert([f"train={two[0]}", f"test={two[1]}"], tmp_path / "x", trainer="rf-detr")
    summary = labelmill.convert([two[0], f"test={two[1]}"], tmp_path / "y", trainer="rf-detr")
    assert summary.counts.splits["val"].images == 2


def test_a_copy_among_unsplit_images_counts_as_a_leak(two):
    add(two[0], "copy", "b00")
    assert labelmill.check([two[0], f"test={two[1]}"]).leakage["test"].leaked == 1


def test_a_later_run_pins_and_unpins(two, tmp_path):
    (a, b), out = two, tmp_path / "out"
    add(a, "copy", "b00")
    labelmill.convert([a, b], out)
    pinned = labelmill.convert([a, f"test={b}"], out)
    assert counts(pinned) == {"train": 8, "val": 2, "test": 5}
    assert pinned.changed_settings["sources.b.split"].after == "test"
    assert labelmill.convert([a, f"test={b}"], out).status == "unchanged"
    freed = labelmill.convert([a, b], out)
    assert counts(freed).keys() == {"train", "val"}
    assert "split-moved" in codes_of(pinned) & codes_of(freed)


def test_a_job_file_gives_each_source_its_own_options(tmp_path):
    make_voc(tmp_path / "a", numbered(5))
    make_coco(tmp_path / "b", {"x.jpg": [("dog", (4, 4, 20, 30))]}, masks=False)
    next(tmp_path.glob("b/**/x.jpg")).rename(put(tmp_path / "photos/x.jpg", b""))
    text = "sources:\n- a\n- {path: b, split: test, images: photos, from: coco, boxes: xyxy,"
    job = put(tmp_path / "job.yaml", text + " map: {dog: cat, wolf: cat}}\nto: coco\n")
    summary = labelmill.convert(output=tmp_path / "out", config=job)
    assert summary.counts.splits["test"].classes == {"cat": 1}
    assert summary.labels.keys() == {"cat", "dog"}
    document = json.loads((tmp_path / "out/annotations/instances_test.json").read_text())
    assert document["annotations"][0]["bbox"] == [4, 4, 12, 22]
    assert [each["where"] for each in findings(tmp_path / "out", "map-unused")] == ["b: map"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"split": "holdout"}, "split: 'holdout' is not one of train"),
        ({"resize": "9x9"}, "resize applies to all sources"),
        ({"imagse": "x"}, "did you mean images"),
    ],
)
def test_a_wrong_key_of_a_source_is_named(two, tmp_path, source, words):
    with pytest.raises(labelmill.UsageError, match=words):
        labelmill.convert([{"path": two[0], **source}], tmp_path / "out")


def test_the_printed_command_leaves_one_spelling_of_each_class(tmp_path, capsys):
    a = make_voc(tmp_path / "a", numbered(6, ("stop sign", "stop sign", "kid's, toy")))
    b = make_voc(tmp_path / "b", numbered(4, ("Stop_Sign", "stop-signs", "Kid's, Toy", "halt")))
    words = ["convert", str(a), str(b), "-o", str(tmp_path / "out"), "--map", "halt=STOP SIGN"]
    assert main(words) == 0
    printed = capsys.readouterr().out.partition("[similar-names]")[2]
    command = shlex.split(printed.partition("Run: ")[2].splitlines()[0])
    assert main([*command[1:], "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["labels"].keys() == {"STOP SIGN", "kid's, toy"}
    assert not {"similar-names", "map-unused"} & {each["code"] for each in summary["findings"]}
