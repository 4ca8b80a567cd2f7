"""How often a symptom comes from the detector, and how often from a wrong label.

The detector's rate is a logistic regression on the measures of a box. Wrong labels add a rate that
is the same for every image. Both are fitted together, by expectation maximisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelmill.rules.predictions.boxes import Floats
from labelmill.storage.tables import Positions

# Before any data, this share of images has each kind of wrong label, as if so many had shown it.
_USUAL_SHARE, _IMAGES_ASSUMED = 0.03, 60
_STEPS, _CLASS_SPREAD = 30, 0.4


class Term(NamedTuple):
    values: Floats
    """One measure of each box."""
    mean: float
    spread: float
    """These describe its weight before any data, so that a dozen images can be judged too."""


class Cases(NamedTuple):
    """Boxes that may show a symptom."""

    terms: Sequence[Term]
    classes: Positions
    exposure: Floats
    """The chance that the box is the wrong one, if its image has one."""

    @property
    def measures(self) -> Floats:
        return np.column_stack([term.values for term in self.terms])


@dataclass
class Rate:
    weights: Floats
    by_class: Floats
    wrong_share: float
    """The share of images with such a wrong label."""

    def log_odds(self, cases: Cases) -> Floats:
        """Return the log odds that the detector causes the symptom."""
        log_odds: Floats = cases.measures @ self.weights + self.by_class[cases.classes]
        return log_odds.clip(-30, 30)

    def blame(self, cases: Cases) -> Floats:
        """Return the odds that the label, and not the detector, is the cause of a symptom."""
        return self.wrong_share * cases.exposure * np.exp(-self.log_odds(cases))


def fit_rate(cases: Cases, class_count: int, shown: Floats, absent: Floats) -> Rate:
    """Each box counts `shown` times as having the symptom, and `absent` times as lacking it."""
    measures, classes = cases.measures, cases.classes
    means, spreads = np.array([(term.mean, term.spread) for term in cases.terms]).T
    weights, by_class, share = np.zeros(len(means)), np.zeros(class_count), _USUAL_SHARE
    sound_images, blamed = float(absent @ cases.exposure), np.zeros(len(shown))

    def slopes() -> tuple[Floats, Floats]:
        chances, own = sigmoid(measures @ weights + by_class[classes]), shown - blamed
        return own - (own + absent) * chances, (own + absent) * chances * (1 - chances)

    for step in range(_STEPS):
        # Newton's method takes the weights and the classes' offsets in turn.
        errors, curvature = slopes()
        hessian = (measures.T * curvature) @ measures + np.diag(spreads**-2)
        weights += np.linalg.solve(hessian, errors @ measures - (weights - means) / spreads**2)
        errors, curvature = (np.bincount(classes, each, class_count) for each in slopes())
        change = (errors - by_class / _CLASS_SPREAD**2) / (curvature + _CLASS_SPREAD**-2)
        by_class += change.clip(-1, 1)
        if step >= _STEPS // 6:
            own_odds = measures @ weights + by_class[classes]
            blamed = shown * sigmoid(np.log(share * cases.exposure) - own_odds)
            wrong = blamed.sum()
            share = (wrong + _USUAL_SHARE * _IMAGES_ASSUMED) / (
                wrong + sound_images + _IMAGES_ASSUMED
            )
    return Rate(weights, by_class, share)


def sigmoid(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
