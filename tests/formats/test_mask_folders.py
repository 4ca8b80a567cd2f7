import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

import labelmill
from labelmill.formats.masks.parts import ValueRuns
from labelmill.model import masks
from tests.formats.reading import read, zipped
from tests.support.datasets import make_voc, put, put_image

BOXES = [(4, 6, 20, 30), (26, 8, 40, 24), (44, 20, 60, 44)]
COLOURS = np.array([(0, 0, 0), (200, 0, 0), (0, 0, 200)], np.uint8)


def drawn(*values, dtype=np.uint8, background=0):
    pixels = np.full((48, 64), background, dtype)
    for value, (left, top, right, bottom) in zip(values, BOXES, strict=False):
        pixels[top:bottom, left:right] = value or background
    return pixels


def source(root, *pictures, image="images/{}.jpg", mask="masks/{}.png"):
    for name, picture in zip("abcdefgh", pictures, strict=False):
        put_image(root / image.format(name))
        picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        picture.save(put(root / mask.format(name), b""))
    return root


def named(*names):
    return sorted((name, box) for name, box in zip(names, BOXES, strict=False) if name)


def flood(values):
    """The parts as sets of pixels, found one pixel at a time."""
    left, parts = {tuple(place) for place in np.argwhere(values).tolist()}, set()
    while left:
        part = [left.pop()]
        for y, x in part:
            near = {(y + down, x + across) for down in (-1, 0, 1) for across in (-1, 0, 1)}
            found = {place for place in near & left if values[place] == values[y, x]}
            left -= found
            part += found
        parts.add(frozenset(part))
    return parts


@settings(max_examples=50)
@given(
    arrays(
        np.uint8, st.tuples(*[st.integers(1, 9)] * 2), elements=st.integers(0, 2), fill=st.nothing()
    )
)
def test_parts_are_those_of_a_flood_fill(values):
    runs, found = ValueRuns(values), set()
    for part in runs.parts(runs.connected()):
        pixels = masks.to_pixels(part.mask, *values.shape[::-1])
        assert (part.mask, part.area) == (masks.from_pixels(pixels > 0), pixels.sum())
        found.add(frozenset(map(tuple, np.argwhere(pixels).tolist())))
    assert found == flood(values)


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/{}.jpg", "masks/{}.png", None),
        ("Set-SEG/PNGImages/{}.png", "Set-SEG/PedMasks/{}_mask.png", None),
        ("images/val/{}.png", "annotations/val/{}.png", "val"),
        ("train/img/{}.jpg", "train/gt/{}.bmp", "train"),
        ("val/{}.png", "valannot/{}.png", "val"),
        ("{}_sat.jpg", "{}_mask.png", None),
        ("images/image_{}.jpg", "labels/label_{}.tif", None),
    ],
)
def test_folders_and_suffixes(tmp_path, image, mask, split):
    result = read(zipped(source(tmp_path / "in", drawn(255, 255), drawn(), image=image, mask=mask)))
    assert sorted(result.boxes) == named("object", "object")
    assert ([sample.split for sample in result.samples], result.codes) == ([split] * 2, [])


@pytest.mark.parametrize(
    ("picture", "suffix"),
    [
        (drawn(1, 1), "png"),
        (drawn(1, 1) > 0, "png"),
        (drawn(255, 255), "jpg"),
        (COLOURS[drawn(1, 1)], "png"),
        (COLOURS[drawn(1, 1)], "jpg"),
        (np.dstack([drawn(), drawn(), drawn(), drawn(255, 255)]), "png"),
        (Image.fromarray(drawn(255, 255)).filter(ImageFilter.GaussianBlur(1)), "png"),
    ],
)
def test_binary_masks(tmp_path, picture, suffix):
    put(source(tmp_path, picture, mask=f"masks/{{}}.{suffix}") / "classes.txt", "polyp\n")
    assert sorted(read(tmp_path).boxes) == named("polyp", "polyp")


@pytest.mark.parametrize(
    ("picture", "file", "text"),
    [
        (drawn(1, 2, 255), "classes.txt", "cat\ndog\n"),
        (drawn(1, 2, 255), "class_names.txt", "__ignore__\n_background_\ncat\ndog\n"),
        (drawn(7, 3), "_classes.csv", "Pixel Value, Class\n0, background\n3, dog\n7, cat\n"),
        (drawn(1, 2), "id2label.json", '{"0": "background", "1": "cat", "2": "dog"}'),
        (drawn(1, 2), "classes.csv", "name\ncat\ndog\n"),
        (drawn(127, 255), "classes.txt", "cat\ndog\n"),
        (COLOURS[drawn(1, 2)], "class_dict.csv", "b;g;r;name\n200;0;0;dog\n0;0;200;cat\n"),
        (COLOURS[drawn(1, 2)], "labelmap.txt", "# label:rgb\ncat:200,0,0::\ndog:0,0,200::\n"),
    ],
)
def test_class_masks_and_their_lists(tmp_path, picture, file, text):
    put(source(tmp_path, picture) / file, text)
    result = read(tmp_path)
    assert (sorted(result.boxes), result.codes) == (named("cat", "dog"), [])


@pytest.mark.parametrize(
    ("pictures", "names"),
    [
        ([drawn(1, 2, 3), drawn(1), drawn(2, 1)] * 2, ["object"] * 3),
        ([drawn(9, 12)], ["9", "12"]),
        ([drawn(1, 2, 1), drawn(2, 2)], ["1", "2", "1"]),
        ([drawn(1, 2, 3), drawn(3), drawn(2), drawn(3)], ["1", "2", "3"]),
    ],
)
def test_the_masks_tell_classes_from_instances(tmp_path, pictures, names):
    first = min(read(source(tmp_path, *pictures)).samples, key=lambda sample: sample.key)
    assert sorted(item.name for item in first.objects) == sorted(names)


