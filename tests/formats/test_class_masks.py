import json

import numpy as np
import pytest
from PIL import Image

import labelmill
from labelmill.model.masks import to_pixels
from tests.formats.reading import read
from tests.formats.test_csv_readings import stop_then_run
from tests.support.datasets import make_coco, make_voc, numbered, put, put_image
from tests.support.outputs import findings

SEMANTIC = {"trainer": "model-garden-semantic", "val_split": 0}
INDICES = np.zeros((48, 64), np.uint8)
INDICES[4:40, 2:30], INDICES[:8, 40:], INDICES[44:] = 8, 12, 255


def put_mask(root, pixels, name="0000"):
    image = Image.fromarray(pixels)
    if image.mode == "L":
        image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(put(root / f"SegmentationClass/{name}.png", b""))


def class_masks(export):
    return [each["class_mask"] for each in labelmill.load_dataset(export).as_numpy_iterator()]


def test_pascals_indices_and_void_reach_records_and_voc(tmp_path):
    put_mask(source := make_voc(tmp_path / "in", numbered(2)), INDICES)
    summary = labelmill.convert(source, tmp_path / "out", **SEMANTIC)
    assert (summary.labels["cat"], summary.labels["dog"], summary.num_classes) == (8, 12, 21)
    assert np.array_equal(class_masks(tmp_path / "out"), [INDICES])
    assert len(findings(tmp_path / "out", "image-unsegmented")) == 1
    for origin in (source, tmp_path / "out"):
        labelmill.convert(origin, tmp_path / "voc", to="voc", fresh=True)
        assert np.array_equal(Image.open(tmp_path / "voc/SegmentationClass/0000.png"), INDICES)
    assert (tmp_path / "voc/labelmap.txt").read_text().endswith("ignored:224,224,192::\n")
    assert labelmill.convert(tmp_path / "voc", tmp_path / "back", **SEMANTIC).num_classes == 21


def test_coloured_masks_without_xml(tmp_path):
    put_image((source := tmp_path / "in") / "JPEGImages/0000.jpg")
    put(source / "labelmap.txt", "# label:color_rgb\nsky:9,9,9::\nbackground:0,0,0::\nroad:1,2,3::")
    colours = np.zeros((256, 3), np.uint8)
    colours[8], colours[12], colours[255] = (9, 9, 9), (1, 2, 3), (224, 224, 192)
    put_mask(source, colours[INDICES])
    summary = labelmill.convert(
        source, tmp_path / "out", resize="128x128", letterbox=True, **SEMANTIC
    )
    wanted = np.full((128, 128), 255)
    ids = np.select(
        [INDICES == 8, INDICES == 12],
        [summary.labels["sky"], summary.labels["road"]],
        INDICES.astype(int),
    )
    wanted[16:112] = np.kron(ids, np.ones((2, 2)))
    assert np.array_equal(class_masks(tmp_path / "out"), [wanted])
    assert labelmill.check(source).ok and labelmill.check(tmp_path / "out").ok
    with pytest.raises(labelmill.DataError, match="model-garden-semantic"):
        labelmill.convert(source, tmp_path / "boxes")


def test_a_mask_of_another_size_is_rejected(tmp_path):
    put_mask(make_voc(tmp_path / "in", numbered(1)), INDICES[:40])
    with pytest.raises(labelmill.DataError, match="class mask is 64x40"):
        labelmill.convert(tmp_path / "in", tmp_path / "out", **SEMANTIC)


def test_instance_masks_are_painted(tmp_path):
    labelmill.convert(make_coco(tmp_path / "in", numbered(1)), tmp_path / "out", **SEMANTIC)
    (mask,) = class_masks(tmp_path / "out")
    assert (mask[5, 28], mask[38, 3], mask.sum()) == (1, 0, pytest.approx(28 * 36 / 2, abs=10))


def test_panoptic_areas(corpus_more, tmp_path):
    file = corpus_more / "panoptic-coco/sample_data/panoptic_examples.json"
    wanted = np.zeros(256, int)
    for annotation in json.loads(file.read_text())["annotations"]:
        for segment in annotation["segments_info"]:
            wanted[segment["category_id"]] += segment["area"]
    wanted[255] = 9901
    labelmill.convert(file, tmp_path, **SEMANTIC)
    found = sum(np.bincount(mask.ravel(), minlength=256) for mask in class_masks(tmp_path))
    assert np.array_equal(found, wanted)


ROWS, COLUMNS = np.mgrid[:48, :64]
DISC = ((ROWS - 22) ** 2 + (COLUMNS - 20) ** 2 < 15**2).astype(np.uint8)
TWO = np.where(COLUMNS >= 44, 1, DISC * 2).astype(np.uint8)


