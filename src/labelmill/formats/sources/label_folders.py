"""Matching label files with their images a folder at a time, on one worker or on many."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, structs

from labelmill.formats.sources import paths
from labelmill.formats.sources.image_index import ImageIndex, stored_index
from labelmill.formats.sources.listing import Listing, by_folder
from labelmill.formats.sources.matching import Match, match_images
from labelmill.formats.sources.source import Source
from labelmill.model.schema import Split
from labelmill.storage.blocks import load_blocks, store_blocks
from labelmill.storage.folder import Entry
from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import SpillList, Taken

# Each task's worker has to load the index of the images, so there are not many.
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
    stems: list[str]
    """The scratch files that hold those of all its folders, in their order."""


class _Matched(Struct):
    folders: list[LabelFolder]
    matches: list[str]
    """As a task's stems."""


LabelFolders = dict[LabelFolder, Sequence[Entry]]


def label_folders(files: Sequence[Entry]) -> LabelFolders:
    folders = by_folder(files)
    splits = paths.splits_of_folders(list(folders))
    return {
        LabelFolder(path, paths.settled(named), len(own)): own
        for (path, own), named in zip(folders.items(), splits, strict=True)
    }


def match_folders(listing: Listing, folders: LabelFolders, scratch: Scratch) -> Iterator[Match]:
    """A match for each label file, taken from other workers where they have made it."""
    known: dict[LabelFolder, Sequence[Match]] = {}
    matches = SpillList[Match](Match)
    for part in scratch.folder.each(lambda name: scratch.get(name, _Matched), listing.matched):
        start = len(matches)
        matches.extend(load_blocks(part.matches, list[Match], scratch))
        for folder in part.folders:
            known[folder] = Taken(matches, range(start, start := start + folder.size))
    for folder, own in folders.items():
        yield from known.get(folder) or _match(listing.images, listing.source, folder, _stems(own))


def divide_matching(listing: Listing, files: Sequence[Entry], scratch: Scratch) -> list[str]:
    """The scratch names of tasks for `match_task`. There are none if the folders are few."""
    folders = label_folders(files)
    if len(folders) < _ENOUGH_FOLDERS:
        return []
    index, tasks = listing.images.stored(scratch, whole=True), []
    largest_first = sorted(folders, key=lambda folder: -folder.size)
    for number in range(min(len(folders), _MOST_TASKS)):
        own = largest_first[number::_MOST_TASKS]
        stems = store_blocks((stem for each in own for stem in _stems(folders[each])), scratch)
        tasks.append(scratch.put(_Task(listing.source, index, own, stems)))
    return tasks


def match_task(name: str, scratch: Scratch) -> tuple[str, tuple[Source, str]]:
    """The result, keyed by its source."""
    task = scratch.get(name, _Task)
    index, stems = stored_index(scratch, task.index), load_blocks(task.stems, list[str], scratch)
    each = (_match(index, task.source, f, islice(stems, f.size)) for f in task.folders)
    blocks = store_blocks((match for matches in each for match in matches), scratch)
    return task.source.name, (task.source, scratch.put(_Matched(task.folders, blocks)))


def matched_source(group: tuple[str, Iterable[tuple[Source, str]]]) -> Source:
    sources, names = zip(*group[1], strict=True)
    source: Source = sources[0]
    return structs.replace(source, matched=tuple(sorted(names)))


def _stems(labels: Iterable[Entry]) -> Iterator[str]:
    return (paths.stem_of(entry.path) for entry in labels)


def _match(
    index: ImageIndex, source: Source, folder: LabelFolder, stems: Iterable[str]
) -> Sequence[Match]:
    return match_images(index, stems, folder.path, folder.named or source.split, stems=True)
