"""Each rule for a spec, faulty and sound, on statistics made by hand."""

import json

import pytest

from labelmill.formats.sources.source import Source
from labelmill.model.options import make_settings
from labelmill.model.prepared import LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Box, ImageRef, Object, Runs, Sample
from labelmill.model.trainer import RecordLayout
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext
from labelmill.rules.check_job import CheckJob
from labelmill.samples.facts import Facts
from labelmill.samples.image_rows import Repaired, store_repaired
from labelmill.samples.inventory import Inventory
from labelmill.samples.near_duplicates import Link
from labelmill.samples.notes import Findings
from labelmill.samples.select import Selection
from labelmill.samples.statistics import RecordFileStats, Statistics
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import to_table
from labelmill.trainers.base import facts_under, parse_spec
from tests.support.datasets import put
from tests.support.records import label_map

MASK_RCNN = """
train_batch_size: 2 eval_batch_size: 2 init_learning_rate: 0.005 num_examples_per_epoch: 4
data_config {
  image_size: "(832, 1344)" eval_samples: 4 num_classes: 3 max_num_instances: 2
  training_file_pattern: "/box/set/train-*" validation_file_pattern: "/box/set/val-*"
  val_json_file: "/box/set/val.json" skip_crowd_during_training: True
}
maskrcnn_config { include_mask: True max_level: 6 }"""
EFFICIENTDET = """
training_config { num_examples_per_epoch: 8 }
model_config { model_name: "efficientdet-d0" }
dataset_config {
  image_size: "500,500" num_classes: 3 max_instances_per_image: 4
  training_file_pattern: "/box/set/train-*" validation_file_pattern: "/box/set/val-*"
  validation_json_file: "/box/set/val.json"
}"""
TF2 = """
dataset:
  num_classes: 3
  max_instances_per_image: 4
  train_tfrecords: ['/box/set/train-*']
  val_tfrecords:
    - /box/set/val-*
  val_json_file: /box/set/val.json
train: {batch_size: 20, lr_schedule: {learning_rate: 0.2}}
evaluate: {batch_size: 2, num_samples: 4}"""
OD = """
model { faster_rcnn { num_classes: 2 box_predictor { predict_instance_masks: true } } }
train_input_reader: {
  label_map_path: "/box/set/map.pbtxt" max_number_of_boxes: 3
  tf_record_input_reader { input_path: ["/box/set/train-0", "/box/set/train-1"] }
  load_instance_masks: true mask_type: PNG_MASKS
}"""
GARDEN = """
task:
  annotation_file: /box/set/val.json
  model: {num_classes: 3, include_mask: true}
  train_data:
    input_path: /box/set/train-0,/box/set/train-1
    global_batch_size: 64
    parser: {max_num_instances: 3}
  validation_data: {input_path: /box/set/val-*}
trainer:
  learning_rate: {stepwise: {values: [0.12, 0.012]}}"""
MAPPING = """
  target_class_mapping { key: "cat" value: "cat" } target_class_mapping { key: "dog" value: "dog" }
"""
DATASET = f"""
dataset_config {{
  data_sources {{ tfrecords_path: "/box/set/a-fold*" image_directory_path: "/box/set/images" }}
  image_extension: "jpg" validation_fold: 0 {MAPPING}
"""
DETECTNET = DATASET + "}\npreprocessing { output_image_width: 1248 output_image_height: 384 }"
FASTER = DATASET + "}\ninput_image_config { max_objects_num_per_image: 3 }"
SMALL = 'small_anchor_shape: "[(90, 45)]"'
YOLO = f"""{DATASET} include_difficult_in_training: true }}
augmentation_config {{ output_width: 1248 output_height: 384 }}
yolov4_config {{
  arch: "resnet" big_anchor_shape: "[(110.0, 55.0)]" mid_anchor_shape: "[(100, 50)]" {SMALL}
}}"""
SSD = (
    f'ssd_config {{}} dataset_config {{ data_sources {{ tfrecords_path: "/box/set/a-*" }} {MAPPING}'
)
SPECS = {
    "mask-rcnn": MASK_RCNN,
    "efficientdet": EFFICIENTDET,
    "tf2": TF2,
    "od": OD,
    "garden": GARDEN,
    "detectnet": DETECTNET,
    "faster": FASTER,
    "yolo": YOLO,
    "ssd": SSD,
}


