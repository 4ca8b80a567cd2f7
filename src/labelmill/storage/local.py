"""A folder on disk.

fsspec's local file system is not used here: it lists several times slower, does not follow
linked folders, and neither writes nor moves atomically.
"""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from stat import S_ISDIR, S_ISREG
from typing import IO

from labelmill.storage.folder import (
    PARTIAL,
    Contents,
    Entry,
    Folder,
    Gap,
    WritableFolder,
    by_path,
    is_hidden,
    is_utf8,
)
from labelmill.storage.tables import Table, to_table


class LocalFolder(WritableFolder):
    remote = False

    def __init__(self, path: str) -> None:
        self.url, self._prefix = path, os.path.join(path, "")

    def path(self, relative: str) -> str:
        return self._prefix + relative

    def walk(self, under: str = "", found: Contents | None = None) -> Iterator[Entry]:
        """Yield every file. An unreadable folder is added to `found`, or else raises."""
        return starmap(_entry, self.statuses(under, found))

    def statuses(
        self, under: str = "", found: Contents | None = None
    ) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Each file's path and status, and whether it is an alias, in no order."""
        start = os.path.realpath(self.path(under))
        pending: deque[tuple[str, tuple[str, ...]]] = deque(
            [(f"{under}/" if under else "", (start,))]
        )
        seen: set[str] = set()
        while pending:
            prefix, parents = pending.pop()
            is_alias, folders = parents[-1] in seen, []
            seen.add(parents[-1])
            for item in self._scan(prefix, found):
                path = prefix + item.name
                try:
                    if found and item.is_symlink():
                        found.links[path] = os.path.realpath(item.path)
                    # Pipes and devices are passed over, since reading one could hang.
                    if S_ISREG((status := item.stat()).st_mode):
                        yield path, status, is_alias
                    elif S_ISDIR(status.st_mode):
                        folders.append((item.name, item.is_symlink()))
                except OSError as error:
                    is_denied = isinstance(error, PermissionError)
                    if found and (is_denied or item.is_symlink()):
                        found.gaps.append(Gap(path, not is_denied))
            for name, is_link in sorted(folders):
                real = os.path.join(parents[-1], name)
                real = os.path.realpath(real) if is_link else real
                if not any(f"{parent}/".startswith(f"{real}/") for parent in parents):
                    # Links wait until the real folders have been listed.
                    add = pending.appendleft if is_link else pending.append
                    add((f"{prefix}{name}/", (*parents, real)))

    def _scan(self, prefix: str, found: Contents | None) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(self.path(prefix)) as listing:
                for item in listing:
                    if not is_hidden(item.name):
                        yield item
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            if not prefix.endswith("lost+found/"):
                if found is None or not prefix:
                    raise
                found.gaps.append(Gap(prefix.rstrip("/"), False))

    def files(self, under: str = "") -> Table:
        return by_path(entry for entry in self.walk(under) if is_utf8(entry.path))

    def tree(self, under: str = "") -> Contents:
        found = Contents([], [], {})

        def is_named(path: str) -> bool:
            if not (is_sound := is_utf8(path)):
                found.gaps.append(Gap(path, False, is_misnamed=True))
            return is_sound

        named = (e for e in self.walk(under, found) if e.path.isascii() or is_named(e.path))
        return found._replace(entries=by_path(named))

    def level(self, under: str) -> tuple[Table, list[str]] | None:
        prefix, folders = f"{under}/" if under else "", []

        def entries() -> Iterator[Entry]:
            for item in self._scan(prefix, None):
                if item.is_symlink() or not is_utf8(path := prefix + item.name):
                    raise OSError("only a walk of the whole tree can judge this file")
                if S_ISREG((status := item.stat()).st_mode):
                    yield _entry(path, status)
                elif S_ISDIR(status.st_mode):
                    folders.append(path)

        with suppress(OSError):
            return to_table(Entry, entries()), folders
        return None

    def names(self, under: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(under)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self, path: str) -> int | None:
        try:
            return os.lstat(self.path(path)).st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entry(self, path: str) -> Entry | None:
        try:
            status = os.stat(self.path(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _entry(path, status) if S_ISREG(status.st_mode) else None

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        # A buffer would only add a copy, but without one a single read may come back short.
        with open(self.path(path), "rb", buffering=0 if end is None else -1) as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else end - start)

    def open(self, path: str) -> IO[bytes]:
        return open(self.path(path), "rb")

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        with self._temporary(path) as temporary:
            with open(temporary, "wb") as file:
                yield file
            os.replace(temporary, self.path(path))

    def write(self, path: str, data: bytes) -> None:
        """Do what `create` does with fewer system calls, which matters for many small files."""
        temporary = self._partial_beside(path)
        try:
            with open(temporary, "wb") as file:
                file.write(data)
            os.replace(temporary, self.path(path))
        except FileNotFoundError:
            super().write(path, data)
        except BaseException:
            with suppress(OSError):
                os.remove(temporary)
            raise

    def claim(self, path: str, data: bytes) -> bool:
        with self._temporary(path) as temporary:
            with open(temporary, "wb") as file:
                file.write(data)
            try:
                # Unlike an exclusive open, a link never shows a half-written file.
                os.link(temporary, self.path(path))
            except FileExistsError:
                return False
            except OSError:
                # FAT and some network mounts have no links.
                try:
                    with open(self.path(path), "xb") as file:
                        file.write(data)
                except FileExistsError:
                    return False
        return True

    def move(self, path: str, target: str) -> None:
        try:
            os.replace(self.path(path), self.path(target))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path(target)), exist_ok=True)
            os.replace(self.path(path), self.path(target))

    def copy_from(self, other: Folder, path: str, target: str) -> None:
        if isinstance(other, LocalFolder):
            # Published files are replaced, never edited, so two exports can share one.
            with suppress(OSError), self._temporary(target) as temporary:
                os.link(other.path(path), temporary)
                os.replace(temporary, self.path(target))
                return
        super().copy_from(other, path, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.remove(self.path(path))
        with suppress(OSError):
            while path := os.path.dirname(path):
                os.rmdir(self.path(path))

    def remove_tree(self, path: str) -> None:
        shutil.rmtree(self.path(path), ignore_errors=True)

    @contextmanager
    def _temporary(self, path: str) -> Iterator[str]:
        temporary = self._partial_beside(path)
        os.makedirs(os.path.dirname(temporary), exist_ok=True)
        try:
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)

    def _partial_beside(self, path: str) -> str:
        return f"{self.path(path).rpartition('/')[0]}/.{os.urandom(16).hex()}{PARTIAL}"


def _entry(path: str, status: os.stat_result, is_alias: bool = False) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns), "", is_alias, status.st_ctime_ns)
