"""Which file an annotation means.

A name is only ever compared with the listing of the image root, so no annotation can lead
outside it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from urllib.parse import unquote

from msgspec import Struct

from labelmill.formats import paths
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import ImageRef, Split
from labelmill.model.text import some
from labelmill.storage.folder import Entry
from labelmill.storage.images import IMAGE_SUFFIXES

_USUAL_HOMES = re.compile(r"jpegimages|images?|image_0?2|imgs?|frames|photos", re.I)
# These hold pictures with the names of the photographs.
_NOT_PHOTOGRAPHS = re.compile(
    r"segmentation(object|class).*|(pixelwise_)?masks?|instance|semantic(_rgb)?|panoptic_.*", re.I
)


class Match(Struct, array_like=True, gc=False):
    """The files that fit a name best: one if all is well."""

    entries: list[Entry]
    doubt: int = 0


class ImageIndex:
    def __init__(self, entries: list[Entry], shares_root: bool) -> None:
        """`shares_root` says that the annotations' paths start from the same root."""
        self.entries = entries
        self.shares_root = shares_root

    @cached_property
    def photographs(self) -> list[Entry]:
        is_fit = cache(lambda folder: not any(map(_NOT_PHOTOGRAPHS.fullmatch, folder.split("/"))))
        return [
            entry
            for entry in self.entries
            if paths.suffix_of(entry.path) in IMAGE_SUFFIXES and is_fit(paths.folder_of(entry.path))
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        table = defaultdict(list)
        for entry in self.entries:
            table[paths.folded(paths.name_of(entry.path))].append(entry)
        return table

    @cached_property
    def _by_stem(self) -> dict[str, list[Entry]]:
        table = defaultdict(list)
        for entry in self.photographs:
            table[paths.folded(paths.stem_of(entry.path))].append(entry)
        return table

    def match(
        self, names: Sequence[str], folder: str, split: Split | None, *, stems: bool = False
    ) -> list[Match]:
        """Find the images named by the annotations of one folder or file.

        The longest matching path wins, then the folder nearest to the annotations, of their
        split, and holding most of their images.
        """
        fits = [self._fits(name, stems) for name in names]
        votes = Counter(home for found in fits for _, home, _ in found)
        label_parts = folder.split("/") if folder else []

        @cache
        def standing(home: str) -> tuple[int, ...]:
            parts = home.split("/") if home else []
            near = paths.shared_start(parts, label_parts) if self.shares_root else len(label_parts)
            theirs = paths.settled(paths.split_of_folder(home))
            agreement = 0 if not (split and theirs) else 1 if split == theirs else -1
            mirrored = paths.shared_end(parts, label_parts)
            usual = any(map(_USUAL_HOMES.fullmatch, parts))
            return near, agreement, mirrored, usual, votes[home], -len(parts)

        matches = []
        for found in fits:
            if len(found) > 1:
                best = max((fit, standing(home)) for fit, home, _ in found)
                found = [item for item in found if (item[0], standing(item[1])) == best]
            doubt = 0
            if found:
                (unmatched, exact), home, _ = found[0]
                near, agreement, *_ = standing(home)
                doubt = (unmatched < 0) + (not exact) + (agreement < 0)
                doubt += max(len(label_parts) - near - 1, 0)
            matches.append(Match([entry for _, _, entry in found], doubt))
        return matches

    def _fits(self, name: str, stems: bool) -> list[tuple[tuple[int, bool], str, Entry]]:
        """Each file of that base name: how well it fits, and the folder the name starts from."""
        parts = paths.foreign_parts(name)
        if not parts:
            return []
        base = paths.folded(parts[-1])
        if stems:
            # Some tools name the labels of a.jpg a.jpg.xml.
            entries = self._by_stem.get(base) or self._by_name.get(base)
            entries = [e for e in entries or () if paths.suffix_of(e.path) in IMAGE_SUFFIXES]
        else:
            entries = self._by_name.get(base)
            if not entries and paths.suffix_of(base) not in IMAGE_SUFFIXES:
                entries = self._by_stem.get(base)
        if not entries:
            return self._fits(unquote(name), stems) if unquote(name) != name else []
        found = []
        for entry in entries:
            *folders, file_name = entry.path.split("/")
            shared = paths.shared_end(parts[:-1], folders) if len(parts) > 1 else 0
            exact = paths.normal(file_name).startswith(parts[-1])
            home = "/".join(folders[: len(folders) - shared])
            found.append(((shared + 1 - len(parts), exact), home, entry))
        return found

    @cached_property
    def sought(self) -> str:
        """Where images are looked for, for a message about one that is missing."""
        if not self.photographs:
            return "the source, which holds no images"
        folders = (paths.folder_of(entry.path) for entry in self.photographs)
        return f"{paths.describe_folders(folders)} (which has {self.photographs[0].path})"


def image_ref(root: str, match: Match, width: int = 0, height: int = 0) -> ImageRef:
    entry = match.entries[0]
    return ImageRef(root, entry.path, width, height, entry.size, entry.stamp, doubt=match.doubt)


def unmatched(where: str, name: str, match: Match, sought: str, objects: int) -> Finding:
    if match.entries:
        message = f"{name} could be any of {some(entry.path for entry in match.entries)}"
        return codes.IMAGE_AMBIGUOUS.at(where, message, images=1, objects=objects)
    message = f"no image {name} in {sought}"
    return codes.IMAGE_MISSING.at(where, message, images=1, objects=objects)


def homes(matches: Iterable[Match]) -> set[str]:
    return {paths.folder_of(entry.path) for match in matches for entry in match.entries}
