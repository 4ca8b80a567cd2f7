import os

import fsspec
import pytest

import labelmill
from labelmill.export.versions import Versions
from labelmill.model.summary import Changes
from tests.support.datasets import make_voc, numbered, put
from tests.support.labelling import Project, places, stamps, stored
from tests.support.outputs import findings, published


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "coco", numbered(5))


def grow(project, out, keep=2):
    project.images[f"new{len(project.images)}.jpg"] = [("cat", (8, 12, 32, 36))]
    return labelmill.convert(project.save(), out, keep=keep)


def state(out):
    """The versions that are there, and the one that `latest` names."""
    return [int(path.name[1:]) for path in sorted(out.glob("v*"))], os.readlink(out / "latest")


def test_versions_are_whole_when_switched_to_and_never_change(project, out, monkeypatch):
    grow(project, out)
    first = published(out / "v000001"), stamps(out / "v000001", "**/*")
    switches, replace = [], os.replace

    def watching(source, target):
        if target == str(out / "latest"):
            switches.append((len(stored(target)), len(stored(out / os.readlink(source)))))
        replace(source, target)

    monkeypatch.setattr(os, "replace", watching)
    summary = grow(project, out)
    assert (switches, state(out)) == ([(6, 7)], ([1, 2], "v000002"))
    assert (summary.output, summary.changes) == (str(out / "v000002"), Changes(added=1))
    assert f"{out}/v000002/train-" in summary.spec
    assert (published(out / "v000001"), stamps(out / "v000001", "**/*")) == first
    assert places(stored(out / "v000001")).items() < places(stored(out / "latest")).items()

    put(out / "v000002/notes.txt", "mine")
    grow(project, out)
    assert state(out) == ([2, 3], "v000003")
    assert labelmill.convert(project.root, out, keep=1).status == "unchanged"
    assert os.listdir(out / "v000002") == ["notes.txt"]
    assert len(stored(out / "latest")) == 8


def test_only_a_difference_makes_a_version(project, out):
    def run(**options):
        summary = labelmill.convert(project.root, out, keep=9, **options)
        assert summary.output == str(out / state(out)[1])
        return summary.status, len(state(out)[0])

    assert [run(), run()] == [("written", 1), ("unchanged", 1)]
    assert [run(mount="/data"), run(mount="/data")] == [("written", 2), ("unchanged", 2)]
    assert "/data/v000002/train-" in (out / "latest/spec/tf-od.config").read_text()
    (out / "latest/label_map.pbtxt").unlink()
    assert run(mount="/data") == ("written", 3)
    # Unrecorded, the share would count as new in a later run, and move images then.
    assert run(mount="/data", val_split=0.2) == ("written", 4)


def test_a_failed_run_leaves_latest_alone(project, out):
    grow(project, out, keep=1)
    before = published(out / "latest")
    put(project.root / "images/0001.jpg", "not an image")
    with pytest.raises(labelmill.DataError):
        grow(project, out, keep=1)
    assert (state(out), published(out / "latest")) == (([1], "v000001"), before)
    assert len(findings(out, "image-invalid")) == 1


def test_a_run_cut_short_before_the_switch_costs_no_version_in_use(project, out, monkeypatch):
    def cut(job):
        raise labelmill.TryAgainError("cut short")

    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(labelmill.TryAgainError):
            patch.setattr(Versions, "finish", cut)
            grow(project, out)
        assert grow(project, out).changes.added <= 2
    assert state(out) == ([2, 4], "v000004")


def test_a_rollback_overwrites_no_version(project, out):
    labelmill.convert(project.root, out, keep=3)
    grow(project, out, keep=3)
    second = published(out / "v000002")
    (out / "latest").unlink()
    with pytest.raises(labelmill.UsageError, match="v000002 but no latest"):
        grow(project, out, keep=3)
    put(out / "latest", "v000001\n")
    assert labelmill.convert(project.root, out, keep=3).changes == Changes(added=2)
    assert (state(out), published(out / "v000002")) == (([1, 2, 3], "v000003"), second)

    project.images = numbered(5)
    summary = labelmill.convert(project.save(), out, keep=3, previous=out / "v000001")
    assert (summary.status, len(stored(out / "latest"))) == ("written", 5)


def test_a_plain_export_becomes_versioned_and_stays_so(project, out):
    labelmill.convert(project.root, out)
    summary = labelmill.convert(project.root, out, keep=2)
    assert (summary.status, summary.shards_written) == ("written", 0)
    assert stored(out / "latest") == stored(out)
    with pytest.raises(labelmill.UsageError, match="add --keep"):
        labelmill.convert(project.root, out)
    for name in ("latest", "v000001"):
        with pytest.raises(labelmill.UsageError, match="versions never change"):
            labelmill.convert(project.root, out / name)


def test_on_an_object_store_latest_is_a_file(project, out):
    for _ in range(2):
        grow(project, f"memory://{out}", keep=1)
    memory = fsspec.filesystem("memory")
    assert memory.cat_file(f"{out}/latest") == b"v000002\n"
    assert memory.find(f"{out}/v000001") == []
    memory.get(f"{out}/v000002", str(out), recursive=True)
    assert stored(out).keys() == project.images.keys()


@pytest.mark.runner
def test_wrong_settings_leave_no_empty_version(tmp_path, out):
    source = make_voc(tmp_path / "voc", numbered(3))
    with pytest.raises(labelmill.UsageError, match="cta"):
        labelmill.convert(source, out, keep=2, classes="cta", workers=1)
    assert not list(out.glob("v*"))
