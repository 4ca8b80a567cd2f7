"""Every input format to every output format. Truth is read from the files without labelmill.

Classes and boxes are compared for every pair. Flags, masks and splits are compared among the four
formats that hold most of them.
"""

import io
import json
import re
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet
from pycocotools.coco import COCO

import labelmill
from labelmill.model import registry
from tests.support import drawings, label_studio
from tests.support.datasets import (
    coco_document,
    image_bytes,
    make_coco,
    make_kitti,
    make_voc,
    put,
    put_image,
)
from tests.support.mask_files import put_box_mask
from tests.support.outputs import findings, read_records
from tests.support.parquet import write_parquet
from tests.support.records import features, write_records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning"),
]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
FORMATS = ("coco", "voc", "kitti", "tfrecord")
FLAGS = ("crowd", "difficult", "truncated", "occluded")
HELD = {
    "coco": {*FLAGS, "pose", "mask"},
    "tfrecord": {*FLAGS, "pose", "mask"},
    "voc": {*FLAGS[1:], "pose", "parts", "mask"},
    "kitti": {*FLAGS[2:], "3d"},
}


def split_of(name):
    return re.search("train|val|test|default|$", name)[0]


# Each reader yields (image bytes, split, objects).
def coco_images(root):
    for path in root.rglob("instances*.json"):
        coco = COCO(path)
        for id, image in coco.imgs.items():
            objects = []
            for entry in coco.imgToAnns[id]:
                x, y, width, height = entry["bbox"]
                objects.append(
                    {
                        "name": coco.cats[entry["category_id"]]["name"],
                        "box": [x, y, x + width, y + height],
                        "crowd": entry["iscrowd"],
                        "mask": coco.annToMask(entry) if entry["segmentation"] else None,
                        **entry.get("attributes", {}),
                    }
                )
            yield next(root.rglob(image["file_name"])).read_bytes(), split_of(path.name), objects


def voc_box(element):
    corners = [element.find(f"bndbox/{corner}") for corner in CORNERS]
    box = [float(corner.get("exact", corner.text)) for corner in corners]
    assert box == pytest.approx([float(corner.text) for corner in corners], abs=0.999)
    return box


def voc_images(root):
    lists = sorted(root.rglob("Main/*.txt"))
    splits = {n: p.stem for p in lists if p.stem != "trainval" for n in p.read_text().split()}
    for path in root.rglob("*.xml"):
        tree, objects = ElementTree.parse(path), []
        png = path.parents[1] / "SegmentationObject" / f"{path.stem}.png"
        indices = np.asarray(Image.open(png)) if png.exists() else None
        for number, element in enumerate(tree.findall("object"), 1):
            pose = element.findtext("pose")
            objects.append(
                {
                    "name": element.findtext("name"),
                    "box": voc_box(element),
                    "pose": None if pose == "Unspecified" else pose,
                    "parts": [(p.findtext("name"), voc_box(p)) for p in element.findall("part")],
                    "mask": None if indices is None else indices == number,
                    **{flag: int(element.findtext(flag, "0")) for flag in FLAGS[1:]},
                }
            )
        image = path.parents[1] / "JPEGImages" / tree.findtext("filename")
        yield image.read_bytes(), splits.get(path.stem, "default"), objects


def kitti_images(root):
    lists = [path for name in ("train.txt", "val.txt") for path in root.rglob(name)]
    splits = {name: path.stem for path in lists for name in path.read_text().split()}
    for path in root.rglob("label_2/*.txt"):
        objects = []
        for name, *fields in map(str.split, path.read_text().splitlines()):
            truncated, occluded, alpha, *rest = map(float, fields)
            assert len(fields) == 14
            flags = {"truncated": truncated, "occluded": occluded}
            objects.append({"name": name, "box": rest[:4], "3d": [alpha, *rest[4:]], **flags})
        image = next((path.parents[1] / "image_2").glob(f"{path.stem}.*"))
        yield image.read_bytes(), splits.get(path.stem, path.parents[1].name), objects


def tfrecord_images(root):
    for path in root.rglob("*.tfrecord"):
        for record in read_records(path.parent, path.name):
            columns = {key.removeprefix("image/object/"): value for key, value in record.items()}
            columns["crowd"] = columns.get("is_crowd")
            scale = (record["image/width"] + record["image/height"]) * 2
            objects = []
            for n, name in enumerate(columns["class/text"]):
                box = np.multiply([columns[f"bbox/{corner}"][n] for corner in CORNERS], scale)
                item = {"name": name.decode(), "box": box.tolist()}
                item |= {flag: columns[flag][n] for flag in FLAGS if columns.get(flag)}
                if "view" in columns:
                    item["pose"] = columns["view"][n].decode()
                if "mask" in columns:
                    item["mask"] = np.asarray(Image.open(io.BytesIO(columns["mask"][n])))
                objects.append(item)
            yield record["image/encoded"][0], split_of(str(path.relative_to(root))), objects


