import io
import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import labelmill
from labelmill.model.schema import Box, Keypoint
from labelmill.samples import pixels
from tests.formats.reading import read
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.drawings import yolo
from tests.support.outputs import findings, read_records

POINTS = st.lists(st.tuples(st.integers(0, 64), st.integers(0, 48)), min_size=3, max_size=6)


def origin(name):
    return tuple(map(int, re.search(r"_x(\d+)_y(\d+)", name).groups()))


@settings(max_examples=40)
@given(POINTS, st.integers(12, 40), st.integers(12, 47), st.sampled_from([0, 0.25]))
def test_tiles_put_together_give_the_mask_and_the_pixels(
    tmp_path_factory, ring, width, height, overlap
):
    def edit(document):
        document["annotations"][0]["segmentation"] = [
            np.ravel([*ring, (32, 24)]).tolist(),
            [20, 20, 30, 20, 30, 30],
        ]

    source = make_coco(
        tmp_path_factory.mktemp("tiles"), {"a.png": [("cat", (0, 0, 9, 9))]}, edit=edit
    )
    coco, whole = (
        COCO(source / "annotations/instances.json"),
        np.asarray(Image.open(source / "images/a.png")),
    )
    truth, joined, covered = (
        coco.annToMask(coco.anns[1]),
        np.zeros((48, 64), np.uint8),
        np.zeros((48, 64), bool),
    )
    result = read(source, tile=(width, height), overlap=overlap, boxes="from-masks")
    slivers = {origin(f.message) for f in result.findings if f.code == "sliver-dropped"}
    for tile in result.samples:
        left, top = origin(tile.key)
        window = np.s_[top : top + height, left : left + width]
        assert np.array_equal(tile.pixels(), whole[window])
        # A sliver is the one thing that may be missing, and it is counted.
        joined[window] |= truth[window] if (left, top) in slivers else tile.masks().any(axis=0)
        covered[window] = True
    assert covered.all() and np.array_equal(joined, truth)


def test_an_export_of_tiles(tmp_path, monkeypatch):
    decoded, decode = [], pixels.decode_image
    monkeypatch.setattr(pixels, "decode_image", lambda data: decoded.append(1) or decode(data))
    images = {f"{n}.png": [("cat", (10, 4, 33, 20))] for n in range(10)}
    source, output = make_voc(tmp_path / "in", images), tmp_path / "out"
    summary = labelmill.convert(source, output, tile="32x24")
    assert (summary.counts.written.images, summary.counts.written.objects, len(decoded)) == (
        40,
        10,
        10,
    )
    assert len(findings(output, "sliver-dropped")) == 10 and not findings(output, "split-leak")
    splits = defaultdict(set)
    for split in ("train", "val"):
        for record in read_records(output, f"{split}-*"):
            name = record["image/filename"][0].decode()
            (left, top), whole = origin(name), Image.open(source / re.sub(r"_x.*", ".png", name))
            splits[whole.filename].add(split)
            tile = Image.open(io.BytesIO(record["image/encoded"][0]))
            assert np.array_equal(tile, whole.crop((left, top, left + 32, top + 24)))
            assert record["image/object/bbox/xmin"] == ([10 / 32] if left == top == 0 else [])
    assert sorted(map(sorted, splits.values())) == [["train"]] * 8 + [["val"]] * 2
    assert labelmill.convert(source, output, tile="32x24").status == "unchanged"
    assert (
        labelmill.convert(
            source, output, tile="32x24", drop_empty=True, dedupe=True
        ).counts.written.images
        == 10
    )


def test_keypoints_and_fractions_are_cut_too(tmp_path):
    source = yolo(
        tmp_path, "0 0.5 0.25 0.5 0.25 0.375 0.25 2 0.625 0.25 1", "names: [cat]\nkpt_shape: [2, 3]"
    )
    left, right = (s.objects[0] for s in read(source, tile="32x48").samples)
    assert (left.box, left.keypoints) == (Box(16, 6, 32, 18), (Keypoint("1", 24, 12),))
    assert (right.box, right.keypoints) == (Box(0, 6, 16, 18), (Keypoint("2", 8, 12, False),))


def test_tiling_hides_no_fault_of_the_whole_set(tmp_path):
    source = make_voc(tmp_path / "in", numbered(5))
    for file in source.glob("JPEGImages/*"):
        Image.open(file).resize((32, 24)).save(file)
    with pytest.raises(labelmill.DataError, match="declared size"):
        labelmill.convert(source, tmp_path / "out", tile="16x16")


def test_max_side_shrinks_only_what_is_larger(tmp_path):
    make_voc(tmp_path, {"small.jpg": [("cat", (2, 2, 8, 8))]}, (20, 30))
    large, small = sorted(
        read(make_voc(tmp_path, numbered(1)), max_side=32).samples, key=lambda s: s.key
    )
    assert (large.pixels().shape, large.objects[0].box) == ((24, 32, 3), Box(1, 2, 15, 20))
    assert small.pixels().shape == (30, 20, 3)


def test_a_samples_pixels_follow_exif_and_the_letterbox(tmp_path):
    file, tags = (
        make_voc(tmp_path, {"a.png": [("cat", (2, 2, 8, 8))]}, (48, 64)) / "JPEGImages/a.png",
        Image.Exif(),
    )
    tags[0x0112] = 6
    Image.open(file).transpose(Image.Transpose.ROTATE_90).save(
        put(tmp_path / "t.png", b""), exif=tags
    )
    upright = np.asarray(ImageOps.exif_transpose(Image.open((tmp_path / "t.png").replace(file))))
    (sample,) = read(tmp_path, resize="64x64", letterbox=True).samples
    assert np.array_equal(sample.pixels(), np.pad(upright, ((0, 0), (8, 8), (0, 0))))
