"""What a check learns from a model's predictions."""

from typing import Literal

from msgspec import Struct

from labelmill.model.schema import Box, Object, Sample

Kind = Literal["missing", "extra", "box", "class"]
LIKELY = 0.5
"""A suspect with this score is more likely wrong than right."""


class ClassPrecision(Struct):
    ap: float
    ap50: float
    objects: int
    """The number of its labels, without crowds."""


class Evaluation(Struct, kw_only=True):
    """COCO's average precision for boxes, from 0 to 1."""

    ap: float | None
    ap50: float | None
    """Both are None if the images have no labels."""
    classes: dict[str, ClassPrecision]
    """Only a class with labels has an AP."""
    splits: list[str]
    """The splits that the predictions cover. The others are not judged."""
    images: int
    predictions: int
    likely_wrong: int
    """The number of images whose score as a suspect is at least LIKELY."""
    notes: list[str]


class NamedBox(Struct):
    name: str
    box: Box
    score: float | None = None


class Suspect(Struct, kw_only=True):
    """An image, and the likeliest of its labels to be wrong."""

    image: str
    kind: Kind
    score: float
    """An estimate of the chance that the image has a wrong label."""
    exclude: str
    """The line that names it for --exclude."""
    split: str | None
    place: str
    """Where the label stands, or should."""
    label: NamedBox | None
    """None if it is missing."""
    prediction: NamedBox | None
    """None for an extra label."""

    def describe(self) -> str:
        label, found = self.label, self.prediction
        if not found:
            return f"the model sees no {label.name} at {label.box}" if label else ""
        if not label:
            return f"{found.name} ({found.score:.2f}) at {found.box} has no label"
        if self.kind == "class":
            return f"{label.name} at {label.box} looks like {found.name} ({found.score:.2f})"
        return f"{label.name} at {label.box} is seen at {found.box} ({found.score:.2f})"


class SuspectExample(Struct):
    """What a report draws of a suspect."""

    suspect: Suspect
    sample: Sample
    predictions: list[Object]
    """Those that score about as well as real objects do, and the suspect's own."""
    label: int | None
    prediction: int | None
    """The suspect's positions in `sample.objects` and in `predictions`."""
