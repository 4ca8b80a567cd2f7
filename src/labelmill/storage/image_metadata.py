"""An image's EXIF and XMP: the orientation that they state, and the PNG chunks that stop Pillow."""

import re
import warnings
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from PIL import Image, PngImagePlugin

from labelmill.model.errors import BadInputError

ORIENTATION_TAG = 0x0112
Span = tuple[int, int]
Kind = Literal["EXIF", "PNG text", "XMP"]

_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_EXIF_START = re.compile(rb"(Exif\0\0)*+(\Z|(II\*\0|MM\0\*).{4})", re.DOTALL)
# ImageMagick stores EXIF under these keys, in hexadecimal after three lines of heading.
_RAW_PROFILES = (b"Raw profile type exif", b"Raw profile type APP1")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_LEAST_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"pHYs": 9, b"acTL": 8, b"fcTL": 26}


class Block(NamedTuple):
    """One piece of metadata that may state an orientation. PNG text holds EXIF data."""

    kind: Kind
    body: bytes
    span: Span = (0, 0)
    """The bytes of the file that its segment or chunk takes."""

    def orientation(self) -> int | None:
        """Return None if it states none, and 1 if the value is invalid."""
        if self.kind == "XMP":
            found = _XMP_ORIENTATION.search(self.body)
            return valid_orientation(int(found[1])) if found else None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tags = Image.Exif()
                tags.load(self.body)
                return valid_orientation(tags[ORIENTATION_TAG])
        except Exception:
            # Viewers show an image with broken EXIF as it is stored.
            return None


class Orientation(NamedTuple):
    value: int = 1
    kinds: tuple[Kind, ...] = ()
    """The kinds of metadata that turn the image. The first gives the value."""


def valid_orientation(value: object) -> int:
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def find_orientation(blocks: Sequence[Block]) -> Orientation:
    """Pillow asks XMP only if the EXIF data states no orientation."""
    if not blocks:
        return Orientation()
    # The kinds sort in the order in which they count.
    stated = [(b.kind, b.orientation()) for b in sorted(blocks, key=lambda block: block.kind)]
    turning = [(kind, value) for kind, value in stated if value and value != 1]
    if not turning or (turning[0][0] == "XMP" and stated[0][0] != "XMP" and stated[0][1]):
        return Orientation()
    return Orientation(turning[0][1], tuple(dict.fromkeys(kind for kind, _ in turning)))


def turning_spans(blocks: Iterable[Block]) -> list[Span]:
    """Without these bytes, no reader turns the image."""
    return [b.span for b in blocks if b.kind == "EXIF" or b.orientation() not in (None, 1)]


class PngMetadata:
    """It reads the ancillary chunks of one file, within Pillow's limits."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._room = PngImagePlugin.MAX_TEXT_MEMORY

    def add(self, kind: bytes, body: bytes, span: Span) -> None:
        """Raises BadInputError if Pillow would fail on the chunk."""
        if len(body) < _LEAST_LENGTHS.get(kind, 0):
            raise BadInputError("is cut short")
        if kind == b"eXIf":
            self._add_exif(Block("EXIF", body, span))
        elif kind == b"iCCP":
            _inflated(body.partition(b"\0")[2])
        elif kind in _TEXT_CHUNKS:
            key, _, rest = body.partition(b"\0")
            self._add_text(key, _text_of(kind, rest), span)

    def _add_text(self, key: bytes, text: bytes, span: Span) -> None:
        if len(text) > self._room:
            raise BadInputError("is too large")
        self._room -= len(text)
        if key == b"XML:com.adobe.xmp":
            self.blocks.append(Block("XMP", text, span))
        elif key == b"exif":
            self._add_exif(Block("PNG text", text, span))
        elif key in _RAW_PROFILES:
            try:
                body = bytes.fromhex(b"".join(text.split(b"\n")[3:]).decode())
            except ValueError:
                raise BadInputError("holds damaged EXIF data") from None
            # An APP1 profile may hold other data, and Pillow does not read it.
            if key == _RAW_PROFILES[0] or _EXIF_START.match(body):
                self._add_exif(Block("PNG text", body, span))

    def _add_exif(self, block: Block) -> None:
        if not _EXIF_START.match(block.body):
            raise BadInputError("holds damaged EXIF data")
        self.blocks.append(block)


def _text_of(kind: bytes, after_key: bytes) -> bytes:
    if kind != b"iTXt":
        return _inflated(after_key) if kind == b"zTXt" else after_key
    # A flag, the method of compression, a language and a translated key precede the text.
    text = after_key[2:].split(b"\0", 2)[-1]
    return text if after_key.startswith(b"\0") else _inflated(after_key[1:2] + text)


def _inflated(compressed: bytes) -> bytes:
    """The first byte names the method of compression."""
    if not compressed.startswith(b"\0"):
        raise BadInputError("is compressed by an unknown method")
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(compressed[1:], PngImagePlugin.MAX_TEXT_CHUNK + 1)
    except zlib.error:
        # Pillow takes it for empty.
        return b""
    if len(text) > PngImagePlugin.MAX_TEXT_CHUNK:
        raise BadInputError("is too large")
    return text
