"""The graph that a cluster gets, on the local runner."""

import shutil

import pytest

import labelmill
from labelmill.beam import exchange
from labelmill.export import write_shard
from labelmill.storage import commit
from labelmill.storage.local import LocalFolder
from tests.support.datasets import make_voc, numbered
from tests.support.outputs import published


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
    monkeypatch.setattr(commit, "_PART_MOVES", 7)
    monkeypatch.setattr("labelmill.checks.reading.IMAGES_PER_BUCKET", 3)


@pytest.mark.parametrize("to", ["tfrecord", "coco"])
def test_it_gives_the_same_bytes_without_a_ranged_read(source, tmp_path, monkeypatch, to):
    labelmill.convert(source, tmp_path / "local", to=to, workers=1)
    as_on_a_cluster(monkeypatch)
    monkeypatch.delattr(write_shard, "fetch_staged")
    trees, tree = [], LocalFolder.tree
    monkeypatch.setattr(
        LocalFolder, "tree", lambda f, under="": trees.append(under) or tree(f, under)
    )
    labelmill.convert(source, tmp_path / "out", to=to, workers=1)
    assert published(tmp_path / "out") == published(tmp_path / "local")
    assert sorted(trees) == [f"day{n}" for n in range(10)]
    assert labelmill.convert(source, tmp_path / "out", to=to, workers=1).status == "unchanged"


def test_check_finds_the_same_in_many_buckets_and_beside_a_link(source, monkeypatch):
    (source / "day3/again").symlink_to(source / "day4")
    local = labelmill.check(source, workers=1)
    assert "duplicate-image" in {group.code for group in local.groups}
    as_on_a_cluster(monkeypatch)
    spread = labelmill.check(source, workers=1)
    assert (spread.findings, spread.splits) == (local.findings, local.splits)
