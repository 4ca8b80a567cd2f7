"""What the formats share whose one file names many images."""

from collections.abc import Iterable, Iterator, Sequence

from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matching import Match, homes, match_images, splits_by_folder
from labelmill.model.read_log import Detected
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry


class NamedImages:
    def __init__(self, listing: Listing, files: Sequence[Entry], format: str) -> None:
        self._listing, self._files, self._format = listing, files, format
        self._homes, self._has_splits = set[str](), False
        by_folder = paths.splits_of_folders([paths.folder_of(entry.path) for entry in files])
        self._by_folder = dict(zip(files, by_folder, strict=True))

    def find(
        self, entry: Entry, names: Iterable[str], subset: str = ""
    ) -> Iterator[tuple[Match, Split | None]]:
        """The split is that of the `subset`, the file's name, its folder or the images' folders."""
        stem, source = paths.stem_of(entry.path), self._listing.source
        is_trial = len(self._files) == 1 and not source.prefix and paths.is_trial_name(stem)
        named = paths.split_in_name(subset) or (None if is_trial else paths.split_in_name(stem))
        split = paths.settled(named or self._by_folder[entry]) or source.split
        folder = paths.folder_of(entry.path)
        matches = match_images(self._listing.images, names, folder, split, title=subset or stem)
        self._homes |= (folders := homes(matches))
        splits = (None if split else splits_by_folder(matches, folders)) or [split] * len(matches)
        self._has_splits |= any(splits)
        return zip(matches, splits, strict=True)

    def detected(self) -> Detected:
        names, images = (
            list_briefly(e.path for e in self._files),
            paths.describe_folders(self._homes),
        )
        splits = "subset, file and folder names" if self._has_splits else "none"
        return Detected(self._listing.source.name, self._format, names, images, splits)
