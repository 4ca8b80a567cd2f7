"""The formats and the trainers, by name. Each is imported when it is first used."""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class Format(NamedTuple):
    reader: str | None = None
    writer: str | None = None
    is_derived: bool = False
    """Whether it is read only where no other is found, since people often make it from them."""


FORMATS = {
    "voc": Format("formats.voc.reader:READER", "formats.voc.writer:VocWriter"),
    "kitti": Format("formats.kitti.reader:READER", "formats.kitti.writer:KittiWriter"),
    "coco": Format("formats.coco.reader:READER", "formats.coco.writer:CocoWriter"),
    "coco-results": Format("formats.coco.results:READER"),
    "tfrecord": Format("formats.tfrecord.reader:READER", "trainers.image_records:ImageRecords"),
    "label-studio": Format("formats.label_studio.reader:READER"),
    # Of several of these in one source, the first is read.
    "cvat": Format("formats.cvat.reader:READER", is_derived=True),
    "labelme": Format("formats.labelme.reader:READER", is_derived=True),
    "yolo": Format("formats.yolo.reader:READER", "formats.yolo.writer:YoloWriter", True),
    "csv": Format("formats.csv.reader:READER", is_derived=True),
    "parquet": Format(
        "formats.parquet.reader:READER", "formats.parquet.writer:ParquetWriter", True
    ),
    "masks": Format("formats.masks.reader:READER", is_derived=True),
}

# A spec that shows the signs of two trainers is taken for the earlier one's.
TRAINERS = {
    "tf-od": "trainers.tf_od:TRAINER",
    "model-garden": "trainers.model_garden:TRAINER",
    "tao-efficientdet": "trainers.tao_efficientdet:TRAINER",
    "tao-mask-rcnn": "trainers.tao_mask_rcnn:TRAINER",
    "tao-yolo": "trainers.tao_yolo:TRAINER",
    "tao-retinanet": "trainers.tao_ssd:RETINANET",
    "tao-dssd": "trainers.tao_ssd:DSSD",
    "tao-ssd": "trainers.tao_ssd:SSD",
    "tao-faster-rcnn": "trainers.tao_faster_rcnn:TRAINER",
    "tao-detectnet": "trainers.tao_detectnet:TRAINER",
    "model-garden-semantic": "trainers.model_garden_semantic:TRAINER",
    "tao-rtdetr": "trainers.coco_folders:TAO_RTDETR",
    "tao-dino": "trainers.coco_folders:TAO_DINO",
    "rf-detr": "trainers.coco_folders:RF_DETR",
    "ultralytics": "trainers.ultralytics:TRAINER",
    "transformers": "trainers.transformers:TRAINER",
    "dl4j-yolo": "trainers.dl4j_yolo:TRAINER",
}
DEFAULT_TRAINER = "tf-od"

READERS = {name: format.reader for name, format in FORMATS.items() if format.reader}
WRITERS = {name: format.writer for name, format in FORMATS.items() if format.writer}


def load(entry: str) -> Any:
    return resolve_name(f"labelmill.{entry}")
