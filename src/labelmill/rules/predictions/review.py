"""The part of a check that compares the labels with --predictions."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from labelmill.model.schema import UNSPLIT, Box, Object, Sample
from labelmill.rules.check_job import CheckJob
from labelmill.rules.predictions.evaluation import Evaluator
from labelmill.rules.predictions.exclusions import exclusion_lines
from labelmill.rules.predictions.ranking import Detector, Doubt
from labelmill.rules.predictions.result import (
    LIKELY,
    ClassPrecision,
    Evaluation,
    NamedBox,
    Suspect,
    SuspectExample,
)
from labelmill.rules.predictions.scenes import Scenes
from labelmill.samples.inventory import Inventory
from labelmill.samples.statistics import split_order
from labelmill.storage.tables import distinct, in_blocks

SUSPECT_LIST = "suspects"
"""The name of a scratch file."""
_MOST_SUSPECTS, _MOST_PICTURED, _MOST_DRAWN = 25_000, 400, 150
_BOXES_LEARNED_FROM, _IMAGES_PER_BLOCK = 300_000, 500


class Review(Struct):
    evaluation: Evaluation | None = None
    suspects: list[Suspect] = []
    examples: list[SuspectExample] = []


class _Ranked(NamedTuple):
    row: int
    doubt: Doubt


def review(job: CheckJob, inventory: Inventory, url: str) -> Review:
    """Raises BadInputError if the predictions are damaged or belong to other data."""
    job.progress.begin("Evaluating")
    scenes, images = Scenes(job, inventory, url), inventory.images
    names, notes, rows = scenes.class_names, scenes.notes, scenes.rows
    predictions = scenes.prediction_count
    step = math.ceil((predictions + np.array(images["objects"])[rows].sum()) / _BOXES_LEARNED_FROM)
    detector = Detector((scenes[row] for row in rows[:: max(step, 1)]), len(names))
    evaluator, ranked = Evaluator(), list[_Ranked]()
    for block in in_blocks(rows.tolist(), _IMAGES_PER_BLOCK):
        own = [scenes[row] for row in block]
        for row, scene, doubt in zip(block, own, detector.doubts(own), strict=True):
            evaluator.add(scene)
            ranked += [_Ranked(row, doubt)] if doubt else []
    ranked.sort(key=lambda each: -each.doubt.chance)

    lines = exclusion_lines(job, images)
    likely = [f"{lines[row]}\n" for row, doubt in ranked if doubt.chance >= LIKELY]
    job.scratch.folder.write(SUSPECT_LIST, "".join(likely).encode(errors="replace"))
    listed, suspects, examples = ranked[:_MOST_SUSPECTS], [], list[SuspectExample]()
    samples = scenes.samples(np.array([row for row, _ in listed], np.int64))
    for (row, doubt), sample in zip(listed, samples, strict=True):
        suspects.append(_suspect(scenes, row, doubt, sample, lines[row]))
        if job.keeps_examples and len(examples) < _MOST_PICTURED:
            examples.append(_example(scenes, row, doubt, sample, suspects[-1], detector))

    # Accumulating a class's curve needs the memory that the boxes hold.
    del scenes, samples
    by_class = evaluator.average_precisions()
    means = np.mean(list(by_class.values()), axis=0) if by_class else None
    splits = (split or UNSPLIT for split in distinct(images["split"].take(rows).fill_null("")))
    evaluation = Evaluation(
        ap=None if means is None else float(means.mean()),
        ap50=None if means is None else float(means[0]),
        classes={
            names[number]: ClassPrecision(float(ap.mean()), float(ap[0]), evaluator.labels[number])
            for number, ap in by_class.items()
        },
        splits=sorted(splits, key=split_order),
        images=len(rows),
        predictions=predictions,
        likely_wrong=len(likely),
        notes=notes,
    )
    return Review(evaluation, suspects, examples)


def _suspect(scenes: Scenes, row: int, doubt: Doubt, sample: Sample, line: str) -> Suspect:
    label = None if doubt.label is None else sample.objects[doubt.label]
    found = [] if doubt.prediction is None else _predicted(scenes, row, [doubt.prediction])
    return Suspect(
        image=sample.key,
        kind=doubt.kind,
        score=doubt.chance,
        exclude=line,
        split=sample.split,
        place=str(sample.place_of(label)),
        label=_named(label) if label else None,
        prediction=_named(found[0]) if found else None,
    )


def _example(
    scenes: Scenes, row: int, doubt: Doubt, sample: Sample, suspect: Suspect, detector: Detector
) -> SuspectExample:
    drawn = np.flatnonzero(scenes[row].detections.scores >= detector.low_score)[:_MOST_DRAWN]
    own = [] if doubt.prediction is None else [doubt.prediction]
    predictions = _predicted(scenes, row, list(dict.fromkeys([*own, *drawn.tolist()])))
    return SuspectExample(suspect, sample, predictions, doubt.label, 0 if own else None)


def _predicted(scenes: Scenes, row: int, positions: list[int]) -> list[Object]:
    columns = (column[positions].tolist() for column in scenes[row].detections)
    return [
        Object(scenes.class_names[number], Box(x, y, x + width, y + height), score=round(score, 4))
        for (x, y, width, height), number, score in zip(*columns, strict=True)
    ]


def _named(item: Object) -> NamedBox:
    corners = (item.box.xmin, item.box.ymin, item.box.xmax, item.box.ymax)
    return NamedBox(item.name, Box(*(round(edge, 1) for edge in corners)), item.score)
