import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelmill.model import masks
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import Box, ImageRef, Object, Polygons, Sample
from labelmill.samples.objects import repair_objects


def repaired(box, mask=None):
    sample = Sample("a", ImageRef("", "a.jpg", 64, 48), (Object("cat", Box(*box), mask),))
    findings = []
    objects, runs = repair_objects(sample, LabelPolicy(mask is not None, "box"), findings)
    return objects, runs, [finding.code for finding in findings]


@pytest.mark.parametrize(
    ("box", "result", "codes"),
    [
        ((0, 0, 64, 48), (0, 0, 64, 48), []),
        ((0, 0, 64.00001, 48), (0, 0, 64, 48), []),
        ((30, 5, 10, 20), (10, 5, 30, 20), ["box-swapped"]),
        ((70, -5, 10, 20), (10, 0, 64, 20), ["box-swapped", "box-clipped"]),
        ((5, 5, 5, 20), None, ["box-empty"]),
        ((64, 5, 90, 20), None, ["box-empty"]),
    ],
)
def test_boxes_are_repaired_or_dropped(box, result, codes):
    objects, _, found = repaired(box)
    assert ([o.box for o in objects], found) == ([Box(*result)] if result else [], codes)


@given(st.tuples(*[st.floats(-9, 70) | st.floats()] * 4))
def test_a_box_that_stays_has_area_in_float32(box):
    objects, _, codes = repaired(box)
    assert len(objects) + codes.count("box-empty") == 1
    for kept in (o.box for o in objects):
        assert 0 <= np.float32(kept.xmin / 64) < np.float32(kept.xmax / 64) <= 1
        assert 0 <= np.float32(kept.ymin / 48) < np.float32(kept.ymax / 48) <= 1


@pytest.mark.parametrize(
    ("mask", "codes"),
    [
        (masks.from_counts([0, 100], 10, 10), ["mask-invalid", "mask-filled"]),
        (Polygons(((0, 0, 1e12, 0, 5, 5),)), ["mask-invalid", "mask-filled"]),
        (Polygons(((100, 100, 120, 100, 120, 120),)), ["mask-filled"]),
        (Polygons(((40, 30, 50, 30, 50, 40, 40, 40),)), ["mask-box-mismatch"]),
    ],
)
def test_masks_that_do_not_fit_are_reported(mask, codes):
    _, (runs,), found = repaired((0, 0, 10, 10), mask)
    assert (found, runs.width, runs.height, masks.area(runs)) == (codes, 64, 48, 100)
