"""The lines that `convert` prints start training, and a model learns from what it wrote."""

import csv
import json
import math
import shlex
import subprocess

import pytest
import yaml
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig
from ultralytics import YOLO

from labelmill.cli import main
from tests.learning.two_shapes import CLASSES, FORMATS, LEARNED, write_source
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, numbered

TINY_YOLO = ROOT / "demo/tiny-yolo.yaml"
SMALL_RUN = "imgsz=64 batch=8 nbs=8 workers=0 amp=False plots=False val=False device=cpu"
# Without warm-up and augmentation, a model learns the shapes in 20 epochs.
FROM_SCRATCH = (
    "pretrained=False seed=0 epochs=20 optimizer=AdamW lr0=0.005 warmup_epochs=0 save=False "
    "mosaic=0 scale=0 translate=0 hsv_h=0 hsv_s=0 hsv_v=0"
)


@pytest.fixture
def train(tmp_path, capsys):
    """Convert a source, and run the printed lines in a shell with more arguments appended."""

    def convert_and_train(source, trainer, appended):
        capsys.readouterr()
        export = tmp_path / "the team's export"
        assert main(["convert", str(source), "-o", str(export), "--trainer", trainer]) == 0
        _, lines = capsys.readouterr().out.split("To start training")
        printed = lines.partition("\n")[2].strip()
        subprocess.run(["sh", "-ec", f"{printed} {appended}"], cwd=tmp_path, check=True)

    return convert_and_train


@pytest.fixture
def train_yolo(train, tmp_path):
    """Return the arguments of the run, and the figures of its last epoch."""

    def run(source, model, appended, network=None):
        # The printed line names pretrained weights. Random ones in their place need no download.
        YOLO(network or f"{model}.yaml").save(tmp_path / f"{model}.pt")
        place = shlex.quote(f"project={tmp_path}")
        train(source, "ultralytics", f"{SMALL_RUN} {appended} {place} name=run")
        *_, last = csv.DictReader((tmp_path / "run/results.csv").read_text().splitlines())
        figures = {name: float(value) for name, value in last.items()}
        return yaml.safe_load((tmp_path / "run/args.yaml").read_text()), figures

    return run


@pytest.mark.parametrize("format", FORMATS)
def test_ultralytics_learns_the_shapes(train_yolo, tmp_path, format):
    source = write_source(tmp_path / "source", format)
    _, figures = train_yolo(source, "yolo11n", FROM_SCRATCH, TINY_YOLO)
    print("mAP50", figures["metrics/mAP50(B)"])
    assert figures["metrics/mAP50(B)"] >= LEARNED
    assert sorted(YOLO(tmp_path / "run/weights/last.pt").names.values()) == sorted(CLASSES)


def test_ultralytics_does_not_learn_shuffled_labels(train_yolo, tmp_path):
    source = write_source(tmp_path / "source", "coco", shuffled=True)
    _, figures = train_yolo(source, "yolo11n", FROM_SCRATCH, TINY_YOLO)
    print("mAP50", figures["metrics/mAP50(B)"])
    assert figures["metrics/mAP50(B)"] < LEARNED / 2


def with_a_dense_image(objects):
    boxes = [(n % 20 * 3, n // 20 * 2, n % 20 * 3 + 6, n // 20 * 2 + 6) for n in range(objects)]
    return numbered(9) | {"dense.jpg": [("cat", box) for box in boxes]}


def test_the_line_for_masks_trains_with_room_for_every_object(train_yolo, tmp_path):
    source = make_coco(tmp_path / "source", with_a_dense_image(320))
    arguments, figures = train_yolo(source, "yolo11n-seg", "epochs=1")
    assert arguments["task"] == "segment"
    assert arguments["max_det"] >= 320
    assert 0 < figures["train/seg_loss"] < math.inf


def test_the_line_for_keypoints_trains(train_yolo, tmp_path):
    def add_keypoints(document):
        for category in document["categories"]:
            category["keypoints"] = ["nose", "left_ear", "right_ear"]
        for annotation in document["annotations"]:
            annotation["keypoints"] = [20, 30, 2, 12, 10, 1, 0, 0, 0]

    source = make_coco(tmp_path / "source", numbered(10), masks=False, edit=add_keypoints)
    arguments, figures = train_yolo(source, "yolo11n-pose", "epochs=1")
    assert arguments["task"] == "pose"
    assert 0 < figures["train/pose_loss"] < math.inf


def save_tiny_detr(folder):
    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    config = DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
    )
    DetrForObjectDetection(config).save_pretrained(folder)
    DetrImageProcessor().save_pretrained(folder)


def test_the_line_for_transformers_trains_a_detr(train, tmp_path):
    save_tiny_detr(tmp_path / "tiny")
    source = make_coco(tmp_path / "source", with_a_dense_image(120) | {"empty.jpg": []})
    train(source, "transformers", "tiny --size 64 --epochs 4 --learning_rate 0.002 --output run")

    trained = DetrForObjectDetection.from_pretrained(tmp_path / "run").config
    assert trained.id2label == {0: "cat", 1: "dog"}
    assert trained.num_queries >= 120
    state = json.loads(max(tmp_path.glob("run/checkpoint-*/trainer_state.json")).read_text())
    losses = [entry["eval_loss"] for entry in state["log_history"] if "eval_loss" in entry]
    assert 0 < losses[-1] < losses[0]
