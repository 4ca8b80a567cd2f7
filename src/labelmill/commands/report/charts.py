"""A result's numbers as rows of bars."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from labelmill.commands.report.splits import split_label
from labelmill.model.text import plural
from labelmill.rules.result import CheckResult

_MOST_CLASSES, _RAREST_CLASSES = 30, 10


@dataclass(frozen=True)
class Chart:
    title: str
    rows: Mapping[str, Mapping[str, int]]
    """For each label, the parts of its bar by split; "" stands for all splits."""
    note: str = ""
    colours: Mapping[str, str] = field(default_factory=dict)
    """The colours of the labels that are classes."""

    @property
    def longest(self) -> int:
        return max((sum(parts.values()) for parts in self.rows.values()), default=0)


def class_totals(result: CheckResult) -> list[tuple[str, int]]:
    """Count each class's objects, and list the commonest class first."""
    totals: Counter[str] = Counter()
    for counts in result.splits.values():
        totals.update(counts.classes)
    return sorted(totals.items(), key=lambda pair: (-pair[1], pair[0]))


def charts(result: CheckResult, colours: Mapping[str, str]) -> list[Chart]:
    splits = {split_label(name): {name: counts.images} for name, counts in result.splits.items()}
    by_split = Chart("Images by split", splits)
    found = [_classes(result, colours), by_split, _box_sizes(result), _image_sizes(result)]
    return [chart for chart in found if chart.longest]


def _classes(result: CheckResult, colours: Mapping[str, str]) -> Chart:
    names, note = [name for name, _ in class_totals(result)], ""
    if len(names) > _MOST_CLASSES + _RAREST_CLASSES:
        note = (
            f"The {_MOST_CLASSES} commonest and {_RAREST_CLASSES} rarest "
            f"of {len(names):,} classes; --json lists them all."
        )
        names = names[:_MOST_CLASSES] + names[-_RAREST_CLASSES:]
    rows = {
        name: {split: counts.classes.get(name, 0) for split, counts in result.splits.items()}
        for name in names
    }
    return Chart("Objects by class and split", rows, note, colours)


def _box_sizes(result: CheckResult) -> Chart:
    sizes = result.box_sizes
    bins = list(zip(pairwise(sizes.edges), sizes.counts, strict=True))
    used = [n for n, (_, count) in enumerate(bins) if count] or [0]
    rows = {
        f"{low:g} or more" if high == sizes.edges[-1] else f"{low:g} to {high:g}": {"": count}
        for (low, high), count in bins[used[0] : used[-1] + 1]
    }
    return Chart("Box sizes", rows, "The square root of the area, in pixels.")


def _image_sizes(result: CheckResult) -> Chart:
    images = sum(counts.images for counts in result.splits.values())
    rest = images - sum(result.image_sizes.values())
    rows = {size: {"": count} for size, count in result.image_sizes.items()}
    return Chart("Image sizes", rows, f"And {plural(rest, 'image')} more." if rest > 0 else "")
