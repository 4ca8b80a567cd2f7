"""The files of one source, without those that labelmill wrote."""

from collections.abc import Callable, Iterable
from copy import copy
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
from msgspec import structs
from pyarrow import compute as pc

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.formats.sources.image_index import ImageIndex, is_image_folder
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.read_log import ReadLog
from labelmill.model.text import decode_text
from labelmill.storage.exports import MANIFEST, descriptions, owned_files, replaced_among
from labelmill.storage.folder import Contents, Entry, Folder, Gap
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.roots import ZIP_PREFIX, Storage, path_under
from labelmill.storage.tables import to_column
from labelmill.storage.versions import LATEST, version_number


class Listing:
    def __init__(
        self,
        source: Source,
        storage: Storage,
        log: ReadLog,
        needs_all: bool = True,
        hides_exports: bool = True,
        known: Callable[[str], Contents | None] = lambda root: None,
    ) -> None:
        """With `needs_all`, an unreadable folder or annotation file fails the run.

        `known` gives the contents of a root, if other workers have listed it.
        """
        self._needs_all, self._hides_exports = needs_all, hides_exports
        self.has_hidden_exports = False
        self._last_head = "", b""
        # Every unit carries the source, so the names of the match files are kept apart.
        self.source, self.matched = structs.replace(source, matched=()), source.matched
        self.folder = storage.root(source.root)
        self._storage, self._log, self._known = storage, log, known
        # `only` may be a file, which has nothing under it.
        named = None if source.images_under is None else self._list(source.root, source.only)
        self.entries = named or self._list(source.root)
        if source.root.startswith(ZIP_PREFIX):
            self.source = structs.replace(self.source, wrapper=_wrapper(self.entries))
        # What the readers have taken, from which `accounting` tells what was passed over.
        self.used: list[Files] = []
        self.refused: list[Files] = []
        self.opened: set[str] = set()
        self.named_images: list[Files] = []
        self.listed_folders: set[str] = set()

    @cached_property
    def images(self) -> ImageIndex:
        if (under := self.source.images_under) is not None:
            files = self._list(self.source.images_root, under)
            if fitting := files.where(lambda path: path.endswith(self.source.images_suffix)):
                files = Files.from_table(fitting.to_table())
            return ImageIndex(files, shares_root=False)
        shared = self.source.images_root == self.source.root
        return ImageIndex(self.entries if shared else self._list(self.source.images_root), shared)

    @cached_property
    def candidates(self) -> Files:
        """The files that annotations may be taken from."""
        if "*" in (only := self.source.only):
            return _under(self.entries, only) or self.entries.where(lambda p: fnmatchcase(p, only))
        return _under(self.entries, only)

    @cached_property
    def names_files(self) -> bool:
        """Whether the user chose single label files, and so said nothing of the other images."""
        return list(self.candidates[:2].paths()) == [self.source.only]

    def under(self, path: str) -> Files:
        """The candidates at this path. A last `*` stands for a folder's own files."""
        if paths.name_of(path) == "*":
            return self.candidates.where(lambda p: paths.folder_of(p) == paths.folder_of(path))
        return _under(self.candidates, path)

    def narrowed(self, candidates: Files) -> "Listing":
        """The same source, in which only these files may be taken for annotations."""
        narrowed = copy(self)
        narrowed.all_documents, narrowed.images = self.all_documents, self.images
        narrowed.candidates, narrowed.named_images, narrowed.listed_folders = candidates, [], set()
        narrowed.documents = self.documents.among([candidates])
        return narrowed

    @cached_property
    def all_documents(self) -> Files:
        """The documents before any narrowing."""
        return self.documents

    @cached_property
    def documents(self) -> Files:
        """The candidates that are not images, which in many sources are few."""
        return self.candidates[~self.candidates.are_images()]

    def named(self, path: str) -> list[Entry]:
        """The files, anywhere in the source, that have this path's last name."""
        name = paths.folded("".join(paths.foreign_parts(path)[-1:]))
        return [self.entries[position] for position in self._by_name.get(name)]

    @cached_property
    def _by_name(self) -> PathIndex:
        return PathIndex(self.entries, paths.folded_name)

    def concat(self, parts: Iterable[Files]) -> Files:
        return self.entries[np.concatenate([np.arange(0), *(part.rows for part in parts)])]

    def text(self, entry: Entry, limit: int) -> str:
        data = self.folder.read_entry(entry, limit)
        self.opened.add(entry.path)
        return decode_text(data, self.source.place(entry.path), self._log.findings)

    def with_suffix(self, suffix: str) -> dict[str, Files]:
        """The documents that have this suffix, by folder."""
        return by_folder(self.documents.where(lambda path: path[-len(suffix) :].lower() == suffix))

    def head(self, entry: Entry, size: int = 4096) -> bytes:
        """The first bytes. If they cannot be read, whoever reads the whole file says so."""
        # Each format's detector asks in turn, and in a store every read is a request.
        (path, known), size = self._last_head, min(size, entry.size)
        if path != entry.path or len(known) < size:
            try:
                known = self.folder.read(entry.path, 0, size)
            except (BadInputError, PermissionError, FileNotFoundError):
                return b""
            self._last_head = entry.path, known
        return known[:size]

    def _list(self, root: str, under: str = "") -> Files:
        folder = self._storage.root(root)
        found = (None if under else self._known(root)) or folder.tree(under)
        hidden = self._exported(folder, found)
        for gap in sorted(found.gaps):
            self._note_gap(gap)
        table = found.entries
        if hidden:
            table = table.filter(pc.invert(pc.is_in(table["path"], to_column(hidden))))
        return Files.from_table(table)

    def _exported(self, folder: Folder, found: Contents) -> set[str]:
        """The files of the exports in the folder, which must not be read as more data."""
        real_path, hidden = self._storage.real_path, set[str]()
        output = real_path(self.source.output) if self.source.output else None
        listed = found.entries["path"]
        for path in listed.filter(pc.ends_with(listed, MANIFEST)).to_pylist():
            home = paths.folder_of(path)
            inside = output and path_under(real_path(paths.join(folder.url, home)), output)
            is_output = inside == "" or bool(inside and version_number(inside))
            if paths.name_of(path) != MANIFEST:
                continue
            if not (is_output or (home and self._hides_exports)):
                hidden |= descriptions(folder, path)
                continue
            hidden |= (owned := owned_files(folder, home))
            if owned and not is_output:
                self.has_hidden_exports = True
                message = "its files are labelmill's own output"
                self._log.findings.append(
                    codes.EXPORT_NESTED.at(self.source.place(f"{home}/"), message)
                )
        if output:
            self._refuse_links_into(output, found.links)
        return hidden

    def _refuse_links_into(self, output: str, links: dict[str, str]) -> None:
        inside = {link: path for link, real in links.items() if (path := path_under(real, output))}
        # A version's own `latest` is a link too.
        inside = {link: path for link, path in inside.items() if paths.name_of(link) != LATEST}
        for link in replaced_among(inside, self._storage.folder(output)) if inside else ():
            raise UsageError(
                f"{self.source.place(link)} is a link into the export in {self.source.output}, "
                "which this run would replace; name another folder with -o"
            )

    def _note_gap(self, gap: Gap) -> None:
        where = self.source.place(gap.path.encode(errors="replace").decode())
        if gap.is_misnamed:
            self._log.findings.append(codes.FILE_SKIPPED.at(where, "its name is not UTF-8"))
            return
        name, suffix = paths.name_of(gap.path), paths.suffix_of(gap.path)
        message = "it is a link that leads nowhere" if gap.is_link else "permission denied"
        is_data = paths.split_named(name) or paths.is_label_folder(name) or is_image_folder(name)
        # An unreadable image is reported by its labels. A folder or a large annotation file may
        # hold any number of images, so its loss cannot be counted.
        is_unknown = suffix in ("json", "zip", "record", "tfrecord") or is_data or not gap.is_link
        if suffix == "xml" or (
            suffix == "txt" and paths.is_label_folder(paths.name_of(paths.folder_of(gap.path)))
        ):
            self._log.reject(codes.FILE_INVALID.at(where, message, images=1))
        elif is_unknown and suffix not in IMAGE_SUFFIXES and self._needs_all:
            self._log.findings.append(codes.SOURCE_INCOMPLETE.at(where, message))
        else:
            kind = codes.LINK_BROKEN if gap.is_link else codes.FILE_SKIPPED
            self._log.findings.append(kind.at(where, message))


def _under(files: Files, place: str) -> Files:
    return files.where(lambda path: f"{path}/".startswith(f"{place}/")) if place else files


def by_folder(files: Files) -> dict[str, Files]:
    return {folder: files[own] for folder, own in files.positions_by(paths.folder_of).items()}


def _wrapper(entries: Files) -> str:
    if not entries:
        return ""
    first, last = (entry.path.split("/")[:-1] for entry in (entries[0], entries[-1]))
    wrapper = ""
    for name in first[: paths.shared_start(first, last)]:
        if paths.split_named(name):
            break
        wrapper += f"{name}/"
    return wrapper
