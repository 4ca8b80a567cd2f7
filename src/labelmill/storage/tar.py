"""A tar, read as a folder. One pass indexes it, and after that each member is one ranged read.

A compressed tar is unpacked into one plain tar. No member's name ever becomes a path on disk.
"""

import bz2
import gzip
import io
import lzma
import posixpath
import tarfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from msgspec import Struct, structs

from labelmill.model import limits
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage.folder import Contents, Entry, Folder, Gap, by_path, is_hidden, is_utf8
from labelmill.storage.tables import Table

ReadRange = Callable[[int, int], bytes]

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# tarfile reads a long name or a pax header whole, and calls itself for the header after it.
_FAULTS = (tarfile.TarError, zlib.error, lzma.LZMAError, ValueError, IndexError, RecursionError)
_MOST_LINKS_FOLLOWED = 40
# tar pads to 10 kB. A download that reserved its room and stopped leaves far more.
_MOST_PADDING = 8 * MB


class Member(Struct, frozen=True, array_like=True, gc=False):
    offset: int | None
    """None for a sparse file, whose bytes do not lie in one piece."""
    size: int
    crc: int
    is_alias: bool = False


class TarIndex(Struct):
    members: dict[str, Member]
    gaps: list[Gap]


class TarFolder(Folder):
    def __init__(self, url: str, index: TarIndex, read_range: ReadRange, remote: bool) -> None:
        self.url, self.remote = url, remote
        self._index, self._read_range = index, read_range

    def files(self, under: str = "") -> Table:
        # A tar's times count whole seconds, and some programs give all members the same one.
        return by_path(
            Entry(path, each.size, f"{each.crc:08x}", f"crc32:{each.crc:08x}", each.is_alias)
            for path, each in self._index.members.items()
            if _is_listed(path, under)
        )

    def tree(self, under: str = "") -> Contents:
        gaps = [gap for gap in self._index.gaps if _is_listed(gap.path, under)]
        return Contents(self.files(under), gaps, {})

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        member = self._member(path)
        if member.offset is None:
            raise BadInputError("the tar member is a sparse file; unpack the archive first")
        end = member.size if end is None else min(end, member.size)
        if start >= end:
            return b""
        return self._read_range(member.offset + start, member.offset + end)

    def open(self, path: str) -> IO[bytes]:
        file = _MemberFile(self, path, self._member(path).size)
        return io.BufferedReader(file, 16 * MB if self.remote else MB)

    def size(self, path: str) -> int | None:
        return member.size if (member := self._index.members.get(path)) else None

    def _member(self, path: str) -> Member:
        if path not in self._index.members:
            raise FileNotFoundError(f"{path} is not in the archive")
        return self._index.members[path]


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECOMPRESSORS)) and not _has_header(head)


def is_tar(head: bytes) -> bool:
    """Whether a file's first bytes are those of a tar, plain or compressed."""
    try:
        return _has_header(_plain(io.BytesIO(head), head).read(tarfile.BLOCKSIZE))
    except (*_FAULTS, EOFError, OSError):
        return False


def index_tar(file: IO[bytes], head: bytes, size: int, copy: IO[bytes] | None) -> TarIndex:
    """Read the whole file, which starts with `head`, and write the plain tar to `copy`."""
    most = max(limits.ZIP_SUSPECT_BYTES, limits.MAX_ZIP_RATIO * size)
    stream = _OnePass(_plain(file, head), copy, most if is_compressed(head) else None)
    try:
        return _index(stream)
    except BadInputError:
        raise
    except EOFError:
        raise BadInputError("is cut short; download or copy it again") from None
    except (*_FAULTS, OSError) as error:
        # gzip and bz2 raise OSError without a number. One with a number comes from the store.
        if isinstance(error, OSError) and error.errno:
            raise
        raise BadInputError(f"is damaged ({error}); download or copy it again") from None


def _has_header(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _plain(file: IO[bytes], head: bytes) -> IO[bytes]:
    if not is_compressed(head):
        return file
    decompress = next(each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic))
    return cast(IO[bytes], decompress(file))


