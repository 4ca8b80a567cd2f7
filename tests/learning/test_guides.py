"""The guides that train a model run as printed, and the model does what they say."""

import csv
import re

from ultralytics import YOLO
from ultralytics.cfg import entrypoint

from demo.practice import CLASSES, MISSING_BOX, WRONG_CLASS
from tests.support.corpus import ROOT
from tests.support.guides import follow

GUIDES = ROOT / "docs/guides"
# The yolo command does the same. In this process, PyTorch is imported only once.
PROGRAMS = {"yolo": lambda arguments: entrypoint(" ".join(["yolo", *arguments]))}


def without_numbers(line):
    """A model's scores and boxes differ between processors. File names keep their numbers."""
    return re.sub(r"\b\d[\d.]*", "N", line)


def test_the_first_model_learns(tmp_path):
    follow(GUIDES / "first-model.md", tmp_path, programs=PROGRAMS)
    run = tmp_path / "build/practice/runs/first"
    *_, last = csv.DictReader((run / "results.csv").read_text().splitlines())
    assert float(last["metrics/mAP50(B)"]) > 0.8
    assert tuple(YOLO(run / "weights/best.pt").names.values()) == CLASSES


def test_the_mislabelled_images_lead_the_suspects(tmp_path):
    page = GUIDES / "wrong-labels.md"
    printed = follow(page, tmp_path, programs=PROGRAMS, comparable=without_numbers)
    ranked = re.findall(r"^  \d\.\d\d  \w+ +images/(\S+):", printed, re.M)
    assert set(ranked[:5]) == {*WRONG_CLASS, *MISSING_BOX}
    kept = {path.name for path in tmp_path.glob("build/practice/reviewed/images/*/*")}
    assert len(kept) >= 150
    assert kept.isdisjoint(WRONG_CLASS)
