"""What the values in a source's masks mean: one class, classes or instances."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct, structs

from labelmill.formats.base import ReadContext
from labelmill.formats.masks.class_list import ClassList, is_blank, is_void
from labelmill.formats.masks.survey import GREY, Survey
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.voc.instances import PALETTE
from labelmill.model import codes
from labelmill.model.class_masks import VOID
from labelmill.model.schema import Place
from labelmill.model.text import list_briefly

VOC_COLOURS = [red << 16 | green << 8 | blue for red, green, blue in PALETTE]
PER_CLASS = 1000
"""Cityscapes and MOTS number an instance as 1000 times its class, plus its own number."""
_UNNAMED = "object"
# A mask that is made to be looked at has no value under this.
_LEAST_SHADE = 32


class Meaning(Struct):
    kind: Literal["binary", "classes", "instances", "class-and-instance"]
    by_colour: bool = False
    top: int = 1
    """The brightness of an object in a binary mask."""
    background: int = 0
    void: tuple[int, ...] = ()
    names: dict[int, str] = {}
    """By value."""
    sole_name: str = _UNNAMED
    """The class of binary masks and of instances."""
    seen: set[int] | None = None
    """The values of the sampled masks. A mask with others may be blended. None trusts all."""

    def name_of(self, value: int) -> str:
        if self.kind in ("binary", "instances"):
            return self.sole_name
        if self.kind == "class-and-instance" and value >= PER_CLASS:
            value //= PER_CLASS
        return self.names.get(value) or (f"#{value:06x}" if self.by_colour else str(value))


def needs_colours(surveys: Sequence[Survey], classes: ClassList) -> bool:
    """Whether the masks are to be compared by colour, and not by index or grey level."""
    if any(survey.is_coloured for survey in surveys):
        return True
    shown = {pair for survey in surveys for pair in survey.palette.items()}
    # A program that shrinks PNGs gives each file a palette of its own.
    if len(dict(shown)) < len(shown) and all(0 in s.palette.values() for s in surveys):
        return True
    values = {value for survey in surveys for value in survey.values} - {VOID}
    colours = {colour for _, colour in shown} or {value * GREY for value in values}
    is_listed = bool(classes.colours) and colours <= {*classes.colours, 0, VOC_COLOURS[VOID]}
    return is_listed and (bool(shown) or max(values, default=0) >= len(classes.names))


def choose_meaning(
    surveys: Sequence[Survey], classes: ClassList, title: str, where: Place, context: ReadContext
) -> Meaning | None:
    """`title` is what the masks are called. Returns None, with a finding, to stop the run."""
    by_colour = any(survey.is_coloured for survey in surveys)
    real = [name for name in classes.names if not (is_blank(name) or is_void(name))]
    meaning = Meaning("classes", by_colour, sole_name=real[0] if len(real) == 1 else _UNNAMED)
    blended = [survey for survey in surveys if survey.is_blended]
    drawn = [survey for survey in surveys if survey.values != {0}]
    blended = blended if len(blended) >= len(drawn) / 4 else []
    is_asked = {"numbered-classes", "numbered-instances"} & {*context.settings.reading}
    if not is_asked and (top := _binary_level(drawn, bool(blended), len(real))):
        background = _choose_background(surveys, classes, where, context)
        if background is None or not _is_one_class(real, where, context):
            return None
        return structs.replace(meaning, kind="binary", top=top, background=background)
    if blended and not is_asked:
        message = (
            f"the edges in {blended[0].path} are blended into {len(blended[0].values)} values, as "
            "by JPEG or by resizing without the nearest neighbour"
        )
        hint = (
            "Make the masks again as PNGs, and resize them with the nearest neighbour. "
            "If each value is a class, give --reading numbered-classes."
        )
        context.log.findings.append(codes.SOURCE_INVALID.at(where, message, hint))
        return None
    if (background := _choose_background(surveys, classes, where, context)) is None:
        return None
    surveys = [survey for survey in surveys if is_asked or not survey.is_blended]
    values = {value for survey in surveys for value in survey.values} - {background}
    meaning.seen = None if is_asked else {background, *values}
    meaning.background, meaning.void = background, _void_values(values, surveys, by_colour)
    readings = _readings(surveys, meaning, classes, len(real), title)
    if not (chosen := choose_reading(readings, where, context)):
        return None
    if chosen.name == "numbered-instances":
        return structs.replace(meaning, kind="instances")
    if chosen.name == "class-and-instance":
        meaning.kind = "class-and-instance"
        values = {value // PER_CLASS if value >= PER_CLASS else value for value in values}
    return _with_names(meaning, values - {*meaning.void}, surveys, classes, where, context)


def _binary_level(drawn: Sequence[Survey], is_blended: bool, class_count: int) -> int:
    """The brightness of the objects if the masks have only one class, or else 0."""
    values = {value for survey in drawn for value in survey.values} - {0}
    top = max((survey.top for survey in drawn), default=1)
    is_two_level = all(len(survey.values - {0}) == 1 for survey in drawn)
    if is_two_level and (values <= {1, 255, 65535, 255 * GREY} or len(values) == 1):
        # Where several classes are listed, a small number or a colour is one of them.
        return 0 if class_count > 1 and not values & {255, 65535, 255 * GREY} else top
    solid = {value for survey in drawn for value in survey.solid} - {0}
    has_soft_edges = is_blended or (len(solid) == 1 and len(values) > 3)
    hues = {hue for survey in drawn for hue in survey.hues}
    is_two_tone = len(hues) <= 1 and all(survey.is_two_tone for survey in drawn)
    return top if has_soft_edges and is_two_tone and top >= _LEAST_SHADE else 0


def _is_one_class(real: Sequence[str], where: Place, context: ReadContext) -> bool:
    if len(real) < 2:
        return True
    objection = f"the masks have one value, but {list_briefly(real)} are listed"
    readings = [
        Reading("numbered-classes", "a value for each class", objection),
        Reading("one-class", f"one class named {_UNNAMED}", is_guess=True),
    ]
    return choose_reading(readings, where, context) is not None


def _choose_background(
    surveys: Sequence[Survey], classes: ClassList, where: Place, context: ReadContext
) -> int | None:
    """It is 0, unless another value surrounds nearly all masks and no list says what it is."""
    borders = Counter(survey.border for survey in surveys if len(survey.values) > 1)
    value, count = next(iter(borders.most_common(1)), (0, 0))
    if not value or count < 0.9 * borders.total() or len(classes.names) > 1:
        return 0
    if value < _LEAST_SHADE and any(survey.is_blended for survey in surveys):
        return 0
    shown = f"#{value:06x}" if any(survey.is_coloured for survey in surveys) else value
    readings = [
        Reading("zero-background", "objects on a background of 0"),
        Reading(
            "border-background", f"objects on a background of {shown}, which lines the borders"
        ),
    ]
    chosen = choose_reading(readings, where, context)
    return chosen and (value if chosen is readings[1] else 0)


def _void_values(
    values: Collection[int], surveys: Sequence[Survey], by_colour: bool
) -> tuple[int, ...]:
    if by_colour:
        return (VOC_COLOURS[VOID],)
    is_shade = min(values, default=0) >= _LEAST_SHADE and not any(s.palette for s in surveys)
    is_number = VOID - 1 in values or any(VOID < value < 65535 for value in values)
    return (65535,) if is_shade or is_number else (VOID, 65535)


def _readings(
    surveys: Sequence[Survey], meaning: Meaning, classes: ClassList, class_count: int, title: str
) -> list[Reading]:
    ignored = {meaning.background, *meaning.void}
    each = {s.path: own for s in surveys if (own := s.values - ignored)}
    uses = Counter(value for own in each.values() for value in own)
    against_classes, against_instances = _weigh(each, uses, surveys)
    is_numbered = not meaning.by_colour and min(uses, default=0) < _LEAST_SHADE
    highest = max(uses, default=0)
    is_past_list = is_numbered and highest > max(classes.numbers or [len(classes.names)])
    if "instance" in title or "object" in title:
        against_classes, against_instances = "the masks are named for instances", ""
    elif class_count and is_past_list:
        against_classes = f"the masks hold {highest}, which {classes.path} does not name"
        against_instances = "" if class_count == 1 else against_instances
    elif class_count > 1 or len(uses) == 1 or "semantic" in title or "class" in title:
        against_classes, against_instances = "", "the source names classes"
    high = [value for value in uses if value > VOID]
    is_packed = not meaning.by_colour and any(value >= PER_CLASS for value in high)
    is_packed = is_packed and all(v >= PER_CLASS and v % PER_CLASS < 500 for v in high)
    if is_packed:
        against_classes, against_instances = f"the masks hold values up to {highest}", ""
    if against_classes and against_instances:
        against_classes = against_instances = ""
    readings = [
        Reading("numbered-classes", "a value for each class", against_classes),
        Reading(
            "numbered-instances",
            "a value for each object of one class",
            against_instances,
            is_guess=class_count > 1,
        ),
    ]
    packed = Reading("class-and-instance", f"{PER_CLASS} times the class plus an object's number")
    return [packed, *readings] if is_packed else readings


def _weigh(
    each: dict[str, set[int]], uses: Counter[int], surveys: Sequence[Survey]
) -> tuple[str, str]:
    """What the masks themselves say against classes, and against instances."""
    against_classes = against_instances = ""
    # Instances are numbered in turn, so a mask with n of them has the n most common values.
    order = sorted(uses, key=lambda value: (-uses[value], value))
    skipping = [path for path, own in each.items() if own != set(order[: len(own)])]
    counts = {len(own) for own in each.values()}
    is_unrepeated = len(each) > 1 and len(uses) > 0.9 * uses.total()
    scattered = sum(len(s.scattered & each.get(s.path, set())) for s in surveys)
    if scattered > uses.total() / 3:
        against_instances = f"{scattered:,} of {uses.total():,} objects would lie in several places"
    elif len(skipping) > len(each) / 10 and not is_unrepeated:
        against_instances = f"the values in {skipping[0]} are not numbered in turn"
    elif min(uses, default=0) < _LEAST_SHADE and max(uses, default=0) > 2 * len(uses):
        against_instances = f"the values {list_briefly(map(str, sorted(uses)))} leave large gaps"
    # A few masks of classes may look like this by chance.
    is_varied = len(counts) >= 3 and 2 * min(counts) <= max(counts)
    if not skipping and is_varied and max(len(each), *counts) >= 5:
        against_classes = "each mask is numbered in turn, to its own count"
    elif is_unrepeated and len(uses) >= 24:
        against_classes = "hardly a value is in two masks"
    elif len(uses) > VOID or (not skipping and max(counts, default=0) >= 32):
        against_classes = f"the masks hold {len(uses):,} values"
    return against_classes, against_instances


def _with_names(
    meaning: Meaning,
    values: set[int],
    surveys: Sequence[Survey],
    classes: ClassList,
    where: Place,
    context: ReadContext,
) -> Meaning | None:
    if (keys := _listed_values(meaning, values, surveys, classes, where, context)) is None:
        return None
    listed = dict(zip(keys, classes.names, strict=False))
    blanks = [value for value, name in listed.items() if is_blank(name)]
    voids = [value for value, name in listed.items() if is_void(name)]
    names = {value: name for value, name in listed.items() if value not in {*blanks, *voids}}
    if values and not names:
        shown = list_briefly(map(meaning.name_of, sorted(values)))
        message = f"no class list names the masks' values {shown}"
        context.log.findings.append(codes.CLASS_UNNAMED.at(where, message))
    background = blanks[0] if blanks else -1 if meaning.background in names else meaning.background
    void = tuple(sorted({*meaning.void, *voids, *blanks[1:]} - names.keys()))
    return structs.replace(meaning, names=names, background=background, void=void)


def _listed_values(
    meaning: Meaning,
    values: set[int],
    surveys: Sequence[Survey],
    classes: ClassList,
    where: Place,
    context: ReadContext,
) -> Sequence[int] | None:
    """The value in the masks of each name in the list. Returns None to stop the run."""
    count, has_blank = len(classes.names), any(map(is_blank, classes.names))
    if meaning.by_colour and classes.colours:
        return classes.colours
    if meaning.by_colour:
        if not values <= set(VOC_COLOURS[: count + 1]):
            return ()
        return [VOC_COLOURS[n % 256] for n in classes.numbers] or VOC_COLOURS[not has_blank :]
    if classes.numbers or not count:
        return classes.numbers
    if min(values, default=0) >= max(_LEAST_SHADE, count + 1):
        # The classes are shades, with the darkest first.
        shades = sorted(values | ({0} if has_blank else set()))
        return shades if len(shades) == count else ()
    is_past = max(values, default=0) >= count
    is_blank_around = sum(survey.blank_border for survey in surveys) > len(surveys) / 2
    if has_blank or classes.colours or (is_void(classes.names[0]) and not is_past):
        return range(is_past and not has_blank, count + 1)
    readings = [
        Reading("names-from-1", f"a background of 0, with {classes.names[0]} as 1"),
        Reading(
            "names-from-0",
            f"{classes.names[0]} as 0",
            "0 surrounds the objects, or the last value has no name" * (is_past or is_blank_around),
        ),
    ]
    chosen = choose_reading(readings, where, context)
    return chosen and range(chosen is readings[0], count + 1)
