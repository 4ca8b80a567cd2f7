"""Whether two sets of labels for the same images agree, complete each other or differ."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Object, Sample, Size
from labelmill.model.text import plural
from labelmill.storage.images import inspect_image

# Converters round corners, and count them from 0 or from 1. Fractions may have few digits.
_SLACK_PIXELS, _SLACK_FRACTION = 2, 0.005
# Boxes that overlap by this much are one object, drawn twice or named twice.
_REDRAWN, _RENAMED = 0.5, 0.9


@dataclass
class LabelSet:
    """The labels of one file, one folder or one format."""

    name: str
    images: int = 0
    classes: set[str] = field(default_factory=set)
    is_table: bool = False

    @property
    def is_backup(self) -> bool:
        return paths.is_backup(self.name)


@dataclass
class Comparison:
    """It counts the images that both sets label, by how their labels compare."""

    first: LabelSet
    second: LabelSet
    shared: int = 0
    unequal: int = 0
    clashing: int = 0
    """The labels differ within a class that both sets have."""
    overlapping: int = 0
    """Both sets have one of the objects."""
    redrawn: int = 0
    """One object has two boxes or two names."""
    are_splits_unequal: bool = False
    evidence: str = ""

    def add(self, first: Sample, second: Sample, context: ReadContext) -> None:
        ours, theirs = unshared_objects(first, second, context)
        are_regions_unequal = bool(
            first.regions and second.regions and first.regions != second.regions
        )
        is_redrawn = are_regions_unequal or any(
            one.box.iou(other.box) > (_REDRAWN if _is_same_class(one, other) else _RENAMED)
            for one in ours
            for other in theirs
        )
        self.shared += 1
        self.are_splits_unequal |= first.split != second.split
        self.overlapping += is_redrawn or len(ours) < len(first.objects) > 0
        # Some scripts cut a file's annotations into splits, and leave every image in each part.
        is_cut = first.split != second.split and not (first.objects and second.objects)
        if is_cut or not (ours or theirs or are_regions_unequal):
            return
        self.unequal += 1
        self.redrawn += is_redrawn
        self.clashing += any(item.name in self.second.classes for item in ours) or any(
            item.name in self.first.classes for item in theirs
        )
        # The least is taken, so that the order in which workers finish makes no difference.
        sides = f"{_describe(first, ours)}, but {_describe(second, theirs)}"
        self.evidence = min(filter(None, (self.evidence, f"for {first.key}, {sides}")))

    @property
    def has_backup(self) -> bool:
        return self.first.is_backup != self.second.is_backup

    @property
    def differs(self) -> bool:
        if not self.unequal:
            return False
        if self.has_backup:
            return True
        return bool(self.clashing or self.redrawn) and not self._is_cut_by_rows

    @property
    def _is_cut_by_rows(self) -> bool:
        """The parts of one table share few objects. Two versions of a table share most."""
        if not (self.first.is_table and self.second.is_table):
            return False
        has_own_images = self.shared < min(self.first.images, self.second.images)
        is_apart = 4 * self.overlapping <= self.shared
        return (self.are_splits_unequal or has_own_images) and is_apart

    def describe(self) -> str:
        counts = f"{self.unequal:,} of the {plural(self.shared, 'image')} that both label"
        return f"{self.first.name} and {self.second.name} differ on {counts}: {self.evidence}"


def is_unstated(sample: Sample) -> bool:
    """Whether it has no objects only because it has no label file, or only a class mask."""
    has_no_file = not sample.place.entry and sample.place.file.endswith(sample.image.path)
    return not sample.objects and (has_no_file or sample.regions is not None)


def is_predicted(sample: Sample) -> bool:
    scores = [item.score for item in sample.objects]
    is_scored = None not in scores and any(0 < score < 1 for score in scores if score)
    return sample.is_predicted or is_scored


def detail_of(sample: Sample) -> int:
    """Count what the sample says besides boxes and classes."""
    extras = ((o.mask, o.keypoints, o.crowd, o.difficult, o.kitti) for o in sample.objects)
    return sum(bool(extra) for each in extras for extra in each) + bool(sample.regions)


def unshared_objects(
    first: Sample, second: Sample, context: ReadContext
) -> tuple[list[Object], list[Object]]:
    """The objects that only the first has, and only the second, at their `common_size`."""
    if first.objects == second.objects:
        return [], []
    width, height = size = common_size((first, second), context)
    is_rounded = first.is_relative or second.is_relative
    slack = max(_SLACK_PIXELS, _SLACK_FRACTION * max(size) * is_rounded)

    def in_pixels(sample: Sample) -> list[Object]:
        across, down = scale_of(sample, size)
        scaled = (item.replace(box=item.box.scaled(across, down)) for item in sample.objects)
        return sorted(scaled, key=lambda item: item.box.xmin)

    def corners(box: Box) -> tuple[float, ...]:
        right, bottom = min(box.xmax, width or box.xmax), min(box.ymax, height or box.ymax)
        return max(box.xmin, 0), max(box.ymin, 0), right, bottom

    def is_same(one: Object, other: Object) -> bool:
        pairs = zip(corners(one.box), corners(other.box), strict=True)
        return all(abs(a - b) <= slack for a, b in pairs) and _is_same_class(one, other)

    ours, theirs = [], in_pixels(second)
    for item in in_pixels(first):
        found = next((n for n, other in enumerate(theirs) if is_same(item, other)), None)
        if found is None:
            ours.append(item)
        else:
            del theirs[found]
    # Converters leave out crowds, difficult objects and boxes without area.
    ours, theirs = (
        [item for item in side if item.box.area and not (item.crowd or item.difficult)]
        for side in (ours, theirs)
    )
    return ours, theirs


def scale_of(sample: Sample, size: Size) -> tuple[float, float]:
    """The factors that bring its labels to an image of this size."""
    if sample.is_relative:
        return size
    width, height = sample.image.width, sample.image.height
    # A size that is only turned, or is wrong in shape, says nothing of the labels' scale.
    is_resized = width and height and abs(size[0] / width * height - size[1]) <= _SLACK_PIXELS
    return (size[0] / width, size[1] / height) if is_resized else (1, 1)


def common_size(samples: Sequence[Sample], context: ReadContext) -> Size:
    """The image is opened only if fractions meet pixels and no label file declares its size."""
    if declared := declared_sizes(samples):
        return min(declared)
    if all(sample.is_relative for sample in samples):
        return 1000, 1000
    return true_size(samples[0], context) if any(s.is_relative for s in samples) else (0, 0)


def declared_sizes(samples: Sequence[Sample]) -> set[Size]:
    return {size for s in samples if all(size := (s.image.width, s.image.height))}


def true_size(sample: Sample, context: ReadContext) -> Size:
    """It is (0, 0) for a damaged image, which Inspect reports."""
    with suppress(BadInputError, PermissionError, FileNotFoundError):
        header = inspect_image(context.scratch.storage.read_image(sample.image))
        return header.labelled_size((0, 0), context.settings.exif)
    return 0, 0


def _is_same_class(one: Object, other: Object) -> bool:
    """A class that has only a number may be any class that has a name."""
    if one.name == other.name or one.name.isdecimal() != other.name.isdecimal():
        return True
    return one.name.casefold().replace("_", " ") == other.name.casefold().replace("_", " ")


def _describe(sample: Sample, own: list[Object]) -> str:
    if not own:
        return f"{sample.place.file} has {plural(len(sample.objects), 'object')}"
    return f"{sample.place.file} has {own[0].name} at {own[0].box}"
