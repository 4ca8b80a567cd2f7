"""Matching images with the previous export's, and giving each a unique name and id."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from labelmill.export.index import Assignment
from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError
from labelmill.samples.stage import SampleSummary
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import HashSet, Lookup, hashes
from labelmill.storage.roots import Storage
from labelmill.storage.spill import Positions, SpillList, Taken
from labelmill.storage.tables import rows_of

# After these, the names that a writer offers differ only by a number.
_OWN_NAMES = 3


class Earlier:
    """Each image's line in the previous index, if it has one."""

    def __init__(self, images: Sequence[Assignment], positions: Positions) -> None:
        self.positions = positions
        """-1 for a new image."""
        self._images = images

    def __iter__(self) -> Iterator[Assignment | None]:
        is_known = self.positions >= 0
        known = iter(Taken(self._images, self.positions[is_known]))
        return (next(known) if flag else None for flag in is_known.tobytes())

    @property
    def gone(self) -> Sequence[Assignment]:
        is_gone = np.ones(len(self._images), bool)
        is_gone[self.positions[self.positions >= 0]] = False
        return Taken(self._images, np.flatnonzero(is_gone))


def match_earlier(summaries: Sequence[SampleSummary], images: Sequence[Assignment]) -> Earlier:
    """Sources get renamed and images get moved. Content counts before a name, since CVAT gives a
    frame's name to another when a task is deleted.
    """
    matched = np.full(len(summaries), -1)
    waiting, free = np.arange(len(summaries)), np.arange(len(images))

    @cache
    def common_keys() -> HashSet:
        seen = HashSet()
        return HashSet(image.key for image in images if not seen.add(image.key))

    def name(image: SampleSummary | Assignment) -> Hashable:
        # Every video has a frame 0, so between sources such a name is no sign.
        return None if image.checksum and image.key in common_keys() else image.key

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
        if not (len(waiting) and len(free)):
            break
        wanted = hashes(test(summary) or 0 for summary in Taken(summaries, waiting))
        offered = hashes(test(image) or 0 for image in Taken(images, free))
        partners = _pair(wanted, offered)
        is_found = (partners >= 0) & (wanted != 0)
        matched[waiting[is_found]], waiting = free[partners[is_found]], waiting[~is_found]
        # Later ties go to the sign that stood last, which stored splits and ids rest on.
        order = offered.argsort(kind="stable")
        last = order[offered[order].searchsorted(offered, "right") - 1]
        left = np.delete(np.arange(len(free)), partners[is_found])
        free = free[left[(-last[left]).argsort(kind="stable")]]
    return Earlier(images, matched)


def _pair(wanted: Positions, offered: Positions) -> Positions:
    """For the nth that wants a value, the position of the nth that offers it, or -1."""
    asking, offering = wanted.argsort(kind="stable"), offered.argsort(kind="stable")
    wanted, offered = wanted[asking], offered[offering]
    places = offered.searchsorted(wanted) + np.arange(len(wanted)) - wanted.searchsorted(wanted)
    is_there = places < offered.searchsorted(wanted, "right")
    partners = np.full(len(wanted), -1)
    partners[asking[is_there]] = offering[places[is_there]]
    return partners


def with_checksums(
    images: Sequence[Assignment], roots: Mapping[str, str], storage: Storage
) -> Sequence[Assignment]:
    """Fill in what release 0.1.0 did not record, from the zips that it read."""
    listed = {}
    for source, root in roots.items():
        with suppress(BadInputError, FileNotFoundError):
            listed[source] = Lookup(
                list(rows_of(Entry, storage.root(root).files())), lambda e: paths.normal(e.path)
            )

    def filled(image: Assignment) -> Assignment:
        if image.source in listed and not image.checksum:
            for entry in listed[image.source].get(image.key)[-1:]:
                image.checksum = entry.checksum if entry.size == image.size else ""
        return image

    return SpillList(Assignment, map(filled, images)) if listed else images


class Names:
    """Names that differ even where letter case is ignored. An earlier name is kept."""

    def __init__(
        self, earlier: Iterable[str | None], names_for: Callable[[str, str], Iterator[str]]
    ) -> None:
        self._taken, self._names_for = HashSet(), names_for
        self.is_kept = bytes(bool(name and self._take(name)) for name in earlier)
        self._numbered: dict[str, Iterator[str]] = {}

    def new(self, summary: SampleSummary) -> str:
        names = self._names_for(summary.key, summary.source)
        for tries, name in enumerate(names):
            if self._take(name):
                return name
            if tries == _OWN_NAMES:
                break
        # Namesakes share one count, or each would try all the numbers that the others took.
        return next(filter(self._take, self._numbered.setdefault(name, names)))

    def _take(self, name: str) -> bool:
        return self._taken.add(paths.folded(name))


def source_ids(own: Positions, earlier: Positions, spent: Positions) -> Positions:
    """The earlier id, else the source's own if it fits and is free, else the next free one.

    An image that has no id of either kind has 0.
    """
    ids, asking = earlier.copy(), np.flatnonzero((earlier == 0) & (own > 0) & ~np.isin(own, spent))
    first = asking[np.unique(own[asking], return_index=True)[1]]
    ids[first] = own[first]
    is_taken = np.zeros(len(ids) + len(spent) + 1, bool)
    for taken in (ids, spent):
        is_taken[taken[(taken > 0) & (taken < len(is_taken))]] = True
    lacking = np.flatnonzero(ids == 0)
    ids[lacking] = np.flatnonzero(~is_taken[1:])[: len(lacking)] + 1
    return ids
