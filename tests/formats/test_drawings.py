"""LabelMe's JSON and CVAT's XML."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import labelmill
from labelmill.model import masks
from labelmill.model.schema import Box, Keypoint
from tests.formats.reading import read
from tests.support.datasets import image_bytes
from tests.support.drawings import cvat, cvat_image, labelme, shape
from tests.support.outputs import read_records

PATCH = np.array([[1, 0, 0], [1, 1, 0]], bool)


def objects(source):
    return [item for sample in read(source).samples for item in sample.objects]


def pixels(item):
    return np.argwhere(masks.to_pixels(item.mask, 64, 48)).tolist()


def test_labelmes_shapes(tmp_path):
    Image.fromarray(PATCH).save(png := io.BytesIO(), "PNG")
    drawn = [
        shape("rectangle", (30, 40), (2, 4)),
        shape("circle", (20, 20), (26, 28)),
        shape(None, (1, 1), (9, 1), (9, 9), group_id=0),
        shape("polygon", (21, 21), (29, 21), (29, 29), group_id=0),
        shape("oriented_rectangle", (5, 0), (10, 5), (5, 10), (0, 5), label="dog", group_id=0),
        shape("mask", (50, 7), (52, 8), mask=base64.b64encode(png.getvalue()).decode()),
        shape("line", (0, 0), (5, 5)),
        shape("polygon", (1, 1), (9, 1), (9, 9), label="__ignore__"),
        shape("point", (3, 39), label="tail"),
    ]
    box, disc, parts, dog, painted = objects(labelme(tmp_path, drawn))
    assert (box.box, box.mask, box.keypoints) == (
        Box(2, 4, 30, 40),
        None,
        (Keypoint("tail", 3, 39),),
    )
    assert disc.box == Box(10, 10, 30, 30) and len(pixels(disc)) == pytest.approx(314, abs=5)
    assert (parts.box, len(parts.mask.rings), dog.name) == (Box(1, 1, 29, 29), 2, "dog")
    assert pixels(painted) == [[7, 50], [8, 50], [8, 51]]
    assert "__ignore__ (1), line (1)" in read(tmp_path).message("not-carried")


def test_a_point_in_two_boxes_is_not_guessed(tmp_path):
    boxes = [shape("rectangle", (0, 0), (30, 30)), shape("rectangle", (5, 5), (40, 40), group_id=1)]
    points = [shape("point", (9, 9), label="ear"), shape("point", (9, 9), label="eye", group_id=1)]
    first, second = objects(labelme(tmp_path, boxes + points))
    assert (first.keypoints, second.keypoints) == ((), (Keypoint("eye", 9, 9),))
    assert read(tmp_path).codes == ["not-carried"]


@pytest.mark.parametrize("file", ["same", "resized", "absent"])
def test_labelmes_embedded_image_serves_unless_the_file_fits(tmp_path, file):
    embedded, box = image_bytes(seed=7), [shape("rectangle", (1, 1), (9, 9))]
    source = labelme(tmp_path / "in", box, imageData=base64.b64encode(embedded).decode())
    wanted = (source / "a.jpg").read_bytes() if file == "same" else embedded
    if file != "same":
        (source / "a.jpg").unlink()
    if file == "resized":
        (source / "a.jpg").write_bytes(image_bytes((32, 24)))
    labelmill.convert(source, tmp_path / "out")
    assert [record["image/encoded"] for record in read_records(tmp_path / "out")] == [[wanted]]
    assert labelmill.convert(source, tmp_path / "out").status == "unchanged"


def test_cvats_shapes(tmp_path):
    shapes = """
    <box label="cat" occluded="1" xtl="16" ytl="18" xbr="48" ybr="30" rotation="90"/>
    <ellipse label="cat" cx="20" cy="20" rx="10" ry="4" rotation="90"/>
    <mask label="cat" rle="0, 1, 2, 2, 1" left="50" top="7" width="3" height="2"/>
    <polygon label="cat" points="1,1;9,1;9,9" group_id="1"/>
    <polygon label="cat" points="21,21;29,21;29,29" group_id="1"/>
    <box label="dog" xtl="1" ytl="1" xbr="5" ybr="5" group_id="1"/>
    <skeleton label="man">
      <points label="head" outside="0" occluded="1" points="4,5"/>
      <points label="hip" outside="1" points="60,40"/>
      <points label="foot" outside="0" occluded="0" points="8,25"/>
    </skeleton>
    <cuboid label="cat"/><tag label="night"/>"""
    turned, oval, painted, parts, dog, man = objects(cvat(tmp_path, cvat_image(shapes)))
    assert (turned.box, turned.occluded, oval.box) == (Box(26, 8, 38, 40), 1, Box(16, 10, 24, 30))
    assert pixels(painted) == [[7, 50], [8, 50], [8, 51]]
    assert (len(parts.mask.rings), dog.box, man.box) == (2, Box(1, 1, 5, 5), Box(4, 5, 8, 25))
    assert man.keypoints == (Keypoint("head", 4, 5, False), Keypoint("foot", 8, 25))
    assert "cuboid (1), tag (1)" in read(tmp_path).message("not-carried")


def test_cvats_tracks(tmp_path):
    box = '<box frame="%d" outside="%d" xtl="%d" ytl="1" xbr="20" ybr="20"/>'
    track = f'<track id="0" label="cat">{box % (0, 0, 1)}{box % (1, 0, 2)}{box % (2, 1, 2)}</track>'
    meta = (
        "<subset>Train</subset><original_size><width>64</width><height>48</height></original_size>"
    )
    cvat(tmp_path, track, meta, [f"frame_{n:06d}.PNG" for n in range(4)])
    result = read(tmp_path)
    frames = sorted((s.key[-5], s.split, [o.box.xmin for o in s.objects]) for s in result.samples)
    assert result.codes == []
    assert frames == [
        ("0", "train", [1]),
        ("1", "train", [2]),
        ("2", "train", []),
        ("3", "train", []),
    ]


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ('<box label="cat" xtl="x" ytl="1" xbr="2" ybr="2"/>', "xtl"),
        ('<mask label="cat" rle="1,999999999999" left="0" top="0" width="3" height="2"/>', "runs"),
        ('<polygon label="cat" points="1;2"/>', "x,y"),
    ],
)
def test_a_bad_shape_is_named(tmp_path, shapes, words):
    result = read(cvat(tmp_path, cvat_image(shapes)))
    assert result.failed and words in result.message("annotation-invalid")
