"""Finding the image file that an annotation names.

A name is only ever compared with the listing of the image root, so no annotation can lead
outside it.
"""

import re
import sys
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import compress, takewhile
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import (
    ImageIndex,
    camera_of,
    is_image_folder,
    is_rendering_folder,
)
from labelmill.formats.sources.matches import Match, Matches
from labelmill.model.schema import Split
from labelmill.storage.tables import first_positions, in_blocks

_MANY_NAMESAKES = 8
_NAMES_AT_ONCE = 10_000
# Such a name needs no trimming, unquoting or normalising.
_PLAIN_NAME = re.compile(r"[\w.()-][\w.() -]*(?<! )", re.A)


class _Candidate(NamedTuple):
    """A file whose base name is the one in an annotation."""

    row: int
    home: str
    """The folder that the name starts from."""
    missing_folders: int
    """How many of the name's folders the file's path lacks."""
    is_exact: bool
    """Whether the letter case agrees."""
    is_placed: bool
    """Whether the name gives the file's folder too."""


_CANDIDATE_COLUMNS = np.dtype(list(zip(_Candidate._fields, "qOi??", strict=True)))


class _FolderRank(NamedTuple):
    """How likely a folder is to hold the images of some annotations. Earlier fields weigh more."""

    common_depth: int
    is_named_after_file: bool
    split_agreement: int
    common_suffix: int
    usual_name: int
    votes: int
    shallowness: int


def match_image(
    index: ImageIndex, name: str, folder: str, split: Split | None, *, stems: bool = False
) -> Match:
    """Find one image, by the rules of `match_images`."""
    search = _Search(index, folder, split, stems, title="")
    found = search.candidates(name)
    best = list(compress(found, search.are_best(found)))
    distance = (
        search.distance(best[0].home, best[0].missing_folders, best[0].is_exact) if best else 0
    )
    return Match([index.files[candidate.row] for candidate in best], distance)


def match_images(
    index: ImageIndex,
    names: Iterable[str],
    folder: str,
    split: Split | None,
    *,
    stems: bool = False,
    title: str = "",
) -> Matches:
    """Find the images named by the annotations of one folder or file.

    The longest matching path wins, then the folder nearest to the annotations, of their
    subset or split, and holding most of their images. `title` is the annotation file's stem,
    which names the subset in instances_night.json.
    """
    search = _Search(index, folder, split, stems, title.removeprefix("instances_"))
    blocks = map(search.all_candidates, in_blocks(names, _NAMES_AT_ONCE))
    found = np.concatenate([np.empty(0, _CANDIDATE_COLUMNS), *blocks])
    counts = np.asarray(search.counts)
    positions, ends = np.arange(len(counts)).repeat(counts), counts.cumsum()
    is_kept = np.ones(len(found), bool)
    for position in (counts > 1).nonzero()[0]:
        rivals = slice(ends[position] - counts[position], ends[position])
        is_kept[rivals] = search.are_best(list(map(_Candidate._make, found[rivals].tolist())))
    if (is_loose := ~found["is_placed"] & (found["missing_folders"] > 0)).any():
        # A missing batch_1/a.jpg is not the batch_2/a.jpg that another name asks for.
        is_kept &= ~(is_loose & np.isin(found["row"], found["row"][is_kept & found["is_placed"]]))
    if stems and len(search.votes) > 1 and len(counts) > 1:
        # If most labels of this folder have their images nearby, a distant match is wrong.
        depths = np.fromiter((search.rank(home).common_depth for home in found["home"]), int)
        firsts = np.unique(positions[is_kept], return_index=True)[1]
        labels = np.bincount(depths[is_kept][firsts], minlength=1)
        is_kept &= depths >= np.flatnonzero(labels == labels.max())[-1]
    facts = found["home"], found["missing_folders"].tolist(), found["is_exact"].tolist()
    distances = np.fromiter(map(cache(search.distance), *facts), np.int64)
    return Matches(len(counts), positions, index.files[found["row"]], distances).keep(is_kept)


