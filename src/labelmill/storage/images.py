"""What an image file really is, found without decoding it unless it looks wrong."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_PIXELS, MAX_SIDE
from labelmill.model.schema import Size
from labelmill.storage import image_structure
from labelmill.storage.file_kinds import LFS_POINTER
from labelmill.storage.image_metadata import (
    ORIENTATION_TAG,
    Block,
    Orientation,
    find_orientation,
    valid_orientation,
)

IMAGE_SUFFIXES = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "avif")
)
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
    turned_by: tuple[str, ...] = ()
    """The kinds of metadata that state a turn. The first gives the orientation."""
    bad_chunk: str = ""
    """What is wrong with a PNG's first chunk that Pillow would fail on, or empty."""
    has_trailer: bool = False
    """Whether it is a regular JPEG whose last bytes are no end marker."""

    def is_labelled_upright(self, declared: Size, exif: str) -> bool:
        """Whether labels that declare this size were drawn after the EXIF rotation."""
        if self.orientation == 1 or exif != "auto":
            return self.orientation != 1 and exif == "upright"
        size_tells = self.orientation >= 5 and self.width != self.height
        if self.turned_by and self.turned_by[0] != "EXIF":
            # Browsers ignore the other kinds, so only a turned size shows that a tool obeyed them.
            return size_tells and declared == (self.height, self.width)
        return not (size_tells and declared == (self.width, self.height))

    def labelled_size(self, declared: Size, exif: str) -> Size:
        """The size of the frame that such labels were drawn in."""
        is_turned = self.orientation >= 5 and self.is_labelled_upright(declared, exif)
        return (self.height, self.width) if is_turned else (self.width, self.height)


def inspect_image(data: bytes) -> Header:
    """Read the header, and make sure that the rest of the file is there."""
    outline = image_structure.outline(data)
    if outline and outline.regular:
        return regular_header(data, outline)
    if outline:
        decode_image(data)
    with opened(data) as image:
        name = "jpeg" if image.format == "MPO" else str(image.format).lower()
        is_deep = image.mode[0] in "IF" or any(";16" in str(tile.args) for tile in image.tile)
        if name == "tiff":
            width, height = (image.getexif()[tag] for tag in (Base.ImageWidth, Base.ImageLength))
            orientation = Orientation(_tiff_orientation(image))
        else:
            width, height = image.size
            blocks = outline.metadata if outline and name == "png" else _metadata_of(image)
            orientation = find_orientation(blocks)
    return Header(
        name,
        width,
        height,
        orientation.value,
        is_deep=is_deep and name != "bmp",
        turned_by=orientation.kinds,
        bad_chunk=outline.bad_chunk if outline else "",
    )


def regular_header(data: bytes, outline: image_structure.Outline) -> Header:
    _check_size(outline.width, outline.height)
    orientation = find_orientation(outline.metadata)
    return Header(
        outline.format,
        outline.width,
        outline.height,
        orientation.value,
        regular=True,
        is_deep=outline.depth > 8,
        turned_by=orientation.kinds,
        bad_chunk=outline.bad_chunk,
        has_trailer=outline.format == "jpeg" and not data.endswith(b"\xff\xd9"),
    )


def _metadata_of(image: Image.Image) -> list[Block]:
    blocks = Block("EXIF", image.info.get("exif", b"")), Block("XMP", image.info.get("xmp", b""))
    return [block for block in blocks if block.body]


def _tiff_orientation(image: Image.Image) -> int:
    """Pillow takes a TIFF's own tag, or else its XMP."""
    return valid_orientation(image.getexif().get(ORIENTATION_TAG))


def decode_image(data: bytes) -> Image.Image:
    """The pixels as stored, whatever the orientation."""
    with opened(data) as image:
        # Pillow turns a TIFF, and only a TIFF, upright as it decodes.
        turned = _tiff_orientation(image) if image.format == "TIFF" else 1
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
    if data.startswith(LFS_POINTER):
        raise BadInputError("the file is a Git LFS pointer, not an image; run git lfs pull")
    # Pillow judges a PNG whose chunks cannot be walked.
    with suppress(BadInputError):
        data = image_structure.without_bad_chunks(data)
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
