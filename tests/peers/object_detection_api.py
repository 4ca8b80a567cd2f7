"""Runs in the Object Detection API's environment: decode|train CONFIG RESULT."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from object_detection.builders import dataset_builder
from object_detection.protos import pipeline_pb2

STEPS = 6
MODEL = """
model { ssd {
  num_classes: %d
  image_resizer { fixed_shape_resizer { height: 96 width: 96 } }
  feature_extractor {
    type: "ssd_mobilenet_v1_keras" depth_multiplier: 0.25 min_depth: 8
    override_base_feature_extractor_hyperparams: true
    conv_hyperparams { %s batch_norm { train: true } }
  }
  box_coder { faster_rcnn_box_coder {} }
  matcher { argmax_matcher { force_match_for_each_row: true } }
  similarity_calculator { iou_similarity {} }
  box_predictor { convolutional_box_predictor { conv_hyperparams { %s } } }
  anchor_generator { ssd_anchor_generator { num_layers: 6 aspect_ratios: 1.0 } }
  post_processing { batch_non_max_suppression {} score_converter: SIGMOID }
  loss {
    localization_loss { weighted_smooth_l1 {} }
    classification_loss { weighted_sigmoid_focal {} }
  }
} }
train_config {
  batch_size: 4
  optimizer {
    adam_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.001 } } }
    use_moving_average: false
  }
}
eval_config { metrics_set: "coco_detection_metrics" }
"""
LAYERS = """
regularizer { l2_regularizer { weight: 0.0001 } }
initializer { random_normal_initializer { stddev: 0.03 } }
"""


def decode(text, folder):
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    images = []
    for reader in (config.train_input_reader, *config.eval_input_reader):
        reader.num_epochs, reader.shuffle, reader.num_readers = 1, False, 1
        for item in dataset_builder.build(reader).as_numpy_iterator():
            masks = item.get("groundtruth_instance_masks", np.zeros((0, 0, 0)))
            images.append(
                {
                    "name": item["filename"].decode(),
                    "size": item["image"].shape[:2],
                    "classes": item["groundtruth_classes"].tolist(),
                    "boxes": item["groundtruth_boxes"].tolist(),
                    "mask_areas": masks.sum((1, 2)).tolist(),
                    "keypoints": item.get("groundtruth_keypoints", np.zeros(0)).tolist(),
                }
            )
    return images


def train(text, folder):
    from object_detection import model_lib_v2

    classes = int(text.split("num_classes: ")[1].split()[0])
    (config := folder / "pipeline.config").write_text(MODEL % (classes, LAYERS, LAYERS) + text)
    run = {"pipeline_config_path": str(config), "model_dir": str(folder / "model")}
    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        steps = {
            "train_steps": STEPS,
            "checkpoint_every_n": STEPS - 1,
            "num_steps_per_iteration": 1,
        }
        model_lib_v2.train_loop(**run, **steps)
    model_lib_v2.eval_continuously(
        **run, checkpoint_dir=run["model_dir"], wait_interval=0, timeout=0
    )
    scalars = {}
    for path in (folder / "model").glob("*/events*"):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in (v for v in event.summary.value if v.tensor.dtype == tf.float32):
                number = float(tf.make_ndarray(value.tensor))
                scalars.setdefault(f"{path.parent.name}/{value.tag}", []).append(number)
    return scalars


if __name__ == "__main__":
    task, spec, result = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    result.write_text(json.dumps(globals()[task](spec.read_text(), result.parent)))
