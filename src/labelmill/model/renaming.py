"""Renaming and merging classes."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import structs

from labelmill.model.schema import Region, Sample

Classes = dict[str, set[int | None]]
"""Each class, with the ids that the sources give it."""


def rename_classes(sample: Sample, rename: Callable[[str], str]) -> Sample:
    objects = tuple(structs.replace(item, name=rename(item.name)) for item in sample.objects)
    regions = sample.regions and tuple(
        Region(r.name and rename(r.name), r.mask) for r in sample.regions
    )
    return structs.replace(sample, objects=objects, regions=regions)


def own_ids(declared: Iterable[tuple[str, int | None]], seen: Collection[str] = ()) -> Classes:
    own: Classes = defaultdict(set)
    for name, id in declared:
        own[name].add(id)
    return {name: own.get(name, {None}) for name in (*own, *seen)}


def merge_classes(own: Classes, renames: Mapping[str, str]) -> Classes:
    """A merged class takes the id of its namesake, or else the lowest among its members."""
    merged: Classes = {}
    lowest = {name: min(id or math.inf for id in ids) for name, ids in own.items()}
    for name in sorted(own, key=lambda n: (renames.get(n, n) != n, lowest[n], n)):
        merged.setdefault(renames.get(name, name), own[name])
    return merged
