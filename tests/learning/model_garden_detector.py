"""Train a tiny Model Garden RetinaNet from random weights on each spec, and save its mAP50 on val.

Runs in Model Garden's own environment: python model_garden_detector.py RESULT SPEC...
"""

import json
import sys
from pathlib import Path

import tensorflow as tf
import tf_keras
from official.modeling import hyperparams
from official.vision.configs import retinanet as configs
from official.vision.tasks.retinanet import RetinaNetTask

STEPS = 200
# Everything about the data comes from the spec. This only makes the network fit a CPU.
TINY = {
    "model": {
        "input_size": [64, 64, 3],
        "min_level": 3,
        "max_level": 3,
        "anchor": {"anchor_size": 2.3, "num_scales": 1, "aspect_ratios": [1.0]},
        "backbone": {"type": "resnet", "resnet": {"model_id": 10, "depth_multiplier": 0.25}},
        "decoder": {"type": "fpn", "fpn": {"num_filters": 16}},
        "head": {"num_convs": 1, "num_filters": 16},
        "norm_activation": {"use_sync_bn": False, "norm_momentum": 0.9},
        "detection_generator": {"nms_version": "batched", "max_num_detections": 10},
    },
    "losses": {"l2_weight_decay": 0.0},
    "train_data": {
        "global_batch_size": 8,
        "dtype": "float32",
        "shuffle_buffer_size": 80,
        "seed": 0,
    },
    "validation_data": {"global_batch_size": 1, "dtype": "float32"},
}


def train_and_score(spec):
    tf_keras.utils.set_random_seed(0)
    task = configs.RetinaNetTask(
        train_data=configs.DataConfig(is_training=True),
        validation_data=configs.DataConfig(is_training=False),
    )
    config = configs.cfg.ExperimentConfig(task=task)
    config = hyperparams.override_params_dict(config, spec, is_strict=True)
    config.task.override(TINY)
    task = RetinaNetTask(config.task)
    model, optimizer = task.build_model(), tf_keras.optimizers.legacy.Adam(0.003)
    train = tf.function(lambda batch: task.train_step(batch, model, optimizer))
    for batch in task.build_inputs(config.task.train_data).take(STEPS):
        train(batch)

    task.build_metrics(training=False)
    validate, state = tf.function(lambda batch: task.validation_step(batch, model)), None
    for batch in task.build_inputs(config.task.validation_data):
        outputs = tf.nest.map_structure(lambda tensor: (tensor,), validate(batch))
        state = task.aggregate_logs(state, outputs)
    return float(task.reduce_aggregated_logs(state)["AP50"])


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    result, *specs = sys.argv[1:]
    Path(result).write_text(json.dumps([train_and_score(spec) for spec in specs]))
