"""What an image file really is, found without decoding it unless it looks wrong."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS, MAX_SIDE
from labelmill.model.schema import Size
from labelmill.storage import image_structure

IMAGE_SUFFIXES = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "avif")
)
ORIENTATION_TAG = 0x0112
# Pillow's other readers include some that start outside programs.
_READERS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The quarter turns undo each other, and the rest undo themselves.
_UNDOING = {6: 8, 8: 6}
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side"


class Header(Struct, frozen=True):
    format: str
    width: int
    height: int
    """As stored, before any EXIF rotation."""
    orientation: int
    regular: bool = False
    """Whether it is a JPEG or PNG that every decoder takes as it stands."""
    is_deep: bool = False
    """Whether it has more than 8 bits a channel."""

    def is_labelled_upright(self, declared: Size, exif: str) -> bool:
        """Whether labels that declare this size were drawn after the EXIF rotation."""
        if self.orientation == 1 or exif != "auto":
            return self.orientation != 1 and exif == "upright"
        size_tells = self.orientation >= 5 and self.width != self.height
        return not (size_tells and declared == (self.width, self.height))

    def labelled_size(self, declared: Size, exif: str) -> Size:
        """The size of the frame that such labels were drawn in."""
        is_turned = self.orientation >= 5 and self.is_labelled_upright(declared, exif)
        return (self.height, self.width) if is_turned else (self.width, self.height)


def inspect_image(data: bytes) -> Header:
    """Read the header, and make sure that the rest of the file is there."""
    if outline := image_structure.outline(data):
        if outline.regular:
            _check_size(outline.width, outline.height)
            orientation = _exif_orientation(outline.exif)
            size = outline.width, outline.height
            return Header(outline.format, *size, orientation, True, outline.depth > 8)
        decode_image(data)
    with opened(data) as image:
        name = "jpeg" if image.format == "MPO" else str(image.format).lower()
        is_deep = image.mode[0] in "IF" or any(";16" in str(tile.args) for tile in image.tile)
        is_deep = is_deep and name != "bmp"
        if name != "tiff":
            exif = (outline.exif if outline else None) or image.info.get("exif")
            return Header(name, image.width, image.height, _exif_orientation(exif), False, is_deep)
        orientation = _valid(image.getexif().get(ORIENTATION_TAG))
        width, height = (image.getexif()[tag] for tag in (Base.ImageWidth, Base.ImageLength))
        return Header(name, width, height, orientation, False, is_deep)


def decode_image(data: bytes) -> Image.Image:
    """The pixels as stored, whatever the orientation."""
    with opened(data) as image:
        # Pillow turns a TIFF, and only a TIFF, upright as it decodes.
        turned = _valid(image.getexif().get(ORIENTATION_TAG)) if image.format == "TIFF" else 1
        image.load()
        return turn_upright(image, _UNDOING.get(turned, turned))


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise BadInputError(f"the image is {width}x{height}, {_TOO_LARGE}")


@contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise BadInputError("the image file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise BadInputError("the file is a Git LFS pointer, not an image; run git lfs pull")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(data), formats=_readers_for(data))
            _check_size(*image.size)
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


def _exif_orientation(exif: bytes | None) -> int:
    if not exif:
        return 1
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tags = Image.Exif()
            tags.load(exif)
            return _valid(tags.get(ORIENTATION_TAG))
    except Exception:
        # Viewers show an image with broken EXIF as it is stored.
        return 1


def _valid(orientation: object) -> int:
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
