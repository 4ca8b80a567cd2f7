"""A source as the user has it: a folder, a file or a zip."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import ImageRef, Object, Place, Sample, Split
from labelmill.sources import paths
from labelmill.sources.image_index import ImageIndex
from labelmill.storage.folder import Entry
from labelmill.storage.roots import ZIP_PREFIX, Storage, absolute, split_url, without_credentials
from labelmill.storage.versions import current_export


class Source(Struct, frozen=True):
    name: str
    root: str
    images_root: str
    only: str = ""
    """The file or folder under the root that the annotations are taken from."""
    prefix: str = ""
    """Tells this source from the others in messages."""
    split: Split | None = None
    """What its own name says, as when train/ and valid/ are given side by side."""
    skip: tuple[str, ...] = ()
    """Folders that are no part of it, such as the output."""
    wrapper: str = ""
    """The folder that a zip puts everything in. Keys leave it out."""
    images_under: str | None = None
    """Set when the user has named both folders, so that nothing else need be listed."""
    images_suffix: str = ""
    """If any image ends in this, the others are passed over."""
    format: str | None = None
    """Its own, where that is known; else --from decides."""

    def place(self, path: str, entry: str = "") -> Place:
        return Place(self.prefix + path, entry)

    def sample(
        self,
        image: ImageRef,
        objects: Iterable[Object],
        split: Split | None,
        at: Place,
        **more: Any,
    ) -> Sample:
        more |= {"source": self.name, "origin": str(at), "place": at}
        return Sample(self.key(image.path), image, tuple(objects), split, **more)

    def key(self, image_path: str) -> str:
        return paths.normal(image_path.removeprefix(self.wrapper))


def locate_sources(
    locations: Sequence[str], images: str | None, storage: Storage, skip: Sequence[str] = ()
) -> list[Source]:
    if not locations:
        raise UsageError("no source is given; name a folder, file or zip")
    images_root = _images_root(absolute(images), storage) if images else None
    urls = list(dict.fromkeys(current_export(absolute(url), storage) for url in locations))
    sources = [_locate(url, images_root, storage, tuple(skip)) for url in urls]
    if len(sources) == 1:
        return sources
    uses = Counter(source.name for source in sources)
    named: dict[str, Source] = {}
    for number, (url, source) in enumerate(zip(urls, sources, strict=True), 1):
        name = source.name
        if uses[name] > 1:
            name = f"{paths.name_of(split_url(url)[0])}-{name}"
        if name in named:
            name = f"{name}-{number}"
        own = paths.split_named(paths.name_of(source.root).removesuffix(".zip"))
        split = paths.settled(own)
        named[name] = structs.replace(source, name=name, prefix=f"{name}: ", split=split)
    return list(named.values())


def _locate(url: str, images_root: str | None, storage: Storage, skip: tuple[str, ...]) -> Source:
    kind = storage.kind(url)
    if kind is None:
        raise UsageError(f"{without_credentials(url)} does not exist; check the source's path")
    name = split_url(url)[1]
    root, only = url, ""
    if kind == "file" and paths.suffix_of(name) == "zip":
        root = ZIP_PREFIX + url
    else:
        root = _above_labels(split_url(url)[0] if kind == "file" else url)
        only = url.replace(os.sep, "/")[len(root) :].lstrip("/")
    return Source(name, root, images_root or root, only, skip=skip)


def _above_labels(folder: str) -> str:
    """The images of annotations/, annotations/xmls/ or labels/train/ lie beside it, not in it."""
    root = folder
    for depth in range(2):
        folder, name = split_url(folder)
        if folder.endswith(":/"):
            break
        if paths.is_label_folder(name):
            root = folder
        elif depth or not paths.split_named(name):
            break
    return root


def _images_root(url: str, storage: Storage) -> str:
    kind = storage.kind(url)
    if kind == "file" and paths.suffix_of(url) == "zip":
        return ZIP_PREFIX + url
    if kind != "folder":
        raise UsageError(f"--images: {without_credentials(url)} is not a folder or zip")
    return url


class Listing:
    """The files of one source."""

    def __init__(self, source: Source, storage: Storage, log: ReadLog) -> None:
        self.source = source
        self.folder = storage.root(source.root)
        self._storage, self._log = storage, log
        # `only` may be a file, which has nothing under it.
        named = [] if source.images_under is None else self._list(source.root, source.only)
        self.entries = named or self._list(source.root)
        if source.root.startswith(ZIP_PREFIX):
            self.source = structs.replace(source, wrapper=_wrapper(self.entries))

    @cached_property
    def images(self) -> ImageIndex:
        if (under := self.source.images_under) is not None:
            entries = self._list(self.source.images_root, under)
            fitting = [entry for entry in entries if entry.path.endswith(self.source.images_suffix)]
            return ImageIndex(fitting or entries, shares_root=False)
        shared = self.source.images_root == self.source.root
        return ImageIndex(self.entries if shared else self._list(self.source.images_root), shared)

    @cached_property
    def candidates(self) -> list[Entry]:
        """The files that annotations may be taken from."""
        only = self.source.only
        if not only:
            return self.entries
        return [e for e in self.entries if e.path == only or e.path.startswith(f"{only}/")]

    def with_suffix(self, suffix: str) -> dict[str, list[Entry]]:
        """Candidates by folder."""
        folders: dict[str, list[Entry]] = {}
        for entry in self.candidates:
            if entry.path[-len(suffix) :].lower() == suffix:
                folders.setdefault(paths.folder_of(entry.path), []).append(entry)
        return folders

    def head(self, entry: Entry, size: int = 4096) -> bytes:
        """The first bytes. If they cannot be read, whoever reads the whole file says so."""
        try:
            return self.folder.read(entry.path, 0, min(size, entry.size))
        except (BadInputError, PermissionError, FileNotFoundError):
            return b""

    def _list(self, root: str, under: str = "") -> list[Entry]:
        inside = root.rstrip("/") + "/"
        within = (url for url in self.source.skip if url.startswith(inside))
        skipped = tuple(url[len(inside) :] + "/" for url in within)
        entries = []
        for entry in self._storage.root(root).files(under):
            if entry.path.startswith(skipped):
                continue
            shown = entry.path.encode(errors="replace").decode()
            if shown == entry.path:
                entries.append(entry)
            else:
                where = self.source.place(shown)
                self._log.findings.append(codes.FILE_SKIPPED.at(where, "its name is not UTF-8"))
        return entries


def _wrapper(entries: list[Entry]) -> str:
    if not entries:
        return ""
    first, last = (entry.path.split("/")[:-1] for entry in (entries[0], entries[-1]))
    wrapper = ""
    for name in first[: paths.shared_start(first, last)]:
        if paths.split_named(name):
            break
        wrapper += f"{name}/"
    return wrapper
