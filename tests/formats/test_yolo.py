import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

import labelmill
from labelmill.formats.yolo.outlines import link, trace
from labelmill.model import masks
from labelmill.model.schema import Box, Keypoint
from tests.formats.reading import read
from tests.support.datasets import make_coco, numbered, put, put_image
from tests.support.drawings import yolo
from tests.support.outputs import findings

ROW, BOX = "1 0.5 0.5 0.25 0.5", Box(24, 12, 40, 36)
CORNERS = "0.375 0.25 0.625 0.25 0.625 0.75 0.375 0.75"


def only(result):
    assert result.codes == []
    ((item,),) = (sample.objects for sample in result.samples)
    return item


@pytest.mark.parametrize(
    "text",
    [
        *(ROW, f"\ufeff\r\n {ROW} \r\n\r\n", f"# made by hand\n{ROW}", f"{ROW} 0.9"),
        *(ROW.replace(" ", separator) for separator in ("\t", ",", ", ", ";", "\u00a0")),
        *(ROW.replace(".", ","), "1.0 5e-1 .5 .25 .5", ROW.encode("utf-16")),
    ],
)
def test_a_row_however_it_is_typed(tmp_path, text):
    item = only(read(yolo(tmp_path, text)))
    assert (item.name, item.box) == ("dog", BOX)


@pytest.mark.parametrize("ring", [CORNERS, f"{CORNERS} 0.4 0.6 0.4 0.5 0.4 0.4"])
def test_oriented_rows_and_polygons_of_kittis_length(tmp_path, ring):
    item = only(read(yolo(tmp_path, f"1 {ring}")))
    assert item.box == BOX and item.mask.rings[0][:4] == (24, 12, 40, 12)


@pytest.mark.parametrize(
    ("shape", "slots", "visible"),
    [("[2, 3]", "0.1 0.1 0 0.5 0.25 1.000", False), ("[2, 2]", "-1 -1 0.5 0.25", True)],
)
def test_poses(tmp_path, shape, slots, visible):
    config = f"names: [cat, dog]\nkpt_shape: {shape}\nkpt_names: {{1: [ear, tail]}}"
    item = only(read(yolo(tmp_path, f"{ROW} {slots}", config)))
    assert (item.box, item.keypoints) == (BOX, (Keypoint("tail", 32, 12, visible),))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("2 0.5 0.5 0.2 0.2", "not among the 2 of data.yaml"),
        ("0.5 0.5 0.5 0.2 0.2", "not a whole number"),
        ("1 0.5 nan 0.2 0.2", "field 3"),
        ("1 0.5 0.5 0.2", "4 fields"),
        ("1 0.5 0.5 0.2 0.2 0.1 0.1 0.3", "kpt_shape"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, words):
    result = read(yolo(tmp_path, f"{ROW}\n{row}"))
    assert result.failed and words in result.message("annotation-invalid")


def test_rows_in_pixels_are_refused(tmp_path):
    with pytest.raises(labelmill.DataError, match="in pixels"):
        labelmill.convert(yolo(tmp_path / "in", "0 32 24 10 10\n" * 4), tmp_path / "out")


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("data.yaml", "names:\n  0: cat\n  1: no\ndownload: touch hacked", "no"),
        ("pets.yml", "nc: 2\ntrain: images", "class_1"),
        ("obj.names", "cat\r\ndog\r\n", "dog"),
        ("labels/classes.txt", "cat\ndog", "dog"),
        ("labels/_darknet.labels", "cat\ndog", "dog"),
    ],
)
def test_class_lists(tmp_path, file, text, name):
    put(yolo(tmp_path, ROW, None) / file, text)
    assert only(read(tmp_path)).name == name


@pytest.mark.parametrize(
    "config",
    [
        "train: one/images\nval: two/images",
        "path: /home/x/sets/pets\ntrain: [../one/images]\nvalidation: two/images/",
        "train: C:\\data\\one\\images\nval: /content/pets/two/images",
        "train: lists/1.txt\nval: data/lists/2.txt",
    ],
)
def test_splits_through_stale_paths_and_images_without_labels_are_background(tmp_path, config):
    for number, folder in enumerate(("one", "two"), 1):
        put_image(yolo(tmp_path / folder, ROW, None) / "images/b.jpg")
        put(
            tmp_path / f"lists/{number}.txt", f"./{folder}/images/a.jpg\n/old/{folder}/images/b.jpg"
        )
        put_image(tmp_path / folder / "images/b.jpg", (60 + number, 48))
    put(tmp_path / "data.yaml", f"names: [cat, dog]\n{config}")
    assert {s.key: (s.split, len(s.objects)) for s in read(tmp_path).samples} == {
        "one/images/a.jpg": ("train", 1),
        "one/images/b.jpg": ("train", 0),
        "two/images/a.jpg": ("val", 1),
        "two/images/b.jpg": ("val", 0),
    }


def test_the_yaml_as_the_source_and_a_split_that_nobody_has_labelled(tmp_path):
    yolo(tmp_path / "train", ROW, None)
    put_image(tmp_path / "test/images/t.jpg")
    put(tmp_path / "data.yaml", "names: [a, b]\ntrain: train/images")
    put(tmp_path / "weights.data", b"\0\1")
    result = read(
        put(tmp_path / "pets.yaml", "names: [cat, dog]\ntrain: train/images\ntest: test/images")
    )
    assert [o.name for sample in result.samples for o in sample.objects] == ["dog"]
    assert result.codes == ["image-unlabelled"]


@settings(max_examples=150)
@given(arrays(bool, (7, 9)).filter(np.any))
def test_the_linked_ring_draws_as_the_mask(inside):
    ring = link(trace(masks.from_pixels(inside)))
    drawn = coco_mask.decode(coco_mask.frPyObjects([ring.ravel().tolist()], 7, 9))[..., 0]
    assert np.array_equal(drawn, inside)


def test_links_do_not_cross_the_gap_between_two_ragged_parts_again_and_again():
    inside = np.zeros((100, 400), bool)
    inside[:, :10] = inside[:, 390:] = inside[::2, 12] = inside[::2, 387] = True
    ring = link(trace(masks.from_pixels(inside)))
    assert (np.abs(np.diff(ring[:, 0])) > 300).sum() == 2


def test_writing_leaves_crowds_out_and_quotes_names(tmp_path):
    def edit(document):
        document["annotations"][0]["iscrowd"] = 1

    source = make_coco(tmp_path / "in", numbered(5, ("no", "a: #b")), masks=False, edit=edit)
    summary = labelmill.convert(source, tmp_path / "out", to="yolo")
    assert (
        summary.counts.written.objects == 4
        and len(findings(tmp_path / "out", "crowd-dropped")) == 1
    )
    config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert config == {
        "train": "images/train",
        "val": "images/val",
        "nc": 2,
        "names": {0: "a: #b", 1: "no"},
    }
    row = next(tmp_path.glob("out/labels/*/0001.txt")).read_text().split()
    assert list(map(float, row)) == pytest.approx([0, 17 / 64, 22 / 48, 28 / 64, 36 / 48], abs=1e-6)