@pytest.mark.parametrize(
    ("picture", "reading", "names"),
    [
        (drawn(1, 2), "numbered-classes", ["1", "2"]),
        (drawn(300, 900, dtype=np.uint16), "numbered-instances", ["object", "object"]),
        (drawn(2001, 1001, 2002, dtype=np.uint16), "class-and-instance", ["2", "1", "2"]),
        (255 - drawn(255), "border-background", ["object"]),
    ],
)
def test_doubt_stops_the_run_and_names_the_reading(tmp_path, picture, reading, names):
    stopped = read(source(tmp_path, picture))
    assert stopped.failed and f"--reading {reading}" in stopped.findings[0].hint
    assert sorted(read(tmp_path, reading=reading).boxes) == named(*names)


def test_an_instance_stays_whole_where_it_is_cut_in_two(tmp_path):
    result = read(source(tmp_path, drawn(1, 2, 1), mask="instances/{}.png"))
    assert result.boxes == [("object", (4, 6, 60, 44)), ("object", BOXES[1])]


@pytest.mark.parametrize("folder", ["masks/a", "a/masks"])
def test_a_folder_of_masks_for_each_image(tmp_path, folder):
    put_image(tmp_path / ("images/a.jpg" if folder == "masks/a" else "a/images/a.jpg"))
    for name, values in {"ant": (255, 255), "a_dog_1": (0, 255, 255), "9f3e": (255,)}.items():
        Image.fromarray(drawn(*values)).save(put(tmp_path / folder / f"{name}.png", b""))
    wanted = [*named("ant", "ant"), ("dog", (26, 8, 60, 44)), ("object", BOXES[0])]
    assert sorted(read(tmp_path).boxes) == wanted


def test_blended_classes_stop_the_run(tmp_path):
    result = read(source(tmp_path, COLOURS[drawn(1, 2)], mask="masks/{}.jpg"))
    assert result.failed and "blended" in result.message("source-invalid")


def test_one_blended_mask_is_rejected(tmp_path):
    blurred = Image.fromarray(drawn(9, 12)).filter(ImageFilter.GaussianBlur(1))
    result = read(source(tmp_path, blurred, *[drawn(9, 12)] * 4), max_errors=1)
    assert sorted(result.boxes) == sorted(named("9", "12") * 4)
    assert "blended" in result.message("mask-invalid")


@pytest.mark.parametrize("text", ["a.jpg,1\nb.jpg,2\n", "id,name\n1,cat\n?,dog\n"])
def test_a_file_that_lists_no_classes_is_skipped(tmp_path, text):
    put(source(tmp_path, drawn(9, 12)) / "labels.csv", text)
    assert read(tmp_path).codes == ["class-unnamed", "file-skipped"]


def test_a_wrapping_folder_is_no_evidence(tmp_path):
    result = read(zipped(source(tmp_path / "in", drawn(9, 12)), "instance-data/"))
    assert sorted(result.boxes) == named("9", "12")


def test_what_is_left_out(tmp_path):
    specked = drawn(1)
    specked[46, 1] = 1
    put_image(source(tmp_path, specked, drawn(1)[::2, ::2]) / "images/unmasked.jpg")
    result = read(tmp_path, max_errors=1)
    assert result.names == {"images/a.jpg": ["object"]}
    assert result.codes == ["image-unlabelled", "mask-invalid", "speck-dropped"]
    assert read(tmp_path, declared_size="scale").boxes == named("object") * 2


def test_two_sets_of_masks_need_a_choice(tmp_path):
    source(source(tmp_path, drawn(1)), drawn(1, 1), mask="labels/{}.png")
    assert read(tmp_path).codes == ["labels-differ"]
    assert read(tmp_path, annotations="masks").boxes == named("object")


def test_a_folder_of_masks_for_each_class(tmp_path):
    source(tmp_path, drawn(255), mask="masks/cat/{}.png")
    source(tmp_path, drawn(0, 255), mask="masks/dog/{}.png")
    assert "--reading class-folders" in read(tmp_path).findings[0].hint
    assert read(tmp_path, reading="class-folders").boxes == named("cat", "dog")
    put(tmp_path / "classes.txt", "cat\ndog\n")
    assert read(tmp_path).boxes == named("cat", "dog")


def test_other_labels_come_first(tmp_path):
    make_voc(tmp_path, {"a.jpg": [("cat", BOXES[1])]})
    Image.fromarray(drawn(1)).save(put(tmp_path / "masks/a.png", b""))
    result = read(tmp_path)
    assert result.boxes == named("", "cat") and "--from masks" in result.message("other-file")
    assert read(tmp_path, format="masks").boxes == named("object")


def test_photographs_of_masks_are_no_masks(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    source(tmp_path, noise, image="none/{}.jpg", mask="with_mask/{}.png")
    assert read(tmp_path).codes == ["no-annotations"]


def test_the_class_mask_comes_back_with_its_void(tmp_path):
    put(source(tmp_path / "in", picture := drawn(1, 2, 255)) / "classes.txt", "cat\ndog\n")
    labelmill.convert(tmp_path / "in", tmp_path / "out", to="voc")
    assert np.array_equal(Image.open(tmp_path / "out/SegmentationClass/a.png"), picture)
