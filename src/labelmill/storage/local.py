"""A folder on disk.

fsspec's local file system is not used here: it lists several times slower, does not follow
linked folders, and neither writes nor moves atomically.
"""

import os
import shutil
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from stat import S_ISDIR, S_ISREG
from typing import IO

from labelmill.storage.folder import Contents, Entry, Folder, Gap, WritableFolder, is_hidden


class LocalFolder(WritableFolder):
    remote = False

    def __init__(self, path: str) -> None:
        self.url, self._prefix = path, os.path.join(path, "")

    def path(self, relative: str) -> str:
        return self._prefix + relative

    def walk(self, under: str = "", found: Contents | None = None) -> Iterator[Entry]:
        """Without `found` to put it in, a folder that may not be read is an error."""
        start = os.path.realpath(self.path(under))
        pending: deque[tuple[str, tuple[str, ...]]] = deque(
            [(f"{under}/" if under else "", (start,))]
        )
        seen: set[str] = set()
        while pending:
            prefix, parents = pending.pop()
            is_alias = parents[-1] in seen
            seen.add(parents[-1])
            for item in self._scan(prefix, found):
                path = prefix + item.name
                try:
                    if found and item.is_symlink():
                        found.links[path] = os.path.realpath(item.path)
                    # Pipes and devices are passed over, since reading one could hang.
                    if S_ISREG((status := item.stat()).st_mode):
                        yield Entry(path, status.st_size, str(status.st_mtime_ns), "", is_alias)
                    elif S_ISDIR(status.st_mode):
                        real = os.path.realpath(item.path)
                        if not any(f"{parent}/".startswith(f"{real}/") for parent in parents):
                            # Links wait until the real folders have been listed.
                            add = pending.appendleft if item.is_symlink() else pending.append
                            add((f"{path}/", (*parents, real)))
                except OSError as error:
                    is_denied = isinstance(error, PermissionError)
                    if found and (is_denied or item.is_symlink()):
                        found.gaps.append(Gap(path, not is_denied))

    def _scan(self, prefix: str, found: Contents | None) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.path(prefix)) as listing:
                return sorted((i for i in listing if not is_hidden(i.name)), key=attrgetter("name"))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError:
            if not prefix.endswith("lost+found/"):
                if found is None or not prefix:
                    raise
                found.gaps.append(Gap(prefix.rstrip("/"), False))
            return []

    def files(self, under: str = "") -> list[Entry]:
        return sorted(self.walk(under), key=attrgetter("path"))

    def tree(self, under: str = "") -> Contents:
        found = Contents([], [], {})
        found.entries.extend(sorted(self.walk(under, found), key=attrgetter("path")))
        return found

    def read_stretches(self, path: str, starts: Iterable[int], size: int) -> list[bytes]:
        descriptor = os.open(self.path(path), os.O_RDONLY)
        try:
            return [os.pread(descriptor, size, start) for start in starts]
        finally:
            os.close(descriptor)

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
        folder = os.path.dirname(self.path(path))
        os.makedirs(folder, exist_ok=True)
        temporary = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
        try:
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)
