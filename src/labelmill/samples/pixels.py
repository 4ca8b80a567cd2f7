"""Making an image's bytes fit to train on, in the frame of its repaired labels."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from PIL import Image

from labelmill.samples.depth import deep_levels, grey_levels, stretched
from labelmill.samples.facts import as_rgb_or_grey
from labelmill.samples.image_rows import Repaired
from labelmill.samples.resize import Placement, resize_image
from labelmill.storage.image_structure import without_exif
from labelmill.storage.images import decode_image, inspect_image, turn_upright

Format = Literal["jpeg", "png"]
_JPEG_QUALITY = 95


def render(data: bytes, parts: Sequence[Repaired]) -> Iterator[tuple[bytes, Format]]:
    """Yield the bytes of each part of one image file: of its tiles, or of the whole.

    The bytes are copied unless they need a repair. Raises BadInputError if they do not decode.
    """
    facts, whole = parts[0].facts, None
    format: Format = "jpeg" if facts.format == "jpeg" else "png"
    for part in parts:
        image, framing, window = part.sample.image, part.sample.framing, part.sample.window
        assert framing is not None
        is_stretched = facts.is_deep and framing.is_stretched
        if window or is_stretched or framing.is_turned or not facts.is_regular:
            if whole is None:
                stored = stretched(deep_levels(data)) if is_stretched else decode_image(data)
                whole = turn_upright(stored, facts.orientation if framing.is_turned else 1)
            result = encode_image(whole.crop(window.corners) if window else whole, format)
        else:
            result = data if facts.orientation == 1 else without_exif(data)
        if (size := (image.width, image.height)) != part.own_size:
            to = Placement(part.own_size, size, framing.inner, framing.left, framing.top)
            result = encode_image(resize_image(result, format == "jpeg", to), format)
        yield result, format


def in_8_bits(data: bytes) -> bytes:
    if not (data.startswith(b"\x89PNG") and inspect_image(data).is_deep):
        return data
    return encode_image(Image.fromarray((deep_levels(data) // 256).astype("u1")), "png")


def encode_image(image: Image.Image, format: Format) -> bytes:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(grey_levels(image).clip(0, 65535).astype("<u2"))
    else:
        image = as_rgb_or_grey(image)
    # Pillow would carry the orientation over from the old file's metadata.
    image.info.clear()
    options: dict[str, Any] = {"quality": _JPEG_QUALITY} if format == "jpeg" else {}
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
