"""One writer at a time: flock on disk, and a lease on an object store."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import msgspec

from labelmill.model.errors import TryAgainError
from labelmill.storage.folder import WORK_FOLDER, WritableFolder
from labelmill.storage.local import LocalFolder

LOCK = f"{WORK_FOLDER}/lock"
LEASE_SECONDS = 300


class Lease(msgspec.Struct):
    host: str
    pid: int
    expires: float
    token: str


def locked(folder: WritableFolder) -> AbstractContextManager[None]:
    return _flock(folder) if isinstance(folder, LocalFolder) else _lease(folder)


@contextmanager
def _flock(folder: LocalFolder) -> Iterator[None]:
    os.makedirs(folder.path(WORK_FOLDER), exist_ok=True)
    with open(folder.path(LOCK), "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TryAgainError(
                f"another run is writing to {folder.url}; try again when it has ended"
            ) from None
        yield


@contextmanager
def _lease(folder: WritableFolder) -> Iterator[None]:
    token = uuid.uuid4().hex

    def fresh() -> bytes:
        lease = Lease(socket.gethostname(), os.getpid(), time.time() + LEASE_SECONDS, token)
        return msgspec.json.encode(lease)

    def is_ours() -> bool:
        holder = _holder(folder)
        return holder is not None and holder.token == token

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 5):
            # A lost lease is safe: the commit's sequence number lets only one run publish.
            with suppress(Exception):
                if is_ours():
                    folder.write(LOCK, fresh())

    holder = _holder(folder)
    if holder is None or _has_lapsed(holder):
        if holder is not None:
            folder.remove(LOCK)
        holder = None if folder.claim(LOCK, fresh()) else _holder(folder) or _UNKNOWN
    if holder is not None:
        raise TryAgainError(
            f"another run (process {holder.pid} on {holder.host}) is writing to {folder.url}; "
            f"if it has died, its lease ends in {max(holder.expires - time.time(), 0):.0f} s"
        )
    ended = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with suppress(Exception):
            if is_ours():
                folder.remove(LOCK)


_UNKNOWN = Lease("an unknown host", 0, 0, "")


def _holder(folder: WritableFolder) -> Lease | None:
    data = folder.read_if_there(LOCK)
    try:
        return None if data is None else msgspec.json.decode(data, type=Lease)
    except msgspec.DecodeError:
        # An export that was copied from a disk brings its empty lock file along.
        return _UNKNOWN


def _has_lapsed(lease: Lease) -> bool:
    if lease.expires < time.time():
        return True
    if lease.host == socket.gethostname():
        try:
            os.kill(lease.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return False
