"""A zip, read as a folder, at one ranged read a member."""

import bz2
import io
import lzma
import struct
import sys
import zipfile
import zlib
from bisect import bisect_right
from typing import IO, cast

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_ZIP_RATIO, MB, ZIP_SUSPECT_BYTES
from labelmill.model.text import decode
from labelmill.storage.folder import Entry, Folder, by_path, is_hidden, is_inside
from labelmill.storage.tables import Table

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)


class ZipFolder(Folder):
    def __init__(self, url: str, parent: Folder, name: str) -> None:
        self.url = url
        self.remote = parent.remote
        self._parent, self._name = parent, name
        try:
            with parent.open(name) as file, zipfile.ZipFile(file) as archive:
                members, directory_start = archive.infolist(), archive.start_dir
        except (*ZIP_FAULTS, ValueError, OverflowError, NotImplementedError) as error:
            raise BadInputError(f"not a whole zip archive ({error})") from None
        self.is_split = any(member.volume for member in members)
        self._directory_start = directory_start
        offsets = (min(member.header_offset, directory_start) for member in members)
        self._starts = sorted({directory_start, *offsets})
        named = ((_member_path(member), member) for member in members)
        self._members = {path: member for path, member in named if is_inside(path)}

    def files(self, under: str = "") -> Table:
        prefix = f"{under}/" if under else ""
        return by_path(
            Entry(
                path,
                min(member.file_size, sys.maxsize),
                f"{member.CRC:08x}",
                f"crc32:{member.CRC:08x}",
            )
            for path, member in self._members.items()
            if path.startswith(prefix) and not any(map(is_hidden, path[len(prefix) :].split("/")))
        )

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        member = self._member(path)
        following = bisect_right(self._starts, member.header_offset)
        stop = self._starts[min(following, len(self._starts) - 1)]
        end = member.file_size if end is None else min(end, member.file_size)
        if end < member.file_size:
            # Packed data can be a little longer than plain data, and bzip2 packs in large blocks.
            stop = min(stop, member.header_offset + 2 * end + MB)
        packed = self._parent.read(self._name, member.header_offset, stop)
        try:
            stream = io.BytesIO(packed)
            unpacked = _unpack(stream, member)
            if member.compress_type == zipfile.ZIP_BZIP2:
                _check_bzip2(packed[stream.tell() :], member.file_size)
            # A size keeps a member that lies about its own from being unpacked whole.
            return unpacked.read(end)[start:]
        except (*ZIP_FAULTS, OSError) as error:
            raise BadInputError(f"the zip member is damaged ({error})") from None

    def open(self, path: str) -> IO[bytes]:
        member = self._member(path)
        if member.compress_type == zipfile.ZIP_BZIP2:
            # Only read() bounds what it unpacks to.
            return io.BytesIO(self.read(path))
        file = self._parent.open(self._name)
        file.seek(member.header_offset)
        return _unpack(file, member)

    def size(self, path: str) -> int | None:
        return member.file_size if (member := self._members.get(path)) else None

    def _member(self, path: str) -> zipfile.ZipInfo:
        member = self._members.get(path)
        if member is None:
            raise FileNotFoundError(f"{path} is not in {self._name}")
        if not 0 <= member.header_offset < self._directory_start:
            raise BadInputError("the zip member is damaged (it lies outside the archive)")
        if member.flag_bits & _ENCRYPTED:
            raise BadInputError("the zip member is encrypted; unpack the archive first")
        if member.file_size > max(ZIP_SUSPECT_BYTES, MAX_ZIP_RATIO * member.compress_size):
            raise BadInputError(
                f"the zip member would expand to {member.file_size // MB:,} MB, over the limit "
                f"of {MAX_ZIP_RATIO} times its packed size; unpack the archive first"
            )
        return member


def _unpack(file: IO[bytes], member: zipfile.ZipInfo) -> IO[bytes]:
    header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    if magic != b"PK\x03\x04":
        raise BadInputError("the zip member is damaged (its header is missing)")
    file.read(name_size + extra_size)
    try:
        return cast(IO[bytes], zipfile.ZipExtFile(file, "r", member, None, True))
    except NotImplementedError:
        raise BadInputError("the zip's compression is not supported; unpack it first") from None


def _check_bzip2(packed: bytes, size: int) -> None:
    """zipfile unpacks bzip2 without a bound, and a few bytes of it can hold gigabytes."""
    if len(bz2.BZ2Decompressor().decompress(packed, size + 1)) > size:
        raise BadInputError("the zip member is damaged (it holds more than its stated size)")


def _member_path(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not (member.flag_bits & _UTF8_NAME or name.isascii()):
        # macOS and Info-ZIP write UTF-8 without saying so, and zipfile has read it as cp437.
        name = decode(name.encode("cp437"), legacy="cp437")[0]
    return name.replace("\\", "/").removeprefix("./").lstrip("/")
