"""Which file an annotation means.

A name is only ever compared with the listing of the image root, so no annotation can lead
outside it.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import unquote

from msgspec import Struct

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import ImageRef, Place, Split
from labelmill.model.text import list_briefly
from labelmill.sources import paths
from labelmill.storage.folder import Entry
from labelmill.storage.images import IMAGE_SUFFIXES

_USUAL_HOMES = re.compile(r"jpegimages|images?|image_0?2|imgs?|frames|photos|rgb|colou?r", re.I)
# Simulators and depth cameras write these beside the photographs, under the same names.
_RENDERINGS = re.compile(r"(.*_)?(depth|disparity|normals?|seg|segmentation|flow)(_.*|\d*)", re.I)
_CAMERA = re.compile(r"(?:images?|labels?|cam(?:era)?)_?(\d+)", re.I)
# These hold pictures with the names of the photographs.
_NOT_PHOTOGRAPHS = re.compile(
    r"segmentation(object|class).*|(pixelwise_)?masks?|trimaps|instance|semantic(_rgb)?"
    r"|panoptic_.*",
    re.I,
)
_MANY_NAMESAKES = 8


class Match(Struct, array_like=True, gc=False):
    """The files that fit a name best: one if all is well."""

    entries: list[Entry]
    match_distance: int = 0


class _Candidate(NamedTuple):
    entry: Entry
    home: str
    """The folder that the name starts from."""
    fit: tuple[int, bool]
    """Minus the number of the name's folders that are not there, and whether the case agrees."""
    is_placed: bool
    """Whether the name gives the file's folder, and not just its base name."""


class _Standing(NamedTuple):
    """How likely a folder is to hold the images of some annotations, the weightiest sign first."""

    near: int
    titled: bool
    agreement: int
    mirrored: int
    usual: int
    votes: int
    shallowness: int