def inventory_of(root, job):
    """KITTI's smallest image, with two objects and a crowd."""
    objects = tuple(
        Object(name, Box(0, 0, 100, 50), Runs(1, 1, b"01"), is_crowd, is_difficult)
        for name, is_crowd, is_difficult in [("cat", 0, 0), ("dog", 0, 1), ("dog", 1, 0)]
    )
    stats, layout = Statistics(), job.trainer.layout
    sample = Sample("k", ImageRef("", "0.jpg", 1224, 370), objects, "train")
    stats.add_boxes(sample)
    repaired = Repaired(sample, [None] * 3, Facts("0.jpg", 0), (1224, 370), None)
    images = store_repaired([(sample, repaired)], job, for_format_1=False)
    selection = Selection(ReadLog(), stats, "", "", {}, [], LabelPolicy(), [], [])
    inventory = Inventory(images, selection, Findings(), [], [], to_table(Link, ()))
    inventory.count(job.trainer.object_limit)
    folds = {"a-fold-000-of-002": None, "a-fold-001-of-002": None}
    splits = (
        {"train-0": "train", "train-1": "train", "val-0": "val"}
        if layout is RecordLayout.IMAGE
        else folds
    )
    for name, split in splits.items():
        file = RecordFileStats(url=str(put(root / name, "")), where=name, split=split, records=4)
        file.layouts = {layout}
        if layout is RecordLayout.FRAME_PATH:
            file.frames = ["0"]
        else:
            file.class_ids = {1, 2}
        if layout is RecordLayout.IMAGE:
            file.class_texts, file.named_ids = {"cat", "dog"}, {("cat", 1), ("dog", 2)}
            file.source_ids, file.with_masks = ["1", "2", "3", "4"], 4
        stats.files.append(file)
    return inventory


def put_side_files(root):
    def coco(images, names):
        categories = [{"id": id, "name": name} for id, name in enumerate(names, 1)]
        return json.dumps({"images": [{"id": id} for id in images], "categories": categories})

    put(root / "val.json", coco([1, 2, 3, 4], ["cat", "dog"]))
    put(root / "short.json", coco([1, 2, 3], ["cat", "dog"]))
    put(root / "swapped.json", coco([1, 2, 3, 4], ["dog", "cat"]))
    put(root / "train_warnings.json", "{}")
    put(root / "map.pbtxt", label_map())
    put(root / "upper.pbtxt", label_map({"Cat": 1, "dog": 2}))
    put(root / "images/0.jpg", "")


def judge(tmp_path, text, is_mounted=True, gpus=2, edit=None):
    root = tmp_path / "set"
    put_side_files(root)
    settings = make_settings({"mount": [f"{tmp_path}:/box"] * is_mounted})
    scratch = Scratch(Storage(settings.storage_options), str(tmp_path / "scratch"))
    spec = parse_spec(text, "spec", None)
    sources, trainer = [Source("set", str(root), str(root), "")], facts_under(spec)
    job = CheckJob(
        settings=settings, scratch=scratch, sources=sources, spec=spec, gpus=gpus, trainer=trainer
    )
    inventory = inventory_of(root, job)
    if edit:
        edit(inventory.stats)
    apply_rules(RuleContext(job, inventory, spec, sources, gpus))
    return {f"{finding.severity} {finding.code}" for finding in inventory.findings}


