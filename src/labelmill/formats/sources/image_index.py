"""The images of a source, by name, by stem and by folder."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import Flags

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
_LABEL_SUFFIXES = frozenset(("xml", "txt", "json"))
_FoldersByPart = dict[tuple[str, ...], list[str]]
# The key is the name of its scratch file, which comes from the content.
_last_loaded: dict[str, "ImageIndex"] = {}


class ImageIndex:
    def __init__(self, files: Files, shares_root: bool) -> None:
        """`files` is a whole table. `shares_root` says that the annotations lie in it too."""
        self.files, self.shares_root = files, shares_root

    def stored(self, scratch: Scratch, whole: bool = False) -> str:
        """Store its photographs, or all its files, for a worker's `stored_index`."""
        files = self.files if whole else self.photographs
        return scratch.put((self.shares_root, scratch.put_table(files.to_table())))

    @cached_property
    def photographs(self) -> Files:
        images, (_, masks) = self.files[self._is_image], self._folders
        return images.where(lambda path: paths.folder_of(path) not in masks) if masks else images

    @cached_property
    def _folders(self) -> tuple[dict[str, list[str]], set[str]]:
        """The folders of photographs, each with the names in its path, and the folders of masks."""
        others, homes = self.files[~self._is_image], self.files[self._is_image].folders()
        labels = others.where(lambda path: paths.suffix_of(path) in _LABEL_SUFFIXES)
        named = {f: top for f in (*homes, *others.folders()) if (top := _named_for_masks(f))}
        # A set about face masks has a mask/ too, but with label files somewhere in it.
        labelled = set(map(named.get, labels.folders()))
        hidden = {folder for folder, top in named.items() if top not in labelled}
        return {folder: folder.split("/") for folder in homes if folder not in hidden}, hidden

    @cached_property
    def _is_image(self) -> Flags:
        return self.files.are_images()

    def holds_masks(self, folder: str) -> bool:
        return folder in self._folders[1]

    @cached_property
    def by_name(self) -> PathIndex:
        return PathIndex(self.files, paths.folded_name)

    @cached_property
    def by_stem(self) -> PathIndex:
        return PathIndex(self.photographs, paths.folded_stem)

    @cached_property
    def cameras(self) -> set[int | None]:
        return set(map(camera_of, self._folders[0]))

    def folders_starting(self, parts: Sequence[str]) -> list[str]:
        """The folders of photographs whose paths start with these names."""
        return self._by_part[0].get(tuple(parts), [])

    def folders_ending(self, parts: Sequence[str]) -> list[str]:
        """The folders of photographs whose paths end with these names, in any letter case."""
        return self._by_part[1].get(tuple(map(paths.folded, parts)), [])

    @cached_property
    def _by_part(self) -> tuple[_FoldersByPart, _FoldersByPart]:
        starts: _FoldersByPart = defaultdict(list)
        ends: _FoldersByPart = defaultdict(list)
        for folder, parts in self._folders[0].items():
            folded = tuple(map(paths.folded, parts))
            for depth in range(len(parts) + 1):
                starts[tuple(parts[:depth])].append(folder)
                ends[folded[depth:]].append(folder)
        return starts, ends

    @cached_property
    def sought(self) -> str:
        """Where images are looked for, for a message about one that is missing."""
        if not self.photographs:
            return "the source, which holds no images"
        return f"{self.described_folders} (which has {self.photographs[0].path})"

    @property
    def described_folders(self) -> str:
        return paths.describe_folders(self._folders[0])


def stored_index(scratch: Scratch, name: str) -> ImageIndex:
    """A worker keeps the last one. To load it for each unit would take quadratic time."""
    if (index := _last_loaded.get(name)) is None:
        _last_loaded.clear()
        shares_root, table = scratch.get(name, tuple[bool, str])
        files = Files.from_table(scratch.get_table(table))
        index = _last_loaded[name] = ImageIndex(files, shares_root)
    return index


def is_rendering_folder(name: str) -> bool:
    return _RENDERINGS.fullmatch(name) is not None


def is_image_folder(name: str) -> bool:
    return _USUAL_HOMES.fullmatch(name) is not None


def camera_of(folder: str) -> int | None:
    return int(match[1]) if (match := _CAMERA.fullmatch(paths.name_of(folder))) else None


def _named_for_masks(folder: str) -> str:
    """The nearest folder, from this one up, that is named for masks."""
    while folder and not _NOT_PHOTOGRAPHS.fullmatch(paths.name_of(folder)):
        folder = paths.folder_of(folder)
    return folder
