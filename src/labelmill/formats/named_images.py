"""Finding images and their splits, for the formats in which one file names many images."""

from collections.abc import Iterable, Iterator, Sequence

from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, Matches
from labelmill.formats.sources.matching import match_images
from labelmill.model.read_log import Detected
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry


class NamedImages:
    def __init__(self, listing: Listing, files: Sequence[Entry], format: str) -> None:
        self._listing, self._format = listing, format
        self._homes, self._has_splits = set[str](), False
        by_folder = paths.splits_of_folders([paths.folder_of(entry.path) for entry in files])
        self._by_folder = dict(zip(files, by_folder, strict=True))

    def match(self, entry: Entry, names: Iterable[str], subset: str = "") -> Matches:
        folder, title = paths.folder_of(entry.path), subset or paths.stem_of(entry.path)
        split = self._split(entry, subset)
        return match_images(self._listing.images, names, folder, split, title=title)

    def splits(self, entry: Entry, matches: Matches, subset: str = "") -> list[Split | None]:
        """The split is that of the `subset`, the file's name, its folder or the images' folders."""
        splits = matches.splits(self._split(entry, subset))
        self._homes |= matches.folders
        self._listing.named_images.append(matches.files)
        self._listing.listed_folders |= matches.folders
        self._has_splits |= any(splits)
        return splits

    def find(
        self, entry: Entry, names: Iterable[str], subset: str = ""
    ) -> Iterator[tuple[Match, Split | None]]:
        matches = self.match(entry, names, subset)
        return zip(matches, self.splits(entry, matches, subset), strict=True)

    def detected(
        self, used: Iterable[str], told_by: str = "subset, file and folder names"
    ) -> Detected:
        source, images = self._listing.source.name, paths.describe_folders(self._homes)
        splits = told_by if self._has_splits else "none"
        return Detected(source, self._format, list_briefly(used), images, splits)

    def _split(self, entry: Entry, subset: str) -> Split | None:
        stem, source = paths.stem_of(entry.path), self._listing.source
        is_trial = len(self._by_folder) == 1 and not source.prefix and paths.is_trial_name(stem)
        named = paths.split_in_name(subset) or (None if is_trial else paths.split_in_name(stem))
        return paths.settled(named or self._by_folder[entry]) or source.split
