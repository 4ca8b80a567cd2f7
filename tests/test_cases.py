"""Small inputs with traits that people have reported, each with its right result."""

import json
from collections import Counter

import pytest

import labelmill
from labelmill.cli import main
from tests.support.corpus import CORPUS
from tests.support.outputs import manifest, pixel_objects, read_records

CASES = CORPUS.parent / "cases"
NAMES = sorted(path.parent.name for path in CASES.glob("*/expected.json"))


@pytest.mark.skipif(not NAMES, reason="the cases are not at ../shared/cases")
@pytest.mark.parametrize("name", NAMES or ["none"])
def test_case(name, tmp_path, capsys):
    source, wanted = (
        CASES / name / "input",
        json.loads((CASES / name / "expected.json").read_text()),
    )
    status = main(["convert", str(source), "-o", str(tmp_path), *wanted["args"]])
    said = "".join(capsys.readouterr())
    assert status == wanted["exit"], said
    if status:
        assert [words for words in wanted["says"] if words not in said] == []
        assert not (tmp_path / "manifest.json").exists()
        assert not labelmill.check(source, quick=True).ok
        return
    records = read_records(tmp_path)
    assert len(records) == wanted["images"]
    assert sum(len(record.get("image/object/mask", ())) for record in records) == wanted["masks"]
    tails = {entry["image"] for entry in wanted["objects"]}
    assert Counter(
        (next(tail for tail in tails if image.endswith(tail)), name, box)
        for image, name, box in pixel_objects(records)
    ) == Counter(
        (entry["image"], entry["class"], tuple(entry["box"])) for entry in wanted["objects"]
    )
    splits = {split: c["images"] for split, c in manifest(tmp_path)["counts"]["splits"].items()}
    assert wanted.get("splits", {}).items() <= splits.items()
