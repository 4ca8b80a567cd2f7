"""job.yaml and images.csv, and the export that they make again."""

import csv
import hashlib
import json
import shutil

import pytest

import labelmill
from labelmill.cli import main
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import findings, published
from tests.support.scenes import add, add_photos, codes_of, remove

_OF_THE_RUN = ("manifest.json", "findings.jsonl", "data.yaml")


def records(folder):
    return {name: data for name, data in published(folder).items() if name not in _OF_THE_RUN}


def copy_job(export, folder):
    folder.mkdir()
    for name in ("job.yaml", "images.csv"):
        shutil.copy(export / name, folder)
    return folder / "job.yaml"


@pytest.fixture
def made(tmp_path):
    source = add_photos(tmp_path / "data", 6)
    labelmill.convert(source, tmp_path / "out")
    return source, tmp_path / "out"


@pytest.mark.parametrize(
    "options",
    [
        {"shards": 3},
        {"to": "yolo", "sample": 9},
        {"to": "parquet", "fold": "2/3"},
        {"to": "coco", "tile": "40x48", "val_split": "30%"},
    ],
    ids=str,
)
def test_an_export_that_grew_is_made_again_from_a_renamed_source(tmp_path, options):
    source, out = add_photos(tmp_path / "data", 10, "m"), tmp_path / "out"
    labelmill.convert(source, out, **options)
    remove(source, "m03")
    make_voc(add_photos(source, 4, "a"), numbered(3, ("ant",)))
    labelmill.convert(source, out, **options)
    job, moved = copy_job(out, tmp_path / "copied"), source.rename(tmp_path / "renamed")
    summary = labelmill.convert(moved, tmp_path / "new", config=job)
    assert records(tmp_path / "new") == records(out)
    assert (summary.changes, summary.changed_settings) == (None, {})
    assert "not-as-recorded" not in codes_of(summary)


def test_a_merge_is_made_again_without_its_other_files(tmp_path):
    home = tmp_path / "private"
    a, b = add_photos(home / "a", 7), add_photos(home / "b", 3, "b")
    (b / "JPEGImages").rename(home / "photos")
    sources = [a, {"path": b, "split": "test", "images": home / "photos", "map": {"cat": "no"}}]
    labelmill.convert(
        sources,
        tmp_path / "out",
        exclude=put(tmp_path / "skip.txt", f"photo01\n{a}/JPEGImages/photo02.jpg\n"),
        label_map=put(tmp_path / "ids.txt", "007\nno\ncat\n"),
        storage_options={"s3": {"secret": "hunter2"}},
    )
    job = copy_job(tmp_path / "out", tmp_path / "copied")
    assert not any(word in job.read_text() for word in ("private", "hunter2", str(tmp_path)))
    moved = home.rename(tmp_path / "moved")
    labelmill.convert(
        [(moved / "a").rename(moved / "c"), moved / "b"], tmp_path / "new", config=job
    )
    assert published(tmp_path / "new") == published(tmp_path / "out")


def test_the_list_is_safe_in_a_spreadsheet_and_is_read_back(tmp_path):
    source, out, names = tmp_path / "=data", tmp_path / "out", ["=1+1", "'q", '@a,"b"', "-é", "z"]
    for name in names:
        add(source, name)
    labelmill.convert(source, out)
    with (out / "images.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["source"] for row in rows} == {"'=data"}
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    files = {row["sha256"]: source / row["path"] for row in rows}
    assert len(files) == len(names)
    assert all(hashlib.sha256(f.read_bytes()).hexdigest() == sha for sha, f in files.items())
    labelmill.convert(source, tmp_path / "new", config=out / "job.yaml")
    assert published(tmp_path / "new") == published(out)


def test_a_source_that_differs_is_named(made, tmp_path):
    source, out = made
    label = source / "Annotations/photo00.xml"
    label.write_text(label.read_text().replace(">56<", ">50<"))
    labelmill.convert(source, tmp_path / "labels", config=out / "job.yaml")
    assert "labels have changed" in findings(tmp_path / "labels", "not-as-recorded")[0]["message"]
    remove(source, "photo01")
    add(source, "photo02", "another")
    add(source, "more")
    labelmill.convert(source, tmp_path / "images", config=out / "job.yaml")
    (found,) = findings(tmp_path / "images", "not-as-recorded")
    for kind, name in ("missing", "photo01"), ("new", "more"), ("with other content", "photo02"):
        assert f"1 image {kind} (JPEGImages/{name}.jpg)" in found["message"]


def test_a_lost_or_damaged_list_is_refused(made, tmp_path):
    source, out = made
    job = copy_job(out, tmp_path / "copied")
    listed = job.with_name("images.csv")
    listed.write_text(listed.read_text().replace('"val"', '"vla"'))
    with pytest.raises(labelmill.UsageError, match=r"row \d has no valid split"):
        labelmill.convert(source, tmp_path / "new", config=job)
    listed.unlink()
    with pytest.raises(labelmill.UsageError, match="or give --fresh"):
        labelmill.convert(source, tmp_path / "new", config=job)


def test_an_edited_job_file_is_obeyed_and_left_alone(made):
    source, out = made
    job = put(out / "job.yaml", text := (out / "job.yaml").read_text() + "val_split: 50%\n")
    for _ in range(2):
        summary = labelmill.convert(source, out, config=job)
        assert job.read_text() == text
        assert (summary.counts.splits["val"].images, "name-taken" in codes_of(summary)) == (3, True)
    assert "val_split: 0.5" in (out / "labelmill-job.yaml").read_text()


def test_a_run_names_the_settings_that_changed(made, tmp_path, capsys):
    words = ["convert", str(made[0]), "-o", str(made[1])]
    main([*words, "--shards", "2", "--exclude", str(put(tmp_path / "skip.txt", "photo01"))])
    assert "  exclude: not set -> 1 line (" in capsys.readouterr().out
    main([*words, "--shards", "3", "--exclude", str(tmp_path / "skip.txt"), "--json"])
    changed = json.loads(capsys.readouterr().out)["changed_settings"]
    assert changed == {"shards": {"before": 2, "after": 3}}


@pytest.mark.parametrize("to", ["yolo", "voc"])
def test_readers_do_not_see_the_two_files(tmp_path, to):
    labelmill.convert(add_photos(tmp_path / "data", 5), tmp_path / "out", to=to)
    result = labelmill.check(tmp_path / "out")
    assert result.ok
    assert not {".csv", ".yaml"} & result.sources[0].passed_over.keys()