@pytest.mark.parametrize("is_mounted", [True, False])
@pytest.mark.parametrize("name", SPECS)
def test_a_sound_spec_has_no_finding(tmp_path, name, is_mounted):
    assert judge(tmp_path, SPECS[name], is_mounted) == set()


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("mask-rcnn", "train-*", "train*", "error spec-pattern"),
        ("mask-rcnn", "train-*", "train-0", "error too-few-shards"),
        ("mask-rcnn", "val-*", "valid-*", "error spec-pattern"),
        ("mask-rcnn", "val-*", "train-0", "warning split-leak"),
        ("mask-rcnn", "val.json", "absent.json", "error spec-value"),
        ("mask-rcnn", "val.json", "short.json", "error val-json"),
        ("mask-rcnn", "val.json", "swapped.json", "error val-json"),
        ("mask-rcnn", "val.json", "map.pbtxt", "error val-json"),
        ("mask-rcnn", "/box/set/val.json", "/mnt/other.json", "warning path-unverified"),
        ("mask-rcnn", "num_classes: 3", "num_classes: 2", "error num-classes"),
        ("mask-rcnn", "832", "800", "error input-size"),
        ("mask-rcnn", "max_level: 6", "max_level: 7", "error input-size"),
        ("mask-rcnn", "instances: 2", "instances: 1", "error too-many-objects"),
        (
            "mask-rcnn",
            "skip_crowd_during_training: True",
            "",
            "error too-many-objects, warning spec-value",
        ),
        ("mask-rcnn", "eval_samples: 4", "eval_samples: 1", "error spec-value"),
        ("mask-rcnn", "eval_samples: 4", "eval_samples: 5", "warning spec-value"),
        ("mask-rcnn", "epoch: 4", "epoch: 0", "error spec-value"),
        ("mask-rcnn", "epoch: 4", "epoch: 118288", "warning spec-value"),
        ("mask-rcnn", "0.005", "0.02", "info advice"),
        ("efficientdet", "image: 4", "image: 3", "error too-many-objects"),
        ("efficientdet", "num_classes: 3", "", "error spec-value"),
        ("efficientdet", "num_classes: 3", "num_classes: 2", "error num-classes"),
        ("efficientdet", "val.json", "short.json", "error val-json"),
        ("tf2", "image: 4", "image: 3", "error too-many-objects"),
        ("tf2", "train-*", "train-1", "error too-few-shards"),
        ("tf2", "num_classes: 3", "num_classes: 2", "error num-classes"),
        ("tf2", "val.json", "short.json", "error val-json"),
        ("tf2", "num_samples: 4", "num_samples: 1", "error spec-value"),
        ("od", "num_classes: 2", "num_classes: 1", "error num-classes"),
        ("od", "mask_type: PNG_MASKS", "", "error spec-value"),
        ("od", "map.pbtxt", "upper.pbtxt", "error class-mapping"),
        ("od", "boxes: 3", "boxes: 2", "warning too-many-objects"),
        ("od", ', "/box/set/train-1"', "", "warning too-few-shards"),
        ("garden", "num_classes: 3", "num_classes: 2", "error num-classes"),
        ("garden", "val.json", "short.json", "error val-json"),
        ("garden", "instances: 3", "instances: 2", "warning too-many-objects"),
        ("garden", "size: 64", "size: 2", "info advice"),
        ("garden", ",/box/set/train-1", "", ""),
        ("detectnet", '"jpg"', '".jpg"', "error extension-dot"),
        ("detectnet", '"jpg"', '"png"', "error image-path"),
        ("detectnet", "set/images", "set/pictures", "error image-path"),
        ("detectnet", "/box/set/images", "/", "error image-path"),
        ("detectnet", "/box/set/images", "/opt/pictures", "warning path-unverified"),
        ("detectnet", "fold: 0", "fold: 2", "error spec-value"),
        ("detectnet", "a-fold*", "a-fold-000*", "error spec-value"),
        ("detectnet", 'key: "dog"', 'key: "Dog"', "error class-mapping, warning class-mapping"),
        ("detectnet", 'key: "dog"', 'key: "cow"', "warning class-mapping"),
        ("detectnet", "1248", "1240", "error input-size"),
        ("detectnet", "1248", "960", "error input-size"),
        ("detectnet", "1248", "1216", "warning input-size"),
        ("detectnet", "1248", "960 enable_auto_resize: true", ""),
        ("faster", "image: 3", "image: 2", "error too-many-objects"),
        ("faster", "image: 3", "image: 0", "error too-many-objects"),
        ("faster", '"jpg"', '"bmp"', "error image-path, error spec-value"),
        ("faster", 'value: "dog"', 'value: "background"', "error class-mapping"),
        ("yolo", "384", "400", "error input-size"),
        ("yolo", "training: true", "training: false", "warning objects-ignored"),
        ("yolo", "validation_fold: 0", "", ""),
        ("yolo", SMALL, "", "error anchor-groups"),
        ("yolo", "(90, 45)", "(90)", "error anchor-groups"),
        ("yolo", "resnet", "cspdarknet_tiny", "error anchor-groups"),
        ("yolo", "resnet", "cspdarknet_tiny_3l", ""),
        ("yolo", "1248", "320", "warning anchor-fit"),
        ("ssd", 'value: "dog"', 'value: "cat"', "error class-mapping"),
    ],
)
def test_one_change_to_a_sound_spec(tmp_path, name, old, new, expected):
    assert old in SPECS[name]
    assert ", ".join(sorted(judge(tmp_path, SPECS[name].replace(old, new)))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data_config { num_classes: 3 }", ""),
        ("data_config { num_classes: 1", "error num-classes"),
        ('dataset_config { training_file_pattern: "/box/set/train-*" }', ""),
        ("task:\n  model:\n    num_classes: 2", "error num-classes"),
        ("model { ssd { num_classes: 2 } }", ""),
        ('arch: "cspdarknet_tiny"\nbig_anchor_shape: "[(9, 9)]"\nmid_anchor_shape: "[(5, 5)]"', ""),
        ("yolov3_config {}\noutput_width: 640\noutput_height: 1080", "error input-size"),
    ],
)
def test_a_part_of_a_spec_is_judged_by_what_it_says(tmp_path, text, expected):
    assert ", ".join(sorted(judge(tmp_path, text))) == expected


