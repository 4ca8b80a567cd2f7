import json

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import labelmill
from labelmill.cli import main
from tests.formats.reading import read, zipped
from tests.support.datasets import image_bytes, make_coco, put

# The images are 64x48.
BOXES = [(40, 30, 60, 44), (2, 4, 30, 40), (34, 2, 62, 20), (4, 28, 20, 46)]
WANTED = list(zip(["cat", "dog", "dog", "cat"], BOXES, strict=True))
NUMBERS = [0, 1, 1, 0]
FORMS = {
    "xywh": lambda x, y, right, bottom: [x, y, right - x, bottom - y],
    "xyxy": lambda *corners: list(corners),
    "centre": lambda x, y, r, b: [(x + r) / 2, (y + b) / 2, r - x, b - y],
}
XYWH = [FORMS["xywh"](*box) for box in BOXES]
LABEL = {"_type": "ClassLabel", "names": ["cat", "dog"]}
CARD = """---
dataset_info:
  features:
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names:
            '0': cat
            '1': dog
configs:
- config_name: default
  data_files:
  - split: validation
    path: data/held-*
---
"""


def shard(root, rows, features=None, name="data/train-00000-of-00001.parquet"):
    images = (
        {"bytes": image_bytes(seed=len(name) + n), "path": f"{n}.jpg"} for n in range(len(rows))
    )
    table = pa.Table.from_pylist([{"image": i} | r for i, r in zip(images, rows, strict=True)])
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(table.replace_schema_metadata(metadata), put(root / name, b""))
    return root


def objects(boxes=XYWH, **more):
    return {
        "objects": {"bbox": boxes, "category": ["cat", "dog", "dog", "cat"][: len(boxes)]} | more
    }


def boxes_of(result):
    return [(name, tuple(round(edge, 2) for edge in box)) for name, box in result.boxes]


@pytest.mark.parametrize(
    ("row", "features"),
    [
        (objects(), None),
        (objects(category=NUMBERS), {"objects": {"feature": {"category": LABEL}}}),
        (objects(category=NUMBERS), {"objects": {"category": {"feature": LABEL}}}),
        (
            {
                "objects": [
                    {"bbox": b, "category_id": n} for b, n in zip(XYWH, NUMBERS, strict=True)
                ]
            },
            {"objects": [{"category_id": LABEL}]},
        ),
        ({"bboxes": XYWH, "labels": NUMBERS}, {"labels": {"feature": LABEL}}),
        (objects(category=[7, 3, 3, 7], category_name=["cat", "dog", "dog", "cat"]), None),
        (objects([dict(zip(("x1", "y1", "x2", "y2"), b, strict=True)) for b in BOXES]), None),
    ],
)
def test_layouts(tmp_path, row, features):
    result = read(shard(tmp_path, [row], features))
    assert (boxes_of(result), result.splits) == (WANTED, {"0.jpg": "train"})


def test_the_rows_of_one_image_are_joined(tmp_path):
    image = {"bytes": image_bytes(), "path": "a.jpg"}
    rows = [{"image": image, "bbox": FORMS["xywh"](*box), "label": name} for name, box in WANTED]
    result = read(shard(tmp_path, rows))
    assert (len(result.samples), boxes_of(result)) == (1, WANTED)


@pytest.mark.parametrize(
    ("form", "unit"),
    [("xywh", 1), ("xyxy", 1), *((form, (64, 48, 64, 48)) for form in FORMS)],
)
def test_the_boxes_tell_their_form(tmp_path, form, unit):
    boxes = [np.divide(FORMS[form](*box), unit).tolist() for box in BOXES]
    assert boxes_of(read(shard(tmp_path, [objects(boxes)]))) == WANTED


@pytest.mark.parametrize(
    ("more", "options", "box"),
    [
        ({"area": [18 * 16]}, {}, (2, 4, 20, 20)),
        ({"area": [20 * 20]}, {}, (2, 4, 22, 24)),
        ({"segmentation": [[[2, 4, 22, 4, 22, 24]]]}, {}, None),
        ({}, {}, None),
        ({}, {"reading": "two-corners"}, (2, 4, 20, 20)),
        ({}, {"boxes": "xywh"}, (2, 4, 22, 24)),
    ],
)
def test_a_box_that_fits_both_ways(tmp_path, more, options, box):
    result = read(shard(tmp_path, [objects([[2, 4, 20, 20]], **more)]), **options)
    if box or more:
        assert boxes_of(result) == [("cat", box or (2, 4, 22, 24))]
    else:
        assert result.failed and result.codes == ["reading-unclear"]


