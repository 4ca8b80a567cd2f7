"""Renaming, choosing and numbering classes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import structs

from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CLASS_ID
from labelmill.model.schema import Sample
from labelmill.model.text import list_briefly, plural
from labelmill.settings.options import Settings, suggestion


def map_classes(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample | None:
    """Apply --map, --classes and --drop-empty."""
    objects = sample.objects
    if settings.map:
        objects = tuple(structs.replace(o, name=settings.map.get(o.name, o.name)) for o in objects)
    if settings.classes is not None:
        excluded = Counter(o.name for o in objects if o.name not in settings.classes)
        for name, count in excluded.items():
            message = f"{plural(count, 'object')} of class {name}"
            findings.append(
                codes.CLASS_EXCLUDED.at(sample.place_of(), message, objects=count, count=count)
            )
        objects = tuple(o for o in objects if o.name not in excluded)
    if settings.drop_empty and not objects:
        findings.append(codes.IMAGE_EMPTY.at(sample.place_of(), "it has no object", images=1))
        return None
    return sample if objects is sample.objects else structs.replace(sample, objects=objects)


def rename_classes(sample: Sample, rename: Callable[[str], str]) -> Sample:
    objects = tuple(structs.replace(item, name=rename(item.name)) for item in sample.objects)
    return structs.replace(sample, objects=objects)


def source_classes(
    declared: Iterable[tuple[str, int | None]],
    seen: Collection[str],
    settings: Settings,
    known: Collection[str],
    findings: list[Finding],
) -> dict[str, set[int | None]]:
    """The classes after --map and --classes, each with the ids that the sources give it."""
    own: dict[str, set[int | None]] = defaultdict(set)
    for name, id in declared:
        own[name].add(id)
    for name in seen:
        own.setdefault(name, {None})
    for old in settings.map:
        if old not in own:
            message = f"no class is named {old!r}{suggestion(old, own)}"
            findings.append(codes.MAP_UNUSED.at("--map", message))
    merged: dict[str, set[int | None]] = {}
    # A merged class takes the id of its namesake, or else the lowest among its members.
    for name in sorted(
        own, key=lambda n: (settings.map.get(n, n) != n, min(i or math.inf for i in own[n]), n)
    ):
        merged.setdefault(settings.map.get(name, name), own[name])
    if settings.classes is None:
        return merged
    for name in settings.classes:
        if name not in merged and name not in known and merged:
            raise UsageError(
                f"--classes: no class is named {name!r}{suggestion(name, merged)} "
                f"(the classes are {list_briefly(sorted(merged), 20)})"
            )
    return {name: ids for name, ids in merged.items() if name in settings.classes}


def number_classes(
    classes: Mapping[str, set[int | None]], previous: Mapping[str, int], findings: list[Finding]
) -> dict[str, int]:
    """Earlier ids stay, and new classes follow them."""
    kept = {name: next(iter(ids)) for name, ids in classes.items() if len(ids) == 1}
    usable = {name: id for name, id in kept.items() if id and 1 <= id <= MAX_CLASS_ID}
    are_usable = len(set(usable.values())) == len(classes)
    if not are_usable and any(ids != {None} for ids in classes.values()):
        message = f"the source's ids are not all distinct numbers from 1 to {MAX_CLASS_ID:,}"
        findings.append(codes.IDS_RENUMBERED.at("label map", message))
    if previous:
        new = sorted(classes.keys() - previous.keys())
        return {**previous, **{name: n for n, name in enumerate(new, max(previous.values()) + 1)}}
    if are_usable:
        return dict(sorted(usable.items(), key=lambda item: item[1]))
    return {name: number for number, name in enumerate(sorted(classes), 1)}


def sorted_ids(used: Collection[str], promised: Mapping[str, int], fix: str) -> dict[str, int]:
    """TAO's own numbering. It must agree with the ids that were `promised`."""
    ids = {name: number for number, name in enumerate(sorted(used), 1)}
    for name, id in promised.items():
        if ids.get(name.lower(), id) != id:
            raise UsageError(
                f"this trainer numbers classes in the order of their lower-cased names, which "
                f"would move {name!r} from id {id} to {ids[name.lower()]}; {fix}"
            )
    return ids


def check_fixed_ids(ids: Mapping[str, int], used: Collection[str]) -> dict[str, int]:
    if strangers := sorted(set(used) - ids.keys()):
        raise UsageError(
            f"--label-map lacks {list_briefly(map(repr, strangers), 20)}"
            f"{suggestion(strangers[0], ids)} "
            "(add it to the map, rename it with --map, or leave it out with --classes)"
        )
    return dict(sorted(ids.items(), key=lambda item: item[1]))
