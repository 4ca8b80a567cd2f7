"""COCO's AP for boxes, from pycocotools, in a few bytes for each prediction.

COCOeval holds every box as a dict. So it is given one image and class at a time, and only the
boxes that compete for a match. Its curves are then accumulated for one class at a time.
"""

import io
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

from labelmill.rules.predictions.boxes import Floats, Scene, overlaps
from labelmill.storage.tables import Flags, Positions

_DEFAULTS = Params("bbox")
_THRESHOLDS, _MOST_DETECTIONS = _DEFAULTS.iouThrs, _DEFAULTS.maxDets[-1]
# A prediction's outcome has a bit for each threshold at which it is matched, and one for each at
# which it is ignored.
_MATCHED = 1 << np.arange(len(_THRESHOLDS))
_IGNORED = _MATCHED << len(_THRESHOLDS)


class Evaluator:
    """Add the images in the order of their ids, by which COCOeval breaks ties of score."""

    def __init__(self) -> None:
        self.labels = defaultdict[int, int](int)
        self._scores = defaultdict[int, "array[float]"](lambda: array("f"))
        self._outcomes = defaultdict[int, "array[int]"](lambda: array("I"))

    def add(self, scene: Scene) -> None:
        labels, found = scene
        for number in labels.classes[~labels.is_crowd].tolist():
            self.labels[number] += 1
        counted = _best_of_each_class(found.classes)
        columns = found.classes[counted], found.scores[counted], _outcomes(scene, counted)
        for number, score, outcome in zip(*(c.tolist() for c in columns), strict=True):
            self._scores[number].append(score)
            self._outcomes[number].append(outcome)

    def average_precisions(self) -> dict[int, Floats]:
        """Return the AP at each IoU threshold, from 0.5 up, for each class that has labels."""
        return {number: self._of_class(number) for number in sorted(self.labels)}

    def _of_class(self, number: int) -> Floats:
        scores, outcomes = np.asarray(self._scores[number]), np.asarray(self._outcomes[number])
        bits, labels = zip(_MATCHED.tolist(), _IGNORED.tolist(), strict=True), self.labels[number]
        flags = ((outcomes & matched > 0, outcomes & ignored > 0) for matched, ignored in bits)
        return np.array([_accumulated(scores, *each, labels) for each in flags])


def _best_of_each_class(classes: Positions) -> Positions:
    if len(classes) <= _MOST_DETECTIONS:
        return np.arange(len(classes))
    order = classes.argsort(kind="stable")
    ranks = np.arange(len(order)) - classes[order].searchsorted(classes[order])
    return np.sort(order[ranks < _MOST_DETECTIONS])


def _outcomes(scene: Scene, counted: Positions) -> Positions:
    labels, found = scene
    classes = found.classes[counted]
    ious = overlaps(found.boxes[counted], labels.boxes, labels.is_crowd)
    ious = ious * (classes[:, None] == labels.classes)
    is_near = ious >= _THRESHOLDS[0]
    # A prediction that shares no label with another is matched wherever its IoU is high enough.
    outcomes: Positions = (ious.max(axis=1, initial=0)[:, None] >= _THRESHOLDS) @ _MATCHED
    is_contested = is_near[:, (is_near.sum(axis=0) > 1) | labels.is_crowd].any(axis=1)
    if is_contested.any():
        near = np.flatnonzero(is_near[is_contested].any(axis=0))
        outcomes[is_contested] = _matched(scene, counted[is_contested], near)
    return outcomes


def _matched(scene: Scene, detections: Positions, near: Positions) -> Positions:
    labels, found = scene
    truth = _as_coco(labels.boxes[near], labels.classes[near], "iscrowd", labels.is_crowd[near])
    results = _as_coco(
        found.boxes[detections], found.classes[detections], "score", found.scores[detections]
    )
    outcomes = np.zeros(len(detections), np.int64)
    for each in _evaluated(truth, results, set(labels.classes[near].tolist())).evalImgs:
        bits = _MATCHED @ (each["dtMatches"] > 0) + _IGNORED @ each["dtIgnore"]
        outcomes[np.array(each["dtIds"]) - 1] = bits
    return outcomes


def _as_coco(boxes: Floats, classes: Positions, key: str, values: Floats | Flags) -> COCO:
    rows = zip(boxes.tolist(), classes.tolist(), values.tolist(), strict=True)
    return _indexed([
        {"id": id, "image_id": 0, "category_id": number, "bbox": box, "area": 1, key: value}
        for id, (box, number, value) in enumerate(rows, 1)
    ])  # fmt: skip


def _indexed(annotations: list[dict[str, object]]) -> COCO:
    coco = COCO()
    coco.dataset = {"images": [{"id": 0}], "categories": [], "annotations": annotations}
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _evaluated(
    truth: COCO, results: COCO, classes: Iterable[int], thresholds: Sequence[float] = _THRESHOLDS
) -> COCOeval:
    evaluation = COCOeval(truth, results, "bbox")
    params = evaluation.params
    params.catIds, params.iouThrs = list(classes), thresholds
    # The best hundred of each image have been chosen already.
    params.areaRng, params.maxDets = params.areaRng[:1], [1 << 62]
    with redirect_stdout(io.StringIO()):
        evaluation.evaluate()
    return evaluation


def _accumulated(
    scores: NDArray[np.float32], is_matched: Flags, is_ignored: Flags, labels: int
) -> float:
    """Return one class's AP at one threshold."""
    # Predictions that score less than every match add no recall, and cannot change the AP.
    kept = ~is_ignored & (scores >= scores[is_matched].min(initial=np.inf))
    evaluation = _evaluated(_indexed([]), _indexed([]), [0], thresholds=[0.5])
    evaluation.evalImgs = [
        {
            "dtScores": scores[kept],
            "dtMatches": is_matched[None, kept],
            "dtIgnore": is_ignored[None, kept],
            "gtIgnore": np.zeros(labels, bool),
        }
    ]
    with redirect_stdout(io.StringIO()):
        evaluation.accumulate()
    return float(evaluation.eval["precision"].mean())
