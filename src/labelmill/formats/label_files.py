"""What the formats with one label file an image share: each is paired by name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_LABEL_BYTES
from labelmill.model.read_log import Detected, ReadLog, Unlabelled
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.sources import paths
from labelmill.sources.image_index import Match, homes, splits_by_folder
from labelmill.sources.listing import Listing
from labelmill.sources.source import Source
from labelmill.sources.split_lists import SplitLists
from labelmill.storage.folder import Entry


class LabelFile(Struct, array_like=True, gc=False):
    entry: Entry
    split: Split | None
    image: Match


def pair_labels(
    listing: Listing, files: list[Entry], format: str, log: ReadLog, is_semantic: bool = False
) -> list[LabelFile]:
    """Find each label file's image and split."""
    folders = defaultdict(list)
    for entry in files:
        folders[paths.folder_of(entry.path)].append(entry)
    named_splits = paths.splits_of_folders(list(folders))
    lists = SplitLists(listing, files, log, is_semantic)
    labels: list[LabelFile] = []
    governed: dict[str, list[LabelFile]] = defaultdict(list)
    for (folder, entries), named in zip(folders.items(), named_splits, strict=True):
        split = paths.settled(named) or listing.source.split
        stems = [paths.stem_of(entry.path) for entry in entries]
        matches = listing.images.match(stems, folder, split, stems=True)
        found = [LabelFile(e, split, match) for e, match in zip(entries, matches, strict=True)]
        labels += found
        if not paths.settled(named) and (place := lists.place_for(folder)) is not None:
            governed[place] += found

    if len(folders) > 1:
        _release_namesakes(labels)
    if not any(label.split for label in labels):
        by_folder = splits_by_folder([label.image for label in labels])
        for label, split in zip(labels, by_folder or (), strict=False):
            label.split = split

    told_by = ["folder names"] if any(label.split for label in labels) else []
    for place, members in governed.items():
        if splits := lists.assign(place, [label.entry for label in members]):
            told_by += lists.names(place)
            for label, split in zip(members, splits, strict=True):
                label.split = split

    image_folders = homes(label.image for label in labels)
    places = paths.describe_folders(folders), paths.describe_folders(image_folders)
    split_by = list_briefly(told_by, 4) or "none"
    log.detected.append(Detected(listing.source.name, format, *places, split_by))
    if [entry.path for entry in files] != [listing.source.only]:
        _note_unlabelled(listing, labels, image_folders, log)
    return labels


def _release_namesakes(labels: list[LabelFile]) -> None:
    """If a/1.jpg is missing, a/1.xml must not take b/1.jpg from b/1.xml."""

    def last_folder(entry: Entry) -> str:
        return paths.name_of(paths.folder_of(entry.path))

    pairs = ((label.entry, image) for label in labels for image in label.image.entries)
    owned = {image.path for entry, image in pairs if last_folder(image) == last_folder(entry)}
    for label in labels:
        own = last_folder(label.entry)
        if owned and own and not paths.is_label_folder(own):
            label.image.entries = [
                image
                for image in label.image.entries
                if image.path not in owned or last_folder(image) == own
            ]


def _note_unlabelled(
    listing: Listing, labels: list[LabelFile], image_folders: set[str], log: ReadLog
) -> None:
    paired = {entry.path for label in labels for entry in label.image.entries}
    source = listing.source
    log.unlabelled += [
        Unlabelled(source.images_root, entry.path, source.place(entry.path))
        for entry in listing.images.photographs
        if entry.path not in paired and paths.folder_of(entry.path) in image_folders
    ]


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
