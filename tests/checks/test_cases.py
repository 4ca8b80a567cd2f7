"""Five faults from trainers' support forums, rebuilt with records that TensorFlow writes."""

import json

import numpy as np
import pytest

import labelmill
from tests.support.command import labelmill_command
from tests.support.datasets import coco_document, make_coco, make_voc, numbered, put, put_image
from tests.support.records import features, mask_png, write_records

BOX = (8, 8, 40, 32)


def codes(result, severity="error"):
    return {finding.code for finding in result.findings if finding.severity == severity}


def masked(number, value=1):
    pixels = np.zeros((48, 64))
    pixels[8:32, 8:40] = value
    return features("C", f"{number}.jpg", [("cat", BOX)]) | {
        "image/source_id": [str(number)],
        "image/object/is_crowd": [0],
        "image/object/mask": [mask_png(pixels)],
    }


def mask_rcnn_spec(folder, classes=2, rate=0.0025):
    text = f"""
        train_batch_size: 2
        init_learning_rate: {rate}
        data_config {{
          image_size: "(832, 1344)"
          training_file_pattern: "/workspace/records/train*.tfrecord"
          validation_file_pattern: "/workspace/records/val*.tfrecord"
          val_json_file: "/workspace/records/val.json"
          num_classes: {classes}
          skip_crowd_during_training: True
        }}"""
    return put(folder / "spec.txt", text)


def mask_rcnn_records(folder, edit=lambda record: record):
    write_records(folder / "train.tfrecord", [edit(masked(n)) for n in (2, 3, 4)])
    write_records(folder / "val.tfrecord", [masked(1)])
    put(folder / "val.json", json.dumps(coco_document({"1.jpg": [("cat", BOX)]})))
    return folder


def test_1_cvat_export_has_one_shard_no_masks_and_no_room_for_background(tmp_path):
    as_cvat = {"image/object/mask": None, "image/source_id": ["frame_0.jpg"]}
    records = mask_rcnn_records(tmp_path / "records", lambda record: record | as_cvat)
    spec = mask_rcnn_spec(tmp_path, classes=1)
    done = labelmill_command("check", records, "--spec", spec, "--gpus", 2, "--json", "--quick")
    assert done.returncode == 1
    found = {f["code"] for f in json.loads(done.stdout)["findings"] if f["severity"] == "error"}
    assert found == {"too-few-shards", "masks-missing", "num-classes", "source-id"}


def test_1_reconverted_without_labels(tmp_path):
    lost = {"image/object/class/label": None, "image/object/class/text": None}
    result = labelmill.check(
        mask_rcnn_records(tmp_path, lambda record: record | lost), trainer="tao-mask-rcnn"
    )
    assert (result.ok, codes(result)) == (False, {"labels-missing"})
    assert any("params is empty" in finding.message for finding in result.findings)


def test_2_faulty_records(tmp_path):
    faults = [
        masked(1) | {"image/object/class/label": [0]},
        masked(2) | {"image/object/mask": [b""]},
        masked(3, value=255),
    ]
    write_records(tmp_path / "train.tfrecord", faults)
    result = labelmill.check(tmp_path, trainer="tao-mask-rcnn")
    assert not result.ok
    assert codes(result) >= {"label-id-zero", "masks-missing", "mask-values"}


def test_2_faulty_coco_file(tmp_path):
    def filter_badly(document):
        for category in document["categories"]:
            category["id"] -= 1
        for annotation in document["annotations"]:
            annotation["category_id"] -= 1
        document["annotations"][0]["segmentation"] = []

    source = make_coco(tmp_path, numbered(4), edit=filter_badly)
    result = labelmill.check(source / "annotations/instances.json", trainer="tao-mask-rcnn")
    assert (result.ok, codes(result)) == (False, {"label-id-zero", "masks-missing"})


def test_2_sound_data_is_called_sound_and_the_rate_is_only_advice(tmp_path):
    records = mask_rcnn_records(tmp_path / "records")
    result = labelmill.check(records, spec=mask_rcnn_spec(tmp_path, rate=0.02))
    assert result.ok
    assert result.conclusion().startswith("Nothing is wrong")
    assert {"class ids from 0", "objects without a mask"} <= set(result.ruled_out)
    [advice] = result.findings
    assert (advice.code, advice.severity) == ("advice", "info")
    assert advice.message.startswith("Advice: a learning rate of 0.02")
    assert "0.0025" in advice.hint


def test_2_run_length_masks_are_sound(tmp_path):
    def as_runs(document):
        runs = [8 * 48 + 8, *[24, 24] * 31, 24, 16 + 24 * 48]
        document["annotations"][0]["segmentation"] = {"size": [48, 64], "counts": runs}

    source = make_coco(tmp_path, {"1.jpg": [("cat", BOX)]}, edit=as_runs)
    assert labelmill.check(source, trainer="tao-mask-rcnn").findings == []


def layout_a(root, frame=lambda name: name, size=(64, 48), boxes=(BOX,)):
    for fold in (0, 1):
        name = f"image_2/{fold}.jpg"
        put_image(root / "data" / name, size)
        objects = [("cat", box) for box in boxes]
        record = features("A", frame(name), objects)
        record |= {"frame/width": [size[0]], "frame/height": [size[1]]}
        write_records(root / f"records/a-fold-00{fold}-of-002-shard-00000-of-00001", [record])
    return root / "records"


