import io
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from labelmill.formats.tfrecord.record_masks import decode_mask
from labelmill.model import masks
from labelmill.model.errors import BadInputError
from labelmill.model.grey_png import decode_grey_mask
from labelmill.storage.image_structure import plain_png_parts
from tests.support.masks import encode_masks


@st.composite
def frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    height, width = (draw(st.sampled_from([1, 2, 9, 70, 400])) for _ in range(2))
    pixels = np.zeros((height, width), np.uint8)
    for _ in range(draw(st.integers(0, 3))):
        top, left = (int(rng.integers(side) * (rng.random() < 0.7)) for side in (height, width))
        part = pixels[top : top + rng.integers(1, 2 * height), left : left + rng.integers(1, 99)]
        part[:] = draw(st.sampled_from([1, 1, 255])) * (
            rng.random(part.shape) < rng.choice([0.5, 1])
        )
    return pixels


def expected(pixels):
    counts = coco_mask.encode(np.asfortranarray(pixels > 0, np.uint8))["counts"]
    return counts if pixels.any() else None, pixels.max()


def decoded(png):
    runs, highest = decode_grey_mask(*plain_png_parts(png), strict=False)
    return runs and runs.counts, highest


def by_pillow(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(frames())
def test_each_encoder_s_masks_give_pycocotools_runs(pixels):
    import tensorflow as tf

    assert decoded(by_pillow(pixels)) == expected(pixels)
    assert decoded(tf.io.encode_png(pixels[..., None]).numpy()) == expected(pixels)
    (ours,) = encode_masks([masks.from_pixels(pixels > 0)])
    assert decoded(ours) == expected(pixels.clip(0, 1))


@settings(max_examples=80, derandomize=True, deadline=None)
@given(frames(), st.integers(-9, 30), st.integers(-9, 30))
def test_a_patch_is_cut_at_the_image_s_edges(pixels, left, top):
    Image.Image.paste(frame := Image.new("L", (25, 9)), Image.fromarray(pixels), (left, top))
    runs = masks.from_patch(pixels > 0, left, top, (25, 9))
    assert (runs and runs.counts) == expected(np.asarray(frame))[0]


def test_a_damaged_stream_is_never_read_as_another_mask_than_pillow_s():
    pixels = np.zeros((300, 200), bool)
    pixels[100:160, 40:90] = np.tri(60, 50)
    (png,) = encode_masks([masks.from_pixels(pixels)])
    for place in range(41, len(png) - 16):
        body = png[37:place] + bytes([png[place] ^ 0x10]) + png[place + 1 : -16]
        damaged = png[:37] + body + zlib.crc32(body).to_bytes(4) + png[-12:]
        try:
            truth = np.asarray(Image.open(io.BytesIO(damaged)))
        except OSError:
            with pytest.raises(BadInputError):
                decode_mask(damaged, strict=True)
        else:
            runs, highest = decode_mask(damaged, strict=True)
            assert (runs and runs.counts, highest) == expected(truth)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.integers(0, 5),
    st.integers(6, 12),
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 3), st.sampled_from([1, 1, 255, 2]))),
)
def test_any_steps_between_rows_give_pillow_s_pixels(top, bottom, steps):
    rows = np.zeros((12, 61), np.uint8)
    rows[top:bottom, 0] = 2
    for row, column, step in steps:
        rows[row, column + 1] = step
    stream = zlib.compress(rows.tobytes())
    truth = np.asarray(Image.frombytes("L", (60, 12), stream, "zip", "L"))
    header = (60).to_bytes(4) + (12).to_bytes(4) + bytes([8, 0, 0, 0, 0])
    runs, highest = decode_grey_mask(header, stream, strict=True)
    assert (runs and runs.counts, highest) == expected(truth)
