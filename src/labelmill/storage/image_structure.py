"""Walking a JPEG's segments and a PNG's chunks, which costs a small part of decoding them."""

import re
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from msgspec import Struct
from PIL import Image
from zlib_ng import zlib_ng

from labelmill.model.errors import BadInputError
from labelmill.storage.image_metadata import Block, PngMetadata, Span, turning_spans

_TRUNCATED = "the image is truncated"

_JPEG, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_END, _SCAN, _COMMENT, _APP1, _PROGRESSIVE = 0xD9, 0xDA, 0xFE, 0xE1, 0xC2
# Baseline, extended and progressive. Not every build of libjpeg has the others.
_FRAMES = frozenset((0xC0, 0xC1, _PROGRESSIVE))
_METADATA = frozenset((*range(0xE0, 0xF0), _COMMENT))
_SEGMENTS = frozenset((*_FRAMES, *_METADATA, 0xC4, 0xDB, 0xDD, _SCAN))
# What libjpeg reads of metadata: JFIF's and Adobe's colour spaces.
_COLOUR_HINTS = (0xE0, 0xEE)
_MARKER = re.compile(rb"\xff+")
_EXIF, _XMP = b"Exif\0", b"http://ns.adobe.com/xap/1.0/\0"
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# TensorFlow refuses a JPEG with this many samples.
_TOO_MANY_SAMPLES = 1 << 29

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_START, _PNG_END = _PNG + b"\0\0\0\x0dIHDR", b"\0\0\0\0IEND\xaeB`\x82"
_PALETTE = 3
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), _PALETTE: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_CHUNK_ORDER = re.compile(rb"IHDR\.*+(PLTE)?\.*+(?:IDAT)++\.*+IEND")

# A marker or chunk type, and where its body starts and ends.
_Segment = tuple[int, int, int]
_Chunk = tuple[bytes, int, int]


class Outline(Struct):
    format: str
    width: int = 0
    height: int = 0
    metadata: list[Block] = []
    bad_chunks: dict[Span, str] = {}
    """What is wrong with each of a PNG's ancillary chunks that Pillow would fail on."""
    end: int = 0
    """Where a regular JPEG's end marker ends."""
    depth: int = 8
    regular: bool = False
    """False if only decoding can tell whether it is usable. The size is then not known."""
    is_progressive: bool = False
    tables: bytes = b""
    """All that a decoder reads of a JPEG, but for its size and the data of its scans."""

    @property
    def bad_chunk(self) -> str:
        return next(iter(self.bad_chunks.values()), "")


def outline(data: bytes) -> Outline | None:
    """Return None for other formats. Raise BadInputError if the file is cut short or damaged."""
    if data.startswith(_JPEG):
        return _jpeg_outline(data)
    return _png_outline(data) if data.startswith(_PNG) else None


def sequential_head(data: bytes) -> Outline | None:
    """Outline a sequential JPEG up to its first scan. Only decoding tells if the rest is sound."""
    if not (data.startswith(_JPEG) and data.endswith(_JPEG_END)):
        return None
    found = _jpeg_outline(data, head_only=True)
    return found if found.regular and not found.is_progressive else None


def without_orientation(data: bytes) -> bytes:
    """Remove the metadata by which a reader would turn a JPEG or PNG. The pixels stay."""
    found = outline(data)
    return _without(data, turning_spans(found.metadata)) if found else data


def without_bad_chunks(data: bytes) -> bytes:
    return _without(data, _png_outline(data).bad_chunks) if data.startswith(_PNG) else data


def without_trailer(jpeg: bytes) -> bytes:
    """Cut a regular JPEG at its end marker."""
    return jpeg[: _jpeg_outline(jpeg).end]


def _without(data: bytes, cuts: Iterable[Span]) -> bytes:
    edges = [0, *(edge for cut in cuts for edge in cut), len(data)]
    return b"".join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _jpeg_outline(data: bytes, head_only: bool = False) -> Outline:
    found, miniature, components = Outline("jpeg"), [_JPEG], 0
    fits = is_past_head = False
    for marker, start, end in _jpeg_segments(data):
        is_past_head |= marker == _SCAN
        if head_only and is_past_head:
            found.regular = fits
            break
        if marker == _END:
            found.end = end
            found.tables = b"".join([*miniature, _JPEG_END])
            found.regular = fits and _decodes(found.tables, components)
        elif marker in _FRAMES and end - start >= 6:
            found.height, found.width, components = struct.unpack_from(">HHB", data, start + 1)
            found.is_progressive = marker == _PROGRESSIVE
            fits = 0 < found.width * found.height * components < _TOO_MANY_SAMPLES
            miniature += data[start - 4 : start + 1], b"\0\1\0\1", data[start + 5 : end]
        elif marker not in _METADATA or marker in _COLOUR_HINTS:
            miniature.append(data[start - 4 : end])
        elif marker == _APP1 and data.startswith((_EXIF, _XMP), start) and not is_past_head:
            body, span = data[start:end], (start - 4, end)
            found.metadata.append(Block("EXIF" if body.startswith(_EXIF) else "XMP", body, span))
    return found


