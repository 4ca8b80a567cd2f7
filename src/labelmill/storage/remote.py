"""A folder on any fsspec file system.

Files are reached only by open and the *_file methods: cat, rm, mv and copy take names as globs.
"""

import base64
import io
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal, cast

from labelmill.model.errors import UsageError
from labelmill.model.limits import MB
from labelmill.storage.folder import Entry, Folder, WritableFolder, by_path, is_hidden
from labelmill.storage.pages import Info, list_under
from labelmill.storage.store_errors import ErrorMappingProxy
from labelmill.storage.tables import Table, to_table

_BLOCK_SIZE = 16 * MB
_STAMP_FIELDS = (
    *("ETag", "etag", "md5Hash", "crc32c", "mtime", "LastModified", "updated", "created"),
    *("xet_hash", "blob_id", "Content-MD5", "Digest", "Last-Modified", "last_modified"),
)
# Only these can upload in parts and publish at the end. The rest get a file once it is whole.
_UPLOADS_IN_PARTS = {"s3", "gs"}


class RemoteFolder(WritableFolder):
    remote = True

    def __init__(self, url: str, fs: Any, base: str) -> None:
        self.url = url
        self.fs = ErrorMappingProxy(fs, url)
        self.base = base.rstrip("/")
        self.protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        # Left to itself, s3fs asks for an object's size before it reads the object.
        self._one_request = {"max_concurrency": 1} if "s3" in self.protocols else {}

    def path(self, relative: str) -> str:
        return f"{self.base}/{relative}" if relative else self.base

    def kind(self) -> Literal["file", "folder"] | None:
        try:
            return "file" if self.fs.info(self.base)["type"] == "file" else "folder"
        except FileNotFoundError:
            return None

    def files(self, under: str = "") -> Table:
        skip = len(under) + 1 if under else 0
        found = self._find(under)
        return by_path(e for e in found if not any(map(is_hidden, e.path[skip:].split("/"))))

    def level(self, under: str) -> tuple[Table, list[str]] | None:
        folders = []

        def entries() -> Iterator[Entry]:
            for path, info in self._list(under, deep=False):
                if not is_hidden(path.rpartition("/")[2] or "."):
                    if info["type"] == "directory":
                        folders.append(path)
                    elif _is_file(info):
                        yield entry_of(path, info)

        return to_table(Entry, entries()), folders

    def _find(self, under: str) -> Iterator[Entry]:
        return (entry_of(path, i) for path, i in self._list(under, deep=True) if _is_file(i))

    def _list(self, under: str, deep: bool) -> Iterator[tuple[str, Info]]:
        prefix = f"{self.path(under)}/"
        with suppress(FileNotFoundError):
            for info in list_under(self.fs, self.protocols, self.path(under), deep):
                if (name := info["name"].rstrip("/")).startswith(prefix):
                    yield name[len(self.base) + 1 :], info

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

    def entry(self, path: str) -> Entry | None:
        try:
            info = self.fs.info(self.path(path))
        except FileNotFoundError:
            return None
        return entry_of(path, info) if info["type"] == "file" else None

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        if start or end is not None:
            return bytes(self.fs.cat_file(self.path(path), start=start, end=end))
        return bytes(self.fs.cat_file(self.path(path), **self._one_request))

    def open(self, path: str) -> IO[bytes]:
        file = self.fs.open(self.path(path), "rb", block_size=_BLOCK_SIZE)
        return cast(IO[bytes], ErrorMappingProxy(file, f"{self.url}/{path}"))

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        if not self.protocols & _UPLOADS_IN_PARTS:
            with tempfile.NamedTemporaryFile(prefix="labelmill-") as whole:
                yield whole
                whole.flush()
                self._put(whole.name, path)
            return
        upload = _Upload(self, path)
        try:
            yield cast(IO[bytes], upload)
            upload.finish()
        except BaseException:
            upload.abandon()
            raise

    def _put(self, local: str, path: str) -> None:
        self.make_parent(path)
        if self.fs.async_impl:
            self.fs.put_file(local, self.path(path))
            return
        try:
            self.fs.put_file(local, self.path(path))
        except BaseException:
            # Unlike an object store, such a file system shows a file as it is written.
            self.remove(path)
            raise

    def write(self, path: str, data: bytes) -> None:
        self.make_parent(path)
        # gcsfs's one-request upload puts a bare newline after the data, and a MIME parser takes
        # a last carriage return for part of that. Its other kind of upload has no such seam.
        is_at_risk = "gs" in self.protocols and data.endswith(b"\r")
        self.fs.pipe_file(self.path(path), data, **({"chunksize": len(data)} if is_at_risk else {}))

    def claim(self, path: str, data: bytes) -> bool:
        self.make_parent(path)
        try:
            self.fs.pipe_file(self.path(path), data, mode="create")
        except FileNotFoundError:
            raise UsageError(f"{self.url}: there is no such bucket; create it first") from None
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
        # adlfs starts a copy and does not wait for it.
        is_awaited = "abfs" not in self.protocols
        if is_awaited and isinstance(other, RemoteFolder) and other.fs.target is self.fs.target:
            self.make_parent(target)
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

    def make_parent(self, path: str) -> None:
        # Object stores have no folders, and would take this as a request to create the bucket.
        if not self.fs.async_impl:
            self.fs.makedirs(self.path(path).rpartition("/")[0], exist_ok=True)