def yolo_images(root):
    names = yaml.safe_load((root / "data.yaml").read_text())["names"]
    for path in root.glob("images/*/*"):
        rows = (root / "labels" / path.parent.name / f"{path.stem}.txt").read_text().splitlines()
        with Image.open(path) as image:
            scale = image.size * 2
        objects = []
        for index, x, y, width, height in (map(float, row.split()) for row in rows):
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            objects.append({"name": names[int(index)], "box": np.multiply(box, scale).tolist()})
        yield path.read_bytes(), path.parent.name, objects


def parquet_images(root):
    for path in root.glob("data/*.parquet"):
        table = parquet.read_table(path)
        described = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        names = described["objects"]["category"]["feature"]["names"]
        for row in table.to_pylist():
            listed = zip(row["objects"]["category"], row["objects"]["bbox"], strict=True)
            objects = [
                {"name": names[index], "box": [x, y, x + width, y + height]}
                for index, (x, y, width, height) in listed
            ]
            yield row["image"]["bytes"], split_of(path.name), objects


READERS = {
    "coco": coco_images,
    "voc": voc_images,
    "kitti": kitti_images,
    "tfrecord": tfrecord_images,
    "yolo": yolo_images,
    "parquet": parquet_images,
}


def by_image(format, root):
    return {data: (split, objects) for data, split, objects in READERS[format](root)}


def compare(before, after, held, through):
    """`through` names the formats that the data was written in."""
    if through != {"kitti"}:
        before = [item for item in before if item["name"] != "DontCare"]
    names = [item["name"] for item in before]
    names = [name.replace(" ", "_") for name in names] if "kitti" in through else names
    assert [item["name"] for item in after] == names
    masks = [item["mask"] for item in before if item.get("mask") is not None]
    for old, new in zip(before, after, strict=True):
        assert new["box"] == pytest.approx(old["box"], abs=1e-3 if "tfrecord" in through else 1e-6)
        for flag in held.intersection(FLAGS):
            was, now = old.get(flag, 0), new.get(flag, 0)
            is_flag = "voc" in through or (flag == "truncated" and "tfrecord" in through)
            assert now == (was > 0 if is_flag else was), flag
        for key in held & {"pose", "parts", "3d"} & old.keys():
            assert (new.get(key) or None) == (old[key] or None), key
        if "mask" in held and old.get("mask") is not None:
            # One PNG gives each pixel to one object.
            seen = np.sum(masks, axis=0) < 2 if "voc" in through else slice(None)
            assert np.array_equal(new["mask"][seen], old["mask"][seen])


def losses(output):
    text = "".join(finding["message"] for finding in findings(output, "not-carried"))
    return {name: int(n) for name, n in re.findall(r"(?:: |, )([^:,(]+) \((\d+)\)", text)}


# Five images fill more than one batch. Each is 64 by 48 pixels.
BOXES = {
    "a.jpg": [("dog", (8, 12, 32, 36)), ("cat", (2.5, 4.25, 60, 20.75))],
    "b.jpg": [("cat", (30, 1, 64, 48))],
    "c.jpg": [("bird", (5, 6, 17, 40)), ("dog", (20, 9, 41, 30)), ("dog", (44, 22, 58, 45))],
    "d.jpg": [("bird", (11, 13, 29, 31))],
    "e.jpg": [("dog", (3, 20, 50, 44))],
}


# Each of these writes the labels of BOXES beside the images, which are already in `root`.
def label_studio_labels(root):
    tasks = [
        label_studio.task(id, file, *(label_studio.rectangle(*item) for item in objects))
        for id, (file, objects) in enumerate(BOXES.items(), 1)
    ]
    put(root / "tasks.json", json.dumps(tasks))


def cvat_labels(root):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = (
        drawings.cvat_image("".join(box.format(name, *corners) for name, corners in objects), file)
        for file, objects in BOXES.items()
    )
    drawings.cvat(root, "".join(images), images=())


def labelme_labels(root):
    for file, objects in BOXES.items():
        shapes = [drawings.shape("rectangle", b[:2], b[2:], label=name) for name, b in objects]
        drawings.labelme(root, shapes, Path(file).stem)


def yolo_labels(root):
    names = ["dog", "bird", "cat"]
    put(root / "data.yaml", yaml.safe_dump({"names": names}))
    for file, objects in BOXES.items():
        rows = (
            f"{names.index(name)} {(left + right) / 128} {(top + bottom) / 96} "
            f"{(right - left) / 64} {(bottom - top) / 48}\n"
            for name, (left, top, right, bottom) in objects
        )
        put((root / file).with_suffix(".txt"), "".join(rows))


