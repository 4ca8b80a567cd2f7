"""The README and the guides run as printed, up to where tests/learning takes over to train."""

import csv
import re
from pathlib import Path

import pytest

from tests.support.corpus import ROOT
from tests.support.guides import follow

GUIDES = ROOT / "docs/guides"


def splits(export):
    rows = csv.DictReader((export / "images.csv").read_text().splitlines())
    return {Path(row["path"]).name: row["split"] for row in rows}


def test_the_readme_s_conversion_keeps_each_video_in_one_split(tmp_path):
    follow(ROOT / "README.md", tmp_path)
    drawn = splits(tmp_path / "build/practice/yolo")
    videos = {(name[:6], split) for name, split in drawn.items() if name.startswith("video")}
    assert len(videos) == 4


def test_first_model(tmp_path):
    follow(GUIDES / "first-model.md", tmp_path, stop_at="yolo")


def test_merging(tmp_path):
    follow(GUIDES / "merging.md", tmp_path)
    clean = splits(tmp_path / "build/practice/clean")
    assert {split for name, split in clean.items() if name.startswith("trial")} == {"test"}
    assert "shapes_007.jpg" not in clean


def test_weekly_export(tmp_path):
    follow(GUIDES / "weekly-export.md", tmp_path)
    practice = tmp_path / "build/practice"
    first, second = splits(practice / "weekly/v000001"), splits(practice / "weekly/v000002")
    assert {name for name in first if first[name] != second.get(name)} == {"shapes_002.jpg"}
    assert splits(practice / "again") == second


@pytest.mark.parametrize("shown", ["one\n", "one\nthree\n", "two\n...\none\n", "...\nthree\n"])
def test_a_page_that_shows_other_output_fails(tmp_path, monkeypatch, shown):
    monkeypatch.delenv("REFRESH_GUIDES", raising=False)
    page = tmp_path / "page.md"
    page.write_text(f"```console\n$ echo one; echo two\n{shown}```\n")
    with pytest.raises(AssertionError, match=re.escape("page.md shows other output")):
        follow(page, tmp_path)
