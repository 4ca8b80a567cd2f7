"""Filters. Each is one function, which runs when the option of its name is set.

A filter returns the sample with the objects that it keeps, or None, and counts what it leaves out.
"""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.options import Settings
from labelmill.model.schema import Sample
from labelmill.model.text import plural

Filter = Callable[[Sample, Settings, list[Finding]], Sample | None]
When = Literal["before repair", "predictions", "after repair"]
"""Before repair, boxes are as the source gives them. After repair they are as written. Between the
two, a sample is filtered if its labels have turned out to be predictions."""

_FILTERS: list[tuple[When, str, Filter]] = []


def sample_filter(option: str, when: When) -> Callable[[Filter], Filter]:
    def register(function: Filter) -> Filter:
        _FILTERS.append((when, option, function))
        return function

    return register


def apply_filters(
    when: When, sample: Sample, settings: Settings, findings: list[Finding]
) -> Sample | None:
    """The filters run in the order of this file."""
    for time, option, function in _FILTERS:
        value = getattr(settings, option)
        # A threshold of 0 still leaves out negative scores.
        if time == when and (value or isinstance(value, float)):
            if (kept := function(sample, settings, findings)) is None:
                return None
            sample = kept
    return sample


@sample_filter("classes", "before repair")
def only_classes(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    excluded = Counter(o.name for o in sample.objects if o.name not in (settings.classes or ()))
    for name, count in excluded.items():
        message = f"{plural(count, 'object')} of class {name}"
        where = sample.place_of()
        findings.append(codes.CLASS_EXCLUDED.at(where, message, objects=count, count=count))
    kept = tuple(item for item in sample.objects if item.name not in excluded)
    return structs.replace(sample, objects=kept)


@sample_filter("drops_crowds", "before repair")
def drop_crowds(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    for item in (item for item in sample.objects if item.crowd):
        findings.append(codes.CROWD_DROPPED.at(sample.place_of(item), "it is a crowd", objects=1))
    return structs.replace(sample, objects=tuple(o for o in sample.objects if not o.crowd))


@sample_filter("drop_difficult", "before repair")
def drop_difficult(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    for item in (item for item in sample.objects if item.difficult):
        message = f"{item.name} is marked as difficult"
        findings.append(codes.DIFFICULT_DROPPED.at(sample.place_of(item), message, objects=1))
    return sample.replace(objects=tuple(item for item in sample.objects if not item.difficult))


@sample_filter("min_score", "predictions")
def drop_doubtful(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    least = settings.min_score or 0
    kept = tuple(item for item in sample.objects if item.score is None or item.score >= least)
    if count := len(sample.objects) - len(kept):
        message, where = f"{plural(count, 'object')} under {least:g}", sample.place_of()
        findings.append(codes.SCORE_DROPPED.at(where, message, objects=count, count=count))
    return sample.replace(objects=kept)


@sample_filter("min_box", "after repair")
def drop_small(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample:
    kept = []
    for item in sample.objects:
        # x + width - x may fall short of the width by a rounding error.
        if round(min(item.box.width, item.box.height), 6) >= (settings.min_box or 0):
            kept.append(item)
        else:
            message = f"{item.name} is {item.box.width:.3g}x{item.box.height:.3g} pixels"
            findings.append(codes.BOX_SMALL.at(sample.place_of(item), message, objects=1))
    return sample.replace(objects=tuple(kept))


@sample_filter("drop_empty", "before repair")
@sample_filter("drop_empty", "after repair")
def drop_empty(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample | None:
    if sample.objects or sample.region_names:
        return sample
    findings.append(codes.IMAGE_EMPTY.at(sample.place_of(), "it has no object", images=1))
    return None
