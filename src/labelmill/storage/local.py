"""A folder on disk.

fsspec's local file system is not used here: it lists several times slower, does not follow
linked folders, and neither writes nor moves atomically.
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from labelmill.storage.folder import Entry, Folder, WritableFolder, is_hidden


class LocalFolder(WritableFolder):
    remote = False

    def __init__(self, path: str) -> None:
        self.url = path

    def path(self, relative: str) -> str:
        return os.path.join(self.url, relative)

    def walk(self, under: str = "") -> Iterator[Entry]:
        start = self.path(under)
        pending: list[tuple[str, tuple[str, ...]]] = [
            (f"{under}/" if under else "", (os.path.realpath(start),))
        ]
        while pending:
            prefix, parents = pending.pop()
            try:
                with os.scandir(self.path(prefix)) as listing:
                    found = [item for item in listing if not is_hidden(item.name)]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                if prefix.rstrip("/").endswith("lost+found"):
                    continue
                raise
            for item in found:
                # Broken links, pipes and devices are neither, and reading a pipe would hang.
                with suppress(OSError):
                    if item.is_file():
                        status = item.stat()
                        yield Entry(prefix + item.name, status.st_size, str(status.st_mtime_ns))
                    elif item.is_dir():
                        real = os.path.realpath(item.path)
                        if not any(f"{parent}/".startswith(f"{real}/") for parent in parents):
                            pending.append((f"{prefix}{item.name}/", (*parents, real)))

    def files(self, under: str = "") -> list[Entry]:
        return sorted(self.walk(under), key=lambda entry: entry.path)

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
        with self.open(path) as file:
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
