"""How likely each image is to have a wrong label.

Each kind of wrong label has a symptom:

    missing   a prediction without a label
    extra     a label without a prediction
    box       a label that overlaps its prediction unusually little
    class     a label whose prediction has another class

The detector's own mistakes have the same symptoms. So the dataset is asked how often each occurs
at such a score, size and class. The rarer the symptom is there, the likelier the label is at fault.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labelmill.rules.predictions.boxes import Floats, Scene
from labelmill.rules.predictions.matching import SAME_PLACE, Rows, match_scenes
from labelmill.rules.predictions.rates import Cases, Rate, Term, fit_rate, sigmoid
from labelmill.rules.predictions.result import Kind
from labelmill.storage.tables import Flags, Positions

_KINDS: tuple[Kind, ...] = ("missing", "extra", "box", "class")
# A misplaced label's misfit is taken to be normal, around an IoU of a third.
_MISPLACED_MEAN, _MISPLACED_SPREAD = 0.7, 0.9
# The effect of a score may change at these quantiles of the scores of objects that were found.
_SCORE_KNOTS = (0.03, 0.15, 0.4, 0.7)
_ROUNDS = 3
# At most these shares of the images are taken to have one kind of wrong label. The second is for
# extra labels, which look the same as objects that the detector missed.
_MOST_WRONG, _MOST_EXTRA = 0.15, 0.02
# A confident prediction of another class, in the right place, is the surest symptom.
_CLASS_WEIGHT = 1.5


class Doubt(NamedTuple):
    """An image's chance of having a wrong label, and its likeliest one."""

    chance: float
    kind: Kind
    label: int | None
    prediction: int | None
    """Both are positions in the scene."""


class _Pairs(NamedTuple):
    """Labels, each beside its prediction."""

    rows: Positions
    labels: Rows
    predictions: Rows

    @staticmethod
    def of(labels: Rows, predictions: Rows, least_iou: float = 0) -> "_Pairs":
        rows = np.flatnonzero((labels["match"] >= 0) & (labels["iou"] >= least_iou))
        return _Pairs(rows, labels[rows], predictions[labels["match"][rows]])

    @property
    def numbers(self) -> tuple[Positions, Positions]:
        return self.labels["number"], self.predictions["number"]

    @property
    def is_renamed(self) -> Flags:
        return np.asarray(self.labels["class"] != self.predictions["class"])


