"""The time and memory of `check --predictions` on many images with 100 predictions each."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.dataset import CLASS_IDS, COCO_ANNOTATIONS
from benchmarks.measure import measure_or_exit
from benchmarks.scenarios import LABELMILL
from benchmarks.scratch import prepared_tiny, scaled
from benchmarks.table import Row, Table, Target, memory_target
from benchmarks.tiny import BOXES

IMAGES, GROWTH, PREDICTIONS = 100_000, 10, 100
MOST_SLOWDOWN, MOST_BYTES = 11, 2e9


def write_predictions(annotations: Path, output: Path) -> None:
    """Each label is found, and the other predictions are random and weak."""
    labels, random = json.loads(annotations.read_bytes())["annotations"], np.random.default_rng(0)
    with output.open("wb") as file:
        for start in range(0, len(labels), BOXES):
            own = labels[start : start + BOXES]
            boxes = random.uniform((0, 0, 4, 4), 16, (PREDICTIONS, 4))
            classes, scores = random.choice(CLASS_IDS, PREDICTIONS), random.beta(1, 9, PREDICTIONS)
            boxes[:BOXES] = [each["bbox"] for each in own] + random.normal(0, 0.3, (BOXES, 4))
            classes[:BOXES] = [each["category_id"] for each in own]
            scores[:BOXES] = random.beta(6, 2, BOXES)
            columns = boxes.round(2).tolist(), classes.tolist(), scores.round(4).tolist()
            results = [
                {"image_id": own[0]["image_id"], "category_id": id, "bbox": box, "score": score}
                for box, id, score in zip(*columns, strict=True)
            ]
            file.write((b"," if start else b"[") + msgspec.json.encode(results)[1:-1])
        file.write(b"]")


def run(options: argparse.Namespace) -> Table:
    print(f"many-predictions: {BOXES} labels and {PREDICTIONS} predictions an image", flush=True)
    (home := options.scratch / "many-predictions").mkdir(parents=True, exist_ok=True)
    most, seconds = scaled(IMAGES, options.images), []
    rows: list[Row] = []
    for count in (max(most // GROWTH, 1), most):
        data, predictions = prepared_tiny(options.scratch, count).folder, home / "results.json"
        write_predictions(data / COCO_ANNOTATIONS, predictions)
        command: list[str | Path] = [
            LABELMILL,
            "check",
            data / "coco",
            "--predictions",
            predictions,
        ]
        measured = measure_or_exit([*command, f"--workers={options.workers}"], log := home / "log")
        if f"Compared {count * PREDICTIONS:,} predictions" not in log.read_text():
            sys.exit(f"{log} does not count {count * PREDICTIONS:,} predictions")
        seconds.append(measured.seconds)
        figures = {"Seconds": f"{seconds[-1]:.1f}", "Peak MB": f"{measured.peak_bytes / 1e6:,.0f}"}
        targets = [
            Target(f"ratio at most {MOST_SLOWDOWN}", seconds[-1] <= MOST_SLOWDOWN * seconds[0]),
            memory_target(measured.peak_bytes, MOST_BYTES),
        ]
        rows.append(Row(f"{count:,} images", figures, targets if rows else []))
    shutil.rmtree(home)
    return Table(rows, "One run of each.")