class ImageIndex:
    def __init__(self, entries: list[Entry], shares_root: bool) -> None:
        """`shares_root` says that the annotations' paths start from the same root."""
        self.entries = entries
        self.shares_root = shares_root

    @cached_property
    def photographs(self) -> list[Entry]:
        images = (entry for entry in self.entries if paths.suffix_of(entry.path) in IMAGE_SUFFIXES)
        return [entry for entry in images if paths.folder_of(entry.path) not in self._mask_folders]

    @cached_property
    def _mask_folders(self) -> set[str]:
        """A set about face masks has a mask/ too, but with label files somewhere in it."""
        folders = {paths.folder_of(entry.path) for entry in self.entries}
        named = {folder: top for folder in folders if (top := _named_for_masks(folder))}
        labels = (e for e in self.entries if paths.suffix_of(e.path) in ("xml", "txt", "json"))
        labelled = {named.get(paths.folder_of(entry.path)) for entry in labels} if named else set()
        return {folder for folder, top in named.items() if top not in labelled}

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

    @cached_property
    def _photograph_folders(self) -> dict[str, list[str]]:
        folders = dict.fromkeys(paths.folder_of(entry.path) for entry in self.photographs)
        return {folder: folder.split("/") for folder in folders}

    @cached_property
    def _cameras(self) -> set[int | None]:
        return set(map(_camera, self._photograph_folders))

    @cached_property
    def _folders_named(self) -> defaultdict[str, list[str]]:
        table = defaultdict(list)
        for folder, parts in self._photograph_folders.items():
            table[paths.folded(parts[-1])].append(folder)
        return table

    def match(
        self,
        names: Sequence[str],
        folder: str,
        split: Split | None,
        *,
        stems: bool = False,
        title: str = "",
    ) -> list[Match]:
        """Find the images named by the annotations of one folder or file.

        The longest matching path wins, then the folder nearest to the annotations, of their
        subset or split, and holding most of their images. `title` is the annotation file's stem,
        which names the subset in instances_night.json.
        """
        label_parts = folder.split("/") if folder else []

        @cache
        def in_common(home: str) -> int:
            return paths.shared_start(home.split("/"), label_parts) if self.shares_root else 0

        @cache
        def splits(home: str) -> tuple[Split | None, Split | None]:
            """What the labels' folder and the images' folder say after they part ways."""
            own, theirs = ("/".join(p[in_common(home) :]) for p in (label_parts, home.split("/")))
            named = paths.split_of_folder(own), paths.split_of_folder(theirs)
            return paths.settled(named[0]), paths.settled(named[1])

        def is_titled(home: str) -> bool:
            return bool(home) and title.removeprefix("instances_") == paths.name_of(home)

        # KITTI's label_3/ goes with image_3/, and with no other camera's if that is there.
        camera = _camera(folder)
        has_own_camera = camera is not None and camera in self._cameras

        def is_possible(candidate: _Candidate) -> bool:
            if has_own_camera and _camera(candidate.home) not in (None, camera):
                return False
            # KITTI's testing/ has other frames under the same numbers as training/.
            own, theirs = splits(candidate.home)
            return candidate.is_placed or not (own and theirs) or theirs in (own, split)

        @cache
        def likeliest() -> list[str]:
            ranks = {
                home: (in_common(home), is_titled(home), paths.shared_end(parts, label_parts))
                for home, parts in self._photograph_folders.items()
            }
            top = max(ranks.values(), default=None)
            return [home for home, rank in ranks.items() if rank == top]

        every = (
            self._fits(name, stems, likeliest) or self._fits(unquote(name), stems, likeliest)
            for name in names
        )
        fits = [list(filter(is_possible, found)) for found in every]
        votes = Counter(candidate.home for found in fits for candidate in found)

        @cache
        def standing(home: str) -> _Standing:
            parts, (own, theirs) = home.split("/") if home else [], splits(home)
            ours = split or own
            return _Standing(
                near=in_common(home) if self.shares_root else len(label_parts),
                titled=is_titled(home),
                agreement=0 if not (ours and theirs) else 1 if ours == theirs else -1,
                mirrored=paths.shared_end(parts, label_parts),
                usual=-1
                if any(map(_RENDERINGS.fullmatch, parts[-2:]))
                else any(map(is_image_folder, parts)),
                votes=votes[home],
                shallowness=-len(parts),
            )

        def best(found: list[_Candidate]) -> list[_Candidate]:
            if len(found) < 2:
                return found
            top = max((c.fit, standing(c.home)) for c in found)
            tied = [c for c in found if (c.fit, standing(c.home)) == top]
            return [c for c in tied if not c.entry.is_alias] or tied

        chosen = _without_namesakes(list(map(best, fits)))
        if stems:
            # If most labels of this folder have their images nearby, a distant match is wrong.
            nears = Counter(standing(found[0].home).near for found in chosen if found)
            usual = max(nears, key=lambda near: (nears[near], near), default=0)
            chosen = [[c for c in found if standing(c.home).near >= usual] for found in chosen]

        def match_distance(candidate: _Candidate) -> int:
            (unmatched, exact), home = candidate.fit, standing(candidate.home)
            distance = max(len(label_parts) - home.near - 1, 0)
            return (unmatched < 0) + (not exact) + (home.agreement < 0) + distance

        return [Match([c.entry for c in f], match_distance(f[0]) if f else 0) for f in chosen]

    def _fits(self, name: str, stems: bool, likeliest: Callable[[], list[str]]) -> list[_Candidate]:
        """Each file of that base name."""
        parts = paths.foreign_parts(name)
        if not parts:
            return []
        base = paths.folded(parts[-1])
        is_image_name = paths.suffix_of(base) in IMAGE_SUFFIXES
        if stems:
            # Some tools name the labels of a.jpg a.jpg.xml.
            entries = self._by_stem.get(base) or (self._by_name.get(base) if is_image_name else [])
        else:
            entries = self._by_name.get(base) or ([] if is_image_name else self._by_stem.get(base))
        if entries and len(entries) > _MANY_NAMESAKES:
            # Every video has a frame 1: weighing them all for each would take quadratic time.
            homes = self._folders_named[paths.folded(parts[-2])] if parts[1:] else likeliest()
            entries = [e for home in homes for e in _directly_in(home, entries)] or entries
        found = []
        for entry in entries or ():
            *folders, file_name = entry.path.split("/")
            shared = paths.shared_end(parts[:-1], folders) if len(parts) > 1 else 0
            exact = paths.normal(file_name).startswith(parts[-1])
            home = "/".join(folders[: len(folders) - shared])
            is_mask = "/".join(folders) in self._mask_folders and base.endswith(".png")
            if shared or not is_mask:
                found.append(_Candidate(entry, home, (shared + 1 - len(parts), exact), shared > 0))
        return found

    @cached_property
    def sought(self) -> str:
        """Where images are looked for, for a message about one that is missing."""
        if not self.photographs:
            return "the source, which holds no images"
        folders = (paths.folder_of(entry.path) for entry in self.photographs)
        return f"{paths.describe_folders(folders)} (which has {self.photographs[0].path})"


