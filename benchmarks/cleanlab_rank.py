"""Rank images with cleanlab, in its own environment.

Usage: cleanlab_rank.py SETS.json OUTPUT.json

A set is a list of images. Each has rows of labels and of predictions: a class, a box, a score.
"""

import json
import sys
from pathlib import Path

import numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores

Image = dict[str, list[list[float]]]


def doubts(images: list[Image]) -> list[float]:
    classes = sorted({row[0] for image in images for rows in image.values() for row in rows})
    labels, predictions = [], []
    for image in images:
        own, found = np.reshape(image["labels"], (-1, 5)), np.reshape(image["predictions"], (-1, 6))
        labels.append({"bboxes": own[:, 1:], "labels": np.searchsorted(classes, own[:, 0])})
        by_class = np.empty(len(classes), object)
        for position, number in enumerate(classes):
            by_class[position] = found[found[:, 0] == number, 1:]
        predictions.append(by_class)
    return [1 - float(q) for q in get_label_quality_scores(labels, predictions, verbose=False)]


if __name__ == "__main__":
    sets = json.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_text(json.dumps(list(map(doubts, sets))))
