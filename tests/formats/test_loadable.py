"""What outside loaders need of the folder formats, and the reading of Parquet."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
import yaml
from msgspec import structs
from pyarrow import parquet
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import labelmill
from labelmill.formats.yolo.writer import YoloWriter
from tests.support.checking import errors
from tests.support.datasets import image_bytes, make_coco, numbered, put
from tests.support.outputs import findings

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")


def square(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def drawn(rings):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(rings, 48, 64)))


def masked(root, box, rings):
    def edit(document):
        document["annotations"][0]["segmentation"] = rings

    return make_coco(root, {"a.jpg": [("cat", box)]}, edit=edit)


def ring_in(export):
    values = next(export.glob("labels/*/a.txt")).read_text().split()[1:]
    return (np.array(values, float).reshape(-1, 2) * (64, 48)).round(3)


@pytest.mark.parametrize(
    "rings",
    [
        [square(10, 10, 40, 40), square(20, 10, 50, 40)],
        [square(10, 10, 50, 40), square(20, 20, 30, 30)],
        [square(10, 10, 42, 40)],
        [square(13, 13, 47, 37)],
    ],
    ids=["overlapping", "nested", "short of one side", "short of every side"],
)
def test_a_yolo_ring_keeps_the_mask_and_the_box(tmp_path, rings):
    labelmill.convert(masked(tmp_path / "in", (10, 10, 50, 40), rings), tmp_path / "out", to="yolo")
    ring = ring_in(tmp_path / "out")
    assert [*ring.min(axis=0), *ring.max(axis=0)] == [10, 10, 50, 40]
    # pycocotools fills a single ring by the even-odd rule, as Ultralytics does.
    assert np.array_equal(drawn([ring.ravel().tolist()]), drawn(rings))


def test_a_box_that_a_yolo_ring_outgrows_is_counted(tmp_path):
    source = masked(tmp_path / "in", (10, 10, 50, 40), [square(10, 10, 53, 40)])
    labelmill.convert(source, tmp_path / "out", to="yolo")
    [finding] = findings(tmp_path / "out", "not-carried")
    assert "box that is smaller than its mask (1)" in finding["message"]


def test_rows_of_an_earlier_revision_are_written_again(tmp_path, monkeypatch):
    source = masked(tmp_path / "in", (10, 10, 50, 40), [square(10, 10, 42, 40)])
    with monkeypatch.context() as earlier:
        earlier.setattr(YoloWriter, "revision", 0)
        earlier.setattr("labelmill.formats.yolo.writer.extend", lambda ring, gaps: ring)
        labelmill.convert(source, out := tmp_path / "out", to="yolo")
    image = next(out.glob("images/*/a.jpg"))
    inode = image.stat().st_ino
    assert ring_in(out)[:, 0].max() == 42
    assert labelmill.convert(source, out, to="yolo").status == "written"
    assert (ring_in(out)[:, 0].max(), image.stat().st_ino) == (50, inode)


def test_voc_has_whole_pixels_and_jpg_names_and_reads_back_exactly(tmp_path):
    boxes = [(2.5, 4.25, 60, 20.75), (30.1, 8.6, 30.4, 9.2)]
    source = make_coco(tmp_path / "in", {"a.png": [("cat", box) for box in boxes]}, masks=False)
    labelmill.convert(source, out := tmp_path / "out", to="voc")
    assert (out / "JPEGImages/a.jpg").read_bytes() == (source / "images/a.png").read_bytes()
    xml = out / "Annotations/a.xml"
    wholes = [[int(corner.text) for corner in box] for box in ElementTree.parse(xml).iter("bndbox")]
    assert wholes == [[3, 4, 60, 21], [30, 8, 31, 10]]
    [sample] = labelmill.read(out)
    assert [structs.astuple(item.box) for item in sample.objects] == boxes
    put(xml, xml.read_text().replace(">21<", ">25<"))
    assert next(iter(labelmill.read(out))).objects[0].box.ymax == 25


def test_pycocotools_decodes_every_object_where_only_some_have_masks(tmp_path):
    def edit(document):
        document["annotations"][0]["segmentation"] = []

    source = make_coco(tmp_path / "in", numbered(2), edit=edit)
    labelmill.convert(source, out := tmp_path / "out", to="coco")
    coco = COCO(out / "annotations/instances_default.json")
    assert sorted(coco.annToMask(each).any() for each in coco.anns.values()) == [False, True]
    read = {sample.key[-8:]: sample.objects[0].mask is None for sample in labelmill.read(out)}
    assert read == {"0000.jpg": True, "0001.jpg": False}


def test_a_folder_of_parquet_versions_names_the_latest(tmp_path):
    for count in (5, 6):
        source = make_coco(tmp_path / "in", numbered(count))
        labelmill.convert(source, out := tmp_path / "out", to="parquet", keep=2)
    [config] = yaml.safe_load((out / ".huggingface.yaml").read_text())["configs"]
    shards = {each["split"]: list(out.glob(each["path"])) for each in config["data_files"]}
    assert list(shards) == ["train", "validation"]
    assert sum(parquet.read_metadata(p).num_rows for each in shards.values() for p in each) == 6


def foreign_shard(path, objects, described=None):
    rows = [
        {"image": {"bytes": image_bytes(seed=n), "path": None}, "objects": each}
        for n, each in enumerate(objects)
    ]
    table = pa.Table.from_pylist(rows)
    if described:
        info = {"info": {"features": {"objects": described}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    parquet.write_table(table, put(path, b""))
    return path


NAMES = {"_type": "ClassLabel", "names": ["dog", "cat"]}


@pytest.mark.parametrize(
    ("objects", "described"),
    [
        ({"bbox": [[8, 12, 24, 10]], "category": [1]}, {"feature": {"category": NAMES}}),
        ({"bbox": [[8, 12, 24, 10]], "category": [1]}, {"category": {"feature": NAMES}}),
        ([{"bbox": [8, 12, 24, 10], "category": 1}], {"feature": {"category": NAMES}}),
        ({"bbox": [[8, 12, 24, 10]], "category": ["cat"]}, None),
    ],
)
def test_anybodys_parquet_is_read_from_a_zip(tmp_path, objects, described):
    foreign_shard(tmp_path / "in/data/validation-00000-of-00001.parquet", [objects], described)
    [sample] = labelmill.read(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "in"))
    read = [(item.name, structs.astuple(item.box)) for item in sample.objects]
    assert (sample.split, read) == ("val", [("cat", (8, 12, 32, 22))])


def test_columns_that_are_not_read_are_counted(tmp_path):
    objects = {"bbox": [[8, 12, 24, 10]], "category": ["cat"], "colour": ["red"]}
    foreign_shard(
        tmp_path / "in/a.parquet", [objects | {"segmentation": [[square(8, 12, 32, 22)]]}]
    )
    labelmill.convert(tmp_path / "in", tmp_path / "out", to="coco")
    [finding] = findings(tmp_path / "out", "not-carried")
    assert finding["message"].endswith("these columns are not read: colour (1)")


def test_check_names_the_faulty_row_and_the_cut_shard(tmp_path):
    sound = {"bbox": [[8, 12, 24, 10]], "category": [1]}
    rows = [sound, sound | {"category": [2]}, sound | {"category": []}]
    shard = foreign_shard(tmp_path / "train-0.parquet", rows, {"feature": {"category": NAMES}})
    put(tmp_path / "train-1.parquet", shard.read_bytes()[:-9])
    assert sorted(e[:2] for e in errors(labelmill.check(tmp_path, trainer="transformers"))) == [
        ("file-invalid", "train-0.parquet, row 2"),
        ("file-invalid", "train-0.parquet, row 3"),
        ("source-invalid", "train-1.parquet"),
    ]


def test_corners_are_not_taken_for_a_size(tmp_path):
    rows = [{"bbox": [[30 + n, 20, 50 + n, 40]], "category": ["cat"]} for n in range(8)]
    foreign_shard(tmp_path / "in/train.parquet", rows)
    assert {sample.objects[0].box.width for sample in labelmill.read(tmp_path / "in")} == {20}
