"""Runs in Model Garden's environment: SPEC RESULT. Counts the pixels of each class."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import yaml
from official.vision.configs.semantic_segmentation import SemanticSegmentationTask
from official.vision.dataloaders import segmentation_input

task = SemanticSegmentationTask()
task.override(yaml.safe_load(Path(sys.argv[1]).read_text())["task"], is_strict=True)
decoder, parser = segmentation_input.Decoder(), segmentation_input.Parser([8, 8])
counts = np.zeros(256, int)
for record in tf.data.TFRecordDataset(tf.io.gfile.glob(task.train_data.input_path)):
    _, label = parser._prepare_image_and_label(decoder.decode(record))
    counts += np.bincount(label.numpy().astype(int).ravel(), minlength=256)
Path(sys.argv[2]).write_text(json.dumps(counts.tolist()))
