"""No shape of source costs much more than its plain twin. Calls are counted, not timed."""

import cProfile
import pstats

import pytest

import labelmill
from benchmarks.shapes import SHAPES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("title", SHAPES)
def test_it_takes_about_as_many_calls(tmp_path, monkeypatch, title):
    # Small units, so that work which each unit repeats shows in a small set.
    monkeypatch.setattr("labelmill.formats.base.batches.__defaults__", (5,))
    shape, calls = SHAPES[title], []
    options = dict(flag[2:].split("=") for flag in shape.flags)
    for name, count in (("warm-up", 4), ("plain", 300), ("awkward", 300)):
        shape.make(tmp_path / name, count, name == "awkward")
        with cProfile.Profile() as profile:
            summary = labelmill.convert(tmp_path / name, tmp_path / f"{name}-out", **options)
        assert summary.counts.written.images == count
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] < 1.5 * calls[1]