class _Upload(io.RawIOBase):
    """A small file goes up in one request, and a large one in parts as it is written."""

    def __init__(self, folder: RemoteFolder, path: str) -> None:
        self._folder, self._path = folder, path
        self._held = bytearray()
        self._file: ErrorMappingProxy | None = None
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._size += len(data)
        if self._file:
            self._file.write(data)
        else:
            self._held += data
            if self._size > _BLOCK_SIZE:
                self._start_parts()
        return len(data)

    def finish(self) -> None:
        if self._file is None:
            self._folder.write(self._path, bytes(self._held))
            return
        self._file.close()
        try:
            self._file.commit()
        except FileNotFoundError:
            # If the answer was lost, the repeated request finds the upload already closed.
            if self._folder.size(self._path) != self._size:
                raise

    def abandon(self) -> None:
        if self._file:
            with suppress(Exception):
                self._file.discard()

    def _start_parts(self) -> None:
        folder = self._folder
        folder.make_parent(self._path)
        # With autocommit, closing after an exception would publish the truncated object.
        path = folder.path(self._path)
        file = folder.fs.open(path, "wb", block_size=_BLOCK_SIZE, autocommit=False)
        self._file = ErrorMappingProxy(file, f"{folder.url}/{self._path}")
        self._file.write(self._held)
        self._held = bytearray()


def _is_file(info: Info) -> bool:
    """Consoles make a folder as an empty object whose name ends in a slash."""
    return info["type"] == "file" and not info["name"].endswith("/")


def entry_of(path: str, info: dict[str, Any]) -> Entry:
    stamps = (str(info[field]) for field in _STAMP_FIELDS if info.get(field))
    # A file with no stamp gets a new one each time, so that it is never taken for unchanged.
    return Entry(
        path, int(info["size"] or 0), next(stamps, "") or uuid.uuid4().hex, _checksum(info)
    )


def _checksum(info: dict[str, Any]) -> str:
    """S3's ETag is an MD5, unless the upload had parts. Other stores' ETags tell nothing."""
    if info.get("md5Hash"):
        return f"md5:{base64.b64decode(info['md5Hash']).hex()}"
    tag = str(info.get("ETag") or "").strip('"')
    if "StorageClass" in info and re.fullmatch(r"[0-9a-f]{32}(-\d+)?", tag):
        return f"{'parts' if '-' in tag else 'md5'}:{tag}"
    return ""
