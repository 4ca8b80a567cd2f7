"""A TensorFlow detector learns from the records, and does not if the labels are shuffled."""

import json
import os
import subprocess
from pathlib import Path

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from tests.learning.two_shapes import LEARNED, write_source

DETECTOR = Path(__file__).with_name("model_garden_detector.py")


def test_retinanet_learns_the_shapes_and_not_shuffled_labels(tmp_path):
    specs, result = [], tmp_path / "scores.json"
    for name in ("true", "shuffled"):
        source = write_source(tmp_path / name, "coco", shuffled=name == "shuffled")
        labelmill.convert(source, tmp_path / f"{name}-export", trainer="model-garden")
        specs.append(tmp_path / f"{name}-export/spec/model-garden.yaml")
    command = [peer_python("model-garden"), DETECTOR, result, *specs]
    subprocess.run(command, env=os.environ | PEER_VARIABLES, check=True)
    true, shuffled = json.loads(result.read_text())
    print(f"mAP50 {true:.3f}, and {shuffled:.3f} with shuffled labels")
    assert true >= LEARNED
    assert shuffled < LEARNED / 2