class _Search:
    """A search for one folder's annotations. Collect all candidates before ranking any folder."""

    def __init__(
        self, index: ImageIndex, folder: str, split: Split | None, stems: bool, title: str
    ) -> None:
        self._index, self._split, self._stems, self._title = index, split, stems, title
        self._parts = folder.split("/") if folder else []
        # KITTI's label_3/ goes with image_3/, and with no other camera's if that is there.
        camera = camera_of(folder)
        self._camera = camera if camera is not None and camera in index.cameras else None
        self._splits: dict[str, tuple[Split | None, Split | None]] = {}
        self._ranks: dict[str, _FolderRank] = {}
        # The number of candidates in each folder, and of each name.
        self.votes, self.counts = Counter[str](), array("q")

    def candidates(self, name: str) -> list[_Candidate]:
        found = list(filter(self._is_possible, self._fits(name) or self._fits(unquote(name))))
        for candidate in found:
            self.votes[candidate.home] += 1
        self.counts.append(len(found))
        return found

    def all_candidates(self, names: list[str]) -> np.ndarray:
        """Give the `candidates` of the names, as columns.

        If one file alone has a name, the folders of the two decide how well it fits. So that is
        worked out once for each pair of folders, and the other names take it over.
        """
        index = self._index
        files = index.photographs if self._stems else index.files
        parts = [name.rpartition("/") for name in names]
        keys = [own.lower() if _PLAIN_NAME.fullmatch(own) else "" for _, _, own in parts]
        positions = (index.by_stem if self._stems else index.by_name).sole_positions(keys)
        sole = iter(files[positions[positions >= 0]].paths())
        worked_out, fits = list[_Candidate](), dict[tuple[str, str, bool], int]()
        picks, takers, counts = list[int](), list[int](), self.counts
        for n, position in enumerate(positions.tolist()):
            folder, _, own = parts[n]
            home, _, file_name = (next(sole) if position >= 0 else "").rpartition("/")
            pair = folder, home, keys[n].endswith(".png")
            is_plain = position >= 0 and file_name.isascii() and file_name.startswith(own)
            if is_plain and pair in fits:
                picks.append(fits[pair])
                takers.append(position)
                counts.append(1)
            elif found := self.candidates(names[n]):
                fits |= {pair: len(worked_out)} if is_plain else {}
                picks += range(len(worked_out), len(worked_out) + len(found))
                worked_out += found
        columns = np.array(worked_out, _CANDIDATE_COLUMNS)[picks]
        is_taken_over = first_positions(np.array(picks, int)) < np.arange(len(picks))
        columns["row"][is_taken_over] = files.rows[takers]
        self.votes.update(columns["home"][is_taken_over].tolist())
        return columns

    def are_best(self, found: list[_Candidate]) -> list[bool]:
        scores = [(-c.missing_folders, c.is_exact, self.rank(c.home)) for c in found]
        top = max(scores, default=None)
        tied = [score == top for score in scores]
        if sum(tied) < 2:
            return tied
        pairs = zip(tied, found, strict=True)
        direct = [is_tied and not self._index.files[c.row].is_alias for is_tied, c in pairs]
        return direct if any(direct) else tied

    def distance(self, home: str, missing_folders: int, is_exact: bool) -> int:
        rank = self.rank(home)
        steps = max(len(self._parts) - rank.common_depth - 1, 0)
        return steps + bool(missing_folders) + (not is_exact) + (rank.split_agreement < 0)

    def rank(self, home: str) -> _FolderRank:
        if home not in self._ranks:
            parts, (own, theirs) = home.split("/") if home else [], self._named_splits(home)
            ours, is_rendering = self._split or own, any(map(is_rendering_folder, parts[-2:]))
            self._ranks[home] = _FolderRank(
                common_depth=self._common_depth(home)
                if self._index.shares_root
                else len(self._parts),
                is_named_after_file=self._is_named_after_file(home),
                split_agreement=0 if not (ours and theirs) else 1 if ours == theirs else -1,
                common_suffix=paths.shared_end(parts, self._parts),
                usual_name=-1 if is_rendering else any(map(is_image_folder, parts)),
                votes=self.votes[home],
                shallowness=-len(parts),
            )
        return self._ranks[home]

    def _common_depth(self, home: str) -> int:
        return paths.shared_start(home.split("/"), self._parts) if self._index.shares_root else 0

    def _is_named_after_file(self, home: str) -> bool:
        return bool(home) and self._title == paths.name_of(home)

    def _named_splits(self, home: str) -> tuple[Split | None, Split | None]:
        """The splits that the labels' and the images' paths name below their common parent."""
        if home not in self._splits:
            rests = (parts[self._common_depth(home) :] for parts in (self._parts, home.split("/")))
            own, theirs = (paths.split_of_folder("/".join(rest)) for rest in rests)
            self._splits[home] = paths.settled(own), paths.settled(theirs)
        return self._splits[home]

    def _is_possible(self, candidate: _Candidate) -> bool:
        if self._camera is not None and camera_of(candidate.home) not in (None, self._camera):
            return False
        # KITTI's testing/ has other frames under the same numbers as training/.
        own, theirs = self._named_splits(candidate.home)
        return candidate.is_placed or not (own and theirs) or theirs in (own, self._split)

    @cached_property
    def _likeliest(self) -> list[str]:
        """The nearest folders. Prefer one named after the file, then the longest common suffix."""
        index, parts = self._index, self._parts
        depths = range(len(parts) if index.shares_root else 0, -1, -1)
        depth = next((n for n in depths if index.folders_starting(parts[:n])), 0)
        near = index.folders_starting(parts[:depth])
        endings = [[self._title], *(parts[n:] for n in range(len(parts)))]
        for ending in endings if len(near) > _MANY_NAMESAKES else ():
            fitting = [h for h in index.folders_ending(ending) if self._common_depth(h) == depth]
            if fitting and (
                ending is not endings[0] or any(map(self._is_named_after_file, fitting))
            ):
                near = fitting
                break
        ranks = {
            h: (self._is_named_after_file(h), paths.shared_end(h.split("/"), parts)) for h in near
        }
        top = max(ranks.values(), default=None)
        return [home for home, rank in ranks.items() if rank == top]

    def _homes_for(self, named_folders: list[str]) -> Iterator[list[str]]:
        """Yield the folders to try for a name, likeliest first. Each video may have an images/."""
        if not named_folders:
            yield self._likeliest
        elif len(homes := self._index.folders_ending(named_folders[-1:])) <= _MANY_NAMESAKES:
            yield homes
        else:
            for start in range(len(named_folders)):
                yield self._index.folders_ending(named_folders[start:])

    def _fits(self, name: str) -> list[_Candidate]:
        """Find the files that have the name's base name."""
        *named_folders, own = paths.foreign_parts(name) or [""]
        base, index = paths.folded(own), self._index
        by_stem = self._stems
        positions = (index.by_stem if by_stem else index.by_name).get(base)
        # Some tools name the labels of a.jpg a.jpg.xml, and some leave an image's suffix out.
        if not positions and paths.is_image(base) == by_stem:
            by_stem = not by_stem
            positions = (index.by_stem if by_stem else index.by_name).get(base)
        files = index.photographs if by_stem else index.files
        if len(positions) > _MANY_NAMESAKES:
            # Every video has a frame 1: weighing them all for each would take quadratic time.
            tried = (_directly_in(h, files, positions) for h in self._homes_for(named_folders))
            positions = next(filter(None, tried), positions)
        found = []
        for position in positions:
            home, _, file_name = files.path(position).rpartition("/")
            is_mask, shared = base.endswith(".png") and index.holds_masks(home), 0
            if named_folders and home:
                shared = paths.shared_end(named_folders, folders := home.split("/"))
                home = "/".join(folders[: len(folders) - shared])
            if shared or not is_mask:
                row, missing = files.rows.item(position), len(named_folders) - shared
                is_exact = paths.normal(file_name).startswith(own)
                found.append(_Candidate(row, sys.intern(home), missing, is_exact, shared > 0))
        return found


def _under(folder: str, files: Files, positions: Sequence[int]) -> Iterator[int]:
    """The files are sorted by path, so those under one folder stand together."""
    start = bisect_left(positions, f"{folder}/", key=files.path)
    return takewhile(lambda n: files.path(n).startswith(f"{folder}/"), positions[start:])


def _directly_in(folders: list[str], files: Files, positions: Sequence[int]) -> list[int]:
    if len(folders) <= len(positions) and "" not in folders:
        positions = sorted({n for folder in folders for n in _under(folder, files, positions)})
    wanted = set(folders)
    return [n for n in positions if paths.folder_of(files.path(n)) in wanted]
