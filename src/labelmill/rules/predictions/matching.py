"""Pair each label with the prediction that most likely shows its object, and measure both."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from labelmill.rules.predictions.boxes import Floats, Scene, overlaps
from labelmill.storage.tables import Positions

Rows = NDArray[np.void]

LABEL = np.dtype([
    ("image", int),
    ("number", int),  # Its position among the image's labels.
    ("class", int),
    ("size", float),  # The logarithm of its side.
    ("labels", int),  # The number of labels that its image has.
    ("neighbour", float),  # Its highest IoU with another label.
    ("match", int),  # The row of its prediction, or -1.
    ("iou", float),
    ("own_score", float),  # The best score that its own class has in that place.
])  # fmt: skip
PREDICTION = np.dtype([
    ("image", int),
    ("number", int),
    ("class", int),
    ("size", float),
    ("labels", int),  # The number of its image's labels, besides its match.
    ("score", float),
    ("neighbour", float),  # Its highest IoU with a label other than its match.
    ("inside", float),  # The largest share of it that lies in such a label of its class.
    ("outscored", float),  # Its highest IoU with a better prediction.
    ("seconded", float),  # Its highest IoU with a worse prediction.
    ("in_crowd", bool),
])  # fmt: skip

SAME_PLACE = 0.5
"""Boxes with this IoU show one object, whatever their classes."""
_LEAST_IOU, _OTHER_CLASS_WEIGHT = 0.05, 0.6
# An image's predictions are compared in pairs, so only its best are taken.
_SPARE_PREDICTIONS = 300


def match_scenes(scenes: Iterable[Scene]) -> tuple[Rows, Rows]:
    """Return a row of LABEL for each label but the crowds, and one of PREDICTION for each other."""
    labels, predictions, start = [np.zeros(0, LABEL)], [np.zeros(0, PREDICTION)], 0
    for image, scene in enumerate(scenes):
        own, found = _match(scene)
        own["image"] = found["image"] = image
        own["match"][own["match"] >= 0] += start
        start += len(found)
        labels.append(own)
        predictions.append(found)
    return np.concatenate(labels, dtype=LABEL), np.concatenate(predictions, dtype=PREDICTION)


def _match(scene: Scene) -> tuple[Rows, Rows]:
    is_crowd = scene.labels.is_crowd
    boxes, classes = scene.labels.boxes[~is_crowd], scene.labels.classes[~is_crowd]
    most = _SPARE_PREDICTIONS + 2 * len(boxes)
    found, found_classes, scores = scene.detections
    found, found_classes, scores = found[:most], found_classes[:most], scores[:most]
    labels, predictions = _rows(LABEL, boxes, classes), _rows(PREDICTION, found, found_classes)
    labels["number"], predictions["number"] = np.flatnonzero(~is_crowd), np.arange(len(found))
    labels["labels"] = predictions["labels"] = len(boxes)
    labels["neighbour"] = _among(boxes).max(axis=0, initial=0)
    predictions["score"] = scores

    ious, is_same = overlaps(found, boxes), found_classes[:, None] == classes
    labels["match"] = matches = _greedy_matches(ious, is_same, scores)
    pairs = matches[matches >= 0], np.flatnonzero(matches >= 0)
    labels["iou"][pairs[1]] = ious[pairs]
    predictions["labels"][pairs[0]] -= 1
    labels["own_score"] = (scores[:, None] * (is_same & (ious >= SAME_PLACE))).max(0, initial=0)

    shares = overlaps(found, scene.labels.boxes, np.ones(len(is_crowd), bool))
    shares = shares * (found_classes[:, None] == scene.labels.classes)
    predictions["in_crowd"] = (shares[:, is_crowd] >= SAME_PLACE).any(axis=1)
    shares = shares[:, ~is_crowd]
    ious[pairs] = shares[pairs] = 0
    predictions["neighbour"] = ious.max(axis=1, initial=0)
    predictions["inside"] = shares.max(axis=1, initial=0)
    with_better = np.tril(_among(found))
    predictions["outscored"] = with_better.max(axis=1, initial=0)
    predictions["seconded"] = with_better.max(axis=0, initial=0)
    return labels, predictions


def _rows(kind: np.dtype[np.void], boxes: Floats, classes: Positions) -> Rows:
    rows = np.zeros(len(boxes), kind)
    rows["class"], rows["size"] = classes, np.log(np.maximum(boxes[:, 2] * boxes[:, 3], 1)) / 2
    return rows


def _among(boxes: Floats) -> Floats:
    ious = overlaps(boxes, boxes)
    np.fill_diagonal(ious, 0)
    return ious


def _greedy_matches(ious: Floats, is_same: NDArray[np.bool_], scores: Floats) -> Positions:
    """Return each label's prediction, or -1. Confident and close pairs are made first."""
    rows, columns = np.nonzero((ious >= SAME_PLACE) | (is_same & (ious >= _LEAST_IOU)))
    weights = np.where(is_same[rows, columns], 1, _OTHER_CLASS_WEIGHT)
    order = np.argsort(-weights * scores[rows] * ious[rows, columns] ** 1.5, kind="stable")
    matches, taken = [-1] * ious.shape[1], set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if matches[column] < 0 and row not in taken:
            matches[column] = row
            taken.add(row)
    return np.array(matches, np.int64)
