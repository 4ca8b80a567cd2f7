"""How often a symptom comes from the detector, and how often from a wrong label.

The detector's rate is a logistic regression on the measures of a box. Wrong labels add a rate that
is the same for every image, and shows where the detector is at its best. Expectation maximisation
then takes their part out of the regression.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelmill.rules.predictions.boxes import Floats
from labelmill.storage.tables import Positions

# Before any data, this share of images has each kind of wrong label, as if so many had shown it.
_USUAL_SHARE, _IMAGES_ASSUMED = 0.05, 30
_FIRST_STEPS, _STEPS, _CLASS_SPREAD, _LEAST_PART = 8, 15, 0.4, 0.2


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


def fit_rate(cases: Cases, class_count: int, shown: Floats, absent: Floats, most: float) -> Rate:
    """Each box counts `shown` times as having the symptom, and `absent` times as lacking it.

    At `most` this share of the images is taken to have such a wrong label.
    """
    measures, classes = cases.measures, cases.classes
    means, spreads = np.array([(term.mean, term.spread) for term in cases.terms]).T
    weights, by_class = np.zeros(len(means)), np.zeros(class_count)

    def log_odds() -> Floats:
        return measures @ weights + by_class[classes]

    def slopes(own: Floats) -> tuple[Floats, Floats]:
        chances = sigmoid(log_odds())
        return own - (own + absent) * chances, (own + absent) * chances * (1 - chances)

    def improve(own: Floats) -> None:
        """Take a step of Newton's method for the weights, and then one for the classes."""
        errors, curvature = slopes(own)
        hessian = (measures.T * curvature) @ measures + np.diag(spreads**-2)
        weights[:] += np.linalg.solve(hessian, errors @ measures - (weights - means) / spreads**2)
        totals, bends = (np.bincount(classes, each, class_count) for each in slopes(own))
        change = (totals - by_class / _CLASS_SPREAD**2) / (bends + _CLASS_SPREAD**-2)
        by_class[:] += change.clip(-1, 1)

    for _ in range(_FIRST_STEPS):
        improve(shown)
    # The classes' offsets are left out, and the prior evens out the weights, against overfitting.
    order = np.argsort(measures @ (means + weights) / 2 - np.log(cases.exposure))
    share = min(_lowest_rate(shown[order], (absent * cases.exposure)[order]), most)
    for _ in range(_STEPS):
        improve(shown * sigmoid(log_odds() - np.log(share * cases.exposure)))
    return Rate(weights, by_class, share)


def _lowest_rate(symptoms: Floats, images: Floats) -> float:
    """Return the symptoms per image where the detector is at its best. Those boxes come first."""
    counts, totals = np.r_[0, symptoms.cumsum()], np.r_[0, images.cumsum()]
    # A standard deviation is added, or the least of many rates would be too low by chance.
    rates = (counts + np.sqrt(counts) + _USUAL_SHARE * _IMAGES_ASSUMED) / (totals + _IMAGES_ASSUMED)
    return float(rates[totals >= _LEAST_PART * totals[-1]].min())


def sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-30, 30))))
