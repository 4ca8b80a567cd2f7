"""Splits that release 0.2.0 drew stay, unless they leak or lack val."""

import tarfile

import pytest

import labelmill
from tests.release.make_splits import ARCHIVE, EXPORTS
from tests.support.scenes import codes_of, divided_clips, splits_of


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def convert_again(name, **changed):
    source, options = EXPORTS[name]
    output = f"exports/{name}"
    summary = labelmill.convert(f"sources/{source}", output, mount="/data", **options | changed)
    return summary, splits_of(output)


@pytest.mark.parametrize("name", ["clips", "clips-in-folds", "train-only"])
def test_a_dishonest_split_is_mended_once(name):
    before = splits_of(f"exports/{name}")
    assert divided_clips(before) or "val" not in before.values()
    summary, mended = convert_again(name)
    (moved,) = (group for group in summary.findings if group.code == "split-moved")
    assert moved.count == sum(mended[picture] != split for picture, split in before.items())
    assert not divided_clips(mended)
    assert list(mended.values()).count("val") == len(mended) // 5
    assert summary.leakage["val"].leaked == 0
    summary, again = convert_again(name)
    assert (summary.status, again) == ("unchanged", mended)
    assert "split-moved" not in codes_of(summary)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("clips", {"near_duplicates": "ignore"}),
        ("photos", {}),
        ("photos", {"tile": "32x24"}),
        ("tiles", {}),
        ("tiles", {"tile": None}),
        ("tiles", {"tile": "40x40"}),
    ],
)
def test_any_other_split_stays(name, changed):
    before = splits_of(f"exports/{name}")
    summary, after = convert_again(name, **changed)
    assert after == before
    assert "split-moved" not in codes_of(summary)
