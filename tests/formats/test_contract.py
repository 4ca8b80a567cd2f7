"""Every reader against every writer: what is lost is what not-carried counts."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from msgspec import structs
from PIL import Image
from pyarrow import parquet

import labelmill
from labelmill.model.registry import READERS, WRITERS
from tests.formats.reading import read
from tests.support import label_studio
from tests.support.datasets import image_bytes, make_coco, make_kitti, make_voc, put, put_image
from tests.support.drawings import cvat, cvat_image, labelme, shape, table, yolo
from tests.support.mask_files import put_box_mask
from tests.support.outputs import findings
from tests.support.parquet import write_parquet
from tests.support.records import features, write_records

pytestmark = pytest.mark.slow

BOX = (8, 12, 32, 36)
IMAGES = {"a.jpg": [("cat", BOX)]}


def coco(root):
    extras = {"keypoints": [9, 13, 2, 30, 30, 1], "score": 0.5, "attributes": {"difficult": True}}
    return make_coco(root, IMAGES, edit=lambda document: document["annotations"][0].update(extras))


def coco_results(root):
    make_coco(root, IMAGES, edit=lambda document: document["annotations"].clear())
    result = {"image_id": 1, "category_id": 1, "bbox": [8, 12, 24, 24], "score": 0.5}
    return put(root / "results.json", json.dumps([result]))


def voc(root):
    file = make_voc(root, IMAGES) / "Annotations/a.xml"
    put(
        file,
        file.read_text().replace("</name>", "</name><difficult>1</difficult><pose>Left</pose>"),
    )
    instances = np.zeros((48, 64), np.uint8)
    instances[12:36, 8:32] = 1
    Image.fromarray(instances).save(put(root / "SegmentationObject/a.png", b""))
    return root


def kitti(root):
    put(make_kitti(root, IMAGES) / "label_2/a.txt", "cat 1 1 0.1 8 12 32 36 1 2 3 4 5 6 0.2")
    return root


def records(root):
    root.mkdir()
    write_records(root / "x.record", [features("C", "a.jpg", IMAGES["a.jpg"])])
    return root


def studio(root):
    put_image(root / "a.jpg")
    put(
        root / "t.json",
        json.dumps([label_studio.task(1, "a.jpg", label_studio.rectangle("cat", BOX))]),
    )
    return root


def masks(root):
    put_image(root / "images/a.jpg")
    put_box_mask(root / "masks/a.png", BOX)
    put(root / "classes.txt", "cat")
    return root


TRIANGLE = '<polygon label="cat" occluded="1" points="8,12;32,12;32,36"/>'
# Each with what it holds besides the box.
SOURCES = {
    "coco": (coco, {"mask": 1, "keypoint": 2, "score": 1, "difficult flag": 1}),
    "coco-results": (coco_results, {"score": 1}),
    "voc": (voc, {"mask": 1, "difficult flag": 1, "pose": 1}),
    "kitti": (kitti, {"truncation": 1, "occlusion": 1, "KITTI 3D box": 1}),
    "tfrecord": (records, {}),
    "masks": (masks, {"mask": 1}),
    "parquet": (
        lambda root: write_parquet(root / "x.parquet", {image_bytes(): IMAGES["a.jpg"]}),
        {},
    ),
    "label-studio": (studio, {}),
    "cvat": (lambda root: cvat(root, cvat_image(TRIANGLE)), {"mask": 1, "occlusion": 1}),
    "labelme": (
        lambda root: labelme(root, [shape("rectangle", BOX[:2], BOX[2:]), shape("point", (9, 13))]),
        {"keypoint": 1},
    ),
    "yolo": (lambda root: yolo(root, "0 0.3125 0.5 0.375 0.5 0.8"), {"score": 1}),
    "csv": (
        lambda root: table(root, "file,class,x1,y1,x2,y2,truncated\na.jpg,cat,8,12,32,36,1"),
        {"truncation": 1},
    ),
}


def read_back(folder, format):
    """The class, the corners and the rest of the one object."""
    if format == "parquet":
        table = parquet.read_table(next(folder.glob("data/*")))
        held = {key: values[0] for key, values in table["objects"][0].as_py().items()}
        described = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        x, y, width, height = held["bbox"]
        rest = {
            "mask": "segmentation" in held,
            "keypoint": np.count_nonzero(held.get("keypoints", [])[2::3]),
        }
        name = described["objects"]["category"]["feature"]["names"][held["category"]]
        return name, (x, y, x + width, y + height), Counter(rest)
    ((o,),) = (sample.objects for sample in read(folder).samples)
    rest = {"mask": bool(o.mask), "keypoint": len(o.keypoints), "score": o.score is not None}
    rest |= {"difficult flag": o.difficult, "pose": bool(o.pose), "truncation": o.truncated > 0}
    rest |= {"occlusion": o.occluded > 0, "KITTI 3D box": bool(o.kitti and o.kitti.z > 0)}
    return o.name, structs.astuple(o.box), Counter(rest)


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize("source", READERS)
def test_what_is_lost_is_counted(tmp_path, source, target):
    make, held = SOURCES[source]
    summary = labelmill.convert(make(tmp_path / "in"), tmp_path / "out", to=target)
    name, box, kept = read_back(tmp_path / "out", target)
    assert (summary.sources[0].format, name, box) == (source, "cat", pytest.approx(BOX, abs=1e-3))
    told = findings(tmp_path / "out", "not-carried") + findings(tmp_path / "out", "masks-few")
    text = "".join(finding["message"] for finding in told)
    counted = {what: int(n) for what, n in re.findall(r"(?:: |, )([^:,(]+) \((\d+)\)", text)}
    assert (Counter(held) - kept, kept - Counter(held)) == (counted, {})


def test_a_new_class_is_named_in_every_parquet_shard(tmp_path):
    images = {f"{n}.jpg": [("cat", BOX)] for n in range(6)}
    for more in ({}, {"z.jpg": [("dog", BOX)]}):
        labelmill.convert(make_voc(tmp_path / "in", images | more), tmp_path / "out", to="parquet")
    schemas = [parquet.read_schema(path) for path in tmp_path.glob("out/data/*")]
    assert len(schemas) > 2 and all(
        b'["cat", "dog"]' in s.metadata[b"huggingface"] for s in schemas
    )


@pytest.mark.parametrize("target", ["yolo", "parquet"])
def test_a_report_of_the_conversion(tmp_path, target):
    labelmill.convert(
        coco(tmp_path / "in"), tmp_path / "out", to=target, report=tmp_path / "r.html"
    )
    assert "data:image/jpeg" in (tmp_path / "r.html").read_text()