def is_image_folder(name: str) -> bool:
    return _USUAL_HOMES.fullmatch(name) is not None


def _camera(folder: str) -> int | None:
    return int(match[1]) if (match := _CAMERA.fullmatch(paths.name_of(folder))) else None


def _directly_in(folder: str, entries: list[Entry]) -> list[Entry]:
    """`entries` are sorted by path, so those under one folder stand together."""
    # "0" is the character after "/".
    start, end = (bisect_left(entries, folder + c, key=attrgetter("path")) for c in "/0")
    under = entries[start:end] if folder else entries
    return [entry for entry in under if paths.folder_of(entry.path) == folder]


def _named_for_masks(folder: str) -> str:
    """The nearest folder, from this one up, that has such a name."""
    while folder and not _NOT_PHOTOGRAPHS.fullmatch(paths.name_of(folder)):
        folder = paths.folder_of(folder)
    return folder


def _without_namesakes(chosen: list[list[_Candidate]]) -> list[list[_Candidate]]:
    """A missing batch_1/a.jpg is not the batch_2/a.jpg that another name asks for."""
    taken = {c.entry.path for found in chosen for c in found if c.is_placed}
    if not taken:
        return chosen
    return [
        [c for c in found if c.is_placed or c.fit[0] == 0 or c.entry.path not in taken]
        for found in chosen
    ]


def splits_by_folder(matches: Sequence[Match]) -> list[Split | None] | None:
    """The splits of images that lie in train/ and val/ while their labels lie together."""
    folders = sorted(homes(matches))
    splits = dict(zip(folders, map(paths.settled, paths.splits_of_folders(folders)), strict=True))
    if None in splits.values() or len(set(splits.values())) < 2:
        return None
    return [splits[paths.folder_of(m.entries[0].path)] if m.entries else None for m in matches]


def image_ref(root: str, match: Match, width: int = 0, height: int = 0) -> ImageRef:
    entry = match.entries[0]
    facts = entry.path, width, height, entry.size, entry.stamp
    return ImageRef(root, *facts, match_distance=match.match_distance, checksum=entry.checksum)


def unmatched(
    where: Place, name: str, match: Match, sought: str, objects: int, hint: str | None = None
) -> Finding:
    if match.entries:
        message = f"{name} could be any of {list_briefly(entry.path for entry in match.entries)}"
        return codes.IMAGE_AMBIGUOUS.at(where, message, images=1, objects=objects)
    message = f"no image {name} in {sought}"
    return codes.IMAGE_MISSING.at(where, message, hint, images=1, objects=objects)


def homes(matches: Iterable[Match]) -> set[str]:
    return {paths.folder_of(entry.path) for match in matches for entry in match.entries}
