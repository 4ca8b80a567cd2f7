"""Which scores are a model's, and which only fill a column."""

from collections.abc import Iterable

from msgspec import Struct

from labelmill.model.errors import BadInputError
from labelmill.model.schema import Place, Sample
from labelmill.model.text import parse_number

LEAST_TRUSTED = 0.25
"""A prediction that scores less becomes a label only if --min-score says so."""
# Tools write these beside labels that people drew.
_PLACEHOLDERS = frozenset((-1, 0, 1, 100))

LabelSetKey = tuple[str, str]
"""A source's name, and the label file or the folder of label files in it."""


class Scores(Struct, frozen=True, array_like=True, gc=False):
    """The range of some objects' scores."""

    least: float
    most: float
    are_placeholders: bool
    """Whether each is a value such as 0 or 1."""

    @staticmethod
    def of(scores: Iterable[float | None]) -> "Scores | None":
        given = {score for score in scores if score is not None}
        return Scores(min(given), max(given), given <= _PLACEHOLDERS) if given else None

    def __or__(self, other: "Scores") -> "Scores":
        are_placeholders = self.are_placeholders and other.are_placeholders
        return Scores(min(self.least, other.least), max(self.most, other.most), are_placeholders)

    @property
    def are_real(self) -> bool:
        return self.least < self.most and not self.are_placeholders


class Predicted(Struct, frozen=True):
    """Tells which labels of a dataset a model made."""

    sources: frozenset[str] = frozenset()
    """The sources whose scores vary."""
    drawn: frozenset[LabelSetKey] = frozenset()
    """The sets of labels in those sources that have no scores, or only placeholders."""

    def covers(self, source: str, place: Place) -> bool:
        return source in self.sources and label_set_of(source, place) not in self.drawn

    def mark(self, sample: Sample) -> Sample:
        """Among predictions, an image without objects is a prediction too."""
        if not self.sources or not self.covers(sample.source, sample.place_of()):
            return sample
        is_scored = any(item.score is not None for item in sample.objects)
        return sample.replace(is_predicted=is_scored or not sample.objects)


def as_score(value: object) -> float | None:
    """Anything but a number, such as "high", is no score."""
    try:
        return parse_number(value, "the score") if value not in (None, "") else None
    except BadInputError:
        return None


def label_set_of(source: str, place: Place) -> LabelSetKey:
    return source, place.file if place.entry else place.file.rpartition("/")[0]
