"""What the formats with one label file an image share: each is paired by name."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.sources import paths
from labelmill.formats.sources.label_folders import label_folders, match_folders
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matching import Match, homes, splits_by_folder
from labelmill.formats.sources.source import Source
from labelmill.formats.sources.split_lists import SplitLists
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_LABEL_BYTES
from labelmill.model.read_log import Detected, ReadLog, Unlabelled
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import HashSet
from labelmill.storage.spill import SpillList, Taken


class LabelFile(Struct, array_like=True, gc=False):
    entry: Entry
    split: Split | None
    image: Match


def pair_labels(
    listing: Listing,
    files: Sequence[Entry],
    format: str,
    context: ReadContext,
    is_semantic: bool = False,
) -> Sequence[LabelFile]:
    """Find each label file's image and split."""
    folders, log = label_folders(files), context.log
    lists, entries = SplitLists(listing, files, log, is_semantic), SpillList[Entry](Entry)
    matches = SpillList[Match](Match, match_folders(listing, folders, context.scratch))
    splits: list[Split | None] = []
    governed: dict[str, array[int]] = defaultdict(partial(array, "q"))
    for folder, own in folders.items():
        if not folder.named and (place := lists.place_for(folder.path)) is not None:
            governed[place].extend(range(len(splits), len(splits) + len(own)))
        entries.extend(own)
        splits += [folder.named or listing.source.split] * len(own)

    if len(folders) > 1:
        matches = SpillList(Match, _without_namesakes(entries, matches))
    image_folders = homes(matches)
    if not any(splits):
        splits = splits_by_folder(matches, image_folders) or splits

    told_by = ["folder names"] if any(splits) else []
    for place, positions in governed.items():
        if listed := lists.assign(place, Taken(entries, positions)):
            told_by += lists.names(place)
            for position, split in zip(positions, listed, strict=True):
                splits[position] = split

    places = paths.describe_folders(f.path for f in folders), paths.describe_folders(image_folders)
    split_by = list_briefly(told_by, 4) or "none"
    log.detected.append(Detected(listing.source.name, format, *places, split_by))
    if [entry.path for entry in files[:2]] != [listing.source.only]:
        _note_unlabelled(listing, matches, image_folders, log)
    return SpillList(LabelFile, map(LabelFile, entries, splits, matches))


def _without_namesakes(labels: Sequence[Entry], matches: Sequence[Match]) -> Iterator[Match]:
    """If a/1.jpg is missing, a/1.xml must not take b/1.jpg from b/1.xml."""

    def last_folder(entry: Entry) -> str:
        return paths.name_of(paths.folder_of(entry.path))

    pairs = (
        (e, image) for e, match in zip(labels, matches, strict=True) for image in match.entries
    )
    owned = HashSet(
        image.path for entry, image in pairs if last_folder(image) == last_folder(entry)
    )
    for label, match in zip(labels, matches, strict=True):
        own, images = last_folder(label), match.entries
        if owned and own and not paths.is_label_folder(own):
            images = [each for each in images if last_folder(each) == own or each.path not in owned]
        yield Match(images, match.match_distance)


def _note_unlabelled(
    listing: Listing, matches: Iterable[Match], image_folders: set[str], log: ReadLog
) -> None:
    paired = HashSet(entry.path for match in matches for entry in match.entries)
    source = listing.source
    log.unlabelled += (
        Unlabelled(source.images_root, entry.path, source.place(entry.path))
        for entry in listing.images.photographs
        if entry.path not in paired and paths.folder_of(entry.path) in image_folders
    )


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
