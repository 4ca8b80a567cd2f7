"""Files on a web server, found through its index pages. It cannot be written to."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any, Literal, cast
from urllib.parse import quote, unquote

from labelmill.storage.file_kinds import has_archive_suffix
from labelmill.storage.folder import Entry, is_hidden, is_inside
from labelmill.storage.remote import RemoteFolder, entry_of

_MOST_DEPTH = 32


class WebFolder(RemoteFolder):
    def __init__(self, url: str, fs: Any, base: str) -> None:
        super().__init__(url, fs, base)
        self._copies: dict[str, IO[bytes] | None] = {}
        self._lock = threading.Lock()

    def path(self, relative: str) -> str:
        # A name that came from the user's own URL is quoted already, and may have a query.
        is_quoted = "?" in relative or quote(unquote(relative)) == relative
        return super().path(relative if is_quoted else quote(relative))

    def kind(self) -> Literal["file", "folder"] | None:
        for url in (self.base, f"{self.base}/")[: 1 if "?" in self.base else 2]:
            try:
                is_page = self._info(url).get("mimetype") == "text/html"
                # A login page under an archive's name is a file, whose fault is told on opening it.
                return "folder" if is_page and not has_archive_suffix(url) else "file"
            except FileNotFoundError:
                continue
        return None

    def names(self, under: str) -> list[str]:
        return sorted(name.rstrip("/") for name in self._links(under))

    def size(self, path: str) -> int | None:
        try:
            return int(self._info(self.path(path))["size"] or 0)
        except FileNotFoundError:
            return None

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if not start:
            # A server may ignore the range.
            return super().read(path, start, end)[:end]
        if not (copy := self._copy(path)):
            return super().read(path, start, end)
        with open(copy.name, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def open(self, path: str) -> IO[bytes]:
        copy = self._copy(path)
        return open(copy.name, "rb") if copy else super().open(path)

    def level(self, under: str) -> None:
        """A server's folders are pages, which have to be followed from the top."""

    def _find(self, under: str) -> Iterator[Entry]:
        files, level = list[str](), [under]
        for _ in range(_MOST_DEPTH):
            pages = zip(level, self.each(self._links, level), strict=True)
            found = [f"{home}/{name}".lstrip("/") for home, names in pages for name in names]
            files += [path for path in found if not path.endswith("/")]
            level = [p[:-1] for p in found if p[-1] == "/" and not is_hidden(p.split("/")[-2])]
        # An index page gives neither sizes nor times.
        return filter(None, self.each(self.entry, files))

    def entry(self, path: str) -> Entry | None:
        try:
            info = self._info(self.path(path))
        except FileNotFoundError:
            return None
        size = len(self.read(path)) if info["size"] is None else info["size"]
        return entry_of(path, info | {"size": size})

    def _info(self, url: str) -> dict[str, Any]:
        return cast(dict[str, Any], self.fs.info(url))

    def _links(self, under: str) -> set[str]:
        """The names directly under a page, with a slash after each folder's."""
        page = f"{self.path(under)}/"
        try:
            links = self.fs.ls(page, detail=False)
        except FileNotFoundError:
            return set()
        tails = (link[len(page) :] for link in links if link.startswith(page))
        names = (unquote(t).removeprefix("./") for t in tails if not {"?", "#"} & set(t))
        return {n for n in names if is_inside(bare := n.removesuffix("/")) and "/" not in bare}

    def _copy(self, path: str) -> IO[bytes] | None:
        """A temporary copy, if the server answers a request for a range with the whole file."""
        with self._lock:
            if path not in self._copies:
                headers = self.fs.kwargs.get("headers", {}) | {"Range": "bytes=0-0"}
                copy = None
                # Given a size, fsspec does not ask for one, which it cannot do with these headers.
                with self.fs.open(self.path(path), block_size=0, size=1, headers=headers) as stream:
                    if len(start := stream.read(1) + stream.read(1)) > 1:
                        copy = tempfile.NamedTemporaryFile(prefix="labelmill-")  # noqa: SIM115
                        copy.write(start)
                        shutil.copyfileobj(stream, copy)
                        copy.flush()
                self._copies[path] = copy
            return self._copies[path]
