"""TensorFlow's two ways of compressing a whole record file: GZIP and ZLIB."""

import gzip
import io
import zlib
from typing import IO, Any, cast

_GZIP_MAGIC = b"\x1f\x8b\x08"
_EITHER_HEADER = 32 + zlib.MAX_WBITS
_CHUNK = 1 << 16


def has_compression_header(head: bytes) -> bool:
    # RFC 1950: deflate, a window of at most 32 KB, and two bytes that 31 divides.
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return is_zlib or head.startswith(_GZIP_MAGIC)


def expand_start(head: bytes, size: int) -> bytes:
    try:
        return zlib.decompressobj(_EITHER_HEADER).decompress(head, size)
    except zlib.error:
        return b""


def expanded(packed: IO[bytes], head: bytes) -> IO[bytes]:
    if head.startswith(_GZIP_MAGIC):
        return cast(IO[bytes], gzip.GzipFile(fileobj=packed))
    return io.BufferedReader(_ZlibStream(packed))


class _ZlibStream(io.RawIOBase):
    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._state = packed, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._state.eof:
                # Files that were joined end to end hold one stream after another.
                if not (data := self._state.unused_data or self._packed.read(_CHUNK)):
                    return 0
                self._state = zlib.decompressobj()
            else:
                data = self._state.unconsumed_tail or self._packed.read(_CHUNK)
            if plain := self._state.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
            if not data and not self._state.eof:
                raise EOFError("it ends before its end marker")
