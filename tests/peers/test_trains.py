"""The promise itself: the demo's records train a real Mask R-CNN, through the emitted spec."""

import json
import math
import os
import subprocess
from pathlib import Path
from statistics import mean

import pytest

import labelmill
from benchmarks.environments import PEER_VARIABLES, peer_python
from demo.shapes import draw_dataset

pytestmark = pytest.mark.trains

TRAINER = Path(__file__).with_name("model_garden_trainer.py")
# Two epochs of 32 images, two to a batch.
STEPS = 32
LOSSES = ("rpn_score_loss", "rpn_box_loss", "frcnn_cls_loss", "frcnn_box_loss", "mask_loss")


def test_mask_rcnn_learns_from_the_demo(tmp_path):
    draw_dataset(tmp_path / "coco")
    labelmill.convert(tmp_path / "coco", tmp_path / "export", trainer="model-garden")
    spec, result = tmp_path / "export/spec/model-garden.yaml", tmp_path / "losses.json"
    subprocess.run(
        [peer_python("model-garden"), TRAINER, spec, str(STEPS), result],
        env=os.environ | PEER_VARIABLES,
        check=True,
    )
    steps = json.loads(result.read_text())
    assert len(steps) == STEPS
    for name in (*LOSSES, "model_loss"):
        losses = [step[name] for step in steps]
        print(f"{name}: first 8 steps {mean(losses[:8]):.4f}, last 8 {mean(losses[-8:]):.4f}")
        assert all(math.isfinite(loss) and loss > 0 for loss in losses), (name, losses)
    assert mean(losses[-8:]) < mean(losses[:8])
