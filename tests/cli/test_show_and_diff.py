import gzip
import json

import pytest

import labelmill
from labelmill.cli import main
from labelmill.commands.api import show
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.records import features, write_records

BOX = (2, 4, 30, 40)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        text = "".join(capsys.readouterr())
        return json.loads(text) if "--json" in arguments else text

    return run


@pytest.fixture
def records(tmp_path):
    listed = [features("C", f"{n}.jpg", [("cat", BOX)] * (n % 3)) for n in range(30)]
    write_records(tmp_path / "train.record", listed)
    return tmp_path / "train.record"


def test_show_anybodys_records(run, records, monkeypatch):
    view = run("show", records, "--json")
    assert (view["files"][0]["records"], view["is_whole"], view["classes"]) == (
        30,
        True,
        {"cat": 30},
    )
    assert view["keys"]["image/object/bbox/xmin"] == {
        "type": "float",
        "least": 0,
        "most": 2,
        "records": 30,
    }
    assert "0 to 2" in run("show", records)
    record = run("show", records, "--record=3", "--json")
    assert record["image/filename"] == ["2.jpg"] and record["image/encoded"][0].endswith(" bytes>")
    assert "only 30 records" in run("show", records, "--record=31", status=2)
    monkeypatch.setattr(show, "RECORDS_READ", 6)
    monkeypatch.setattr(show, "_HEADERS_READ", 9)
    view = run("show", records, "--json")
    assert (view["looked_at"], view["files"][0]["is_estimate"]) == (6, True)
    assert view["files"][0]["records"] == pytest.approx(30, abs=1)


def test_show_compressed_and_cut_records(run, records, tmp_path):
    packed = put(tmp_path / "z/a.gz", gzip.compress(records.read_bytes()))
    assert run("show", packed, "--json")["files"][0]["records"] == 30
    view = run("show", put(records, records.read_bytes()[:-9]), "--json")
    assert view["files"][0]["records"] == 29 and "record 30" in view["faults"][0]


def test_show_a_source(run, tmp_path):
    view = run("show", make_voc(tmp_path, numbered(5)), "--json")
    assert (view["splits"], view["classes"]) == ({"default": 5}, {"cat": 3, "dog": 2})
    assert '"xmax": 31.0' in run("show", tmp_path, "--record=2")
    assert "no annotations" in run("show", put(tmp_path / "x/a.md", "").parent, status=1)


def test_diff_names_each_change(run, tmp_path):
    old = {
        "gone.jpg": [],
        "same.jpg": [("cat", BOX)],
        "a.jpg": [("cat", BOX), ("cat", (40, 4, 60, 20)), ("owl", (1, 1, 5, 5))],
    }
    new = {
        "new.jpg": [],
        "a.jpg": [("dog", BOX), ("cat", (41, 4, 60, 20)), ("ant", (50, 40, 60, 45))],
    }
    make_voc(tmp_path / "old/train", old)
    make_voc(tmp_path / "new/train", new)
    make_voc(tmp_path / "new/val", {"same.jpg": old["same.jpg"]})
    labelmill.convert(tmp_path / "new", tmp_path / "out")
    found = run("diff", tmp_path / "old", tmp_path / "out", "--json")
    assert {
        kind: [(c["image"].split("/")[-1], c["detail"]) for c in cs] for kind, cs in found.items()
    } == {
        "images_added": [("new.jpg", "")],
        "images_removed": [("gone.jpg", "")],
        "images_moved": [("same.jpg", "from train to val")],
        "objects_added": [("a.jpg", "ant at (50, 40, 60, 45)")],
        "objects_removed": [("a.jpg", "owl at (1, 1, 5, 5)")],
        "objects_relabelled": [("a.jpg", "cat to dog at (2, 4, 30, 40)")],
        "objects_moved": [("a.jpg", "cat from (40, 4, 60, 20) to (41, 4, 60, 20)")],
        "objects_redrawn": [],
    }
    assert run("diff", tmp_path / "new", tmp_path / "out") == "No difference.\n"


def test_versions_differ_and_the_run_names_what_it_changed(run, tmp_path):
    def edit(document):
        document["annotations"][1]["segmentation"] = [[3, 4, 31, 4, 3, 40]]

    source, output = make_coco(tmp_path / "in", numbered(4)), tmp_path / "out"
    run("convert", source, "-o", output, "--keep=2")
    printed = run("convert", make_coco(source, numbered(5), edit=edit), "-o", output, "--keep=2")
    assert "added: images/0004.jpg" in printed and "changed: images/0001.jpg" in printed
    saved = map(json.loads, (output / "latest/.labelmill/index/changes.jsonl").open())
    assert [each["change"] for each in saved] == ["added", "changed"]
    assert "Objects redrawn: 1\n  images/0001.jpg" in run("diff", output / "v000001", output)


def test_results_are_short_and_safe_in_a_notebook(tmp_path):
    source = make_voc(tmp_path / "<i>", numbered(3))
    for result in (labelmill.convert(source, source / "out"), labelmill.check(source)):
        assert len(repr(result)) < 300 and "3 images" in repr(result)
        assert "<td>images</td>" in result._repr_html_() and "<i>" not in result._repr_html_()


def test_help_groups_the_options_by_stage(capsys):
    with pytest.raises(SystemExit):
        main(["convert", "--help"])
    text = capsys.readouterr().out
    words = (
        "reading the sources:",
        "--from",
        "preparing each",
        "--tile",
        "choosing and",
        "--sample",
        "running:",
    )
    assert sorted(words, key=text.index) == list(words)
