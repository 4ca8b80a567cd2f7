"""Sets with known wrong labels, and simulated detectors that have seen the right ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from labelmill.rules.predictions.boxes import Detections, Floats, Labels, Scene
from labelmill.storage.tables import Flags

KINDS = ("missing", "extra", "box", "class")
SPOILED_SHARE = 0.12
SIZE = (640, 480)


class Photo(NamedTuple):
    size: tuple[int, int]
    scene: Scene


@dataclass(frozen=True)
class Simulation:
    """A dataset and its detector. Each score is drawn from a beta distribution."""

    classes: int = 10
    objects: float = 5
    """The mean number in an image."""
    sides: tuple[float, float] = (20, 220)
    misses: float = 0.08
    """The share of objects that it misses. Small ones are missed more."""
    jitter: float = 0.05
    """The standard deviation of an edge, as a share of the side."""
    confusion: float = 0.03
    duplicates: float = 0.15
    true_scores: tuple[float, float] = (6, 2)
    false_scores: tuple[float, float] = (1, 9)
    false_positives: float = 8
    confident_false_positives: float = 0.05
    """Both are means for an image."""
    power: float = 1
    """Every score is raised to it, which changes only the calibration."""
    is_realistic: bool = True
    """Whether small objects fare worse, bad boxes score less and similar classes are confused."""

    def photos(self, count: int, random: Generator) -> list[Photo]:
        return [Photo(SIZE, self._scene(random)) for _ in range(count)]

    def _scene(self, random: Generator) -> Scene:
        count = 1 + random.poisson((self.objects - 1) * random.gamma(3, 1 / 3))
        shares = 1 / np.arange(1, self.classes + 1) ** self.is_realistic
        classes = random.choice(self.classes, count, p=shares / shares.sum())
        labels = Labels(random_boxes(count, self.sides, random), classes, np.zeros(count, bool))
        true, false = self._true(labels, random), self._false(random)
        boxes, found, scores = (np.r_[a, b] for a, b in zip(true, false, strict=True))
        order = np.argsort(-scores)
        return Scene(labels, Detections(boxes[order], found[order], scores[order] ** self.power))

    def _true(self, labels: Labels, random: Generator) -> Detections:
        smallness = np.sqrt(np.prod(self.sides) / labels.boxes[:, 2:].prod(axis=1))
        hardness = smallness**self.is_realistic
        is_seen = random.random(len(hardness)) > self.misses * hardness
        boxes, classes, hardness = labels.boxes[is_seen], labels.classes[is_seen], hardness[is_seen]
        count = len(boxes)
        scores = random.beta(*self.true_scores, count) ** np.sqrt(hardness)
        spread = self.jitter * np.ones(count)
        others = random.integers(1, max(self.classes, 2), count)
        is_confused = random.random(count) < self.confusion
        if self.is_realistic:
            spread *= np.sqrt(hardness) * (1.7 - scores) * random.lognormal(0, 0.3, count)
            others = np.where(random.random(count) < 0.8, 1, others)
            scores *= np.where(is_confused, 0.75, 1)
        classes = (classes + others * is_confused) % self.classes
        again = random.random(count) < self.duplicates
        return Detections(
            np.r_[_jittered(boxes, spread, random), _jittered(boxes, 3 * spread, random)[again]],
            np.r_[classes, classes[again]],
            np.r_[scores, (scores * random.uniform(0.2, 0.95, count))[again]],
        )

    def _false(self, random: Generator) -> Detections:
        weak = random.beta(*self.false_scores, random.poisson(self.false_positives))
        confident = random.uniform(0.5, 0.95, random.poisson(self.confident_false_positives))
        count = len(weak) + len(confident)
        classes = random.integers(self.classes, size=count)
        return Detections(random_boxes(count, self.sides, random), classes, np.r_[weak, confident])


SIMULATIONS = {
    "noisy": Simulation(),
    "uniform errors": Simulation(
        classes=5, objects=3, sides=(40, 160), false_positives=2, is_realistic=False
    ),
    "sharp": Simulation(
        misses=0.02, jitter=0.02, confusion=0.005, true_scores=(12, 1), duplicates=0.02
    ),
    "weak": Simulation(
        misses=0.2, jitter=0.09, confusion=0.08, true_scores=(3, 2), confident_false_positives=0.2
    ),
    "dense, underconfident": Simulation(
        classes=3, objects=25, sides=(15, 90), false_positives=50, power=3
    ),
    "80 classes, overconfident": Simulation(classes=80, objects=7, false_positives=60, power=0.3),
}


def spoil(
    photos: Sequence[Photo], classes: Sequence[int], kinds: Sequence[str], random: Generator
) -> tuple[list[Scene], Flags]:
    """Give 12% of the images one wrong label each. Returns the scenes, and which are spoiled."""
    scenes, is_spoiled = [photo.scene for photo in photos], np.zeros(len(photos), bool)
    labelled = [n for n, scene in enumerate(scenes) if not scene.labels.is_crowd.all()]
    for n in random.choice(labelled, round(SPOILED_SHARE * len(photos)), replace=False):
        labels = _spoiled(photos[n], classes, str(random.choice(kinds)), random)
        scenes[n], is_spoiled[n] = Scene(labels, scenes[n].detections), True
    return scenes, is_spoiled


def _spoiled(photo: Photo, choices: Sequence[int], kind: str, random: Generator) -> Labels:
    labels = photo.scene.labels
    boxes, classes, is_crowd = labels.boxes.copy(), labels.classes.copy(), labels.is_crowd
    n = random.choice(np.flatnonzero(~is_crowd))
    if kind == "missing":
        return Labels(np.delete(boxes, n, 0), np.delete(classes, n), np.delete(is_crowd, n))
    if kind == "extra":
        added = random_boxes(1, (30, 160), random, photo.size)
        return Labels(
            np.r_[boxes, added], np.r_[classes, random.choice(choices)], np.r_[is_crowd, False]
        )
    if kind == "class":
        classes[n] = random.choice([each for each in choices if each != classes[n]])
    else:
        angle, distance = random.uniform(0, 2 * np.pi), random.uniform(0.25, 0.7)
        boxes[n, :2] += boxes[n, 2:] * distance * np.array([np.cos(angle), np.sin(angle)])
    return Labels(boxes, classes, is_crowd)


def random_boxes(
    count: int, sides: tuple[float, float], random: Generator, size: tuple[int, int] = SIZE
) -> Floats:
    side = np.exp(random.uniform(np.log(sides[0]), np.log(sides[1]), (count, 1)))
    extents = np.minimum(side * random.lognormal(0, 0.25, (count, 2)), size)
    return np.column_stack([random.random((count, 2)) * (size - extents), extents])


def _jittered(boxes: Floats, spread: Floats, random: Generator) -> Floats:
    noise = random.normal(size=boxes.shape) * spread[:, None] * np.tile(boxes[:, 2:], 2)
    extents = np.maximum(boxes[:, 2:] + noise[:, 2:] - noise[:, :2], 1)
    return np.column_stack([boxes[:, :2] + noise[:, :2], extents])
