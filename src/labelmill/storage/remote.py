"""A folder on any fsspec file system.

Only the *_file methods, open and find are used: cat, rm, mv and copy take names as globs.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from labelmill.model.limits import MB
from labelmill.storage.folder import Entry, Folder, WritableFolder, is_hidden

_BLOCK_SIZE = 16 * MB
_STAMP_FIELDS = ("ETag", "etag", "md5Hash", "crc32c", "mtime", "LastModified", "updated", "created")


class RemoteFolder(WritableFolder):
    remote = True

    def __init__(self, url: str, fs: Any, base: str) -> None:
        self.url = url
        self.fs = fs
        self.base = base.rstrip("/")
        # Left to itself, s3fs asks for an object's size before it reads the object.
        self._one_request = {"max_concurrency": 1} if "s3" in fs.protocol else {}

    def path(self, relative: str) -> str:
        return f"{self.base}/{relative}" if relative else self.base

    def files(self, under: str = "") -> list[Entry]:
        skip = len(under) + 1 if under else 0
        return [
            entry
            for entry in self._find(under)
            if not any(map(is_hidden, entry.path[skip:].split("/")))
        ]

    def _find(self, under: str) -> list[Entry]:
        try:
            found = self.fs.find(self.path(under), detail=True)
        except FileNotFoundError:
            return []
        prefix = f"{self.path(under)}/"
        return sorted(
            Entry(name[len(self.base) + 1 :], int(info["size"] or 0), _stamp(info))
            for name, info in found.items()
            if info["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        )

    def names(self, under: str) -> list[str]:
        try:
            listed = [name.rstrip("/") for name in self.fs.ls(self.path(under), detail=False)]
        except FileNotFoundError:
            return []
        return sorted({name.rpartition("/")[2] for name in listed if name != self.path(under)})

    def size(self, path: str) -> int | None:
        try:
            info = self.fs.info(self.path(path))
        except FileNotFoundError:
            return None
        return int(info["size"]) if info["type"] == "file" else None

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        if start or end is not None:
            return bytes(self.fs.cat_file(self.path(path), start=start, end=end))
        return bytes(self.fs.cat_file(self.path(path), **self._one_request))

    def open(self, path: str) -> IO[bytes]:
        file: IO[bytes] = self.fs.open(self.path(path), "rb", block_size=_BLOCK_SIZE)
        return file

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        self._make_parent(path)
        # With autocommit, closing after an exception would publish the truncated object.
        file = self.fs.open(self.path(path), "wb", block_size=_BLOCK_SIZE, autocommit=False)
        try:
            yield file
            file.close()
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            if not self.fs.async_impl:
                # Unlike an object store, such a file system may show a file as it is written.
                self.remove(path)
            raise

    def write(self, path: str, data: bytes) -> None:
        self._make_parent(path)
        self.fs.pipe_file(self.path(path), data)

    def claim(self, path: str, data: bytes) -> bool:
        self._make_parent(path)
        try:
            self.fs.pipe_file(self.path(path), data, mode="create")
        except OSError:
            # Servers word the refusal differently, and a retried request may meet its own write.
            there = self.read_if_there(path)
            if there is None:
                raise
            return there == data
        return True

    def move(self, path: str, target: str) -> None:
        self.copy_from(self, path, target)
        self.remove(path)

    def copy_from(self, other: Folder, path: str, target: str) -> None:
        if isinstance(other, RemoteFolder) and other.fs is self.fs:
            self._make_parent(target)
            # Not every file system can copy for itself.
            with suppress(NotImplementedError):
                self.fs.cp_file(other.path(path), self.path(target))
                return
        super().copy_from(other, path, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path(path))

    def remove_tree(self, path: str) -> None:
        list(self.each(self.remove, [entry.path for entry in self._find(path)]))

    def _make_parent(self, path: str) -> None:
        # Object stores have no folders, and would take this as a request to create the bucket.
        if not self.fs.async_impl:
            self.fs.makedirs(self.path(path).rpartition("/")[0], exist_ok=True)


def _stamp(info: dict[str, Any]) -> str:
    return next((str(info[field]) for field in _STAMP_FIELDS if info.get(field)), "")
