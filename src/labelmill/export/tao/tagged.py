"""One of several exports that share a folder, as TAO's converters have it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from msgspec import structs

from labelmill.export.destination import Destination
from labelmill.model.summary import Summary
from labelmill.storage.exports import home_of
from labelmill.storage.folder import Entry, WritableFolder, by_path
from labelmill.storage.tables import Table, rows_of


class TaggedFolder(WritableFolder):
    """Records go in the shared folder, and other files in a hidden one that no glob matches."""

    def __init__(self, shared: WritableFolder, tag: str) -> None:
        self._shared, self._home = shared, home_of(tag)
        self._starts = (f"{tag}-", f"idx-{tag}-")
        self.url, self.remote = f"{shared.url}/{self._home}", shared.remote

    def files(self, under: str = "") -> Table:
        hidden = rows_of(Entry, self._shared.files(f"{self._home}/{under}".rstrip("/")))
        entries = [structs.replace(e, path=e.path[len(self._home) + 1 :]) for e in hidden]
        if not under:
            entries += [e for e in rows_of(Entry, self._shared.files()) if self._is_shared(e.path)]
        return by_path(entries)

    def names(self, under: str) -> list[str]:
        return self._shared.names(self._path(under))

    def size(self, path: str) -> int | None:
        return self._shared.size(self._path(path))

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        return self._shared.read(self._path(path), start, end)

    def open(self, path: str) -> IO[bytes]:
        return self._shared.open(self._path(path))

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return self._shared.create(self._path(path))

    def claim(self, path: str, data: bytes) -> bool:
        return self._shared.claim(self._path(path), data)

    def move(self, path: str, target: str) -> None:
        self._shared.move(self._path(path), self._path(target))

    def remove(self, path: str) -> None:
        self._shared.remove(self._path(path))

    def remove_tree(self, path: str) -> None:
        self._shared.remove_tree(self._path(path))

    def _is_shared(self, path: str) -> bool:
        return "/" not in path and path.startswith(self._starts)

    def _path(self, path: str) -> str:
        return path if self._is_shared(path) else f"{self._home}/{path}"


@dataclass(frozen=True)
class TaggedDestination(Destination):
    tag: str

    @property
    def url(self) -> str:
        return f"{self.root}/{home_of(self.tag)}"

    @property
    def folder(self) -> WritableFolder:
        return TaggedFolder(self.storage.folder(self.root), self.tag)

    def show(self, summary: Summary) -> None:
        super().show(summary)
        summary.output, home = self.root, home_of(self.tag)
        summary.findings_file = f"{home}/{summary.findings_file}"
        summary.spec_file = summary.spec_file and f"{home}/{summary.spec_file}"
