"""The images that were found for the names in annotations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

import numpy as np
from msgspec import Struct

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import ImageRef, Place, Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry
from labelmill.storage.tables import Flags, Positions


class Match(Struct, array_like=True, gc=False):
    """The files that fit a name best: one if all is well."""

    entries: list[Entry]
    match_distance: int = 0


@dataclass
class Matches:
    """The matches of `count` names, as columns with a row for each pair of a name and a file."""

    count: int
    names: Positions
    """The position of each pair's name, in rising order."""
    files: Files
    distances: Positions

    def __iter__(self) -> Iterator[Match]:
        files, distances = iter(self.files), iter(self.distances.data)
        for size in np.bincount(self.names, minlength=self.count).data:
            if size == 1:
                yield Match([next(files)], next(distances))
            else:
                yield Match(list(islice(files, size)), max(islice(distances, size), default=0))

    def keep(self, pairs: Flags | Positions) -> "Matches":
        return Matches(self.count, self.names[pairs], self.files[pairs], self.distances[pairs])

    def take(self, names: Positions) -> "Matches":
        """The matches of the names at these positions."""
        starts = self.names.searchsorted(names)
        sizes = self.names.searchsorted(names, "right") - starts
        pairs = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        renumbered = np.repeat(np.arange(len(names)), sizes)
        return Matches(len(names), renumbered, self.files[pairs], self.distances[pairs])

    def replace(self, names: Positions, others: "Matches", images: Files) -> "Matches":
        """Give the names at these positions the other matches, in turn."""
        chosen = np.arange(self.count)
        chosen[names] = self.count + np.arange(others.count)
        return concat_matches([self, others], images).take(chosen)

    def sole_rows(self) -> Positions:
        """For each name, the row of its file, or -1 if it has none or several."""
        rows = np.full(self.count, -1)
        rows[self.names] = self.files.rows
        return np.where(np.bincount(self.names, minlength=self.count) == 1, rows, -1)

    @cached_property
    def folders(self) -> set[str]:
        return set(self.files.folders())

    def splits(self, known: Split | None) -> list[Split | None]:
        """Without a `known` split, images in train/ and val/ take the splits of those folders."""
        result, folders = [known] * self.count, [] if known else sorted(self.folders)
        named = map(paths.settled, paths.splits_of_folders(folders))
        splits = dict(zip(folders, named, strict=True))
        if None not in splits.values() and len(set(splits.values())) > 1:
            # In reverse, so that the first of a name's files decides.
            for name, path in zip(self.names[::-1], self.files[::-1].paths(), strict=True):
                result[name] = splits[paths.folder_of(path)]
        return result


def concat_matches(parts: Sequence[Matches], images: Files) -> Matches:
    """`images` is the whole table that the parts were matched with."""
    *starts, count = accumulate((part.count for part in parts), initial=0)
    names = np.concatenate([part.names + start for part, start in zip(parts, starts, strict=True)])
    files = images[np.concatenate([part.files.rows for part in parts])]
    return Matches(count, names, files, np.concatenate([part.distances for part in parts]))


def image_ref(root: str, match: Match, width: int = 0, height: int = 0) -> ImageRef:
    return entry_ref(root, match.entries[0], match.match_distance, width, height)


def entry_ref(root: str, entry: Entry, distance: int, width: int, height: int) -> ImageRef:
    return ImageRef(
        root,
        entry.path,
        width,
        height,
        entry.size,
        entry.stamp,
        match_distance=distance,
        checksum=entry.checksum,
        change_time=entry.change_time,
    )


def unmatched(
    where: Place, name: str, match: Match, sought: str, objects: int, hint: str | None = None
) -> Finding:
    if match.entries:
        message = f"{name} could be any of {list_briefly(entry.path for entry in match.entries)}"
        return codes.IMAGE_AMBIGUOUS.at(where, message, images=1, objects=objects)
    message = f"no image {name} in {sought}"
    return codes.IMAGE_MISSING.at(where, message, hint, images=1, objects=objects)
