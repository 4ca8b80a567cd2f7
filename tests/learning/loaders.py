"""Each function loads every split of an export with a trainer's own code, by file stem."""

from pathlib import Path

import datasets
import numpy as np
from pycocotools import mask as coco_mask
from rfdetr._namespace import _namespace_from_configs
from rfdetr.config import RFDETRNanoConfig, RFDETRSegNanoConfig, TrainConfig
from rfdetr.datasets import build_dataset
from rfdetr.datasets.coco import CocoDetection as RfDetrDetection
from rfdetr.detr import RFDETR
from torchvision.datasets import CocoDetection, VOCDetection, wrap_dataset_for_transforms_v2
from torchvision.ops import box_convert
from transformers import DetrImageProcessor
from ultralytics.data.dataset import YOLODataset
from ultralytics.data.utils import check_det_dataset, polygon2mask
from ultralytics.utils.patches import imread

from tests.learning.sources import Labelled, Picture


def _objects(names, boxes, masks=None, keypoints=None):
    return [
        Labelled(
            name,
            np.asarray(boxes[n]).tolist(),
            mask=None if masks is None else np.asarray(masks[n]) > 0,
            keypoints=None if keypoints is None else np.reshape(keypoints[n], (-1, 3)),
        )
        for n, name in enumerate(names)
    ]


def ultralytics_splits(export, task, **options):
    data = check_det_dataset(str(export / "data.yaml"), autodownload=False)
    for split in filter(data.get, ("train", "val", "test")):
        yield YOLODataset(data[split], data=data, task=task, imgsz=64, augment=False, **options)


def ultralytics(export, task):
    found = {}
    for dataset in ultralytics_splits(export, task):
        for index, file in enumerate(dataset.im_files):
            label = dataset.get_image_and_label(index)
            assert len(dataset[index]["cls"]) == len(label["cls"])
            (height, width), instances = label["ori_shape"], label["instances"]
            instances.convert_bbox("xyxy")
            instances.denormalize(width, height)
            masks = [polygon2mask((height, width), [ring.ravel()]) for ring in instances.segments]
            objects = _objects(
                [dataset.data["names"][int(number)] for number in label["cls"].ravel()],
                instances.bboxes,
                masks=masks if task == "segment" else None,
                keypoints=instances.keypoints,
            )
            found[Path(file).stem] = Picture(imread(file)[..., ::-1], objects)
    return found


def rf_detr(export, task):
    model = (RFDETRSegNanoConfig if task == "segment" else RFDETRNanoConfig)(device="cpu")
    arguments = _namespace_from_configs(model, TrainConfig(dataset_dir=str(export)))
    names, found = RFDETR._load_classes(str(export)), {}
    for split in ("train", "val", *(["test"] if (export / "test").exists() else [])):
        built = build_dataset(split, arguments, model.resolution)
        assert built[0][0].shape[0] == 3
        # The builder's dataset crops and flips at random. This is the same without transforms.
        plain = RfDetrDetection(
            built.root,
            Path(built.root, "_annotations.coco.json"),
            transforms=None,
            include_masks=task == "segment",
            remap_category_ids=True,
        )
        assert (plain.ids, plain.cat2label) == (built.ids, built.cat2label)
        for index, id in enumerate(plain.ids):
            image, target = plain[index]
            objects = _objects(
                [names[label] for label in target["labels"]], target["boxes"], target.get("masks")
            )
            found[Path(plain.coco.imgs[id]["file_name"]).stem] = Picture(np.asarray(image), objects)
    return found


def torchvision_coco(export, task):
    keys = ["boxes", "labels", "iscrowd", "image_id", *(["masks"] if task == "segment" else [])]
    found = {}
    for folder in (export / "images").iterdir():
        plain = CocoDetection(folder, export / f"annotations/instances_{folder.name}.json")
        for image, target in wrap_dataset_for_transforms_v2(plain, target_keys=keys):
            names = [plain.coco.cats[int(label)]["name"] for label in target.get("labels", [])]
            # The wrapper has no keypoints, so they come from the dataset that it wraps.
            listed = plain.coco.imgToAnns[target["image_id"]]
            keypoints = [each.get("keypoints", []) for each in listed]
            objects = _objects(names, target.get("boxes"), target.get("masks"), keypoints)
            crowds = target.get("iscrowd", [])
            single = [each for each, crowd in zip(objects, crowds, strict=True) if not crowd]
            stem = Path(plain.coco.imgs[target["image_id"]]["file_name"]).stem
            found[stem] = Picture(np.asarray(image), single)
    return found


def torchvision_voc(export):
    """`export` must end in VOCdevkit/VOC2007."""
    found = {}
    for split in export.glob("ImageSets/Main/*.txt"):
        plain = VOCDetection(export.parents[1], year="2007", image_set=split.stem)
        for image, target in wrap_dataset_for_transforms_v2(plain, ["boxes", "annotation"]):
            names = [each["name"] for each in target["annotation"]["object"]]
            stem = Path(target["annotation"]["filename"]).stem
            found[stem] = Picture(np.asarray(image), _objects(names, target["boxes"]))
    return found


def detr(export, task):
    """The boxes and pixels are those that DETR's processor gives the model."""
    processor = DetrImageProcessor(do_resize=False, do_rescale=False, do_normalize=False)
    splits, found = datasets.load_dataset(str(export)), {}
    assert {"train", "validation"} <= splits.keys()
    for split in splits.values():
        names = split.features["objects"]["category"].feature.names
        files = split.cast_column("image", datasets.Image(decode=False))["image"]
        for row, file in zip(split, files, strict=True):
            columns, size = row["objects"], [row["height"], row["width"]]
            single = [n for n, crowd in enumerate(columns["is_crowd"]) if not crowd]
            keys = {"bbox": "bbox", "area": "area", "category_id": "category"}
            listed = [{key: columns[column][n] for key, column in keys.items()} for n in single]
            batch = processor(
                row["image"].convert("RGB"),
                annotations={"image_id": row["image_id"], "annotations": listed},
                do_convert_annotations=True,
                return_tensors="pt",
            )
            (labels,), masks, keypoints = batch["labels"], None, None
            if task == "segment":
                runs = [{"size": size, "counts": columns["segmentation"][n]} for n in single]
                masks = list(map(coco_mask.decode, runs))
            if task == "pose":
                keypoints = [columns["keypoints"][n] for n in single]
            boxes = box_convert(labels["boxes"], "cxcywh", "xyxy").numpy() * (size[::-1] * 2)
            objects = _objects([names[n] for n in labels["class_labels"]], boxes, masks, keypoints)
            pixels = batch["pixel_values"][0].permute(1, 2, 0).numpy()
            found[Path(file["path"]).stem] = Picture(pixels, objects)
    return found
