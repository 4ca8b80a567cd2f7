"""Pairing label files with images by name, for the formats that have a file for each image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import eq

import numpy as np
from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.formats.sources.label_folders import label_folders, match_folders
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, Matches
from labelmill.formats.sources.source import Source
from labelmill.formats.sources.split_lists import SplitLists
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_LABEL_BYTES
from labelmill.model.read_log import Detected, ReadLog, Unlabelled
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry
from labelmill.storage.tables import Positions


class LabelFile(Struct, array_like=True, gc=False):
    entry: Entry
    split: Split | None
    image: Match


@dataclass
class Pairing:
    """Each label file's split and images."""

    labels: Files
    splits: list[Split | None]
    matches: Matches
    unlabelled: Files
    """The images in the same folders that no label file is named after."""


def pair_labels(
    listing: Listing, files: Files, format: str, context: ReadContext, is_semantic: bool = False
) -> Iterator[LabelFile]:
    """Find each label file's image and split, and log the images that have no label file."""
    found = find_pairing(listing, files, format, context, is_semantic)
    note_unlabelled(listing.source, found.unlabelled, context.log)
    return map(LabelFile, found.labels, found.splits, found.matches)


def find_pairing(
    listing: Listing, files: Files, format: str, context: ReadContext, is_semantic: bool = False
) -> Pairing:
    folders, log = label_folders(files), context.log
    labels, lists = listing.concat(folders.values()), SplitLists(listing, files, log, is_semantic)
    matches = match_folders(listing, folders, context.scratch)
    splits: list[Split | None] = []
    governed: dict[str, list[Positions]] = defaultdict(list)
    for folder in folders:
        if not folder.named and (place := lists.place_for(folder.path)) is not None:
            governed[place].append(np.arange(len(splits), len(splits) + folder.size))
        splits += [folder.named or listing.source.split] * folder.size

    if len(folders) > 1:
        matches = _without_namesakes(labels, matches)
    if not any(splits):
        splits = matches.splits(None)

    told_by = ["folder names"] if any(splits) else []
    for place, parts in governed.items():
        if listed := lists.assign(place, labels[positions := np.concatenate(parts)]):
            told_by += lists.names(place)
            for position, split in zip(positions, listed, strict=True):
                splits[position] = split

    label_places = paths.describe_folders(folder.path for folder in folders)
    image_places = paths.describe_folders(matches.folders)
    split_by = list_briefly(told_by, 4) or "none"
    log.detected.append(Detected(listing.source.name, format, label_places, image_places, split_by))
    homes = () if listing.names_files else matches.folders
    others = listing.images.photographs.without(matches.files)
    unlabelled = others.where(lambda path: paths.folder_of(path) in homes)
    if format == "yolo" and unlabelled:
        # An image whose labels are in a file that is not read is no background.
        unread = listing.all_documents.without(files)
        rivals = unread.where(lambda path: paths.suffix_of(path) in ("xml", "json", "txt"))
        stems = PathIndex(rivals, paths.folded_stem)
        unlabelled = unlabelled.where(lambda path: not stems.get(paths.folded_stem(path)))
        listing.listed_folders.update(homes)
    listing.named_images += [matches.files, unlabelled]
    return Pairing(labels, splits, matches, unlabelled)


def note_unlabelled(source: Source, images: Files, log: ReadLog) -> None:
    log.unlabelled += (Unlabelled(source.images_root, p, source.place(p)) for p in images.paths())


def _without_namesakes(labels: Files, matches: Matches) -> Matches:
    """If a/1.jpg is missing, a/1.xml must not take b/1.jpg from b/1.xml."""

    def last_folders(files: Files) -> Iterator[str]:
        return map(paths.name_of, map(paths.folder_of, files.paths()))

    owners, rows = labels[matches.names], matches.files.rows
    is_own = np.fromiter(map(eq, last_folders(owners), last_folders(matches.files)), bool)
    generic = cache(lambda name: not name or paths.is_label_folder(name) or paths.is_backup(name))
    is_generic = np.fromiter(map(generic, last_folders(owners)), bool)
    return matches.keep(is_own | is_generic | ~np.isin(rows, rows[is_own]))


def read_labels(
    source: Source, labels: Sequence[LabelFile], context: ReadContext
) -> Iterator[tuple[LabelFile, bytes]]:
    """The label files that can be read, with their bytes."""
    folder = context.scratch.storage.root(source.root)

    def fetch(label: LabelFile) -> bytes | str:
        try:
            return folder.read_entry(label.entry, MAX_LABEL_BYTES)
        except (BadInputError, PermissionError, FileNotFoundError) as error:
            return describe_error(error)

    for label, data in zip(labels, folder.each(fetch, labels), strict=True):
        if isinstance(data, bytes):
            yield label, data
        else:
            where = source.place(label.entry.path)
            context.log.reject(codes.FILE_INVALID.at(where, data, images=1))
