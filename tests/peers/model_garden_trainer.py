"""Train a small Model Garden Mask R-CNN from random weights, and save each step's losses.

Runs in Model Garden's own environment: python model_garden_trainer.py SPEC STEPS RESULT
"""

import json
import sys
from pathlib import Path

import tensorflow as tf
import tf_keras
from official.modeling import hyperparams
from official.vision.configs import maskrcnn as configs
from official.vision.tasks.maskrcnn import MaskRCNNTask

# Everything about the data comes from the spec. This only makes the network fit a CPU.
SMALL = {
    "model": {
        "input_size": [128, 128, 3],
        "anchor": {"anchor_size": 4},
        "backbone": {"type": "resnet", "resnet": {"model_id": 10, "depth_multiplier": 0.25}},
        "decoder": {"type": "fpn", "fpn": {"num_filters": 16}},
        "norm_activation": {"use_sync_bn": False},
        "rpn_head": {"num_filters": 16},
        "detection_head": {"num_convs": 1, "num_filters": 16, "fc_dims": 32},
        "roi_generator": {"pre_nms_top_k": 200, "num_proposals": 64},
        "roi_sampler": {"num_sampled_rois": 32},
        "mask_head": {"num_convs": 1, "num_filters": 16},
        "mask_sampler": {"num_sampled_masks": 8},
    },
    "train_data": {"global_batch_size": 2, "dtype": "float32", "shuffle_buffer_size": 8, "seed": 0},
}


def train(spec, steps):
    tf_keras.utils.set_random_seed(0)
    config = configs.cfg.ExperimentConfig(task=configs.MaskRCNNTask(init_checkpoint=None))
    config = hyperparams.override_params_dict(config, spec, is_strict=True)
    config.task.override(SMALL)
    task = MaskRCNNTask(config.task)
    model, optimizer = task.build_model(), tf_keras.optimizers.legacy.Adam(0.003)
    step = tf.function(lambda batch: task.train_step(batch, model, optimizer, metrics))
    metrics = task.build_metrics(training=True)
    for batch in task.build_inputs(config.task.train_data).take(steps):
        step(batch)
        yield {metric.name: float(metric.result()) for metric in metrics}
        for metric in metrics:
            metric.reset_state()


if __name__ == "__main__":
    spec, steps, result = sys.argv[1:]
    Path(result).write_text(json.dumps(list(train(spec, int(steps)))))
