"""Opening an archive, and keeping a tar's index and unpacked bytes so that it is read once."""

import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import IO

from msgspec import msgpack

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage import file_kinds
from labelmill.storage.archive import ZipFolder
from labelmill.storage.folder import Entry, WritableFolder
from labelmill.storage.local import LocalFolder
from labelmill.storage.schemes import without_credentials
from labelmill.storage.tar import TarFolder, TarIndex, index_tar, is_compressed, is_tar

Archive = ZipFolder | TarFolder

# bzip2 gives nothing before the end of its first block, which holds up to 900 kB.
HEAD_BYTES = MB
ZIP_MAGIC = b"PK\3\4"
_KEPT_TARS = 8


def open_archive(
    url: str, parent: WritableFolder, name: str, scratch: WritableFolder | None
) -> Archive:
    """A tar is indexed in `scratch`, which all workers share, or else in this process."""
    location = without_credentials(f"{parent.url}/{name}")
    try:
        if file_kinds.has_zip_suffix(location):
            with suppress(BadInputError):
                return _open_zip(url, parent, name)
        key = hashlib.sha256(os.fsencode(url)).hexdigest()[:32]
        if scratch and (folder := _stored_tar(url, parent, name, scratch, key)):
            return folder
        if not scratch and (kept := _kept.get((url, parent.entry(name)))):
            return kept.folder(url, parent, name)
        head = parent.read(name, 0, HEAD_BYTES)
        if not (is_tar(head) or is_compressed(head)):
            return _open_other(url, parent, name, head)
        if not scratch:
            return _keep_tar(url, parent, name, head).folder(url, parent, name)
        with _one_at_a_time(scratch, key):
            if not scratch.size(f"{key}.index"):
                _store_tar(parent, name, head, scratch, key)
        folder = _stored_tar(url, parent, name, scratch, key)
        assert folder is not None
        return folder
    except BadInputError as error:
        raise BadInputError(f"{location.rpartition('/')[2]} {error}") from None


def _open_zip(url: str, parent: WritableFolder, name: str) -> ZipFolder:
    folder = ZipFolder(url, parent, name)
    if folder.is_split:
        raise BadInputError("the last part of a split zip")
    return folder


def _open_other(url: str, parent: WritableFolder, name: str, head: bytes) -> ZipFolder:
    """Open a zip that has another suffix, or say what the file is."""
    location = without_credentials(f"{parent.url}/{name}")
    if fault := file_kinds.describe_content(head, location):
        raise BadInputError(fault)
    try:
        return _open_zip(url, parent, name)
    except BadInputError as error:
        if not file_kinds.has_zip_suffix(location) and not head.startswith(ZIP_MAGIC):
            raise BadInputError("is not a tar archive; download or copy it again") from None
        if not head.startswith(ZIP_MAGIC) and parent.size(f"{name[:-3]}z01"):
            raise BadInputError(file_kinds.describe_split_zip(location)) from None
        raise BadInputError(f"is {error}; download or copy it again") from None


def _stored_tar(
    url: str, parent: WritableFolder, name: str, scratch: WritableFolder, key: str
) -> TarFolder | None:
    if not (stored := scratch.read_if_there(f"{key}.index")):
        return None
    index, is_unpacked = msgpack.decode(stored, type=tuple[TarIndex, bool])
    home, path = (scratch, f"{key}.tar") if is_unpacked else (parent, name)
    return TarFolder(url, index, partial(home.read, path), home.remote)


def _store_tar(
    parent: WritableFolder, name: str, head: bytes, scratch: WritableFolder, key: str
) -> None:
    size, is_unpacked = parent.size(name) or 0, is_compressed(head)
    if is_unpacked and isinstance(scratch, LocalFolder):
        _check_room(scratch.url, size, name, "the output's disk (TMPDIR for check)")
    copying = scratch.create(f"{key}.tar") if is_unpacked else nullcontext()
    with parent.open(name) as file, copying as copy:
        index = index_tar(file, head, size, copy)
    scratch.write(f"{key}.index", msgpack.encode((index, is_unpacked)))


@contextmanager
def _one_at_a_time(scratch: WritableFolder, key: str) -> Iterator[None]:
    """Local workers wait for the one that unpacks. Without a lock, each writes the same files."""
    if not isinstance(scratch, LocalFolder):
        yield
        return
    os.makedirs(scratch.url, exist_ok=True)
    with open(scratch.path(f"{key}.lock"), "wb") as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _KeptTar:
    """The unpacked copy is a file without a name, so it goes with the process however that ends."""

    def __init__(self, parent: WritableFolder, name: str, head: bytes) -> None:
        size = parent.size(name) or 0
        self._copy: IO[bytes] | None = None
        if is_compressed(head):
            _check_room(tempfile.gettempdir(), size, name, "TMPDIR")
            self._copy = tempfile.TemporaryFile(prefix="labelmill-")  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
        with parent.open(name) as file:
            self._index = index_tar(file, head, size, self._copy)
        if self._copy:
            self._copy.flush()

    def folder(self, url: str, parent: WritableFolder, name: str) -> TarFolder:
        if self._copy:
            return TarFolder(url, self._index, self._read, remote=False)
        return TarFolder(url, self._index, partial(parent.read, name), parent.remote)

    def _read(self, start: int, end: int) -> bytes:
        assert self._copy is not None
        # pread leaves the position alone, which threads and forks share. It reads under 2 GB.
        file, step = self._copy.fileno(), 1024 * MB
        return b"".join(os.pread(file, min(step, end - at), at) for at in range(start, end, step))


# Samples outlive the call that read them, and each opens its archive again for its pixels.
_kept: dict[tuple[str, Entry | None], _KeptTar] = {}
_keeping = threading.Lock()


def _keep_tar(url: str, parent: WritableFolder, name: str, head: bytes) -> _KeptTar:
    key = url, parent.entry(name)
    with _keeping:
        if key not in _kept:
            # An earlier state of the same file is of no more use.
            for old in [each for each in _kept if each[0] == url] or list(_kept)[: 1 - _KEPT_TARS]:
                del _kept[old]
            _kept[key] = _KeptTar(parent, name, head)
        return _kept[key]


def _check_room(folder: str, size: int, name: str, place: str) -> None:
    """The packed size is the least that unpacking takes."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise OSError(
            errno.ENOSPC,
            f"unpacking {name.partition('?')[0]} takes at least {size // MB:,} MB, "
            f"and {place} has {free // MB:,} MB free",
        )
