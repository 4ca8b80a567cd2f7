"""The files of one source, without those that labelmill wrote."""

from functools import cached_property

from msgspec import structs

from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.read_log import ReadLog
from labelmill.model.text import decode_text
from labelmill.sources import paths
from labelmill.sources.image_index import ImageIndex, is_image_folder
from labelmill.sources.source import Source
from labelmill.storage.exports import MANIFEST, owned_files, replaced_among
from labelmill.storage.folder import Contents, Entry, Folder, Gap
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.roots import ZIP_PREFIX, Storage, path_under
from labelmill.storage.versions import LATEST, version_number


class Listing:
    """The files of one source."""

    def __init__(
        self,
        source: Source,
        storage: Storage,
        log: ReadLog,
        needs_all: bool = True,
        hides_exports: bool = True,
    ) -> None:
        """`needs_all` makes a part of unknown size that cannot be reached fatal."""
        self._needs_all, self._hides_exports = needs_all, hides_exports
        self.has_hidden_exports = False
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

    def named(self, path: str) -> list[Entry]:
        """The files, anywhere in the source, that have this path's last name."""
        return self._by_name.get(paths.folded("".join(paths.foreign_parts(path)[-1:])), [])

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        table: dict[str, list[Entry]] = {}
        for entry in self.entries:
            table.setdefault(paths.folded(paths.name_of(entry.path)), []).append(entry)
        return table

    def text(self, entry: Entry, limit: int) -> str:
        data = self.folder.read_entry(entry, limit)
        return decode_text(data, self.source.place(entry.path), self._log.findings)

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
        folder = self._storage.root(root)
        found = folder.tree(under)
        hidden, entries = self._exported(folder, found), []
        for gap in found.gaps:
            self._note_gap(gap)
        for entry in (entry for entry in found.entries if entry.path not in hidden):
            shown = entry.path.encode(errors="replace").decode()
            if shown == entry.path:
                entries.append(entry)
            else:
                where = self.source.place(shown)
                self._log.findings.append(codes.FILE_SKIPPED.at(where, "its name is not UTF-8"))
        return entries

    def _exported(self, folder: Folder, found: Contents) -> set[str]:
        """The files of exports in it, which would be read as more data."""
        real_path, hidden = self._storage.real_path, set[str]()
        output = real_path(self.source.output) if self.source.output else None
        for entry in (entry for entry in found.entries if entry.path.endswith(MANIFEST)):
            home = paths.folder_of(entry.path)
            inside = output and path_under(real_path(paths.join(folder.url, home)), output)
            is_output = inside == "" or bool(inside and version_number(inside))
            if paths.name_of(entry.path) != MANIFEST or not (
                is_output or (home and self._hides_exports)
            ):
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
        name, suffix = paths.name_of(gap.path), paths.suffix_of(gap.path)
        message = "it is a link that leads nowhere" if gap.is_link else "permission denied"
        is_data = paths.split_named(name) or paths.is_label_folder(name) or is_image_folder(name)
        # Its own labels report an image. Nobody knows how much a folder or a large file held.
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
