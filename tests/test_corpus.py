"""Real datasets, against the counts that outside tools give and against pycocotools."""

import json
from collections import Counter

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import labelmill
from tests.support.corpus import expected
from tests.support.outputs import findings, read_records

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

SETS = [
    *("voc-bccd", "voc-bigdl", "voc-icevision", "voc-microcontrollers", "voc-raccoon"),
    *("kitti-avod", "kitti-labelformat"),
    *("coco-dali-polygons", "coco-dali-rle", "coco-labelstudio", "coco-roboflow", "coco-tiny2017"),
]
# Boxes without area, and regions that are not objects.
LEFT_OUT = {"voc-bccd": {"RBC": 2}, "kitti-avod": {"DontCare": 9}}
# Its trainval and test lists name the same six images; trainval alone counts as unsplit.
SPLITS = {"voc-bigdl": {"train": 5, "val": 1}}
# It has only train and test, so a fifth of train is held out.
SPLITS["voc-microcontrollers"] = {"train": 10, "val": 2, "test": 7}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def expected_splits(name):
    counts = expected(name)
    val = max(round(counts["images"] / 5), 1)
    splits = counts.get("splits", {"train": counts["images"] - val, "val": val})
    return SPLITS.get(name) or {split.replace("valid", "val"): n for split, n in splits.items()}


def pixel_boxes(record):
    corners = np.transpose([record[f"image/object/bbox/{corner}"] for corner in CORNERS])
    return corners * ((record["image/width"] + record["image/height"]) * 2)


def check_decodes(record, has_masks):
    import tensorflow as tf

    size = (*record["image/height"], *record["image/width"])
    assert tf.io.decode_image(record["image/encoded"][0], channels=3).shape == (*size, 3)
    count = len(record["image/object/class/label"])
    assert {len(v) for key, v in record.items() if key.startswith("image/object/")} == {count}
    assert ("image/object/mask" in record) == has_masks
    for png in record.get("image/object/mask", []):
        mask = tf.io.decode_png(png).numpy()
        assert (mask.shape, mask.max()) == ((*size, 1), 1)
    low, high = np.split(pixel_boxes(record), 2, axis=1)
    assert ((low >= 0) & (low < high) & (high <= size[::-1])).all()


def check_json_agrees(path, records):
    truth = COCO(path)
    assert sorted(truth.imgs) == sorted(int(record["image/source_id"][0]) for record in records)
    detections = []
    for record in records:
        id = int(record["image/source_id"][0])
        image, listed = truth.imgs[id], truth.imgToAnns[id]
        assert [image["width"], image["height"]] == record["image/width"] + record["image/height"]
        assert [a["category_id"] for a in listed] == record["image/object/class/label"]
        assert [a["iscrowd"] for a in listed] == record["image/object/is_crowd"]
        names = [truth.cats[a["category_id"]]["name"].encode() for a in listed]
        assert names == record["image/object/class/text"]
        for n, (left, top, right, bottom) in enumerate(pixel_boxes(record).tolist()):
            box = [left, top, right - left, bottom - top]
            assert listed[n]["bbox"] == pytest.approx(box, abs=0.01)
            found = {"image_id": id, "category_id": listed[n]["category_id"], "score": 1}
            found["bbox"] = box
            if pngs := record.get("image/object/mask"):
                found["segmentation"] = rle_of(pngs[n])
            detections.append(found)
    for kind in ("bbox", "segm") if "segmentation" in detections[0] else ("bbox",):
        evaluation = COCOeval(truth, truth.loadRes(detections), kind)
        evaluation.params.catIds = sorted({found["category_id"] for found in detections})
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        # COCOeval ignores crowds, and gives -1 if nothing else is there. The run must say so.
        only_crowds = all(a["iscrowd"] for a in truth.anns.values())
        assert evaluation.stats[0] == pytest.approx(-1 if only_crowds else 1)
        warnings = findings(path.parents[1], "split-missing")
        assert not only_crowds or any("crowds" in warning["message"] for warning in warnings)


def rle_of(png):
    import tensorflow as tf
    from pycocotools import mask

    return mask.encode(np.asfortranarray(tf.io.decode_png(png).numpy()[..., 0]))


@pytest.mark.parametrize("name", SETS)
def test_a_real_set_converts_to_its_counts(corpus, tmp_path, name):
    counts = expected(name)
    classes = Counter(counts["classes"]) - Counter(LEFT_OUT.get(name))
    for number, source in enumerate(sorted({corpus / name, corpus / name / counts["source"]})):
        output = tmp_path / str(number)
        summary = labelmill.convert(source, output)
        splits = {split: read_records(output, f"{split}-*") for split in summary.counts.splits}
        records = [record for split in splits.values() for record in split]
        assert {split: len(held) for split, held in splits.items()} == expected_splits(name)
        assert len({record["image/source_id"][0] for record in records}) == counts["images"]
        names = [text.decode() for record in records for text in record["image/object/class/text"]]
        assert Counter(names) == classes
        assert not [finding for finding in findings(output) if finding["severity"] == "error"]
    for record in records:
        check_decodes(record, has_masks=2 * counts["masks"] >= counts["objects"])
    for split in splits.keys() - {"train"}:
        check_json_agrees(output / "annotations" / f"instances_{split}.json", splits[split])


def test_ids_from_zero_and_filled_masks_evaluate(corpus, tmp_path):
    labelmill.convert(corpus / "coco-dali-polygons", tmp_path, val_split="85%")
    records = read_records(tmp_path, "val-*")
    assert any(0 in record["image/object/is_crowd"] for record in records)
    check_json_agrees(tmp_path / "annotations" / "instances_val.json", records)


@pytest.mark.parametrize("source", [".", "annotations/instances_default.json"])
def test_a_set_without_its_images_fails_naming_them(corpus, tmp_path, source):
    with pytest.raises(labelmill.DataError) as failure:
        labelmill.convert(corpus / "coco-cvat" / source, tmp_path)
    assert failure.value.exit_status == 1
    document = json.loads((corpus / "coco-cvat/annotations/instances_default.json").read_bytes())
    assert [image["file_name"] in str(failure.value) for image in document["images"]] == [True] * 2
    assert [path.name for path in tmp_path.iterdir()] == [".labelmill"]


def test_coco_records_equal_what_pycocotools_reads(corpus, tmp_path):
    import tensorflow as tf

    root, compared = corpus / "coco-tiny2017", 0
    labelmill.convert(root, tmp_path)
    for split in ("train", "val"):
        truth = COCO(next(root.rglob(f"instances_{split}2017.json")))
        records = {int(r["image/source_id"][0]): r for r in read_records(tmp_path, f"{split}-*")}
        assert records.keys() == truth.imgs.keys()
        for id, record in records.items():
            file = next(root.rglob(truth.imgs[id]["file_name"]))
            assert record["image/encoded"] == [file.read_bytes()]
            listed = truth.imgToAnns[id]
            assert record["image/object/class/label"] == [a["category_id"] for a in listed]
            assert record["image/object/is_crowd"] == [a["iscrowd"] for a in listed]
            assert record["image/object/area"] == pytest.approx([a["area"] for a in listed])
            pngs = record["image/object/mask"]
            for annotation, box, png in zip(listed, pixel_boxes(record), pngs, strict=True):
                x, y, width, height = annotation["bbox"]
                assert box == pytest.approx([x, y, x + width, y + height], abs=1e-3)
                assert np.array_equal(tf.io.decode_png(png)[..., 0], truth.annToMask(annotation))
                compared += 1
    assert compared == expected("coco-tiny2017")["masks"]
