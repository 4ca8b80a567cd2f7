"""The next run writes again exactly those images of a stored export that mislead its loader."""

import tarfile
from pathlib import Path

import pytest

from tests.release.make_awkward import ARCHIVE, FORMATS, convert
from tests.support.outputs import read_records


def images_in(output):
    files = {p.stem: p.read_bytes() for p in Path(output).glob("images/*/*")}
    for record in read_records(Path(output)):
        files[Path(record["image/filename"][0].decode()).stem] = record["image/encoded"][0]
    return files


@pytest.mark.parametrize("to", FORMATS)
def test_the_next_run_mends_the_affected_images(tmp_path, monkeypatch, to):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")
    output = f"exports/{to}"
    before, summary, after = images_in(output), convert(to, output), images_in(output)
    kinds = ("xmp", "chunk", *{"coco": ["deep"], "yolo": ["trailer"]}.get(to, ()))
    affected = {name for name in before if name.startswith(kinds)}
    assert {name for name in before if before[name] != after[name]} == affected
    assert summary.changes.changed == len(affected) > 10
    convert(to, "fresh")
    assert after == images_in("fresh")
    assert convert(to, output).status == "unchanged"
