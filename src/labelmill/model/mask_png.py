"""From runs to a full-size, 8-bit, 0/1 PNG without ever drawing the full frame.

PNG's "Up" filter stores each row as its difference from the row above. Runs go down the
columns, so that difference is zero except where a run starts (+1) or has ended (-1). Only
the rows that the object touches are built and deflated. The empty rows above and below are
spliced in from deflate blocks that are made once.
"""

import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from isal import isal_zlib

from labelmill.model.masks import Integers, run_lengths
from labelmill.model.schema import Runs

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZLIB_HEADER = b"\x78\x01"
_FINAL_BLOCK = b"\x03\x00"
_RAW_DEFLATE = -15
_FILTER_UP = 2
_ADLER_MODULUS = 65521
# Ready-made zeros come in multiples of the step, so that few distinct blocks are needed.
_ZERO_STEP = 4096
_ZERO_MOST = 1 << 20


def encode_masks(masks: Sequence[Runs]) -> list[bytes]:
    if not masks:
        return []
    unpacked = run_lengths([mask.counts for mask in masks])
    return [
        _encode(lengths, mask.width, mask.height)
        for mask, lengths in zip(masks, unpacked, strict=True)
    ]


def _encode(lengths: Integers, width: int, height: int) -> bytes:
    stride = width + 1
    columns, tops, bottoms = _column_runs(lengths, height)
    first, last = (int(tops.min()), int(bottoms.max())) if len(tops) else (0, 0)
    above, lead = divmod(first * stride, _ZERO_STEP)
    below, trail = divmod((height - last) * stride, _ZERO_STEP)
    band_size = (last - first) * stride

    # One spare row takes the ends of the runs that reach the band's lower edge.
    buffer = np.zeros(lead + band_size + max(stride, trail), np.uint8)
    rows = buffer[lead : lead + band_size + stride].reshape(-1, stride)
    rows[:, 0] = _FILTER_UP
    columns += 1
    rows[bottoms - first, columns] = 255
    rows[tops - first, columns] += 1
    rows[-1] = 0
    band = buffer[: lead + band_size + trail].data

    deflater = isal_zlib.compressobj(1, isal_zlib.DEFLATED, _RAW_DEFLATE)
    stream = (
        _ZLIB_HEADER,
        _zeros(above * _ZERO_STEP),
        deflater.compress(band),
        deflater.flush(isal_zlib.Z_SYNC_FLUSH),
        _zeros(below * _ZERO_STEP),
        _FINAL_BLOCK,
        _adler(above * _ZERO_STEP, band, below * _ZERO_STEP),
    )
    return _head(width, height) + _chunk(b"IDAT", b"".join(stream)) + _END


def _column_runs(lengths: Integers, height: int) -> tuple[Integers, Integers, Integers]:
    """The column, top and bottom edge of each run, cut where it wraps into the next column."""
    edges = lengths[: len(lengths) & ~1].cumsum()
    starts, sizes = edges[::2], lengths[1::2]
    if not sizes.all():
        starts, sizes = starts[sizes > 0], sizes[sizes > 0]
    columns, tops = np.divmod(starts, height)
    bottoms = tops + sizes
    if bottoms.max(initial=0) <= height:
        return columns, tops, bottoms
    pieces = (bottoms - 1) // height + 1
    nth = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    return (
        columns.repeat(pieces) + nth,
        np.where(nth == 0, tops.repeat(pieces), 0),
        np.minimum(bottoms.repeat(pieces) - nth * height, height),
    )


def _zeros(size: int) -> bytes:
    whole, rest = divmod(size, _ZERO_MOST)
    return _zero_block(_ZERO_MOST) * whole + _zero_block(rest) if whole else _zero_block(rest)


@lru_cache(maxsize=_ZERO_MOST // _ZERO_STEP + 1)
def _zero_block(size: int) -> bytes:
    """Deflated zeros that end on a byte edge and refer to nothing before them."""
    if not size:
        return b""
    deflater = zlib.compressobj(9, zlib.DEFLATED, _RAW_DEFLATE, strategy=zlib.Z_RLE)
    return deflater.compress(bytes(size)) + deflater.flush(zlib.Z_SYNC_FLUSH)


def _adler(zeros_before: int, band: memoryview, zeros_after: int) -> bytes:
    # A zero byte leaves Adler-32's low sum as it is, and adds that sum to the high one.
    state = isal_zlib.adler32(band, (zeros_before % _ADLER_MODULUS) << 16 | 1)
    high, low = divmod(state, 1 << 16)
    return struct.pack(">HH", (high + zeros_after * low) % _ADLER_MODULUS, low)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@lru_cache(maxsize=256)
def _head(width: int, height: int) -> bytes:
    return _SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))


_END = _chunk(b"IEND", b"")
