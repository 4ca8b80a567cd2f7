"""From runs to a full-size, 8-bit, 0/1 PNG without ever drawing the full frame.

PNG's "Up" filter stores each row as its difference from the row above. Runs go down the
columns, so that difference is zero except where a run starts (+1) or has ended (-1). Only
the rows that the object touches are built and deflated. The empty rows above and below are
spliced in from deflate blocks that are made once.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np
from zlib_ng import zlib_ng

from labelmill.model.masks import Integers, inside_runs
from labelmill.model.schema import Runs

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
ZLIB_HEADER = b"\x78\x01"
FINAL_BLOCK = b"\x03\x00"
FILTER_UP = 2
RAW_DEFLATE = -15
_ADLER_MODULUS = 65521
# Ready-made zeros come in multiples of the step, so that few distinct blocks are needed.
_ZERO_STEP = 4096
ZERO_MOST = 1 << 20


def encode_masks_of(images: Sequence[Sequence[Runs]]) -> list[list[bytes]]:
    """Encode each image's masks. All are handled together, because each NumPy call is costly."""
    every = [mask for masks in images for mask in masks]
    pngs = _pngs(every)
    return [list(islice(pngs, len(masks))) for masks in images]


def _pngs(masks: Sequence[Runs]) -> Iterator[bytes]:
    deflater = zlib_ng.compressobj(1, wbits=RAW_DEFLATE, strategy=zlib_ng.Z_RLE)
    for mask, (above, band, below) in zip(masks, _bands(masks), strict=True):
        stream = (
            ZLIB_HEADER,
            _zeros(above),
            deflater.compress(band),
            # A full flush resets the deflater, so no mask's bytes depend on another mask.
            deflater.flush(zlib_ng.Z_FULL_FLUSH),
            _zeros(below),
            FINAL_BLOCK,
            adler(above, band, below),
        )
        yield _head(mask.width, mask.height) + _chunk(b"IDAT", b"".join(stream)) + _END


def _bands(masks: Sequence[Runs]) -> Iterator[tuple[int, memoryview, int]]:
    """Yield for each mask the count of zeros above, its filtered rows, and the count below."""
    heights = np.array([mask.height for mask in masks])
    strides = np.array([mask.width + 1 for mask in masks])
    owners, columns, tops, bottoms = _column_runs(masks, heights)
    firsts, lasts = heights.copy(), np.zeros(len(masks), np.int64)
    np.minimum.at(firsts, owners, tops)
    np.maximum.at(lasts, owners, bottoms)
    starts, ends = np.minimum(firsts, lasts) * strides, lasts * strides
    above, below = starts - starts % _ZERO_STEP, heights * strides - ends
    below -= below % _ZERO_STEP

    column_starts, stride = columns + 1 - above[owners], strides[owners]
    rises, falls = column_starts + tops * stride, column_starts + bottoms * stride
    # The row below a band is unfiltered, so a run that reaches it needs no end.
    falls = np.where(bottoms < lasts[owners], falls, -1)
    edges = pairwise(owners.searchsorted(np.arange(len(masks) + 1)).tolist())
    facts = np.stack(
        [starts - above, ends - above, strides, heights * strides - above - below, above, below], 1
    )
    for (first, last), (start, end, step, size, before, after) in zip(
        edges, facts.tolist(), strict=True
    ):
        # The spare byte at its end takes the falls that are not wanted.
        band = np.zeros(size + 1, np.uint8)
        band[falls[first:last]] = 255
        band[rises[first:last]] += 1
        band[start:end:step] = FILTER_UP
        yield before, band.data[:size], after


def _column_runs(masks: Sequence[Runs], heights: Integers) -> tuple[Integers, ...]:
    """Return each run's mask, column, top and bottom. A run is cut at the end of a column."""
    owners, starts, sizes = inside_runs(masks)
    if not sizes.all():
        owners, starts, sizes = owners[sizes > 0], starts[sizes > 0], sizes[sizes > 0]
    height = heights[owners]
    columns = starts // height
    tops = starts - columns * height
    bottoms = tops + sizes
    if (bottoms <= height).all():
        return owners, columns, tops, bottoms
    pieces = (bottoms - 1) // height + 1
    nth = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    height = height.repeat(pieces)
    return (
        owners.repeat(pieces),
        columns.repeat(pieces) + nth,
        np.where(nth == 0, tops.repeat(pieces), 0),
        np.minimum(bottoms.repeat(pieces) - nth * height, height),
    )


def _zeros(size: int) -> bytes:
    whole, rest = divmod(size, ZERO_MOST)
    return _zero_block(ZERO_MOST) * whole + _zero_block(rest) if whole else _zero_block(rest)


@lru_cache(maxsize=ZERO_MOST // _ZERO_STEP + 1)
def _zero_block(size: int) -> bytes:
    """Deflate zeros into blocks that end on a byte edge and refer to nothing before them."""
    if not size:
        return b""
    deflater = zlib_ng.compressobj(1, wbits=RAW_DEFLATE, strategy=zlib_ng.Z_RLE)
    return deflater.compress(bytes(size)) + deflater.flush(zlib_ng.Z_SYNC_FLUSH)


def adler(zeros_before: int, band: bytes | memoryview, zeros_after: int) -> bytes:
    # A zero byte leaves Adler-32's low sum as it is, and adds that sum to the high one.
    state = zlib_ng.adler32(band, (zeros_before % _ADLER_MODULUS) << 16 | 1)
    high, low = divmod(state, 1 << 16)
    return struct.pack(">HH", (high + zeros_after * low) % _ADLER_MODULUS, low)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib_ng.crc32(kind + body).to_bytes(4)


@lru_cache(maxsize=256)
def _head(width: int, height: int) -> bytes:
    return _SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))


_END = _chunk(b"IEND", b"")
