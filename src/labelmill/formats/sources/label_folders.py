"""Matching label files with their images a folder at a time, on one worker or on many."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import ImageIndex, stored_index
from labelmill.formats.sources.listing import Listing, by_folder
from labelmill.formats.sources.matches import Matches, concat_matches
from labelmill.formats.sources.matching import match_images
from labelmill.formats.sources.source import Source
from labelmill.model.schema import Split
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import to_column, values_of

# Tasks are kept few, since each one's worker has to load the index of the images.
_ENOUGH_FOLDERS, _MOST_TASKS = 8, 64


class LabelFolder(NamedTuple):
    path: str
    named: Split | None
    """The split that its name gives."""
    size: int


class _Task(Struct):
    source: Source
    index: str
    folders: list[LabelFolder]
    stems: str
    """The scratch table of the label files' stems, folder after folder."""


class _Matched(Struct):
    index: str
    folders: list[LabelFolder]
    matches: str
    """The scratch table of the columns of Matches."""


def label_folders(files: Files) -> dict[LabelFolder, Files]:
    folders = by_folder(files)
    splits = paths.splits_of_folders(list(folders))
    return {
        LabelFolder(path, paths.settled(named), len(own)): own
        for (path, own), named in zip(folders.items(), splits, strict=True)
    }


def match_folders(listing: Listing, folders: dict[LabelFolder, Files], scratch: Scratch) -> Matches:
    """A match for each label file, taken from other workers where they have made it."""
    index, known = listing.images, {}
    parts = list(scratch.folder.each(lambda name: scratch.get(name, _Matched), listing.matched))
    # Their row numbers are void if the source has changed since they listed it.
    if parts and {part.index for part in parts} == {index.stored(scratch, whole=True)}:
        for part in parts:
            names, rows, distances = map(np.asarray, scratch.get_table(part.matches).columns)
            edges = np.cumsum([0, *(folder.size for folder in part.folders)])
            matches = Matches(edges[-1], names, index.files[rows], distances)
            for folder, (start, end) in zip(part.folders, pairwise(edges), strict=True):
                known[folder] = matches.take(np.arange(start, end))
    each = [
        known.get(folder) or _match(index, listing.source, folder, _stems(labels))
        for folder, labels in folders.items()
    ]
    return concat_matches(each, index.files)


def divide_matching(listing: Listing, files: Files, scratch: Scratch) -> list[str]:
    """The scratch names of tasks for `match_task`. There are none if the folders are few."""
    folders = label_folders(files)
    if len(folders) < _ENOUGH_FOLDERS:
        return []
    index, tasks = listing.images.stored(scratch, whole=True), []
    largest_first = sorted(folders, key=lambda folder: -folder.size)
    for number in range(min(len(folders), _MOST_TASKS)):
        own = largest_first[number::_MOST_TASKS]
        stems = to_column(stem for each in own for stem in _stems(folders[each]))
        table = scratch.put_table(pa.table({"stem": stems}))
        tasks.append(scratch.put(_Task(listing.source, index, own, table)))
    return tasks


def match_task(name: str, scratch: Scratch) -> tuple[str, tuple[Source, str]]:
    """Match a task's folders. Returns the scratch name of the result, keyed by its source."""
    task = scratch.get(name, _Task)
    index, stems = stored_index(scratch, task.index), values_of(scratch.get_table(task.stems)[0])
    each = [_match(index, task.source, f, islice(stems, f.size)) for f in task.folders]
    found = concat_matches(each, index.files)
    table = pa.table({"name": found.names, "row": found.files.rows, "distance": found.distances})
    result = _Matched(task.index, task.folders, scratch.put_table(table))
    return task.source.name, (task.source, scratch.put(result))


def matched_source(group: tuple[str, Iterable[tuple[Source, str]]]) -> Source:
    sources, names = zip(*group[1], strict=True)
    source: Source = sources[0]
    return structs.replace(source, matched=tuple(sorted(names)))


def _stems(labels: Files) -> Iterator[str]:
    return map(paths.stem_of, labels.paths())


def _match(index: ImageIndex, source: Source, folder: LabelFolder, stems: Iterable[str]) -> Matches:
    return match_images(index, stems, folder.path, folder.named or source.split, stems=True)
