import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from labelmill.commands.report.pictures import Painter
from labelmill.model import codes, masks
from labelmill.model.schema import Box, ImageRef, Object, Polygons, Sample
from labelmill.rules.examples import Example
from labelmill.storage.roots import Storage
from tests.report.pages import pixels

RING = (10, 5, 70, 10, 30, 50)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    Image.new("RGB", (80, 60)).save(folder / "black.png")
    return folder


def picture(folder, item, name="black.png", size=(80, 60), at_fault=False, exif="auto"):
    sample = Sample(name, ImageRef(str(folder), name, *size), (item,))
    finding = codes.BOX_EMPTY.at(sample.place_of(item), "") if at_fault else None
    return Painter(Storage(), exif, {}, {}).draw(Example(sample, finding))


@pytest.mark.parametrize("as_runs", [False, True])
def test_a_mask_covers_what_pycocotools_says(folder, as_runs):
    mask = masks.to_runs(Polygons((RING,)), 80, 60) if as_runs else Polygons((RING,))
    drawn = (
        pixels(picture(folder, Object("a", Box(10, 5, 70, 50), mask)).overlay, "RGBA")[
            4::9, 4::9, 3
        ]
        > 50
    )
    truth = coco_mask.decode(coco_mask.frPyObjects([RING], 60, 80))[..., 0] > 0
    assert (drawn & truth).sum() / (drawn | truth).sum() > 0.93


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("exif", ["auto", "stored"])
def test_pixels_are_in_the_frame_of_the_labels(folder, orientation, exif):
    image, tags = Image.new("L", (80, 60)), Image.Exif()
    image.paste(255, (0, 0, 30, 20))
    tags[0x0112] = orientation
    image.save(folder / "turned.jpg", exif=tags)
    if exif == "auto":
        image = ImageOps.exif_transpose(Image.open(folder / "turned.jpg"))
    drawn = picture(folder, Object("a", Box(0, 0, 9, 9)), "turned.jpg", image.size, exif=exif)
    assert np.abs(pixels(drawn.jpeg)[4::9, 4::9, 0] - np.asarray(image)).mean() < 5


def test_sixteen_bits_keep_their_shades(folder):
    ramp = np.tile(np.linspace(0, 4000, 80).astype("<u2"), (60, 1))
    Image.fromarray(ramp).save(folder / "deep.png")
    drawn = pixels(picture(folder, Object("a", Box(0, 0, 9, 9)), "deep.png").jpeg)
    assert drawn[100, 360, 0] == pytest.approx(128, abs=5)


def test_a_box_outside_is_shown_beside_the_image(folder):
    drawn = picture(folder, Object("a", Box(100, 20, 120, 40)), at_fault=True)
    (mark,) = drawn.marks
    image_columns = np.flatnonzero(pixels(drawn.jpeg)[drawn.height // 2].max(axis=1) < 15)
    assert len(image_columns) / (mark.width / 100 * drawn.width) == pytest.approx(4, abs=0.1)
    assert image_columns.max() < mark.left / 100 * drawn.width


def test_an_image_that_is_gone_has_no_picture(folder):
    assert picture(folder, Object("a", Box(0, 0, 9, 9)), "gone.png") is None


NUMBERS = st.floats() | st.floats(-200, 200)
MASKS = st.one_of(
    st.none(),
    st.lists(st.tuples(*[NUMBERS] * 6), min_size=1, max_size=2).map(tuple).map(Polygons),
    st.integers(0, 3000).map(lambda n: masks.from_counts([n, 3000 - n], 10, 300)),
)


@settings(max_examples=40)
@given(st.builds(Box, NUMBERS, NUMBERS, NUMBERS, NUMBERS), MASKS, st.booleans())
def test_any_box_and_mask_stay_within_the_picture(folder, box, mask, at_fault):
    drawn = picture(folder, Object("a", box, mask), at_fault=at_fault)
    assert [mark.is_fault for mark in drawn.marks if mark.is_fault] == [True] * at_fault
    for mark in drawn.marks:
        assert 0 <= mark.left <= mark.left + mark.width <= 100.02
        assert 0 <= mark.top <= mark.top + mark.height <= 100.02


def test_a_close_view_says_that_it_is_a_detail(folder):
    tiny = Object("a", Box(40, 30, 41, 32))
    assert "detail" in picture(folder, tiny, at_fault=True).note
    assert not picture(folder, tiny).note
