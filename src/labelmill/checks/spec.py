"""What a training spec says about its data, under one set of names for all trainers.

A field that the spec leaves out is None. That is never a fault, since specs come in parts.
"""

import re
from typing import TypeVar

from msgspec import Struct

from labelmill.checks.spec_text import Tree, parse_tree
from labelmill.model.errors import BadInputError
from labelmill.model.text import parse_flag, parse_number

_Value = TypeVar("_Value")
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+")
ANCHOR_FIELDS = ("small_anchor_shape", "mid_anchor_shape", "big_anchor_shape")

# Hydra's forms for a value that is filled in at launch.
_PLACEHOLDER = re.compile(r"\?\?\?|\$\{.*\}")
_EFFICIENTDET_NEEDS = (
    "training_file_pattern",
    "validation_file_pattern",
    "validation_json_file",
    "num_classes",
    "image_size",
)

# The first trainer with one of its blocks in a spec is the spec's trainer; fields come second.
_BLOCK_SIGNS = {
    "tf-od": (
        *("train_input_reader", "eval_input_reader", "tf_record_input_reader", "image_resizer"),
        *("faster_rcnn", "ssd", "center_net"),
    ),
    "model-garden": ("task", "train_data", "validation_data"),
    "tao-mask-rcnn": ("maskrcnn_config", "data_config"),
    "tao-yolo": ("yolov3_config", "yolov4_config"),
    "tao-retinanet": ("retinanet_config",),
    "tao-dssd": ("dssd_config",),
    "tao-ssd": ("ssd_config",),
    "tao-faster-rcnn": ("input_image_config",),
    "tao-detectnet": ("bbox_rasterizer_config", "cost_function_config"),
}
_FIELD_SIGNS = {
    "tao-efficientdet": (
        *("validation_json_file", "max_instances_per_image"),
        *("train_tfrecords", "val_tfrecords"),
    ),
    "tao-mask-rcnn": ("val_json_file", "init_learning_rate"),
    "tao-yolo": ANCHOR_FIELDS,
    "tao-faster-rcnn": ("max_objects_num_per_image",),
    "tao-detectnet": ("output_image_width",),
}


class DataSource(Struct, frozen=True):
    key: str
    pattern: str
    images: str | None = None


class TrainingSpec(Struct, kw_only=True):
    name: str = "spec"
    trainer: str | None = None
    train: list[DataSource] = []
    val: list[DataSource] = []
    val_json: str | None = None
    val_folders: list[str] = []
    label_map: str | None = None
    num_classes: int | None = None
    wants_masks: bool | None = None
    mask_type: str | None = None
    binarises_masks: bool = False
    regenerates_ids: bool = False
    reads_gzip: bool = False
    size: tuple[int, int] | None = None
    """The network's input, as width and height."""
    max_level: int | None = None
    resizes: bool = False
    object_limit: int | None = None
    skips_crowds: bool = False
    eval_samples: int | None = None
    eval_batch: int | None = None
    examples_per_epoch: int | None = None
    extension: str | None = None
    validation_fold: int | None = None
    mapping: dict[str, str] | None = None
    trains_on_difficult: bool | None = None
    anchors: dict[str, list[tuple[float, float]]] = {}
    architecture: str | None = None
    is_yolo_v4: bool = False
    learning_rate: float | None = None
    batch: int | None = None
    lacks: list[str] = []
    """Required fields that are absent from a spec which is evidently whole."""

    def where(self, key: str) -> str:
        return f"{self.name}, {key}"


def parse_spec(text: str, name: str, trainer: str | None) -> TrainingSpec:
    tree = parse_tree(text)
    if tree.has("kitti_config", "coco_config"):
        raise BadInputError("this is a spec for dataset_convert; give the training spec")
    trainer = trainer or _guess_trainer(tree)
    train, val = _data_sources(tree)
    pairs = [
        (b.text("key") or "", b.text("value") or "") for b in tree.blocks("target_class_mapping")
    ]
    is_od = trainer == "tf-od"
    evaluate = tree.block("evaluate")
    return TrainingSpec(
        name=name,
        trainer=trainer,
        train=train,
        val=val,
        val_json=tree.text("val_json_file", "validation_json_file", "annotation_file") or None,
        val_folders=[
            folder
            for block in tree.blocks("validation_data_sources")
            if not block.has("tfrecords_path")
            for folder in block.texts("image_directory_path", "label_directory_path")
        ],
        label_map=tree.text("label_map_path"),
        num_classes=_integer(tree, "num_classes"),
        wants_masks=_wants_masks(tree, is_od),
        mask_type=tree.text("mask_type") or ("unset" if is_od and train else None),
        binarises_masks=is_od or tree.has("mask_binarize_threshold"),
        regenerates_ids=bool(_flag(tree, "regenerate_source_id")),
        reads_gzip=tree.text("file_type") == "tfrecord_compressed",
        size=_size(tree),
        max_level=_integer(tree, "max_level"),
        resizes=bool(_flag(tree, "enable_auto_resize")),
        object_limit=_integer(
            tree,
            *("max_num_instances", "max_instances_per_image"),
            *("max_objects_num_per_image", "max_number_of_boxes"),
        ),
        skips_crowds=bool(_flag(tree, "skip_crowd_during_training")),
        eval_samples=_first(_integer(tree, "eval_samples"), _integer(evaluate, "num_samples")),
        eval_batch=_integer(tree, "eval_batch_size") or _integer(evaluate, "batch_size"),
        examples_per_epoch=_integer(tree, "num_examples_per_epoch"),
        extension=tree.text("image_extension"),
        validation_fold=_integer(tree, "validation_fold"),
        mapping=dict(pairs) or None,
        trains_on_difficult=_first(
            _flag(tree, "include_difficult_in_training"),
            False if tree.has("dataset_config") else None,
        ),
        anchors={f: _pairs(given) for f in ANCHOR_FIELDS if (given := tree.text(f))},
        architecture=tree.text("arch"),
        is_yolo_v4=tree.has("yolov4_config"),
        learning_rate=_number(tree, "init_learning_rate", "learning_rate", "initial_learning_rate")
        or _number(tree.block("stepwise"), "values"),
        batch=_integer(tree, "train_batch_size")
        or _integer(tree.block("train_data", "train"), "global_batch_size", "batch_size"),
        lacks=_lacking(tree) if trainer == "tao-efficientdet" else [],
    )


