"""A local run ends at once if nothing has changed, and only then."""

import importlib
import os

import pytest
from msgspec import structs

import labelmill
from tests.support.datasets import make_voc, numbered, put, put_image
from tests.support.outputs import published


@pytest.fixture
def launches(monkeypatch):
    api, calls = importlib.import_module("labelmill.commands.api.convert"), []
    launch = api.launch
    monkeypatch.setattr(api, "launch", lambda *arguments: calls.append(launch(*arguments)))
    return calls


@pytest.fixture
def source(tmp_path):
    images = {**numbered(6), "over.jpg": [("cat", (1, 1, 70, 9))]}
    put(tmp_path / "ids.pbtxt", "item { id: 1 name: 'cat' } item { id: 2 name: 'dog' }")
    return make_voc(tmp_path / "voc", images)


@pytest.mark.parametrize("options", [{}, {"keep": 2}, {"to": "yolo"}])
def test_it_says_what_a_whole_run_would(source, tmp_path, launches, options):
    labelmill.convert(source, tmp_path / "out", **options)
    quick = labelmill.convert(source, tmp_path / "out", workers=1, **options)
    assert len(launches) == 1
    (tmp_path / "out/.labelmill/last-run").write_text("cut sho")
    whole = labelmill.convert(source, tmp_path / "out", **options)
    assert len(launches) == 2 and whole.status == "unchanged" and whole.findings
    assert structs.replace(quick, run="") == structs.replace(whole, run="")


def edit_unseen(path, old, new):
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


SHARD_RESULTS = f"out/.labelmill/index/{'[0-9a-f]' * 8}*.parquet"
CHANGES = {
    "a label, at its old size and date": lambda home: edit_unseen(
        home / "voc/Annotations/over.xml", b"cat", b"dog"
    ),
    "a new image": lambda home: make_voc(home / "voc", {"new.jpg": [("cat", (1, 1, 9, 9))]}),
    "an image's pixels": lambda home: put_image(home / "voc/JPEGImages/over.jpg", (65, 48)),
    "a deleted label": lambda home: (home / "voc/Annotations/0001.xml").unlink(),
    "a dangling link": lambda home: (home / "voc/more").symlink_to("nowhere"),
    "the label map": lambda home: edit_unseen(home / "ids.pbtxt", b"id: 2", b"id: 3"),
    "a deleted shard": lambda home: next((home / "out").glob("val-*")).unlink(),
    "an edited spec": lambda home: put(home / "out/spec/tf-od.config", "mine"),
    "another file in the output": lambda home: put(home / "out/old.tfrecord", ""),
    "a lost result": lambda home: next(home.glob(SHARD_RESULTS)).unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_gets_a_whole_run(source, tmp_path, launches, change):
    options = {"label_map": tmp_path / "ids.pbtxt", "max_errors": 3}
    labelmill.convert(source, tmp_path / "out", **options)
    CHANGES[change](tmp_path)
    labelmill.convert(source, tmp_path / "out", **options)
    assert len(launches) == 2


@pytest.mark.parametrize("options", [{"val_split": 0.5}, {"verify": False}, {"fresh": True}])
def test_other_settings_get_a_whole_run(source, tmp_path, launches, options):
    labelmill.convert(source, tmp_path / "out")
    labelmill.convert(source, tmp_path / "out", **options)
    assert len(launches) == 2


def test_a_finding_about_the_last_change_is_not_given_again(source, tmp_path):
    labelmill.convert(source, tmp_path / "out")
    codes = [
        {
            group.code
            for group in labelmill.convert(source, tmp_path / "out", val_split=0.45).findings
        }
        for _ in range(2)
    ]
    assert codes[0] - codes[1] == {"split-moved"}


@pytest.mark.edits_source
def test_an_edit_during_a_run_is_seen_by_the_next(source, tmp_path, launches, monkeypatch):
    api = importlib.import_module("labelmill.commands.api.convert")
    launch = api.launch
    with monkeypatch.context() as patch:
        edit = CHANGES["a label, at its old size and date"]
        patch.setattr(api, "launch", lambda *arguments: (launch(*arguments), edit(tmp_path)))
        labelmill.convert(source, tmp_path / "out")
    before = published(tmp_path / "out")
    assert labelmill.convert(source, tmp_path / "out").changes.changed == 1
    assert published(tmp_path / "out") != before