def mask_source(root, image, names="", suffix="png"):
    for name in ("a", "b", "c"):
        put_image(root / f"JPEGImages/{name}.jpg")
        image.save(put(root / f"SegmentationClass/{name}.{suffix}", b""))
    if names:
        put(root / "class_names.txt", "\n".join(["_background_", *names.split()]))
    return root


def regions(source, **options):
    result = read(source, **options)
    assert not result.failed, result.findings
    return {r.name: to_pixels(r.mask, 64, 48).astype(bool) for r in result.samples[0].regions}


def assert_regions(found, wanted, wrong_pixels=0):
    assert found.keys() == wanted.keys()
    assert max((found[name] != pixels).sum() for name, pixels in wanted.items()) <= wrong_pixels


def blended(pixels, resample=Image.Resampling.BILINEAR):
    return Image.fromarray(pixels).resize((40, 30), resample).resize((64, 48), resample)


@pytest.mark.parametrize("mode", ["L", "P", "1", "LA", "RGB", "RGBA"])
def test_white_on_black_is_the_one_class(tmp_path, mode):
    image = Image.fromarray(DISC * 255).convert(mode)
    assert_regions(regions(mask_source(tmp_path, image, "lesion")), {"lesion": DISC})


def test_white_takes_the_one_name_in_the_xml_files(tmp_path):
    put_mask(make_voc(tmp_path, {"0000.jpg": [("dog", (5, 7, 35, 37))]}), DISC * 255)
    summary = labelmill.convert(tmp_path, tmp_path / "out", **SEMANTIC)
    assert np.array_equal(class_masks(tmp_path / "out"), [DISC * summary.labels["dog"]])


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_class_number_in_three_channels(tmp_path, mode):
    pixels = np.where(ROWS > 44, 255, TWO).astype(np.uint8)
    source = mask_source(tmp_path, Image.fromarray(pixels).convert(mode), "soil crop")
    assert_regions(regions(source), {"soil": pixels == 1, "crop": pixels == 2, None: ROWS > 44})


def test_a_void_outline_and_thin_lines_are_not_blending(tmp_path):
    pixels = np.where((ROWS - 22) ** 2 + (COLUMNS - 20) ** 2 < 16**2, 255, TWO).astype(np.uint8)
    pixels[DISC > 0], pixels[::4, 38:42] = 2, 1
    found = regions(mask_source(tmp_path, Image.fromarray(pixels), "soil crop"))
    assert_regions(found, {"soil": pixels == 1, "crop": pixels == 2, None: pixels == 255})


@pytest.mark.parametrize(
    ("image", "names", "suffix", "words", "wanted"),
    [
        (blended(DISC * 255), "lesion", "png", "blended", {"lesion": DISC}),
        (blended(DISC * 200, Image.Resampling.LANCZOS), "", "png", "blended", {"1": DISC}),
        (Image.fromarray(DISC * 255).convert("RGB"), "lesion", "jpg", "JPEG", {"lesion": DISC}),
        (Image.fromarray(DISC * 255), "cat dog", "png", "0 and 255", {"foreground": DISC}),
        (
            Image.fromarray(np.array([0, 127, 255], np.uint8)[TWO]),
            "soil crop",
            "png",
            "0, 127, 255",
            {"soil": TWO == 1, "crop": TWO == 2},
        ),
    ],
)
def test_a_cure_that_is_a_guess_is_printed(tmp_path, capsys, image, names, suffix, words, wanted):
    source = mask_source(tmp_path / "in", image, names, suffix)
    assert words in stop_then_run(source, tmp_path / "out", capsys, "--to", "voc")
    assert_regions(regions(tmp_path / "out", to="voc"), wanted, wrong_pixels=30)


@pytest.mark.parametrize(
    ("image", "suffix"),
    [(blended(TWO), "png"), (blended(TWO * 60), "png"), (Image.fromarray(TWO * 9), "jpg")],
)
def test_several_blended_classes_stop_the_run(tmp_path, image, suffix):
    result = read(mask_source(tmp_path, image, "soil crop", suffix))
    assert result.failed and "blended" in result.message("source-invalid")
    assert not read(tmp_path, reading="class-numbers").failed


def test_masks_of_1_beside_masks_of_255_stop_the_run(tmp_path):
    source = mask_source(tmp_path, Image.fromarray(DISC * 255), "lesion")
    put_mask(source, DISC, "b")
    assert read(source).codes == ["reading-unclear"]
    assert [s.region_names for s in read(source, reading="one-class").samples] == [["lesion"]] * 3


def test_a_background_that_is_listed_last_is_not_the_one_class(tmp_path):
    put(mask_source(tmp_path, Image.fromarray(1 - DISC)) / "class_names.txt", "lesion\nbackground")
    assert_regions(regions(tmp_path), {"lesion": DISC})
