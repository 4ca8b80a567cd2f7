"""The graph that a cluster gets, run on one machine."""

import shutil

import pytest

import labelmill
from labelmill.beam import exchange
from labelmill.export import write_shard
from labelmill.formats.sources import label_folders
from labelmill.storage import commit
from labelmill.storage.local import LocalFolder
from tests.support.datasets import make_kitti, make_voc, numbered
from tests.support.eager import EagerPipeline
from tests.support.outputs import published

# A call that names a runner gets the real one.
ON_BEAM = ["--runner=DirectRunner"]


@pytest.fixture
def source(tmp_path):
    for n in range(10):
        images = {f"{n}-{name}": objects for name, objects in numbered(2).items()}
        make_voc(tmp_path / f"voc/day{n}", images)
    images = tmp_path / "voc/day0/JPEGImages"
    shutil.copy(images / "0-0000.jpg", tmp_path / "voc/day7/JPEGImages/7-0001.jpg")
    return tmp_path / "voc"


def as_on_a_cluster(monkeypatch):
    monkeypatch.setattr(exchange, "_IN_ONE_PLACE", ())
    monkeypatch.setattr(EagerPipeline, "is_local", False)
    monkeypatch.setattr(commit, "_PART_MOVES", 7)


@pytest.mark.parametrize(("to", "beam"), [("tfrecord", ON_BEAM), ("coco", None)])
def test_it_gives_the_same_bytes_without_a_ranged_read(source, tmp_path, monkeypatch, to, beam):
    labelmill.convert(source, tmp_path / "local", to=to, workers=1)
    as_on_a_cluster(monkeypatch)
    # Write alone loses its way to the scratch files. Inspect and Repair read their own batch.
    monkeypatch.setattr(write_shard, "slots", None)
    trees, tree = [], LocalFolder.tree
    monkeypatch.setattr(
        LocalFolder, "tree", lambda f, under="": trees.append(under) or tree(f, under)
    )
    labelmill.convert(source, tmp_path / "out", to=to, workers=1, beam=beam)
    assert published(tmp_path / "out") == published(tmp_path / "local")
    assert sorted(trees) == [f"day{n}" for n in range(10)]
    assert labelmill.convert(source, tmp_path / "out", to=to, workers=1).status == "unchanged"


def test_check_finds_the_same_beside_a_link(source, monkeypatch):
    (source / "day3/again").symlink_to(source / "day4")
    local = labelmill.check(source, workers=1)
    assert "duplicate-image" in {group.code for group in local.groups}
    as_on_a_cluster(monkeypatch)
    spread = labelmill.check(source, workers=1, beam=ON_BEAM)
    assert (spread.findings, spread.splits) == (local.findings, local.splits)


@pytest.mark.parametrize("format", ["voc", "kitti"])
def test_workers_match_each_folder_as_one_worker_does(tmp_path, monkeypatch, format):
    source, make = tmp_path / "videos", {"voc": make_voc, "kitti": make_kitti}[format]
    for n in range(11):
        make(source / f"{'val' if n < 3 else 'train'}/video{n}", numbered(2 + n % 3))
    next(source.glob("train/video5/*/0001.[jp]*g")).unlink()
    (source / "train/nowhere").symlink_to("gone")
    options = {"workers": 1, "max_errors": 5}
    local = labelmill.convert(source, tmp_path / "local", **options)
    assert {"image-missing", "link-broken"} <= {group.code for group in local.findings}

    as_on_a_cluster(monkeypatch)
    monkeypatch.setattr(label_folders, "_MOST_TASKS", 4)
    tasks, load, calls, match = [], label_folders.stored_index, [], label_folders.match_images
    monkeypatch.setattr(label_folders, "stored_index", lambda *a: tasks.append(a) or load(*a))
    monkeypatch.setattr(
        label_folders, "match_images", lambda *a, **k: calls.append(a[2]) or match(*a, **k)
    )
    labelmill.convert(source, tmp_path / "out", **options)
    assert published(tmp_path / "out") == published(tmp_path / "local")
    assert len(tasks) == 4 and len(calls) == len(set(calls)) == 11
