"""pycocotools' score for a source's own labels."""

from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.outputs import read_records


def average_precision(source, export, kind):
    truth = COCO(export / "annotations/instances_val.json")
    # A trainer knows an image by its record's source_id, and a class by the label there.
    ids = {
        Path(record["image/filename"][0].decode()).name: int(record["image/source_id"][0])
        for record in read_records(export, "val-*")
    }
    classes = {category["name"]: id for id, category in truth.cats.items()}
    results = [
        {"image_id": ids[name], "category_id": classes[coco.cats[each["category_id"]]["name"]]}
        | {"score": 1.0, **{key: each[key] for key in ("bbox", "keypoints") if key in each}}
        | ({"segmentation": coco.annToRLE(each)} if kind == "segm" else {})
        for coco in map(COCO, source)
        for each in coco.anns.values()
        if (name := coco.imgs[each["image_id"]]["file_name"]) in ids and not each["iscrowd"]
        if kind != "keypoints" or each["num_keypoints"]
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]
