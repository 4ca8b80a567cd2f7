"""Reading a model's predictions, and telling what their ids stand for."""

import json

import numpy as np
import pyarrow as pa
import pytest

from labelmill.formats.prediction_ids import Catalogue, match_predictions
from labelmill.formats.predictions import CORNERS, load_predictions
from labelmill.model.errors import BadInputError
from labelmill.storage.roots import Storage

CLASSES = [("dog", 3), ("person", 5), ("cat", 9)]
COUNT = 30
RANDOM = np.random.default_rng(0)
BOXES = [[*RANDOM.integers(0, 170, 2).tolist(), 20, 30] for _ in range(2 * COUNT)]


def catalogue(ids=range(101, 101 + COUNT), splits=(None,) * COUNT, has_labels=True):
    """Image n is 200x400, is named after n + 1, and has one object of class n % 3."""
    rows = range(len(splits))
    images = {"key": [f"a/{n + 1:04d}.jpg" for n in rows], "source_id": list(ids)}
    images |= {"split": splits, "width": [200] * len(rows), "height": [400] * len(rows)}
    corners = np.array([(x, y, x + w, y + h) for x, y, w, h in BOXES[: len(rows)]], float)
    labels = {"image": rows, "label": [n % 3 for n in rows]}
    table = pa.table(labels | dict(zip(CORNERS, corners.T, strict=True)))
    return Catalogue(pa.table(images), CLASSES, table if has_labels else table[:0])


def results(ids=(3, 5, 9), image=lambda n: {"image_id": 101 + n}, rows=range(COUNT)):
    return [{"category_id": ids[n % 3], "bbox": BOXES[n], "score": 0.9} | image(n) for n in rows]


def load(folder, entries):
    text = entries if isinstance(entries, str) else json.dumps(entries)
    (folder / "results.json").write_text(text)
    return load_predictions(str(folder / "results.json"), Storage())


def found(matched):
    return list(zip(*(matched.boxes[c].to_pylist() for c in ("image", "label")), strict=True))


RIGHT = [(n, n % 3) for n in range(COUNT)]


@pytest.mark.parametrize(
    ("ids", "image", "is_shifted"),
    [
        ((3, 5, 9), lambda n: {"image_id": 101 + n}, False),
        ((3, 5, 9), lambda n: {"image_id": str(101 + n)}, False),
        ((3, 5, 9), lambda n: {"image_id": n + 1}, False),
        ((1, 2, 3), lambda n: {"image_id": n + 1, "file_name": f"{n + 1:04d}.png"}, False),
        ((0, 1, 2), lambda n: {"image_id": 101 + n}, True),
        ((2, 4, 8), lambda n: {"image_id": 101 + n}, True),
        ((2, 3, 1), lambda n: {"image_id": 101 + n}, True),
        ((18, 1, 17), lambda n: {"image_id": 101 + n}, True),
        ((16, 0, 15), lambda n: {"image_id": 101 + n}, True),
    ],
)
def test_each_way_to_name_images_and_classes_is_found(tmp_path, ids, image, is_shifted):
    matched = match_predictions(load(tmp_path, results(ids, image)), catalogue())
    assert found(matched) == RIGHT
    assert ["shifted" in note for note in matched.notes] == [True] * is_shifted


def test_overlap_tells_stems_from_ids_and_one_split_from_another(tmp_path):
    by_stem = load(tmp_path, results(image=lambda n: {"image_id": n + 1}))
    assert found(match_predictions(by_stem, catalogue(ids=range(COUNT, 0, -1)))) == RIGHT
    splits = ["train"] * COUNT + ["val"] * COUNT
    of_val = results(image=lambda n: {"image_id": n - COUNT}, rows=range(COUNT, 2 * COUNT - 1))
    predictions, ids = load(tmp_path, of_val), [*range(COUNT)] * 2
    matched = match_predictions(predictions, catalogue(ids, splits))
    assert matched.boxes["image"].to_pylist() == list(range(COUNT, 2 * COUNT - 1))
    assert matched.covered.tolist() == [split == "val" for split in splits]
    with pytest.raises(BadInputError, match="fits each of train, val"):
        match_predictions(predictions, catalogue(ids, splits, has_labels=False))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (results(image=lambda n: {"image_id": 900 + n}), "other data.*image_id 900"),
        (results(image=lambda n: {"image_id": 130 - n}), "other data.*0 lie on a label"),
        (results(ids=(40, 50, 60)), "class ids from 40 to 60, and those of the data are 3 to 9"),
        (results(ids=(5, 3, 9)), "mostly puts"),
        ([], "holds no prediction"),
        ([*results(), {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}], "entry 31.*score"),
        ([results()[0] | {"bbox": [1, 2, 3]}], "entry 1: bbox has 3 numbers"),
        (json.dumps(results())[:-20], "cut short"),
    ],
)
def test_unusable_results_are_refused(tmp_path, entries, message):
    with pytest.raises(BadInputError, match=message):
        match_predictions(load(tmp_path, entries), catalogue())


def test_strangers_are_left_out_with_a_note(tmp_path):
    strangers = [results()[0] | {"image_id": 7777}, results()[1] | {"category_id": 77}]
    matched = match_predictions(load(tmp_path, results() + strangers), catalogue())
    assert found(matched) == RIGHT
    assert "no class 77" in matched.notes[0]
    assert "image_id 7777" in matched.notes[1]


def test_a_mask_alone_gives_its_bounds(tmp_path):
    mask = {"size": [4, 4], "counts": [5, 2, 2, 2, 5]}
    entry = {"image_id": 1, "category_id": 1, "segmentation": mask, "score": 0.5}
    assert list(load(tmp_path, [entry]).boxes.to_pylist()[0].values())[2:] == [1, 1, 3, 3, 0.5]


@pytest.mark.parametrize(
    "shape",
    [
        "{x} {y} 0.1 0.075",
        "{left} {top} {right} {top} {right} {bottom} {left} {bottom}",
        "{x} {y} 0.1 0.075 {x} {top} 0.98 {left} {y} 0.31 {right} {bottom} 0.77",
    ],
)
def test_saved_rows_are_scaled_to_their_images(tmp_path, shape):
    (labels := tmp_path / "runs/predict/labels").mkdir(parents=True)
    for n, (left, top, _, _) in enumerate(np.array(BOXES[:COUNT]) / (200, 400, 1, 1)):
        places = {"left": left, "top": top, "right": left + 0.1, "bottom": top + 0.075}
        row = shape.format(x=left + 0.05, y=top + 0.0375, **places)
        (labels / f"{n + 1:04d}.txt").write_text(f"{n % 3} {row} 0.75\n")
    known = catalogue()
    matched = match_predictions(load_predictions(str(labels.parent), Storage()), known)
    assert (found(matched), matched.notes) == (RIGHT, [])
    assert set(matched.boxes["score"].to_pylist()) == {0.75}
    for name in CORNERS:
        assert np.allclose(matched.boxes[name], known.labels[name], atol=1e-3)


def test_rows_without_scores_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(BadInputError, match=r"a.txt, line 1: it has no score.*save_conf"):
        load_predictions(str(tmp_path), Storage())
