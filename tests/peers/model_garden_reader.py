"""Feed records to Model Garden's Mask R-CNN input pipeline, and save what comes out.

Runs in Model Garden's own environment: python model_garden_reader.py EXPORT RESULT
"""

import pickle
import sys
from pathlib import Path

import tensorflow as tf
from official.vision.dataloaders import maskrcnn_input, tf_example_decoder

DECODER = tf_example_decoder.TfExampleDecoder(include_mask=True)
PARSER = maskrcnn_input.Parser(
    output_size=[256, 256],
    min_level=2,
    max_level=6,
    num_scales=1,
    aspect_ratios=[0.5, 1.0, 2.0],
    anchor_size=8,
    include_mask=True,
    mask_crop_size=28,
)


def load(serialised):
    decoded = DECODER.decode(serialised)
    _, training = PARSER.parse_fn(is_training=True)(dict(decoded))
    _, evaluation = PARSER.parse_fn(is_training=False)(dict(decoded))
    return {
        "image_shape": tf.shape(decoded["image"]),
        "boxes": decoded["groundtruth_boxes"],
        "classes": decoded["groundtruth_classes"],
        "crowds": decoded["groundtruth_is_crowd"],
        # As bytes, to keep the result small; a mask of 255s stays one.
        "masks": tf.cast(decoded["groundtruth_instance_masks"], tf.uint8),
        "training_classes": training["gt_classes"],
        "training_masks": training["gt_masks"],
        "positive_anchors": sum(
            tf.math.count_nonzero(scores == 1) for scores in training["rpn_score_targets"].values()
        ),
        "source_id": evaluation["groundtruths"]["source_id"],
        "evaluation_objects": evaluation["groundtruths"]["num_detections"],
    }


def read_split(export, split):
    shards = sorted(map(str, export.glob(f"{split}-*.tfrecord")))
    examples = tf.data.TFRecordDataset(shards).map(load).as_numpy_iterator()
    # Plain lists and bytes, as the two environments may not share a NumPy version.
    return [
        {key: value.tobytes() if key == "masks" else value.tolist() for key, value in row.items()}
        for row in examples
    ]


if __name__ == "__main__":
    export, result = map(Path, sys.argv[1:])
    result.write_bytes(pickle.dumps({name: read_split(export, name) for name in ("train", "val")}))
