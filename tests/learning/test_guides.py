"""The guides that train a model run as printed, and the model does what they say."""

import csv
import re

from ultralytics import YOLO
from ultralytics.cfg import entrypoint

from demo.practice import CLASSES, MISSING_BOX, WRONG_CLASS
from tests.support.corpus import ROOT
from tests.support.guides import follow

GUIDES = ROOT / "docs/guides"


def follow_guide(name, checkout):
    follow(
        GUIDES / name,
        checkout,
        programs={"yolo": lambda arguments: entrypoint(" ".join(["yolo", *arguments]))},
        # A model's scores differ between processors.
        comparable=lambda line: re.sub(r"\d\.\d+|[\d,]+(?= predictions)", "N", line),
    )
    return checkout / "build/practice"


def test_the_first_model_learns(tmp_path):
    run = follow_guide("first-model.md", tmp_path) / "runs/first"
    *_, last = csv.DictReader((run / "results.csv").read_text().splitlines())
    assert float(last["metrics/mAP50(B)"]) > 0.8
    assert tuple(YOLO(run / "weights/best.pt").names.values()) == CLASSES


def test_the_suspects_are_the_mislabelled_images(tmp_path):
    listed = (follow_guide("wrong-labels.md", tmp_path) / "suspects.txt").read_text()
    assert set(re.findall(r"shapes_\d+\.jpg", listed)) == {*WRONG_CLASS, *MISSING_BOX}