def dataset_config(extension="jpg"):
    return f"""
        dataset_config {{
          data_sources {{
            tfrecords_path: "/workspace/records/*"
            image_directory_path: "/workspace/data"
          }}
          image_extension: "{extension}"
          target_class_mapping {{ key: "cat" value: "cat" }}
          validation_fold: 0
        }}"""


@pytest.mark.parametrize("is_mounted", [True, False])
def test_3_absolute_frame_ids_and_a_dot(tmp_path, is_mounted):
    records = layout_a(tmp_path, lambda name: f"/workspace/data/{name}")
    spec = put(tmp_path / "spec.txt", dataset_config(".jpg"))
    result = labelmill.check(records, spec=spec, mount=[f"{tmp_path}:/workspace"] * is_mounted)
    assert (result.ok, result.trainer) == (False, "tao-detectnet")
    assert codes(result) == {"image-path", "extension-dot"}
    assert any("/workspace/data//workspace/data/" in f.message for f in result.findings)


def test_3_mended_and_found_from_the_spec_alone(tmp_path):
    layout_a(tmp_path)
    spec = put(tmp_path / "spec.txt", dataset_config())
    result = labelmill.check(spec=spec, mount="/workspace")
    assert result.findings == []
    assert "image paths that do not open" in result.ruled_out


def test_3_records_are_preferred_to_the_labels_beside_them(tmp_path):
    layout_a(tmp_path)
    put(tmp_path / "data/label_2/0.txt", "cat 0 0 0 8 8 40 32 0 0 0 0 0 0 0\n")
    spec = put(tmp_path / "spec.txt", dataset_config("png"))
    result = labelmill.check(tmp_path, spec=spec, mount="/workspace")
    assert codes(result) == {"image-path"}
    assert any("the file ends in .jpg" in finding.message for finding in result.findings)


def check_yolo(root, height, anchor):
    boxes = [(100, 100, 300, 250), (600, 400, 820, 540)]
    records = layout_a(root, size=(1920, 1080), boxes=boxes)
    text = f"""
        yolov4_config {{
          big_anchor_shape: "{[anchor] * 3}"
          mid_anchor_shape: "{[anchor] * 3}"
          arch: "cspdarknet_tiny"
        }}
        augmentation_config {{ output_width: 1920 output_height: {height} }}"""
    return labelmill.check(records, spec=put(root / "spec.txt", text + dataset_config()), gpus=2)


def test_4_at_1024_size_and_shards_are_ruled_out_and_the_anchors_judged(tmp_path):
    result = check_yolo(tmp_path, 1024, anchor=(20, 30))
    assert (result.ok, codes(result, "warning")) == (True, {"anchor-fit"})
    assert {"an unfit input size", "too few shards for 2 GPUs"} <= set(result.ruled_out)
    assert any("--size 1920x1024 --count 6" in finding.hint for finding in result.findings)


def test_4_at_1080_the_size_is_the_fault(tmp_path):
    result = check_yolo(tmp_path, 1080, anchor=(210, 145))
    assert (result.ok, codes(result)) == (False, {"input-size"})
    assert result.findings[0].hint == "Use width 1920 and height 1088."
    assert "unfit anchors" in result.ruled_out


def test_5_mixed_sizes_in_records_and_in_a_voc_folder(tmp_path):
    sizes = {"a.jpg": (64, 48), "b.jpg": (96, 64)}
    records = [features("C", name, [("cat", BOX)], size) for name, size in sizes.items()]
    write_records(tmp_path / "records/train.tfrecord", records)
    for name, size in sizes.items():
        make_voc(tmp_path / "voc", {name: [("cat", BOX)]}, size)
    result = labelmill.check(tmp_path / "voc", trainer="dl4j-yolo")
    assert (result.ok, codes(result)) == (False, {"mixed-image-sizes"})
    assert "mixed-image-sizes" in codes(labelmill.check(tmp_path / "records", trainer="dl4j-yolo"))


def test_one_shard_is_checked_as_one_of_its_set(tmp_path):
    for n in (0, 1):
        write_records(tmp_path / f"train-0000{n}-of-00002.tfrecord", [masked(n + 1)])
    shard = tmp_path / "train-00000-of-00002.tfrecord"
    assert labelmill.check(shard, trainer="tao-mask-rcnn", gpus=2).findings == []
    result = labelmill.check(shard, spec=mask_rcnn_spec(tmp_path), gpus=2)
    assert (result.ok, codes(result, "warning")) == (True, {"path-unverified"})


def test_a_spec_whose_records_are_elsewhere_asks_for_them(tmp_path):
    with pytest.raises(labelmill.UsageError, match="give their PATH, or --mount"):
        labelmill.check(spec=mask_rcnn_spec(tmp_path))


def test_model_garden_can_be_told_to_read_gzip(tmp_path):
    records = tmp_path / "records"
    write_records(records / "train.tfrecord", [masked(1)], "GZIP")
    spec = put(tmp_path / "spec.yaml", "task:\n  train_data: {file_type: tfrecord_compressed}")
    assert labelmill.check(records, spec=spec, quick=True).findings == []