def test_the_card_gives_names_splits_and_the_order_of_axes(tmp_path):
    boxes = [[top / 48, left / 64, bottom / 48, right / 64] for left, top, right, bottom in BOXES]
    shard(tmp_path, [objects(boxes, category=NUMBERS)], name="data/held-0.parquet")
    assert "class-unnamed" in read(tmp_path).codes
    put(tmp_path / "README.md", f"{CARD}A bbox is (y_min, x_min, y_max, x_max).")
    result = read(zipped(tmp_path, "repo/"))
    assert (boxes_of(result), result.splits) == (WANTED, {"0.jpg": "val"})


@pytest.mark.parametrize("column", ["image", "file_name"])
def test_images_as_paths(tmp_path, column):
    for name in ("a", "unlisted"):
        put(tmp_path / f"val/{name}.jpg", image_bytes())
    paths = [{"bytes": None, "path": f"/old/val/{n}.jpg"} for n in ("a", "gone")]
    rows = [{column: each if column == "image" else each["path"]} | objects() for each in paths]
    kinds = {"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "file_name": "string"}
    table = pa.Table.from_pylist(rows)
    table = table.set_column(0, column, table[column].cast(kinds[column]))
    parquet.write_table(table, tmp_path / "metadata.parquet")
    result = read(tmp_path, max_errors=1)
    assert (boxes_of(result), result.splits) == (WANTED, {"val/a.jpg": "val"})
    assert {"image-missing", "image-unseen"} <= set(result.codes)


def test_two_pictures_of_one_name_are_both_written(tmp_path):
    shard(shard(tmp_path / "in", [objects()]), [objects()], name="default/validation/0000.parquet")
    labelmill.convert(tmp_path / "in", tmp_path / "out", to="coco")
    assert sorted(sample.split for sample in read(tmp_path / "out").samples) == ["train", "val"]


def test_faulty_rows_are_not_background(tmp_path):
    faulty = [objects(category=["cat"]), objects([[1, 2, 3]]), objects(category=[None] * 4)]
    result = read(shard(tmp_path, [objects(), objects([]), {}, *faulty]), max_errors=3)
    assert result.names == {"0.jpg": ["cat", "dog", "dog", "cat"], "1.jpg": []}
    assert result.codes == ["file-invalid"] * 3 + ["image-unlabelled"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: put(path, "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: put(path, path.read_bytes()[:-20]), "magic bytes"),
        (lambda path: shard(path.parents[1], [{"label": 1}]), "holds boxes: it has image, label"),
    ],
)
def test_what_is_no_shard_is_named(tmp_path, spoil, words):
    spoil(next(shard(tmp_path, [objects()]).glob("data/*")))
    result = read(tmp_path)
    assert result.failed and words in result.message("source-invalid")


def test_our_own_is_checked_shown_and_compared(tmp_path, capsys):
    source = make_coco(tmp_path / "in", {"a.jpg": [("cat", (2, 4, 22, 24))]})
    labelmill.convert(source, out := tmp_path / "out", to="parquet", val_split=0, masks="off")
    assert labelmill.check(out).ok
    assert main(["diff", str(source), str(out)]) == 0
    capsys.readouterr()
    assert main(["show", str(next(out.glob("data/*"))), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == {"cat": 1}


def test_coco_comes_back_whole(corpus, tmp_path):
    labelmill.convert(corpus / "coco-tiny2017", tmp_path, to="parquet")
    result = read(tmp_path)
    masked = [item for item in result.objects if item.mask]
    assert (len(result.samples), len(result.objects), len(masked)) == (18, 85, 85)


def test_a_pattern_chooses_shards(tmp_path):
    for name in ("train-0", "train-10", "test-000"):
        shard(tmp_path, [objects()], name=f"data/{name}.parquet")
    assert [sample.split for sample in read(tmp_path / "data/train-*").samples] == ["train"] * 2


def test_shards_in_a_store(tmp_path):
    url = f"memory://bucket/{tmp_path.name}"
    fsspec.filesystem("memory").put(str(shard(tmp_path, [objects()]) / "data"), url, recursive=True)
    assert boxes_of(read(f"{url}/train-*.parquet")) == WANTED
