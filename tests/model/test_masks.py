import io
import multiprocessing
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.mask_png import encode_masks_of
from labelmill.model.schema import Box, Polygons
from tests.support.masks import encode_masks

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

SIDES = st.one_of(st.integers(1, 9), st.integers(1, 300))


@st.composite
def run_lists(draw, width, height):
    column_edges = st.integers(0, width).map(lambda column: column * height)
    cuts = draw(st.lists(st.one_of(st.integers(0, width * height), column_edges), max_size=20))
    cuts += draw(st.lists(st.sampled_from(cuts), max_size=4)) if cuts else []
    return [b - a for a, b in pairwise([0, *sorted(cuts), width * height])], width, height


def drawn_by_coco(shape, width, height):
    rle = coco_mask.frPyObjects(shape, height, width)
    return coco_mask.decode(coco_mask.merge(rle) if isinstance(rle, list) else rle)


def coco_runs(counts, width, height):
    return drawn_by_coco({"size": [height, width], "counts": counts}, width, height)


def decoded(png):
    image = Image.open(io.BytesIO(png))
    assert image.mode == "L"
    return np.asarray(image)


IMAGES = st.tuples(SIDES, SIDES).flatmap(lambda size: st.lists(run_lists(*size), max_size=5))


@given(st.lists(IMAGES, max_size=2))
def test_pngs_of_run_lengths_equal_pycocotools(images):
    cases = [case for image in images for case in image]
    runs = [masks.from_counts(*case) for case in cases]
    for case, mask, png in zip(cases, runs, encode_masks(runs), strict=True):
        truth = coco_runs(*case)
        assert np.array_equal(decoded(png), truth)
        assert masks.from_counts(mask.counts, mask.width, mask.height) == mask
        assert masks.is_empty(mask) == (not truth.any())


POINTS = st.lists(st.tuples(st.floats(-40, 340), st.floats(-40, 340)), min_size=3, max_size=9)


@given(st.lists(POINTS.map(lambda points: sum(points, ())), min_size=1, max_size=3), SIDES, SIDES)
def test_pngs_of_polygons_equal_pycocotools(rings, width, height):
    (png,) = encode_masks([masks.to_runs(Polygons(tuple(rings)), width, height)])
    assert np.array_equal(decoded(png), drawn_by_coco(list(map(list, rings)), width, height))


@pytest.mark.parametrize("size", [(1, 1), (4095, 3), (1, 9000), (640, 480), (2500, 1800)])
def test_tensorflow_decodes_the_extremes(size):
    import tensorflow as tf

    total = size[0] * size[1]
    middle = total // 2 + size[1] // 3
    for counts in (
        [total],
        [0, total],
        [0, 1, total - 1],
        [total - 1, 1],
        [middle, 1, total - middle - 1],
        [total // 3, total // 3, 0, 0, 0, total - 2 * (total // 3)],
    ):
        (png,) = encode_masks([masks.from_counts(counts, *size)])
        assert np.array_equal(tf.io.decode_png(png).numpy()[..., 0], coco_runs(counts, *size))


def test_masks_that_are_encoded_together_do_not_lean_on_each_other():
    ring = (10, 10, 1900, 30, 900, 1400)
    # A compressor that kept its history would refer back to the earlier, equal masks.
    runs = [masks.to_runs(Polygons((ring,)), 2000, 1500)] * 12
    truth = drawn_by_coco([list(ring)], 2000, 1500)
    pngs = encode_masks(runs)
    assert len(pngs) == 12 and all(np.array_equal(decoded(png), truth) for png in pngs)


def test_a_mask_s_bytes_depend_on_neither_its_neighbours_nor_the_process():
    rings = np.random.default_rng(0).uniform(0, 640, (40, 12)).tolist()
    runs = [masks.to_runs(Polygons((tuple(ring),)), 640, 480) for ring in rings]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        alone = pool.apply(encode_masks_of, ([[mask] for mask in reversed(runs)],))
    assert [png for (png,) in reversed(alone)] == encode_masks(runs)


def test_a_long_string_of_empty_runs_is_empty():
    assert masks.is_empty(masks.from_counts([1, 0] * 100, 10, 10))


def test_the_longest_run_is_taken_as_a_string():
    runs = masks.from_counts([0, 160_000_000], 16_000, 10_000)
    assert masks.from_counts(runs.counts, 16_000, 10_000) == runs


@pytest.mark.parametrize(
    ("counts", "size", "message"),
    [
        ([5, 5], (4, 4), "covers 10 pixels"),
        ([20, -4], (4, 4), "negative"),
        ([], (0, 4), "empty"),
        ([10**10], (10**5, 10**5), "over the limit"),
        *((text, (4, 4), "not a COCO") for text in (b"", b"`", b"1 2", b"\xff", b"`PPPPP0")),
    ],
)
def test_bad_run_lengths_are_refused(counts, size, message):
    with pytest.raises(BadInputError, match=message):
        masks.from_counts(counts, *size)


@pytest.mark.parametrize(
    ("box", "pixels"),
    [
        (Box(1.4, 2.6, 5.6, 7), Box(1, 3, 6, 7)),
        (Box(3.1, 3.1, 3.2, 3.2), Box(3, 3, 4, 4)),
        (Box(9.9, 7.9, 10, 8), Box(9, 7, 10, 8)),
    ],
)
def test_a_filled_box_covers_its_pixels_and_at_least_one(box, pixels):
    runs = masks.from_box(box, 10, 8)
    assert (masks.bounds(runs), masks.area(runs)) == (pixels, pixels.area)


def test_an_endless_outline_is_refused():
    mask = Polygons(((0, 0, 1e9, 0, 5, 5),))
    with pytest.raises(BadInputError, match="outline"):
        masks.check_outline(mask, masks.bounds(mask))


def test_run_lengths_are_those_that_pycocotools_packed():
    counts = np.random.default_rng(0).integers(1, 5000, 200).tolist()
    size = [1, sum(counts)]
    packed = coco_mask.frPyObjects({"size": size, "counts": counts}, *size)["counts"]
    assert masks.run_lengths(packed).tolist() == counts
