"""Labels such as cat-1 and cat-2, which told instances apart before LabelMe had groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from labelmill.formats.base import ReadContext
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.shapes import Shape
from labelmill.model import codes
from labelmill.model.values import map_flag

_NUMBERED = re.compile(r"(.*[^\W\d_])([-_ #.]?)(\d{1,4})")
_CLASSES = Reading("numbered-classes", "one class for each numbered label")
_INSTANCES = Reading("numbered-instances", "a class and an instance's number in each label")
# These are shares of the images in which the numbers count up, each once.
_SURE, _LIKELY = 0.95, 0.6
_LEAST_IMAGES, _LEAST_LETTERS = 3, 3


def instance_separator(
    images: Sequence[Sequence[Shape]], where: str, context: ReadContext
) -> str | None:
    """What stands between a class and an instance's number, or None if the labels are classes."""
    numbered = [
        (image, match)
        for image, shapes in enumerate(images)
        for shape in shapes
        if shape.group is None and (match := _NUMBERED.fullmatch(shape.item.name))
    ]
    if not numbered:
        return None
    separator = Counter(match[2] for _, match in numbered).most_common(1)[0][0]
    numbered = [(image, match) for image, match in numbered if match[2] == separator]
    numbers, settings = defaultdict(list), context.settings
    for image, match in numbered:
        numbers[image, match[1]].append(int(match[3]))
    first = min(min(map(min, numbers.values())), 1)
    counting = [
        (name, len(own))
        for (_, name), own in numbers.items()
        if sorted(own) == list(range(first, first + len(own)))
    ]
    share, names = len(counting) / len(numbers), {name for name, _ in counting}
    labels = {match[0]: match[1] for _, match in numbered}
    is_named = not labels.keys().isdisjoint([*settings.map, *(settings.classes or ())])
    # Classes such as L1 to L5, or player1 and player2 in every image, count up too.
    is_sure = (
        share >= _SURE
        and len(counting) >= _LEAST_IMAGES
        and len(set(counting)) > len(names)
        and min(map(len, names)) >= _LEAST_LETTERS
        and not (is_named or settings.label_map)
    )
    label, name = max(labels.items())
    evidence = f"in each image, labels such as {label} count up, each once"
    readings = [
        _CLASSES._replace(objection=evidence * is_sure),
        _INSTANCES._replace(objection="" if is_sure else "the numbers may name classes"),
    ]
    if (reading := choose_reading(readings, where, context)) and reading.name == _INSTANCES.name:
        return separator
    is_likely = share >= _LIKELY and any(count > 1 for _, count in counting)
    if is_likely and not is_named and _CLASSES.name not in settings.reading:
        message = f"labels such as {label} are classes of their own, but may number instances"
        hint = f"Merge all with --reading {_INSTANCES.name}, or one with {map_flag(label, name)}."
        flags = f"--reading {_INSTANCES.name}"
        context.log.findings.append(codes.SIMILAR_NAMES.at(where, message, hint, flags=flags))
    return None


def as_instance(shape: Shape, separator: str) -> Shape:
    """Shapes of one number are the parts of one object."""
    match = _NUMBERED.fullmatch(shape.item.name)
    if not match or match[2] != separator:
        return shape
    return Shape(shape.item.replace(name=match[1]), shape.group or match[0])
