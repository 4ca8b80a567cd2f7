"""What an image file really is, found without decoding it unless it looks wrong."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from isal import isal_zlib
from msgspec import Struct
from PIL import Image, ImageFile, UnidentifiedImageError

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS, MAX_SIDE

IMAGE_SUFFIXES = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "avif")
)
ORIENTATION_TAG = 0x0112
# Pillow's other readers include some that start outside programs.
_READERS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_END_OF_IMAGE = 0xD9
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side"


class Header(Struct, frozen=True):
    format: str
    width: int
    height: int
    """As stored, before any EXIF rotation."""
    orientation: int


def inspect_image(data: bytes) -> Header:
    """Read the header, and make sure that the rest of the file is there."""
    with _opened(data) as image:
        name = "jpeg" if image.format == "MPO" else str(image.format).lower()
        header = Header(name, image.width, image.height, _orientation(image))
        if name == "png":
            _check_png_chunks(data)
        elif name == "jpeg":
            assert image.fp is not None
            if not _jpeg_looks_whole(data, image.fp.tell(), "progressive" in image.info):
                image.load()
        return header


def decode_image(data: bytes) -> Image.Image:
    with _opened(data) as image:
        image.load()
        return image


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise BadInputError("the image file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise BadInputError("the file is a Git LFS pointer, not an image; run git lfs pull")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(data), formats=_readers_for(data))
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise BadInputError(f"the image is {image.width}x{image.height}, {_TOO_LARGE}")
            yield image
    except BadInputError:
        raise
    except Image.DecompressionBombError:
        raise BadInputError(f"the image is {_TOO_LARGE}") from None
    except UnidentifiedImageError:
        if data.startswith((b"\xff\xd8", b"\x89PNG")):
            raise BadInputError("the image is truncated or damaged in its header") from None
        raise BadInputError("the file is not an image in a known format") from None
    except MemoryError:
        raise
    except Exception as error:
        # Pillow's decoders report damage with many types of exception.
        fault = "truncated" if "truncated" in str(error).lower() else f"damaged ({error})"
        raise BadInputError(f"the image is {fault}") from None


def _readers_for(data: bytes) -> tuple[str, ...]:
    if data.startswith((b"\xff\xd8", b"\x89PNG")):
        return _READERS[:2]
    Image.init()
    return tuple(name for name in _READERS if name in Image.OPEN)


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF upright as it decodes, and would decode a PNG to look for the tag.
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    try:
        value = image.getexif().get(ORIENTATION_TAG)
    except Exception:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _jpeg_looks_whole(data: bytes, scan_start: int, progressive: bool) -> bool:
    """Whether the scan holds only the markers that it should, and then the end marker."""
    scan = np.frombuffer(data, np.uint8, offset=scan_start)
    following = scan[1:][(scan[:-1] == 0xFF).nonzero()[0]]
    markers = set(following[following != 0].tobytes())
    if _END_OF_IMAGE not in markers:
        raise BadInputError("the image is truncated")
    expected = {_END_OF_IMAGE, *range(0xD0, 0xD8), *((0xC4, 0xDA, 0xDD) if progressive else ())}
    return markers <= expected and data.endswith(b"\xff\xd9")


def _check_png_chunks(data: bytes) -> None:
    view, position = memoryview(data), 8
    while position + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + size
        if end + 4 > len(data):
            break
        # Decoders pass over a damaged chunk that they do not need; those start in lower case.
        stored = int.from_bytes(view[end : end + 4])
        if kind[:1].isupper() and isal_zlib.crc32(view[position + 4 : end]) != stored:
            raise BadInputError(f"the image is damaged (wrong checksum at byte {position})")
        if kind == b"IEND":
            return
        position = end + 4
    raise BadInputError("the image is truncated")
