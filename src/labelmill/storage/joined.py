"""Several folders and archives, read as the one folder that unpacking them together gives."""

from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

from pyarrow import compute as pc

from labelmill.storage.folder import Contents, Folder
from labelmill.storage.tables import Table, joined

# No path or URL can hold it.
SEPARATOR = "\0"


class Part(NamedTuple):
    root: str
    prefix: str
    """The folder that its files appear in, with a slash. Empty if it brings its own folder."""


def spell_parts(parts: Iterable[Part]) -> str:
    return SEPARATOR.join(text for part in parts for text in part)


class JoinedFolder(Folder):
    def __init__(
        self, url: str, spelling: str, open_root: Callable[[str], Folder], remote: bool
    ) -> None:
        self.url, self.remote, self._open_root = url, remote, open_root
        texts = spelling.split(SEPARATOR)
        self._parts = list(map(Part, texts[::2], texts[1::2]))

    def origin(self, path: str) -> tuple[str, str]:
        """The root that holds a file, and its path there."""
        for root, prefix in self._parts:
            if path.startswith(prefix) if prefix else self._open_root(root).size(path) is not None:
                return root, path[len(prefix) :]
        return self._parts[0].root, path

    def files(self, under: str = "") -> Table:
        return self.tree(under).entries

    def tree(self, under: str = "") -> Contents:
        """Gaps are left out. Each part is a source too, and reports its own."""
        tables, links = [], dict[str, str]()
        for root, prefix in self._parts:
            found = self._open_root(root).tree()
            table, own = found.entries, found.entries["path"]
            paths = pc.binary_replace_slice(own, 0, 0, prefix)
            table = table.set_column(0, "path", paths)
            tables.append(table.filter(pc.starts_with(paths, f"{under}/" if under else "")))
            links |= {prefix + path: real for path, real in found.links.items()}
        return Contents(joined(tables, ["path"]), [], links)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        root, path = self.origin(path)
        return self._open_root(root).read(path, start, end)

    def size(self, path: str) -> int | None:
        root, path = self.origin(path)
        return self._open_root(root).size(path)

    def open(self, path: str) -> IO[bytes]:
        root, path = self.origin(path)
        return self._open_root(root).open(path)
