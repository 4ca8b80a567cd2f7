"""What the four numbers of a bbox mean. Parquet does not say, so a sample of the boxes decides."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from labelmill.formats.base import ReadContext
from labelmill.formats.readings import Reading, choose_reading
from labelmill.model.schema import Box, Size

FORMS: dict[str, Callable[[float, float, float, float], Box]] = {
    "top-left": lambda x, y, width, height: Box(x, y, x + width, y + height),
    "two-corners": Box,
    "centre": Box.around,
    "y-first": lambda top, left, bottom, right: Box(left, top, right, bottom),
}
_MEANINGS = {
    "top-left": "x, y, width, height",
    "two-corners": "xmin, ymin, xmax, ymax",
    "centre": "the centre, width, height",
    "y-first": "ymin, xmin, ymax, xmax",
}
_OF_FLAG = {"xywh": "top-left", "xyxy": "two-corners"}
# Fractions may overshoot like any labels. Pixels would be far past this.
_MOST_FRACTION = 1.5
# The share of the boxes that may be faulty under the right form, and the share that proves the
# usual form wrong.
_STRAYS, _MANY = 0.02, 0.25


@dataclass
class SampledBox:
    numbers: Sequence[float]
    size: Size
    """That of its image, or (0, 0)."""
    area: float | None
    outline: Box | None
    where: str


@dataclass
class BoxSurvey:
    boxes: list[SampledBox] = field(default_factory=list)
    stated: str = ""
    """The form that the field names or the dataset card give."""
    is_ours: bool = False

    @property
    def has_fractions(self) -> bool:
        numbers = [abs(number) for box in self.boxes for number in box.numbers]
        return any(n % 1 for n in numbers) and max(numbers) <= _MOST_FRACTION


def choose_form(survey: BoxSurvey, where: str, context: ReadContext) -> str | None:
    """Returns None, with a finding, to stop the run."""
    if asked := _OF_FLAG.get(context.settings.boxes):
        return asked
    if not survey.boxes:
        return survey.stated or "top-left"
    objections, is_doubtful = _weigh(survey)
    readings = [
        Reading(form, f"bbox = {meaning}", objections.get(form, ""), form in is_doubtful)
        for form, meaning in _MEANINGS.items()
    ]
    chosen = choose_reading(readings, where, context)
    return chosen.name if chosen else None


def _weigh(survey: BoxSurvey) -> tuple[dict[str, str], set[str]]:
    """What speaks against each form, and the forms that would be a guess."""
    if survey.stated:
        reason = f"the source states {_MEANINGS[survey.stated]}"
        return {form: reason for form in FORMS if form != survey.stated}, set()
    total, has_fractions = len(survey.boxes), survey.has_fractions
    faults, proofs, examples = Counter[str](), Counter[str](), dict[str, str]()
    for sampled in survey.boxes:
        for form, make in FORMS.items():
            box = make(*sampled.numbers)
            if fault := _fault(box, sampled, has_fractions):
                faults[form] += 1
                numbers = ", ".join(f"{number:g}" for number in sampled.numbers)
                examples.setdefault(form, f"[{numbers}] in {sampled.where} {fault}")
            proofs[form] += _is_proved(box, sampled, has_fractions)
    objections, most_proofs = {}, max(proofs.values())
    is_proved = most_proofs > total / 2
    for form in FORMS:
        if is_proved and proofs[form] <= most_proofs / 2:
            objections[form] = f"{total - proofs[form]:,} of {total:,} boxes would not have their "
            objections[form] += "stated area or outline"
    fewest = min(faults[form] for form in FORMS if form not in objections)
    for form in FORMS.keys() - objections.keys():
        if faults[form] > fewest + _STRAYS * total:
            objections[form] = (
                f"{faults[form]:,} of {total:,} boxes would not fit: {examples[form]}"
            )
    # The rarer forms are candidates only if the more usual ones fail. YOLO makes fractions common.
    if "two-corners" not in objections:
        objections["y-first"] = "nothing puts y first"
    if not has_fractions and {"top-left", "two-corners"} - objections.keys():
        objections["centre"] = "a centre is rarely given in pixels"
    if survey.is_ours and (most_proofs == proofs["top-left"] or "top-left" not in objections):
        return {form: "labelmill wrote it" for form in FORMS if form != "top-left"}, set()
    is_usual_wrong = faults["top-left"] >= _MANY * total or proofs["top-left"] < most_proofs / 2
    rarer = FORMS.keys() - {"top-left"}
    return objections, {f for f in rarer if not is_usual_wrong or faults[f] > _MANY * total}


def _fault(box: Box, sampled: SampledBox, has_fractions: bool) -> str:
    if box.width < 0 or box.height < 0:
        return "would end before it starts"
    width, height = (1, 1) if has_fractions else sampled.size
    slack = 0.01 if has_fractions else max(2, max(width, height) / 100)
    is_past = width and (box.xmax > width + slack or box.ymax > height + slack)
    if is_past or min(box.xmin, box.ymin) < -slack:
        return "would reach outside its image"
    box, area = _with_area(box, sampled, has_fractions)
    # An object's area is that of its box or of its mask, and so is never larger than the box.
    if area > 1 and area > 1.1 * (box.width + 2) * (box.height + 2):
        return f"would be smaller than its area of {area:g}"
    return ""


def _is_proved(box: Box, sampled: SampledBox, has_fractions: bool) -> bool:
    if sampled.outline and not has_fractions:
        return box.iou(sampled.outline) > 0.8
    box, area = _with_area(box, sampled, has_fractions)
    return area > 0 and box.width > 0 and abs(box.area - area) <= area / 50


def _with_area(box: Box, sampled: SampledBox, has_fractions: bool) -> tuple[Box, float]:
    """The box and its stated area, in the same unit. The area is 0 if they cannot be compared."""
    area = sampled.area or 0
    if has_fractions and area > _MOST_FRACTION:
        return box.scaled(*sampled.size), area * all(sampled.size)
    return box, area
