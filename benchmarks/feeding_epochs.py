"""Time epochs of a DataLoader over each of two datasets, in turn.

Runs in the trainers' environment: EXPORT IMAGES ANNOTATIONS RESULT WORKERS ROUNDS
"""

# mypy: disable-error-code="import-not-found"

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms.v2 import ToImage

from labelmill import open_dataset

BATCH_SIZE = 8
CONTENTS = {"boxes": ["boxes", "labels"], "masks": ["boxes", "labels", "masks"]}
Batch = list[tuple[Any, dict[str, Any]]]


def as_tensors(items: list[dict[str, Any]]) -> Batch:
    """Give what torchvision's dataset gives: an image with its channels first, and its target."""
    return [
        (
            torch.from_numpy(item["image"]).permute(2, 0, 1),
            {key: torch.from_numpy(item[key]) for key in CONTENTS["masks"] if key in item},
        )
        for item in items
    ]


def cpu_seconds() -> float:
    """Count this process and its workers that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def epoch(name: str, keys: list[str]) -> dict[str, Any]:
    start, cpu_start = time.perf_counter(), cpu_seconds()
    collate: Callable[[list[Any]], Batch]
    if name == "open_dataset":
        dataset, collate = open_dataset(export, masks="masks" in keys), as_tensors
    else:
        plain = CocoDetection(images, annotations, transform=ToImage())
        dataset, collate = wrap_dataset_for_transforms_v2(plain, target_keys=keys), list
    loader = torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, shuffle=True, num_workers=int(workers), collate_fn=collate
    )
    totals: Counter[str] = Counter()
    for batch in loader:
        for image, target in batch:
            totals.update(images=1, pixel_values=image.numel())
            totals.update({key: target[key].numel() for key in keys if key in target})
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "cpu_seconds": cpu_seconds() - cpu_start, "totals": totals}


if __name__ == "__main__":
    export, images, annotations, result, workers, rounds = sys.argv[1:]
    epochs: dict[str, dict[str, list[Any]]] = {
        content: {"CocoDetection": [], "open_dataset": []} for content in CONTENTS
    }
    for _ in range(int(rounds)):
        for content, runs in epochs.items():
            for name in runs:
                runs[name].append(epoch(name, CONTENTS[content]))
    Path(result).write_text(json.dumps(epochs))
