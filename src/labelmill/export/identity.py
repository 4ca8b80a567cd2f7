"""Matching images with the previous export's, and giving each a unique name and id."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from labelmill.export.index import Assignment
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.samples.stage import SampleSummary
from labelmill.sources import paths
from labelmill.storage.roots import Storage


def match_earlier(
    summaries: Sequence[SampleSummary], images: Sequence[Assignment]
) -> list[Assignment | None]:
    """Each image's line in the previous index.

    Sources get renamed and images get moved. Content counts before a name, since CVAT gives a
    frame's name to another when a task is deleted.
    """
    matched: list[Assignment | None] = [None] * len(summaries)
    waiting, free = list(range(len(summaries))), list(images)
    uses = cache(lambda: Counter(image.key for image in images))

    def name(image: SampleSummary | Assignment) -> Hashable:
        # Every video has a frame 0, so between sources such a name is no sign.
        return None if image.checksum and uses()[image.key] > 1 else image.key

    tests: list[Callable[[SampleSummary | Assignment], Hashable]] = [
        lambda image: (image.source, image.key, image.digest),
        lambda image: image.checksum and (image.source, image.key, image.size, image.checksum),
        lambda image: image.checksum and (image.key, image.size, image.checksum),
        lambda image: (image.key, image.digest),
        lambda image: image.digest,
        lambda image: image.checksum and (image.size, image.checksum),
        lambda image: (image.source, image.key),
        lambda image: name(image) and (image.key, image.size),
        name,
        lambda image: name(image) and (paths.name_of(image.key), image.size),
    ]
    for test in tests:
        if not (waiting and free):
            break
        candidates = defaultdict(list)
        for image in reversed(free):
            candidates[test(image)].append(image)
        for n in waiting:
            if (sign := test(summaries[n])) and (fitting := candidates.get(sign)):
                matched[n] = fitting.pop()
        waiting = [n for n in waiting if matched[n] is None]
        free = [image for left in candidates.values() for image in reversed(left)]
    return matched


def recover_checksums(
    images: Sequence[Assignment], roots: Mapping[str, str], storage: Storage
) -> None:
    """Fill in what release 0.1.0 did not record, from the zips that it read."""
    for source, root in roots.items():
        with suppress(BadInputError, FileNotFoundError):
            entries = {paths.normal(entry.path): entry for entry in storage.root(root).files()}
            for image in (i for i in images if i.source == source and not i.checksum):
                if (entry := entries.get(image.key)) and entry.size == image.size:
                    image.checksum = entry.checksum


def unique_names(
    summaries: Sequence[SampleSummary],
    earlier: Sequence[str | None],
    names_for: Callable[[str, str], Iterable[str]],
) -> list[str]:
    """Names that differ even where letter case is ignored. An earlier name is kept."""
    taken: set[str] = set()

    def take(name: str) -> bool:
        is_free = paths.folded(name) not in taken
        taken.add(paths.folded(name))
        return is_free

    kept = [name if name and take(name) else None for name in earlier]
    return [
        name or next(filter(take, names_for(c.key, c.source)))
        for c, name in zip(summaries, kept, strict=True)
    ]


def source_ids(
    summaries: Sequence[SampleSummary], earlier: Sequence[Assignment | None], spent: Iterable[int]
) -> list[int]:
    """The earlier id, else the source's own if it fits and is free, else the next free one."""
    taken = set(spent)
    ids = []
    for summary, before in zip(summaries, earlier, strict=True):
        own = summary.source_id or 0
        is_free = 1 <= own <= MAX_SOURCE_ID and own not in taken
        id = before.source_id if before else own if is_free else 0
        taken.add(id)
        ids.append(id)
    free = (id for id in itertools.count(1) if id not in taken)
    return [id or next(free) for id in ids]