class _OnePass:
    """The plain tar as tarfile reads it: forwards only, and within the limits."""

    def __init__(self, file: IO[bytes], copy: IO[bytes] | None, most: int | None) -> None:
        self._file, self._copy, self._most = file, copy, most
        self._position, self._last = 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member has a negative size")
        self.checksum(position - self._position)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= limits.MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        self._last = self._take(size)
        if len(self._last) < size:
            raise EOFError
        return self._last

    def checksum(self, size: int) -> int:
        """Pass over so many bytes, and return their CRC."""
        self._check_limits(size)
        crc = 0
        for done in range(0, size, MB):
            crc = zlib.crc32(self.read(min(MB, size - done)), crc)
        return crc

    def finish(self) -> None:
        """tarfile takes a damaged header for the end, and gzip's checksum comes last of all."""
        block, end = self._last, self._position
        while block:
            if self._position - end > _MOST_PADDING:
                raise tarfile.ReadError("it ends in a long run of zeros")
            if block != bytes(len(block)):
                raise tarfile.ReadError("a header is broken, or more data follows its end")
            block = self._take(MB)

    def _take(self, size: int) -> bytes:
        self._check_limits(size)
        data = self._file.read(size)
        self._position += len(data)
        if self._copy:
            self._copy.write(data)
        return data

    def _check_limits(self, more: int) -> None:
        if self._most and self._position + more > min(self._most, limits.MAX_UNPACKED_BYTES):
            raise BadInputError(
                f"expands past the limit of {limits.MAX_ZIP_RATIO} times its size or "
                f"{limits.MAX_UNPACKED_BYTES // MB // 1024:,} GB; unpack it first"
            )


def _index(stream: _OnePass) -> TarIndex:
    members, links, gaps = dict[str, Member](), dict[str, str](), list[Gap]()
    for info in _headers(stream):
        path = _inside(info.name)
        if info.isdir() or not path:
            continue
        # As when it is unpacked, the last member of a name wins.
        members.pop(path, None)
        links.pop(path, None)
        if not is_utf8(path):
            gaps.append(Gap(path.encode(errors="replace").decode(), False, is_misnamed=True))
        elif info.issym():
            links[path] = posixpath.join(posixpath.dirname(path), info.linkname)
        elif info.islnk() and (target := _inside(info.linkname)) in members:
            members[path] = members[target]
        elif info.islnk():
            links[path] = _inside(info.linkname)
        elif info.issparse():
            members[path] = Member(None, info.size, 0)
        elif info.isreg():
            members[path] = Member(info.offset_data, info.size, stream.checksum(info.size))
    stream.finish()
    gaps += _add_links(members, links)
    return TarIndex(members, gaps)


def _headers(stream: _OnePass) -> Iterator[tarfile.TarInfo]:
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", encoding="utf-8") as archive:
        for count, info in enumerate(iter(archive.next, None), 1):
            _check_count(count)
            if info.size < 0:
                raise tarfile.ReadError("a member has a negative size")
            yield info


def _check_count(count: int) -> None:
    if count > limits.MAX_TAR_MEMBERS:
        raise BadInputError(
            f"holds more than the limit of {limits.MAX_TAR_MEMBERS:,} members; unpack it first"
        )


def _add_links(members: dict[str, Member], links: dict[str, str]) -> list[Gap]:
    """List what each link leads to under the link's name. Returns those that lead to nothing."""
    targets = {path: _resolve(path, links) for path in links}
    members |= {path: members[target] for path, target in targets.items() if target in members}
    files, gaps = sorted(members) if links else [], []
    for path, target in targets.items():
        if path in members or target == "" or path.startswith(f"{target}/"):
            continue
        # "0" is the character after "/".
        inside = files[bisect_left(files, f"{target}/") : bisect_left(files, f"{target}0")]
        if target is None or not inside:
            gaps.append(Gap(path, is_link=True))
            continue
        _check_count(len(members) + len(inside))
        for file in inside:
            members[path + file[len(target) :]] = structs.replace(members[file], is_alias=True)
    return gaps


def _resolve(path: str, links: dict[str, str]) -> str | None:
    """The path without links in it. Returns None if they loop or lead out of the archive."""
    real, pending, followed = list[str](), path.split("/")[::-1], 0
    while pending:
        name = pending.pop()
        if name == "..":
            if not real:
                return None
            real.pop()
        elif (target := links.get("/".join([*real, name]))) is not None:
            if target.startswith("/") or (followed := followed + 1) > _MOST_LINKS_FOLLOWED:
                return None
            real = []
            pending += target.split("/")[::-1]
        elif name not in ("", "."):
            real.append(name)
    return "/".join(real)


def _inside(name: str) -> str:
    """A member's path, without the leading slashes and `..` that would lead out of the root."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _is_listed(path: str, under: str) -> bool:
    prefix = f"{under}/" if under else ""
    return path.startswith(prefix) and not any(map(is_hidden, path[len(prefix) :].split("/")))


class _MemberFile(io.RawIOBase):
    def __init__(self, folder: Folder, path: str, size: int) -> None:
        self._folder, self._path, self._size, self._position = folder, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._folder.read(self._path, self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self._folder.read(self._path, self._position)
        self._position += len(data)
        return data