def _guess_trainer(tree: Tree) -> str | None:
    for trainer, blocks in _BLOCK_SIGNS.items():
        if tree.blocks(*blocks):
            return trainer
    for trainer, fields in _FIELD_SIGNS.items():
        if tree.has(*fields):
            return trainer
    if tree.has("training_file_pattern"):
        return "tao-efficientdet" if tree.has("dataset_config") else None
    if not tree.has("data_sources"):
        return None
    if tree.has("image_extension"):
        is_yolo = tree.has("include_difficult_in_training", "validation_data_sources")
        return "tao-yolo" if is_yolo else "tao-detectnet"
    # Only layout B's records hold their images.
    return None if tree.block("data_sources").has("image_directory_path") else "tao-ssd"


def _lacking(tree: Tree) -> list[str]:
    is_whole = all(map(tree.has, ("training_config", "model_config", "dataset_config")))
    return [name for name in _EFFICIENTDET_NEEDS if is_whole and not tree.text(name)]


def _data_sources(tree: Tree) -> tuple[list[DataSource], list[DataSource]]:
    def sources(plain: tuple[str, ...], blocks: tuple[str, ...]) -> list[DataSource]:
        found = [DataSource(key, text) for key in plain for text in tree.texts(key)]
        for block in tree.blocks(*blocks):
            images = block.text("image_directory_path")
            found += [
                DataSource("tfrecords_path", t, images) for t in block.texts("tfrecords_path")
            ]
            patterns = (part for text in block.texts("input_path") for part in text.split(","))
            found += [DataSource("input_path", pattern.strip()) for pattern in patterns]
        return [source for source in found if source.pattern]

    return (
        sources(
            ("training_file_pattern", "train_tfrecords"),
            ("data_sources", "train_input_reader", "train_data"),
        ),
        sources(
            ("validation_file_pattern", "val_tfrecords"),
            (
                *("validation_data_source", "validation_data_sources"),
                *("eval_input_reader", "validation_data"),
            ),
        ),
    )


def _wants_masks(tree: Tree, is_od: bool) -> bool | None:
    if is_od:
        return _first(_flag(tree, "predict_instance_masks"), _flag(tree, "load_instance_masks"))
    return _first(_flag(tree, "include_mask"), tree.has("mask_head") or None)


def _size(tree: Tree) -> tuple[int, int] | None:
    for prefix in ("output_image_", "output_"):
        width, height = _integer(tree, f"{prefix}width"), _integer(tree, f"{prefix}height")
        if width is not None and height is not None:
            return width, height
    text = " ".join(tree.texts("image_size", "input_size"))
    sides = [int(parse_number(side, "image_size")) for side in _NUMBER.findall(text)][:2]
    # These two give the height first, or one side for both.
    return (sides[-1], sides[0]) if sides else None


def _pairs(text: str) -> list[tuple[float, float]]:
    """Empty if the text is not a list of pairs."""
    numbers = list(map(float, _NUMBER.findall(text)))
    return [] if len(numbers) % 2 else list(zip(numbers[::2], numbers[1::2], strict=True))


def _first(*values: _Value | None) -> _Value | None:
    return next((value for value in values if value is not None), None)


def _stated(tree: Tree, *names: str) -> str | None:
    text = tree.text(*names)
    return None if text is None or _PLACEHOLDER.fullmatch(text) else text


def _number(tree: Tree, *names: str) -> float | None:
    text = _stated(tree, *names)
    if text is None:
        return None
    return parse_number(text.removesuffix("f"), next(filter(tree.has, names)))


def _integer(tree: Tree, *names: str) -> int | None:
    number = _number(tree, *names)
    return None if number is None else int(number)


def _flag(tree: Tree, name: str) -> bool | None:
    text = _stated(tree, name)
    return None if text is None else parse_flag({"t": "1", "f": "0"}.get(text, text), name)