def csv_labels(root):
    rows = [("filename", "class", *CORNERS)]
    rows += [(file, name, *box) for file, objects in BOXES.items() for name, box in objects]
    put(root / "labels.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))


def coco_results(root):
    document = coco_document(BOXES, masks=False)
    put(root / "results.json", json.dumps([a | {"score": 0.5} for a in document["annotations"]]))
    put(root / "images.json", json.dumps(document | {"annotations": []}))


LABELS = {
    "coco-results": coco_results,
    "label-studio": label_studio_labels,
    "cvat": cvat_labels,
    "labelme": labelme_labels,
    "yolo": yolo_labels,
    "csv": csv_labels,
}


@pytest.fixture(scope="module", params=registry.READERS)
def boxes_source(request, tmp_path_factory):
    """Return a format's name, a source of BOXES in that format, and the objects by image bytes."""
    format, root = request.param, tmp_path_factory.mktemp(request.param)
    if format == "tfrecord":
        ids = {"cat": 1, "dog": 2, "bird": 3}
        records = [features("C", file, objects, ids=ids) for file, objects in BOXES.items()]
        write_records(root / "all.record", records)
        images = [record["image/encoded"][0] for record in read_records(root, "all.record")]
        return format, root, dict(zip(images, BOXES.values(), strict=True))
    if format == "parquet":
        by_bytes = {image_bytes(seed=n): objects for n, objects in enumerate(BOXES.values())}
        write_parquet(root / "all.parquet", by_bytes)
        return format, root, by_bytes
    if format == "masks":
        by_bytes = {}
        for file, objects in BOXES.items():
            whole = [(name, tuple(map(int, box))) for name, box in sorted(objects)]
            by_bytes[put_image(root / "images" / file).read_bytes()] = whole
            for number, (name, box) in enumerate(whole):
                put_box_mask(root / "masks" / Path(file).stem / f"{name}_{number}.png", box)
        return format, root, by_bytes
    if format in LABELS:
        for file in BOXES:
            put_image(root / file)
        LABELS[format](root)
    else:
        makers = {"voc": make_voc, "kitti": make_kitti, "coco": partial(make_coco, masks=False)}
        makers[format](root, BOXES)
    return format, root, {path.read_bytes(): BOXES[path.name] for path in root.rglob("*.jpg")}


@pytest.mark.parametrize("target", registry.WRITERS)
def test_every_pair_keeps_images_classes_and_boxes(boxes_source, tmp_path, target):
    format, source, wanted = boxes_source
    # With masks, YOLO's rows would be outlines.
    masks = "off" if format == "masks" else "auto"
    summary = labelmill.convert(source, tmp_path, to=target, masks=masks)
    written = by_image(target, tmp_path)
    assert (summary.sources[0].format, len(written)) == (format, len(BOXES))
    for image, objects in wanted.items():
        found = [(item["name"], item["box"]) for item in written[image][1]]
        assert found == [(name, pytest.approx(box, abs=1e-3)) for name, box in objects]


OVERLAP = "overlap of a mask with a smaller one"
# Format, images and objects.
SETS = {
    "coco-tiny2017": ("coco", 18, 85),
    "voc-bigdl": ("voc", 6, 19),
    "voc-icevision": ("voc", 2, 3),
    "kitti-avod": ("kitti", 5, 21),
    "tfrecord-roboflow": ("tfrecord", 87, 762),
}


def expected_losses(objects, target):
    def count(test):
        return sum(bool(test(item)) for item in objects if item["name"] != "DontCare")

    lost = {
        "mask": ("kitti", count(lambda o: o.get("mask") is not None)),
        "crowd flag": ("kitti voc", count(lambda o: o.get("crowd"))),
        "difficult flag": ("kitti", count(lambda o: o.get("difficult"))),
        "pose": ("kitti", count(lambda o: o.get("pose"))),
        "degree of truncation": ("voc tfrecord", count(lambda o: 0 < o.get("truncated", 0) < 1)),
        "degree of occlusion": ("voc", count(lambda o: o.get("occluded", 0) > 1)),
        "VOC part": ("coco kitti tfrecord", sum(len(o.get("parts", ())) for o in objects)),
        "KITTI 3D box": ("coco voc tfrecord", count(lambda o: "3d" in o)),
        "KITTI DontCare region": ("coco voc tfrecord", len(objects) - count(lambda o: True)),
    }
    return {
        attribute: n for attribute, (targets, n) in lost.items() if n and target in targets.split()
    }


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("name", SETS)
def test_a_real_set_keeps_what_the_target_holds(corpus, tmp_path, name, target):
    source, images, objects = SETS[name]
    summary = labelmill.convert(corpus / name, tmp_path, to=target, crowds="keep")
    before, after = by_image(source, corpus / name), by_image(target, tmp_path)
    assert (summary.counts.written.images, summary.counts.written.objects) == (images, objects)
    assert len(before) == images
    assert after.keys() == before.keys()
    for image, (split, old) in before.items():
        if source != "voc":
            assert after[image][0] == split
        elif target != "tfrecord":
            assert after[image][0] == "default"
        compare(old, after[image][1], HELD[target], {target} | ({source} & {"tfrecord"}))
    lost, everything = losses(tmp_path), [o for _, listed in before.values() for o in listed]
    if target == "voc":
        pairs = (zip(before[i][1], after[i][1], strict=False) for i in before)
        masks = [(old.get("mask"), new["mask"]) for pair in pairs for old, new in pair]
        covered = sum(old is not None and not np.array_equal(old, new) for old, new in masks)
        assert lost.pop(OVERLAP, 0) == covered
    if name == "voc-icevision":
        # Elements of the action task, which no format of ours holds.
        assert (lost.pop("actions"), lost.pop("point")) == (1, 1)
    assert lost == expected_losses(everything, target)


@pytest.mark.parametrize("origin", [0, 1])
@pytest.mark.parametrize("name", ["voc-bigdl", "voc-icevision", "voc-bccd"])
def test_voc_to_voc_changes_no_number(corpus, tmp_path, name, origin):
    labelmill.convert(corpus / name, tmp_path, to="voc", voc_origin=origin)
    after = by_image("voc", tmp_path)
    for image, (split, objects) in by_image("voc", corpus / name).items():
        # Counted from 0, a box of one point has no area.
        kept = [o for o in objects if origin or o["box"][:2] != o["box"][2:]]
        assert [(o["box"], o["parts"]) for o in after[image][1]] == [
            (o["box"], o["parts"]) for o in kept
        ]
        assert after[image][0] == (split if name == "voc-bccd" else "default")


def test_coco_to_coco_keeps_ids_and_outlines(corpus, tmp_path):
    labelmill.convert(corpus / "coco-tiny2017", tmp_path, to="coco")
    for split in ("train", "val"):
        old = COCO(next((corpus / "coco-tiny2017").rglob(f"instances_{split}2017.json")))
        new = COCO(tmp_path / "annotations" / f"instances_{split}.json")
        assert new.anns == old.anns
        for table, key in (("imgs", "file_name"), ("cats", "name")):
            was, now = ({i: e[key] for i, e in getattr(c, table).items()} for c in (old, new))
            assert now == was


@st.composite
def annotations(draw):
    left, top = draw(st.integers(0, 5000)) / 100, draw(st.integers(0, 3500)) / 100
    right, bottom = (edge + draw(st.integers(400, 1200)) / 100 for edge in (left, top))
    attributes = {
        "difficult": draw(st.booleans()),
        "truncated": draw(st.sampled_from([0, 0.25, 1])),
        "occluded": draw(st.integers(0, 3)),
        "pose": draw(st.sampled_from([None, "Left"])),
    }
    name = draw(st.sampled_from(["cat", "traffic light", "Dog", "7", "a&b"]))
    return name, (left, top, right, bottom), {"iscrowd": draw(st.integers(0, 1))}, attributes


@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("second", FORMATS)
@settings(max_examples=3)
@given(st.lists(st.lists(annotations(), min_size=1, max_size=4), min_size=2, max_size=4))
def test_two_conversions_keep_what_both_formats_hold(first, second, drawn):
    def add_flags(document):
        listed = (item for objects in drawn for item in objects)
        for entry, (*_, crowd, attributes) in zip(document["annotations"], listed, strict=True):
            entry.update(crowd, attributes=attributes)

    images = {f"{n}.jpg": [item[:2] for item in objects] for n, objects in enumerate(drawn)}
    with tempfile.TemporaryDirectory() as folder:
        source, middle, end = (Path(folder, name) for name in "abc")
        make_coco(source, images | {"empty.png": []}, edit=add_flags)
        labelmill.convert(source, middle, to=first, val_split="40%", crowds="keep")
        # A mask that others hide wholly is gone from VOC's PNG, and records want one or none.
        hidden = first == "voc" and OVERLAP in losses(middle)
        labelmill.convert(middle, end, to=second, masks="off" if hidden else "auto", crowds="keep")
        before, between = by_image("coco", source), by_image(first, middle)
        after = by_image(second, end)
    assert after.keys() == before.keys()
    assert {split for split, _ in between.values()} == {"train", "val"}
    held = HELD[first] & HELD[second] - ({"mask"} if hidden else set())
    for image, (_, objects) in before.items():
        assert after[image][0] == between[image][0]
        compare(objects, after[image][1], held, {first, second})