@pytest.mark.parametrize(
    ("text", "file", "ids", "expected"),
    [
        (MASK_RCNN, 0, ["a.jpg"], "error source-id"),
        (MASK_RCNN, 0, ["16777217"], "error source-id"),
        (MASK_RCNN, 0, ["16777216"], ""),
        (MASK_RCNN, 2, ["1", "1"], "error source-id"),
        (EFFICIENTDET, 0, [""], "warning source-id"),
        (GARDEN, 0, ["a.jpg"], "warning source-id"),
        (GARDEN, 2, ["a.jpg"], "error source-id"),
        (GARDEN + "\ndecoder: {regenerate_source_id: true}", 2, ["a.jpg"], ""),
        (OD, 2, ["a.jpg"], ""),
    ],
)
def test_source_ids(tmp_path, text, file, ids, expected):
    def edit(stats):
        stats.files[file].source_ids = ids

    assert ", ".join(judge(tmp_path, text, edit=edit)) == expected


def test_a_bare_star_does_not_blame_a_guessed_folder(tmp_path):
    text = DETECTNET.replace("/box/set/a-fold*", "/box/records/*")
    assert judge(tmp_path, text, is_mounted=False) == set()
    assert judge(tmp_path, text.replace("/records/", "/set/"), False) == {"error spec-pattern"}


def test_validation_files_alone_are_not_counted_against_the_gpus(tmp_path):
    def edit(stats):
        del stats.files[:2]

    assert judge(tmp_path, "data_config {}", edit=edit) == set()
