"""Telling masks from photographs by their paths, and finding each mask's photograph."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import ImageIndex, is_image_folder
from labelmill.formats.sources.listing import Listing, by_folder
from labelmill.formats.sources.matches import Match
from labelmill.formats.sources.matching import match_images
from labelmill.storage.folder import Entry

_WORDS = (
    r"masks?|labels?|annot(?:ation)?s?|annos?|anns?|gts?|ground[ _-]?truths?|segs?|segmaps?"
    r"|segmentations?|instances?|semantic|trimaps?|targets?"
)
# The word may stand alone, or as in PedMasks, train_masks and trainannot.
_FOLDER = re.compile(rf"(?:^|[^A-Za-z]|(?<=[a-z])(?=[A-Z])|train|val|test)(?i:{_WORDS})(?![a-z])")
_SUFFIX = re.compile(rf"[ _.-]({_WORDS}|l|lab)(?:[_-]\d{{1,3}})?$", re.I)
_PREFIX = re.compile(rf"^({_WORDS})(?=[ _.\d-])[ _.-]?", re.I)
_IMAGE_WORDS = ("image", "img", "sat", "rgb")


class MaskFile(NamedTuple):
    entry: Entry
    image: Match
    """Its entries are from `photographs_of`."""
    set: str
    """Masks of one set share a folder and a suffix, such as masks/*_mask."""
    is_layer: bool
    """Whether it lies in a folder that holds only the masks of its image."""


def mask_files(listing: Listing) -> Files:
    """The candidates whose folder or name says that they are masks."""
    images = _images(listing.entries)
    if not listing.images.shares_root:
        return _named_for_masks(images).among([listing.candidates]) or _images(listing.candidates)
    return _named_for_masks(images).among([listing.candidates])


def photographs_of(listing: Listing) -> ImageIndex:
    images = listing.images.photographs
    if listing.images.shares_root:
        images = images.without(_named_for_masks(_images(listing.entries)))
    return ImageIndex(Files.from_table(images.to_table()), listing.images.shares_root)


def pair_masks(masks: Files, index: ImageIndex) -> Iterator[MaskFile]:
    for folder, own in by_folder(masks).items():
        if image := _image_of_folder(folder, index):
            yield from (MaskFile(entry, image, f"{folder}/", True) for entry in own)
            continue
        stems = [paths.stem_of(path) for path in own.paths()]
        matches, left = [Match([])] * len(stems), list(range(len(stems)))
        for rename in _renamings():
            names = [rename(stems[n]) for n in left]
            found = match_images(index, names, folder, None, stems=True)
            for n, match in zip(left, found, strict=True):
                matches[n] = match
            left = [n for n in left if not matches[n].entries]
        for entry, stem, match in zip(own, stems, matches, strict=True):
            suffix = f"*_{word[1].lower()}" if (word := _SUFFIX.search(stem)) else ""
            yield MaskFile(entry, match, f"{folder or '.'}/{suffix}", False)


def title_of(mask: MaskFile) -> str:
    """The innermost folder's name and the suffix that mark it as a mask, in lower case."""
    names = [name for name in mask.set.split("/") if _FOLDER.search(name)]
    return " ".join(names[-2 if "*" in mask.set else -1 :]).lower()


def subfolder_of(mask: MaskFile) -> str:
    """The name of its folder within a folder of masks, such as cat in masks/cat/a.png."""
    name = paths.name_of(paths.folder_of(mask.entry.path))
    is_known = mask.is_layer or _FOLDER.search(name) or paths.split_named(name)
    return "" if is_known else name


def bare_stem(stem: str) -> str:
    """The stem without the word that marks a mask."""
    return _SUFFIX.sub("", stem) if _SUFFIX.search(stem) else _PREFIX.sub("", stem)


def _renamings() -> Iterator[Callable[[str], str]]:
    """The ways from a mask's stem to its photograph's: a_mask may belong to a, or to a_img."""

    def swap(word: str) -> Callable[[str], str]:
        def rename(stem: str) -> str:
            found = _SUFFIX.search(stem) or _PREFIX.search(stem)
            return stem[: found.start(1)] + word + stem[found.end(1) :] if found else stem

        return rename

    yield from (str, bare_stem, *map(swap, _IMAGE_WORDS))


def _image_of_folder(folder: str, index: ImageIndex) -> Match | None:
    """The photograph of masks/NAME/, or of NAME/masks/ if NAME/ holds no other."""
    *_, above, name = "", "", *folder.split("/")
    if not _FOLDER.search(name):
        if not index.by_stem.get(paths.folded(name)) or index.folders_ending([name]):
            return None
        return next(iter(match_images(index, [name], folder, None, stems=True)))
    home = paths.folder_of(folder)
    if not (above and (found := index.by_stem.get(paths.folded(above)))):
        return None
    # The photographs are sorted by path, so any other in that folder lies next to this one.
    for position in found:
        near = index.photographs[max(position - 1, 0) : position + 2]
        inside = list(near.where(lambda path: path.startswith(f"{home}/")))
        if inside == [index.photographs[position]]:
            return Match(inside)
    return None


def _images(files: Files) -> Files:
    return files.where(paths.is_image)


def _named_for_masks(images: Files) -> Files:
    if not images:
        return images
    # A folder that holds everything, such as Kvasir-SEG/, says nothing of single files.
    first, last = (images.path(n).split("/")[:-1] for n in (0, len(images) - 1))
    shared = paths.shared_start(first, last)

    @cache
    def holds_masks(folder: str) -> bool:
        """The innermost folder that is named for masks or for images decides."""
        for name in reversed(folder.split("/")[shared:]):
            if _FOLDER.search(name) or is_image_folder(name):
                return not is_image_folder(name)
        return False

    def has_mask_name(path: str) -> bool:
        stem = paths.stem_of(path)
        word = _SUFFIX.search(stem) or _PREFIX.search(stem)
        # Stereo pairs end in _l and _r, so a bare letter marks a mask only in a folder of masks.
        return word is not None and word[1].lower() != "l"

    in_folders = np.fromiter(map(holds_masks, map(paths.folder_of, images.paths())), bool)
    return images[in_folders] if 0 < in_folders.sum() < len(images) else images.where(has_mask_name)
