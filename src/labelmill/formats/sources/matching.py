"""Which file an annotation means.

A name is only ever compared with the listing of the image root, so no annotation can lead
outside it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import unquote

from msgspec import Struct

from labelmill.formats.sources import paths
from labelmill.formats.sources.image_index import (
    ImageIndex,
    camera_of,
    is_image_folder,
    is_rendering_folder,
)
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import ImageRef, Place, Split
from labelmill.model.text import list_briefly
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import HashSet
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.spill import SpillList

_MANY_NAMESAKES = 8


class Match(Struct, array_like=True, gc=False):
    """The files that fit a name best: one if all is well."""

    entries: list[Entry]
    match_distance: int = 0


class _Candidate(Struct, array_like=True, gc=False):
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


def match_images(
    index: ImageIndex,
    names: Iterable[str],
    folder: str,
    split: Split | None,
    *,
    stems: bool = False,
    title: str = "",
) -> Sequence[Match]:
    """Find the images named by the annotations of one folder or file.

    The longest matching path wins, then the folder nearest to the annotations, of their
    subset or split, and holding most of their images. `title` is the annotation file's stem,
    which names the subset in instances_night.json.
    """
    search = _Search(index, folder, split, stems, title.removeprefix("instances_"))
    chosen = SpillList[list[_Candidate]](list[_Candidate], map(search.candidates, names))
    if search.has_rivals:
        chosen = SpillList(list[_Candidate], map(search.best, chosen))
    kept: Iterable[list[_Candidate]] = chosen
    if search.has_placed:
        kept = chosen = SpillList(list[_Candidate], _without_namesakes(chosen))
    if stems and len(search.votes) > 1:
        # If most labels of this folder have their images nearby, a distant match is wrong.
        nears = Counter(search.standing(found[0].home).near for found in chosen if found)
        usual = max(nears, key=lambda near: (nears[near], near), default=0)
        kept = ([c for c in found if search.standing(c.home).near >= usual] for found in chosen)
    matches = (Match([c.entry for c in f], search.distance(f[0]) if f else 0) for f in kept)
    return SpillList(Match, matches)


class _Search:
    """For the annotations in one folder. All their candidates come before any standing."""

    def __init__(
        self, index: ImageIndex, folder: str, split: Split | None, stems: bool, title: str
    ) -> None:
        self._index, self._split, self._stems, self._title = index, split, stems, title
        self._parts = folder.split("/") if folder else []
        # KITTI's label_3/ goes with image_3/, and with no other camera's if that is there.
        camera = camera_of(folder)
        self._camera = camera if camera is not None and camera in index.cameras else None
        self._splits: dict[str, tuple[Split | None, Split | None]] = {}
        self._standings: dict[str, _Standing] = {}
        self.votes, self.has_rivals, self.has_placed = Counter[str](), False, False

    def candidates(self, name: str) -> list[_Candidate]:
        found = list(filter(self._is_possible, self._fits(name) or self._fits(unquote(name))))
        for candidate in found:
            self.votes[candidate.home] += 1
            self.has_placed |= candidate.is_placed
        self.has_rivals |= len(found) > 1
        return found

    def best(self, found: list[_Candidate]) -> list[_Candidate]:
        if len(found) < 2:
            return found
        top = max((c.fit, self.standing(c.home)) for c in found)
        tied = [c for c in found if (c.fit, self.standing(c.home)) == top]
        return [c for c in tied if not c.entry.is_alias] or tied

    def distance(self, candidate: _Candidate) -> int:
        (unmatched, exact), home = candidate.fit, self.standing(candidate.home)
        distance = max(len(self._parts) - home.near - 1, 0)
        return (unmatched < 0) + (not exact) + (home.agreement < 0) + distance

    def standing(self, home: str) -> _Standing:
        if home not in self._standings:
            parts, (own, theirs) = home.split("/") if home else [], self._splits_told(home)
            ours, is_rendering = self._split or own, any(map(is_rendering_folder, parts[-2:]))
            self._standings[home] = _Standing(
                near=self._in_common(home) if self._index.shares_root else len(self._parts),
                titled=self._is_titled(home),
                agreement=0 if not (ours and theirs) else 1 if ours == theirs else -1,
                mirrored=paths.shared_end(parts, self._parts),
                usual=-1 if is_rendering else any(map(is_image_folder, parts)),
                votes=self.votes[home],
                shallowness=-len(parts),
            )
        return self._standings[home]

    def _in_common(self, home: str) -> int:
        return paths.shared_start(home.split("/"), self._parts) if self._index.shares_root else 0

    def _is_titled(self, home: str) -> bool:
        return bool(home) and self._title == paths.name_of(home)

    def _splits_told(self, home: str) -> tuple[Split | None, Split | None]:
        """What the labels' folder and the images' folder say after they part ways."""
        if home not in self._splits:
            rests = (parts[self._in_common(home) :] for parts in (self._parts, home.split("/")))
            own, theirs = (paths.split_of_folder("/".join(rest)) for rest in rests)
            self._splits[home] = paths.settled(own), paths.settled(theirs)
        return self._splits[home]

    def _is_possible(self, candidate: _Candidate) -> bool:
        if self._camera is not None and camera_of(candidate.home) not in (None, self._camera):
            return False
        # KITTI's testing/ has other frames under the same numbers as training/.
        own, theirs = self._splits_told(candidate.home)
        return candidate.is_placed or not (own and theirs) or theirs in (own, self._split)

    @cached_property
    def _likeliest(self) -> list[str]:
        """The nearest folders, of those the titled ones, and of those the best mirrored."""
        index, parts = self._index, self._parts
        depths = range(len(parts) if index.shares_root else 0, -1, -1)
        depth = next((n for n in depths if index.folders_starting(parts[:n])), 0)
        near = index.folders_starting(parts[:depth])
        endings = [[self._title], *(parts[n:] for n in range(len(parts)))]
        for ending in endings if len(near) > _MANY_NAMESAKES else ():
            fitting = [h for h in index.folders_ending(ending) if self._in_common(h) == depth]
            if fitting and (ending is not endings[0] or any(map(self._is_titled, fitting))):
                near = fitting
                break
        ranks = {h: (self._is_titled(h), paths.shared_end(h.split("/"), parts)) for h in near}
        top = max(ranks.values(), default=None)
        return [home for home, rank in ranks.items() if rank == top]

    def _homes_for(self, named_folders: list[str]) -> Iterator[list[str]]:
        """The folders to try first. Every video may also have its own images/."""
        if not named_folders:
            yield self._likeliest
        elif len(homes := self._index.folders_ending(named_folders[-1:])) <= _MANY_NAMESAKES:
            yield homes
        else:
            for start in range(len(named_folders)):
                yield self._index.folders_ending(named_folders[start:])

    def _fits(self, name: str) -> list[_Candidate]:
        """Each file of that base name."""
        *named_folders, own = paths.foreign_parts(name) or [""]
        base, index = paths.folded(own), self._index
        is_image_name = paths.suffix_of(base) in IMAGE_SUFFIXES
        if self._stems:
            # Some tools name the labels of a.jpg a.jpg.xml.
            entries = index.by_stem.get(base) or (index.by_name.get(base) if is_image_name else [])
        else:
            entries = index.by_name.get(base) or ([] if is_image_name else index.by_stem.get(base))
        if len(entries) > _MANY_NAMESAKES:
            # Every video has a frame 1: weighing them all for each would take quadratic time.
            tried = (_directly_in(homes, entries) for homes in self._homes_for(named_folders))
            entries = next(filter(None, tried), entries)
        found = []
        for entry in entries:
            home, _, file_name = entry.path.rpartition("/")
            is_mask, shared = index.holds_masks(home) and base.endswith(".png"), 0
            if named_folders and home:
                shared = paths.shared_end(named_folders, folders := home.split("/"))
                home = "/".join(folders[: len(folders) - shared])
            if shared or not is_mask:
                fit = shared - len(named_folders), paths.normal(file_name).startswith(own)
                found.append(_Candidate(entry, home, fit, shared > 0))
        return found


def _directly_in(folders: list[str], entries: Sequence[Entry]) -> list[Entry]:
    """`entries` are sorted by path, so those under one folder stand together."""
    if len(folders) > len(entries) or "" in folders:
        wanted = set(folders)
        return [entry for entry in entries if paths.folder_of(entry.path) in wanted]
    found = []
    for folder in folders:
        position = bisect_left(entries, f"{folder}/", key=attrgetter("path"))
        while position < len(entries) and (entry := entries[position]).path.startswith(
            f"{folder}/"
        ):
            found += [entry] * (paths.folder_of(entry.path) == folder)
            position += 1
    return found


def _without_namesakes(chosen: Sequence[list[_Candidate]]) -> Iterator[list[_Candidate]]:
    """A missing batch_1/a.jpg is not the batch_2/a.jpg that another name asks for."""
    taken = HashSet(c.entry.path for found in chosen for c in found if c.is_placed)
    for found in chosen:
        yield [c for c in found if c.is_placed or c.fit[0] == 0 or c.entry.path not in taken]


def splits_by_folder(matches: Sequence[Match], folders: set[str]) -> list[Split | None] | None:
    """The splits of images that lie in train/ and val/ while their labels lie together.

    `folders` are their `homes`.
    """
    named = paths.splits_of_folders(ordered := sorted(folders))
    splits = dict(zip(ordered, map(paths.settled, named), strict=True))
    if None in splits.values() or len(set(splits.values())) < 2:
        return None
    return [splits[paths.folder_of(m.entries[0].path)] if m.entries else None for m in matches]


def image_ref(root: str, match: Match, width: int = 0, height: int = 0) -> ImageRef:
    entry = match.entries[0]
    return ImageRef(
        root,
        entry.path,
        width,
        height,
        entry.size,
        entry.stamp,
        match_distance=match.match_distance,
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


def homes(matches: Iterable[Match]) -> set[str]:
    return {paths.folder_of(entry.path) for match in matches for entry in match.entries}