class Detector:
    """What a sample of the images shows of the detector's reliability."""

    def __init__(self, scenes: Iterable[Scene], class_count: int) -> None:
        labels, predictions = match_scenes(scenes)
        pairs, close = _Pairs.of(labels, predictions), _Pairs.of(labels, predictions, SAME_PLACE)
        scores = _logit(close.predictions["score"]) if len(close.rows) else np.zeros(1)
        self.low_score = float(sigmoid(np.quantile(scores, [0.1]))[0])
        """Nine in ten of the objects that it finds score more."""
        self._class_count, self._knots = class_count, np.quantile(scores, _SCORE_KNOTS)
        self._score_mean, self._score_spread = scores.mean(), max(scores.std(), 0.3)
        self._size_mean = labels["size"].mean() if len(labels) else 0.0
        self._labels_per_image = max(len(labels), 1) / max(len(np.unique(labels["image"])), 1)
        self._learn_false_predictions(pairs, close, predictions)
        self._learn_boxes(pairs)
        self._learn_classes(close)
        self._unseen_rate = self._fit(
            self._label_cases(labels), self._unseen(labels, pairs), _MOST_EXTRA
        )

    def doubts(self, scenes: Sequence[Scene]) -> Iterator[Doubt | None]:
        """Yield one for each scene, or None if its labels and predictions show no symptom."""
        labels, predictions = match_scenes(scenes)
        pairs, close = _Pairs.of(labels, predictions), _Pairs.of(labels, predictions, SAME_PLACE)
        # For each kind: the images, the odds, and the positions of the labels and predictions.
        cases: list[tuple[ArrayLike, ...]] = [
            (predictions["image"], self._missing(pairs, predictions), -1, predictions["number"]),
            (labels["image"], self._extra(labels, pairs), labels["number"], -1),
            (pairs.labels["image"], self._misplaced(pairs), *pairs.numbers),
            (close.labels["image"], self._misnamed(close), *close.numbers),
        ]
        columns = (np.broadcast_arrays(*case, kind) for kind, case in enumerate(cases))
        images, odds, label, prediction, kinds = map(np.concatenate, zip(*columns, strict=True))
        order = np.lexsort((odds, images))
        ends = images[order].searchsorted(np.arange(len(scenes)), "right")
        for total, end in zip(np.bincount(images, odds, len(scenes)).tolist(), ends, strict=True):
            if total:
                n = order[end - 1]
                positions = (None if each[n] < 0 else int(each[n]) for each in (label, prediction))
                yield Doubt(total / (1 + total), _KINDS[kinds[n]], *positions)
            else:
                yield None

    def _learn_false_predictions(self, pairs: _Pairs, close: _Pairs, predictions: Rows) -> None:
        """A prediction with a label shows what one would look like if its label were missing."""
        matched = np.zeros(len(predictions))
        matched[close.labels["match"]] = self._labels_per_image / close.labels["labels"]
        unmatched = np.where(predictions["in_crowd"], 0.0, 1.0)
        unmatched[pairs.labels["match"]] = 0
        cases = self._prediction_cases(predictions)
        self._false_rate = fit_rate(cases, self._class_count, unmatched * 1.0, matched, _MOST_WRONG)

    def _missing(self, pairs: _Pairs, predictions: Rows) -> Floats:
        odds = self._false_rate.blame(self._prediction_cases(predictions))
        # A prediction that overlaps its label a little counts as a misplaced box too.
        odds[pairs.labels["match"]] *= 0.5 * (pairs.labels["iou"] < SAME_PLACE)
        odds[predictions["in_crowd"]] = 0
        return odds

    def _learn_boxes(self, pairs: _Pairs) -> None:
        """Fit the usual misfit by size and score, and the rate of boxes that fit far worse."""
        misfits, cases = _misfit(pairs.labels["iou"]), self._pair_cases(pairs)
        measures = cases.measures[:, :3]
        loose = (pairs.labels["iou"] < SAME_PLACE) * 1.0
        for _ in range(_ROUNDS):
            weighted, ridge = measures.T * (1 - loose), np.diag([1e-6, 3, 3])
            self._usual_misfit = np.linalg.solve(weighted @ measures + ridge, weighted @ misfits)
            excess = misfits - measures @ self._usual_misfit
            # Only the worse half tells how far a sound box may be off.
            worse = (1 - loose) * (excess > 0)
            self._misfit_spread = np.sqrt((worse @ excess**2 + 1) / (worse.sum() + 3))
            self._loose_rate = self._fit(cases, loose.astype(float))
            loose = self._loose(pairs)

    def _loose(self, pairs: _Pairs) -> Floats:
        """Return the chance that each pair fits worse than the detector's jitter explains."""
        misfits, cases = _misfit(pairs.labels["iou"]), self._pair_cases(pairs)
        usual = cases.measures[:, :3] @ self._usual_misfit
        jitter = _log_normal(np.maximum(misfits, usual), usual, self._misfit_spread)
        misplaced = _log_normal(
            misfits.clip(max=_MISPLACED_MEAN), _MISPLACED_MEAN, _MISPLACED_SPREAD
        )
        expected = self._loose_rate.log_odds(cases) + np.log1p(self._loose_rate.blame(cases))
        return sigmoid(expected + misplaced - jitter)

    def _misplaced(self, pairs: _Pairs) -> Floats:
        blame = self._loose_rate.blame(self._pair_cases(pairs))
        return _given(self._loose(pairs) * ~pairs.is_renamed, blame)

    def _learn_classes(self, close: _Pairs) -> None:
        self._renamed_rate = self._fit(self._pair_cases(close), close.is_renamed.astype(float))
        self._confusions = np.sort(self._confusion(close)[close.is_renamed])
        self._class_sizes = np.bincount(close.labels["class"], minlength=self._class_count)

    def _confusion(self, pairs: _Pairs) -> Positions:
        codes: Positions = pairs.labels["class"] * self._class_count + pairs.predictions["class"]
        return codes

    def _misnamed(self, close: _Pairs) -> Floats:
        blame = self._renamed_rate.blame(self._pair_cases(close))
        # A detector confuses the same few classes again and again, so a rare pair says more.
        codes, known = self._confusion(close), self._confusions
        alike = (known.searchsorted(codes, "right") - known.searchsorted(codes)).clip(1)
        sizes = self._class_sizes
        of_class = len(known) * sizes[close.labels["class"]] / max(sizes.sum(), 1)
        of_pair = of_class / max(np.count_nonzero(sizes) - 1, 1)
        rarity = np.maximum((of_pair + 1) / alike, ((of_class + 1) / alike).clip(max=1))
        margin = 1 - close.labels["own_score"] / close.predictions["score"].clip(1e-9)
        odds: Floats = _CLASS_WEIGHT * blame * rarity * margin.clip(0) ** 2 * close.is_renamed
        return odds

    def _unseen(self, labels: Rows, pairs: _Pairs) -> Floats:
        """Return the chance that the detector saw nothing of each label's object."""
        unseen = np.ones(len(labels))
        is_false = self._false_rate.log_odds(self._prediction_cases(pairs.predictions))
        # A false prediction often overlaps a label a little, and seldom much.
        closeness = 8 * (pairs.labels["iou"] - 0.25)
        unseen[pairs.rows] = sigmoid(is_false - closeness) * self._loose(pairs)
        return unseen

    def _extra(self, labels: Rows, pairs: _Pairs) -> Floats:
        blame = self._unseen_rate.blame(self._label_cases(labels))
        return _given(self._unseen(labels, pairs), blame)

    def _fit(self, cases: Cases, symptoms: Floats, most: float = _MOST_WRONG) -> Rate:
        return fit_rate(cases, self._class_count, symptoms, 1 - symptoms, most)

    def _score_terms(self, predictions: Rows, slope: float) -> list[Term]:
        scores = _logit(predictions["score"])
        bends = [np.maximum(scores - knot, 0) / self._score_spread for knot in self._knots]
        standard = (scores - self._score_mean) / self._score_spread
        return [Term(standard, slope, 1), *(Term(bend, 0, 1) for bend in bends)]

    def _prediction_cases(self, predictions: Rows) -> Cases:
        size = predictions["size"] - self._size_mean
        terms = [
            Term(np.ones(len(size)), -1, 3),
            *self._score_terms(predictions, slope=-2),
            Term(size, 0, 0.5),
            Term(size**2, 0, 0.3),
            Term(np.log((predictions["labels"] + 1) / self._labels_per_image), 0.5, 0.5),
            Term(predictions["neighbour"], 0, 1),
            Term((predictions["neighbour"] - 0.3).clip(0), 5, 3),
            Term(predictions["inside"] ** 2, 1, 1),
            Term((predictions["outscored"] - 0.3).clip(0), 3, 3),
            Term((predictions["seconded"] - 0.3).clip(0), 0, 2),
        ]
        return Cases(terms, predictions["class"], np.full(len(size), 1 / self._labels_per_image))

    def _pair_cases(self, pairs: _Pairs) -> Cases:
        terms = [
            Term(np.ones(len(pairs.rows)), -3.5, 2),
            Term(pairs.labels["size"] - self._size_mean, -0.7, 0.5),
            *self._score_terms(pairs.predictions, slope=-1),
            Term(pairs.labels["neighbour"], 1, 1),
            Term(pairs.predictions["neighbour"], 1, 2),
            Term(pairs.predictions["outscored"], 1, 2),
        ]
        return Cases(terms, pairs.predictions["class"], 1 / pairs.labels["labels"])

    def _label_cases(self, labels: Rows) -> Cases:
        size = labels["size"] - self._size_mean
        terms = [
            Term(np.ones(len(size)), -2.5, 2),
            Term(size, -0.7, 0.5),
            Term(size**2, 0, 0.2),
            Term(labels["neighbour"], 1, 1),
        ]
        return Cases(terms, labels["class"], 1 / labels["labels"])


def _given(symptom: Floats, blame: Floats) -> Floats:
    """Return the odds of a wrong label, where it is uncertain whether the symptom is there."""
    return symptom * blame / (1 + (1 - symptom) * blame)


def _misfit(ious: Floats) -> Floats:
    return np.log((1.02 - ious) / ious)


def _logit(scores: Floats) -> Floats:
    scores = scores.clip(1e-4, 1 - 1e-4)
    return np.log(scores / (1 - scores))


def _log_normal(values: Floats, mean: Floats | float, spread: float) -> Floats:
    log_density: Floats = -(((values - mean) / spread) ** 2) / 2 - np.log(spread)
    return log_density
