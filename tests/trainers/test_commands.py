"""The trainers whose spec is a command, and the limits of the PyTorch detectors."""

import ast
import os
import shlex

import pytest
import yaml

import labelmill
from tests.support.checking import errors, found
from tests.support.datasets import make_coco, numbered, put


def posed(document):
    for each in document["annotations"]:
        each["keypoints"] = [10, 10, 2, 20, 20, 1]


def identities(folder):
    files = (path for name in ("images", "labels", "data") for path in folder.glob(f"{name}/**/*"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files if path.is_file()}


@pytest.mark.parametrize(
    ("task", "model", "traits"),
    [
        ("detect", "yolo11n.pt", {"masks": False}),
        ("segment", "yolo11n-seg.pt", {}),
        ("pose", "yolo11n-pose.pt", {"masks": False, "edit": posed}),
    ],
)
def test_ultralytics_gets_the_task_of_the_rows(tmp_path, task, model, traits):
    source, out = make_coco(tmp_path / "in", numbered(5), **traits), tmp_path / "it's $HOME"
    summary = labelmill.convert(source, out, trainer="ultralytics")
    wanted = ["yolo", task, "train", f"data={out}/data.yaml", f"model={model}"]
    assert (shlex.split(summary.spec), summary.num_classes) == (wanted, 2)


def test_transformers_gets_a_script_and_a_validation_split(tmp_path):
    source, out = make_coco(tmp_path / "in", numbered(5)), tmp_path / "it's"
    program, script = shlex.split(labelmill.convert(source, out, trainer="transformers").spec)
    assert (program, script) == ("python", f"{out}/spec/train_detector.py")
    assert ast.parse((out / "spec/train_detector.py").read_text()).body
    assert {path.name.partition("-")[0] for path in out.glob("data/*")} == {"train", "validation"}
    result = labelmill.check(out)
    assert (errors(result), result.trainer) == ([], "transformers")
    assert {split: counts.images for split, counts in result.splits.items()} == {
        "train": 4,
        "val": 1,
    }


@pytest.mark.parametrize(("to", "trainer"), [("yolo", "ultralytics"), ("parquet", "transformers")])
def test_naming_the_trainer_rewrites_nothing(tmp_path, to, trainer):
    # The first of two namesakes keeps its name only if the export remembers it.
    images = numbered(4) | {"b/x.jpg": [("dog", (2, 4, 30, 40))]}
    labelmill.convert(make_coco(tmp_path / "in", images), out := tmp_path / "out", to=to)
    source = make_coco(tmp_path / "in", images | {"a/x.jpg": [("cat", (2, 4, 30, 40))]})
    labels, before = labelmill.convert(source, out, to=to).labels, identities(out)
    for options in ({"trainer": trainer}, {"to": to}):
        assert labelmill.convert(source, out, **options).labels == labels
        assert identities(out) == before
    assert not any(out.glob("spec/*"))


@pytest.mark.parametrize(
    ("trainer", "limit", "raised"),
    [
        ("ultralytics", 300, "max_det=301"),
        ("transformers", 100, "--num_queries 101"),
        ("rf-detr", 300, "num_queries=301, num_select=301"),
        ("tao-dino", 300, "num_queries: 301"),
    ],
)
def test_a_dense_image_raises_the_limit(tmp_path, trainer, limit, raised):
    dense = [("cat", (n % 40, n // 40, 20 + n % 40, 20 + n // 40)) for n in range(limit + 1)]
    source = make_coco(tmp_path / "in", numbered(4) | {"dense.jpg": dense}, masks=False)
    summary = labelmill.convert(source, tmp_path / "out", trainer=trainer)
    assert raised in summary.spec
    assert "too-many-objects" in {group.code for group in summary.findings}
    assert len(found(labelmill.check(source, trainer=trainer), "too-many-objects")) == 1
    assert not found(labelmill.check(tmp_path / "out"), "too-many-objects")


@pytest.mark.parametrize("trainer", ["ultralytics", "rf-detr", "tao-dino"])
def test_check_fails_an_export_without_val(tmp_path, trainer):
    source = make_coco(tmp_path / "in/train", numbered(3)).parent
    labelmill.convert(source, tmp_path / "out", trainer=trainer, val_split=0)
    assert [e[:2] for e in errors(labelmill.check(tmp_path / "out"))] == [("split-missing", "val")]


@pytest.fixture
def trained_on(tmp_path):
    """A YOLO export with the caches that a training leaves, and a file of the user's."""
    labelmill.convert(make_coco(tmp_path / "in", numbered(5)), out := tmp_path / "out", to="yolo")
    for image in out.glob("images/*/*.jpg"):
        put(image.with_suffix(".npy"), "pixels")
    for name in ("labels/train.cache", "labels/val.cache", "images/train/mine.npy"):
        put(out / name, "kept")
    return out


def caches(folder):
    return {path for path in folder.rglob("*") if path.suffix in (".cache", ".npy")}


def test_a_commit_removes_the_caches_of_what_it_changes(trained_on, tmp_path):
    before = caches(trained_on)
    relabelled, replaced = sorted(path.name for path in trained_on.glob("images/train/*.jpg"))[:2]
    images = numbered(5) | {relabelled: [("dog", (1, 1, 9, 9))]}
    (tmp_path / "in/images" / replaced).write_bytes(
        (tmp_path / "in/images" / replaced).read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2")
    )
    labelmill.convert(make_coco(tmp_path / "in", images), trained_on, to="yolo")
    gone = {path.name for path in before - caches(trained_on)}
    assert gone == {"train.cache", replaced.replace(".jpg", ".npy")}


def test_a_cache_that_is_already_stale_is_found_and_removed(trained_on, tmp_path):
    stale = {trained_on / "labels/val.cache", next(trained_on.glob("images/val/*.npy"))}
    before = caches(trained_on)
    for path in stale:
        os.utime(path, (0, 0))
    assert {
        trained_on / f.where for f in found(labelmill.check(trained_on), "stale-cache")
    } == stale
    labelmill.convert(tmp_path / "in", trained_on, to="yolo")
    assert caches(trained_on) == before - stale


def test_check_sees_a_val_that_is_train(trained_on):
    (trained_on / "manifest.json").unlink()
    assert not found(labelmill.check(trained_on), "split-leak")
    config = yaml.safe_load((trained_on / "data.yaml").read_text()) | {"val": "./images/train/"}
    put(trained_on / "data.yaml", yaml.safe_dump(config))
    for trainer, severity in ((None, "warning"), ("ultralytics", "error")):
        leaks = found(labelmill.check(trained_on, trainer=trainer), "split-leak")
        assert [(f.where, f.severity) for f in leaks] == [("data.yaml", severity)]
