"""The interface to a root: every path is relative to it, and is taken literally."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, TypeVar

from msgspec import Struct

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage.tables import Table, joined, to_table

T = TypeVar("T")
R = TypeVar("R")

WORK_FOLDER = ".labelmill"
PARTIAL = ".partial"
"""It ends the name of a file that is still being written."""
_CONCURRENT_REQUESTS = 16
_UNSAFE_NAMES = frozenset(("", ".", ".."))


class Entry(Struct, frozen=True, array_like=True, order=True, gc=False):
    path: str
    size: int
    stamp: str
    checksum: str = ""
    """A checksum that the listing gives, with its kind: "crc32:1c291ca3"."""
    is_alias: bool = False
    """Whether it was reached through a link to a folder that is listed under another name too."""
    change_time: int = 0
    """On disk, the file's ctime in nanoseconds."""


class Gap(NamedTuple):
    """Something under a folder that could not be listed."""

    path: str
    is_link: bool
    """True for a broken link, and false for a file or folder that may not be read."""
    is_misnamed: bool = False
    """A file whose name is not UTF-8."""


class Contents(NamedTuple):
    entries: Table
    gaps: list[Gap]
    links: dict[str, str]
    """The real path that each link leads to."""


class Folder(ABC):
    url: str
    remote: bool
    """Whether each read has a latency worth hiding."""

    @abstractmethod
    def files(self, under: str = "") -> Table:
        """An Entry row for every file at any depth, sorted by path. Hidden files are left out."""

    def tree(self, under: str = "") -> "Contents":
        return Contents(self.files(under), [], {})

    def level(self, under: str) -> tuple[Table, list[str]] | None:
        """The files and folders directly inside, or None if the tree has to be listed whole."""
        return None

    @abstractmethod
    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes: ...

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Open a large file, to read it from start to end."""

    @abstractmethod
    def size(self, path: str) -> int | None:
        """None if there is no such file."""

    def read_entry(self, entry: Entry, limit: int) -> bytes:
        check_size(entry.size, limit)
        return self.read(entry.path)

    def read_if_there(self, path: str) -> bytes | None:
        try:
            return self.read(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return ahead(function, items) if self.remote else map(function, items)


class WritableFolder(Folder):
    @abstractmethod
    def names(self, under: str) -> list[str]:
        """The files and folders directly inside; none if it does not exist."""

    def entry(self, path: str) -> Entry | None:
        """Describe one file as a listing would. Returns None if there is no such file."""
        return None if (size := self.size(path)) is None else Entry(path, size, "")

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A file that appears whole when the block ends, or not at all."""

    @abstractmethod
    def claim(self, path: str, data: bytes) -> bool:
        """Write only if there is no such file, and say whether this call did."""

    @abstractmethod
    def move(self, path: str, target: str) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove the file, if it exists."""

    @abstractmethod
    def remove_tree(self, path: str) -> None: ...

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def copy_from(self, other: Folder, path: str, target: str) -> None:
        with other.open(path) as source, self.create(target) as file:
            while block := source.read(8 * MB):
                file.write(block)


def by_path(entries: Iterable[Entry]) -> Table:
    return joined([to_table(Entry, entries)], ["path"])


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise BadInputError(f"the file has {size // MB:,} MB, over the limit of {limit // MB:,} MB")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_utf8(name: str) -> bool:
    return name.isascii() or name.encode(errors="replace").decode() == name


def is_inside(path: str) -> bool:
    """Whether an untrusted relative path stays under its root."""
    return "\\" not in path and _UNSAFE_NAMES.isdisjoint(path.split("/"))


def ahead(
    function: Callable[[T], R], items: Iterable[T], at_once: int = _CONCURRENT_REQUESTS
) -> Iterator[R]:
    """Like map(), with a bounded number of calls under way at once."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(at_once)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # A run that is being stopped does not wait for requests that hang.
        pool.shutdown(wait=False, cancel_futures=True)
