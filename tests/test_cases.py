"""Small inputs with traits that people have reported, each with its right result."""

import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import labelmill
from labelmill.cli import main
from tests.support.corpus import CORPUS
from tests.support.outputs import manifest, read_records

CASES = CORPUS.parent / "cases"
NAMES = sorted(path.parent.name for path in CASES.glob("*/expected.json"))


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def objects_of(record):
    """Each object as an expected result describes it."""
    width, height = record["image/width"][0], record["image/height"][0]
    names = record.get("image/object/class/text", [])
    sides = {"xmin": width, "ymin": height, "xmax": width, "ymax": height}
    masks = record.get("image/object/mask")
    points = [record.get(f"image/object/keypoint/{key}", []) for key in ("x", "y", "visibility")]
    slots = np.array(points).T.reshape(len(names), -1, 3) if points[0] else [[]] * len(names)
    for at, name in enumerate(names):
        yield {
            "image": record["image/filename"][0].decode(),
            "class": name.decode(),
            "box": [record[f"image/object/bbox/{c}"][at] * side for c, side in sides.items()],
            "mask_pixels": np.count_nonzero(pixels(masks[at])) if masks else None,
            "keypoints": [[round(x * width), round(y * height)] for x, y, v in slots[at] if v],
        }


def is_same_object(found, wanted):
    return (
        found["image"].endswith(wanted["image"])
        and found["class"] == wanted["class"]
        and found["box"] == pytest.approx(wanted["box"], abs=0.006)
        and found["keypoints"] == wanted.get("keypoints", found["keypoints"])
        and (
            "mask_pixels" not in wanted
            or found["mask_pixels"] == pytest.approx(wanted["mask_pixels"], rel=0.05)
        )
    )


def class_pixels(records, output):
    names = {number: name for name, number in manifest(output)["labels"].items()}
    counts = Counter()
    for record in records:
        mask = pixels(record["image/segmentation/class/encoded"][0])
        for value, count in zip(*np.unique(mask[mask > 0], return_counts=True), strict=True):
            counts[names.get(value, "void")] += count
    return counts


def assert_result(wanted, status, said, source, output):
    assert status == wanted["exit"], said
    assert [
        words for words in wanted.get("says", wanted.get("warns", ())) if words not in said
    ] == []
    if status:
        assert not (output / "manifest.json").exists()
        assert not labelmill.check(source, quick=True).ok
        return
    records = read_records(output)
    assert len(records) == wanted["images"]
    assert sum(len(record.get("image/object/mask", ())) for record in records) == wanted["masks"]
    found = [entry for record in records for entry in objects_of(record)]
    for entry in wanted["objects"]:
        same = [each for each in found if is_same_object(each, entry)]
        assert same, (entry, found)
        found.remove(same[0])
    assert found == []
    if "class_pixels" in wanted:
        assert class_pixels(records, output) == pytest.approx(wanted["class_pixels"], rel=0.05)
    splits = {split: c["images"] for split, c in manifest(output)["counts"]["splits"].items()}
    assert wanted.get("splits", {}).items() <= splits.items()


@pytest.mark.skipif(not NAMES, reason="the cases are not at ../shared/cases")
@pytest.mark.parametrize("name", NAMES or ["none"])
def test_case(name, tmp_path, capsys):
    source = CASES / name / "input"
    expected = json.loads((CASES / name / "expected.json").read_text())
    status = main(["convert", str(source), "-o", str(tmp_path), *expected["args"]])
    said = "".join(capsys.readouterr())
    right_results, failures = [expected, *expected.get("either", ())], []
    for wanted in right_results:
        try:
            assert_result(wanted, status, said, source, tmp_path)
        except AssertionError as failure:
            failures.append(failure)
    if len(failures) == len(right_results):
        raise failures[0]
