"""From an 8-bit grey PNG to runs. Only the part of the frame that the object covers is decoded.

Under any of PNG's filters, a row of zeros below rows of zeros is stored as zeros.
"""

import struct
import zlib
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from zlib_ng import zlib_ng

from labelmill.model import masks
from labelmill.model.limits import MAX_PIXELS, MAX_SIDE
from labelmill.model.mask_png import (
    FILTER_UP,
    FINAL_BLOCK,
    RAW_DEFLATE,
    ZERO_MOST,
    ZLIB_HEADER,
    adler,
)
from labelmill.model.schema import Runs

# These bytes end a flushed deflate block.
_FLUSH = b"\0\0\xff\xff"
_PAETH, _CODE_BYTES = 4, 24
# If more than one byte in this many is set, decoding every pixel is as fast.
_SPARSE = 8


class UnusualPngError(Exception):
    """The PNG needs a full decoder, which will also tell whether it is valid."""


def decode_grey_mask(header: bytes, stream: bytes, strict: bool) -> tuple[Runs | None, int]:
    """Return the non-zero pixels and the highest value, given the bodies of IHDR and IDAT.

    `strict` inflates with zlib, as libpng does, in place of the faster zlib-ng.
    """
    codec: ModuleType = zlib if strict else zlib_ng
    width, height, *kind = struct.unpack(">IIBBBBB", header)
    if kind != [8, 0, 0, 0, 0] or width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UnusualPngError
    stride = width + 1
    try:
        size = height * stride
        start, data = _between_zeros(stream, size, codec) or _whole(stream, size, codec)
    except codec.error:
        raise UnusualPngError from None
    if runs := _from_steps(start, data, width, height):
        return runs, 1
    top, lead = divmod(start, stride)
    rows = np.zeros((-(-(lead + len(data)) // stride), stride), np.uint8)
    rows.ravel()[lead : lead + len(data)] = np.frombuffer(data, np.uint8)
    if rows[:, 0].max(initial=0) > _PAETH:
        raise UnusualPngError
    patch, left, first = _unfiltered(rows)
    runs = masks.from_patch(patch != 0, left, top + first, (width, height))
    return runs, int(patch.max(initial=0))


def _from_steps(start: int, data: bytes, width: int, height: int) -> Runs | None:
    """Read a 0/1 mask from one band of Up-filtered rows, or return None for any other.

    There a run starts at each 1 and ends at each -1, so no pixel needs to be worked out.
    """
    values = np.frombuffer(data, np.uint8)
    places = (values != 0).nonzero()[0]
    if not 0 < len(places) < len(values) // _SPARSE:
        return None
    rows, columns = np.divmod(places + start, width + 1)
    steps, is_pixel, top, bottom = values[places], columns > 0, int(rows[0]), int(rows[-1]) + 1
    if steps[~is_pixel].tobytes() != bytes([FILTER_UP]) * (bottom - top):
        return None
    columns = columns[is_pixel] - 1
    # The row below the band is unfiltered zeros, which ends the runs that reach it.
    unended = (np.bincount(columns) & 1).nonzero()[0]
    found = (columns * height + rows[is_pixel]) << 8 | steps[is_pixel]
    edges = np.concatenate([found, (unended * height + bottom) << 8 | 255])
    edges.sort()
    if not len(edges) or edges.astype(np.uint8).tobytes() != b"\x01\xff" * (len(edges) // 2):
        return None
    return masks.from_edges(edges >> 8, width, height)


def _unfiltered(rows: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], int, int]:
    """Return the pixels of a box around all non-zero ones, and its left and top."""
    filters, body = rows[:, 0], rows[:, 1:]
    used = body.max(axis=1).nonzero()[0]
    if not len(used):
        return body[:0], 0, 0
    first, last = int(used[0]), int(used[-1]) + 1
    # Rows of zeros go on repeating the row above, until one is filtered without it.
    last += len((filters[last:].tobytes().replace(b"\1", b"\0")).partition(b"\0")[0])
    filters, body = filters[first:last], body[first:last]
    columns = body.max(axis=0).nonzero()[0]
    left = int(columns[0])
    if filters.tobytes().count(FILTER_UP) == last - first:
        return body[:, left : columns[-1] + 1].cumsum(axis=0, dtype=np.uint8), left, first
    cut = np.concatenate([filters[:, None], body[:, left:]], axis=1)
    size, stream = (cut.shape[1] - 1, len(cut)), zlib_ng.compress(cut.data, 0)
    return np.asarray(Image.frombytes("L", size, stream, "zip", "L")), left, first


def _whole(stream: bytes, size: int, codec: ModuleType) -> tuple[int, bytes]:
    inflater = codec.decompressobj()
    data = inflater.decompress(stream, size + 1)
    if len(data) != size or not inflater.eof:
        raise UnusualPngError
    return 0, data


def _between_zeros(stream: bytes, size: int, codec: ModuleType) -> tuple[int, bytes] | None:
    """Return the offset and bytes of the non-zero block of a stream that mask_png wrote."""
    *pieces, end = stream[2:-4].split(_FLUSH)
    if end != FINAL_BLOCK or not stream.startswith(ZLIB_HEADER):
        return None
    # Deflated zeros are mostly zeros themselves, which spares inflating the object twice.
    zeros = [
        _zeros_in(piece) if piece.count(0) + _CODE_BYTES >= len(piece) else 0 for piece in pieces
    ]
    if zeros.count(0) != 1:
        return None
    middle = zeros.index(0)
    above, below = sum(zeros[:middle]), sum(zeros[middle:])
    data = _inflate(pieces[middle], size - above - below, codec)
    is_whole = data is not None and above + len(data) + below == size
    return (above, data) if data and is_whole and adler(above, data, below) == stream[-4:] else None


@lru_cache(maxsize=1024)
def _zeros_in(piece: bytes) -> int:
    """Count the zeros in a deflate block, or return 0 if it holds anything else."""
    data = _inflate(piece, ZERO_MOST, zlib)
    return len(data) if data and data == bytes(len(data)) else 0


def _inflate(piece: bytes, most: int, codec: ModuleType) -> bytes | None:
    inflater = codec.decompressobj(RAW_DEFLATE)
    try:
        data: bytes = inflater.decompress(piece + _FLUSH + FINAL_BLOCK, max(most, 0) + 1)
    except codec.error:
        return None
    return data if inflater.eof and not inflater.unused_data else None
