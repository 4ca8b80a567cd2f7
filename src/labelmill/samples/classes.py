"""Renaming, choosing and numbering classes."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import structs

from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CLASS_ID
from labelmill.model.options import Settings, suggestion
from labelmill.model.read_log import ReadLog
from labelmill.model.renaming import Classes, merge_classes, own_ids, rename_classes
from labelmill.model.schema import Sample
from labelmill.model.text import list_briefly
from labelmill.samples.filters import apply_filters


def map_classes(sample: Sample, settings: Settings, findings: list[Finding]) -> Sample | None:
    """Apply --map, and the filters that need no pixels."""
    if settings.map:
        sample = rename_classes(sample, lambda name: settings.map.get(name, name))
    if settings.classes and sample.regions:
        kept = (r for r in sample.regions if r.name is None or r.name in settings.classes)
        sample = structs.replace(sample, regions=tuple(kept))
    return apply_filters("before repair", sample, settings, findings)


def class_counts(sample: Sample) -> dict[str, int]:
    """Count the objects of each class. The class mask's classes come first, and may have none."""
    counts = dict.fromkeys(sample.region_names, 0)
    for name in sorted([item.name for item in sample.objects]):
        counts[name] = counts.get(name, 0) + 1
    return counts


def learnable_classes(sample: Sample) -> list[str]:
    """Trainers and evaluation skip crowds, so those do not count."""
    return sorted({*sample.region_names, *[o.name for o in sample.objects if not o.crowd]})


def source_classes(
    own: Classes, settings: Settings, known: Collection[str], findings: list[Finding]
) -> Classes:
    """The classes after --map and --classes."""
    for old in settings.map:
        if old not in own:
            message = f"no class is named {old!r}{suggestion(old, own)}"
            findings.append(codes.MAP_UNUSED.at("--map", message))
    merged = merge_classes(own, settings.map)
    for name in settings.classes or ():
        if name not in merged and name not in known and merged:
            raise UsageError(
                f"--classes: no class is named {name!r}{suggestion(name, merged)} "
                f"(the classes are {list_briefly(sorted(merged), 20)})"
            )
    return {name: ids for name, ids in merged.items() if name in (settings.classes or merged)}


def unused_renames(sources: Iterable[Source], log: ReadLog) -> Iterator[Finding]:
    """Find the names in each source's own map that are none of its classes."""
    used = set(log.renamed)
    for source in sources:
        for old in (old for old in source.renames if (source.name, old) not in used):
            yield codes.MAP_UNUSED.at(f"{source.name}: map", f"no class is named {old!r}")


def map_declared(log: ReadLog, settings: Settings) -> None:
    """Apply --map and --classes to the classes that a source declares."""
    merged = merge_classes(own_ids(log.classes), settings.map)
    kept = (name for name in merged if name in (settings.classes or merged))
    log.classes = [(name, id) for name in kept for id in merged[name]]


def number_classes(
    classes: Mapping[str, set[int | None]], previous: Mapping[str, int], findings: list[Finding]
) -> dict[str, int]:
    """Earlier ids stay, and new classes follow them."""
    kept = {name: next(iter(ids)) for name, ids in classes.items() if len(ids) == 1}
    usable = {name: id for name, id in kept.items() if id and 1 <= id <= MAX_CLASS_ID}
    are_usable = len(set(usable.values())) == len(classes)
    if not are_usable and any(ids != {None} for ids in classes.values()):
        message = f"not every class has an id of its own from 1 to {MAX_CLASS_ID:,} in the sources"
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


def check_fixed_ids(ids: Mapping[str, int], used: Collection[str] = ()) -> dict[str, int]:
    for name, id in ids.items():
        if not 1 <= id <= MAX_CLASS_ID:
            raise UsageError(
                f"--label-map: {name!r} has id {id}; ids run from 1 to "
                f"{MAX_CLASS_ID:,}, since trainers take 0 for background"
            )
    if strangers := sorted(set(used) - ids.keys()):
        raise UsageError(
            f"--label-map lacks {list_briefly(map(repr, strangers), 20)}"
            f"{suggestion(strangers[0], ids)} "
            "(add it to the map, rename it with --map, or leave it out with --classes)"
        )
    return dict(sorted(ids.items(), key=lambda item: item[1]))