def _jpeg_segments(data: bytes) -> Iterator[_Segment]:
    """Yield the segments up to the end marker, or up to the first unusual one."""
    position, stops = len(_JPEG), None
    while fill := _MARKER.match(data, position):
        position = fill.end()
        if position == len(data):
            break
        marker = data[position]
        if marker == _END:
            yield marker, position + 1, position + 1
            return
        start, end = position + 3, position + 1 + int.from_bytes(data[position + 1 : position + 3])
        if marker not in _SEGMENTS or end < start <= len(data):
            break
        if max(start, end) >= len(data):
            raise BadInputError(_TRUNCATED)
        yield marker, start, end
        position = end
        if marker == _SCAN:
            stops = _scan_stops(data) if stops is None else stops
            if (following := stops.searchsorted(end)) == len(stops):
                raise BadInputError(_TRUNCATED)
            position = int(stops[following])
    if data.find(_JPEG_END, position - 1) < 0:
        raise BadInputError(_TRUNCATED)


def _scan_stops(data: bytes) -> np.ndarray:
    """Find where a scan could end: at each 0xFF that is neither escaped, fill nor a restart."""
    values = np.frombuffer(data, np.uint8)
    places = (values[:-1] == 0xFF).nonzero()[0]
    following = values[1:][places]
    stops: np.ndarray = places[(following != 0) & (following != 0xFF) & (following & 0xF8 != 0xD0)]
    return stops


@lru_cache(maxsize=64)
def _decodes(miniature: bytes, components: int) -> bool:
    """Have libjpeg validate the tables, by decoding a one-pixel copy without scan data."""
    if components not in _MODES:
        return False
    try:
        Image.frombytes(_MODES[components], (1, 1), miniature, "jpeg", _MODES[components], "")
    except (ValueError, OSError):
        return False
    return True


def _png_outline(data: bytes) -> Outline:
    found, order, view = Outline("png"), [], memoryview(data)
    kinds_fit, needs_palette, metadata = False, False, PngMetadata()
    found.metadata = metadata.blocks
    for kind, start, end in png_chunks(data):
        is_sound = zlib_ng.crc32(view[start - 4 : end]) == int.from_bytes(view[end : end + 4])
        # The pixels do not need an ancillary chunk, whose type starts in lower case.
        if kind.isalpha() and kind[:1].islower() and kind[2:3].isupper():
            order.append(b".")
            span = start - 8, end + 4
            try:
                if not is_sound:
                    raise BadInputError("has a wrong checksum")
                metadata.add(kind, data[start:end], span)
            except BadInputError as error:
                found.bad_chunks[span] = f"its {kind.decode()} chunk {error}"
            continue
        if not is_sound:
            raise BadInputError(f"the image is damaged (wrong checksum at byte {start - 8})")
        order.append(kind)
        if kind == b"IHDR" and end - start == 13:
            found.width, found.height, depth, colour, methods, interlace = struct.unpack_from(
                ">IIBBHB", data, start
            )
            kinds_fit = depth in _DEPTHS.get(colour, ()) and methods == 0 and interlace <= 1
            found.depth, needs_palette = depth, colour == _PALETTE
    in_order = _CHUNK_ORDER.fullmatch(b"".join(order))
    if in_order and kinds_fit and found.width and found.height:
        found.regular = bool(in_order[1]) or not needs_palette
    return found


def plain_png_parts(data: bytes) -> tuple[bytes, bytes] | None:
    """Return the IHDR and IDAT bodies, if a PNG has no other chunks and right checksums."""
    if not (data.startswith(_PNG_START) and data.endswith(_PNG_END)):
        return None
    bodies, position, end = list[bytes](), len(_PNG), len(data) - len(_PNG_END)
    while position < end:
        stop = position + 8 + int.from_bytes(data[position : position + 4])
        chunk = data[position + 4 : stop]
        is_sound = zlib_ng.crc32(chunk) == int.from_bytes(data[stop : stop + 4])
        if not is_sound or (bodies and not chunk.startswith(b"IDAT")):
            return None
        bodies.append(chunk[4:])
        position = stop + 4
    return (bodies[0], b"".join(bodies[1:])) if position == end and bodies[1:] else None


def png_chunks(data: bytes) -> Iterator[_Chunk]:
    position = len(_PNG)
    while position + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + size
        if end + 4 > len(data):
            break
        yield kind, position + 8, end
        if kind == b"IEND":
            return
        position = end + 4
    raise BadInputError(_TRUNCATED)
