"""Making an image's bytes fit to train on, in the frame of its repaired labels."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from PIL import Image

from labelmill.model.options import Settings
from labelmill.samples.depth import deep_levels, grey_levels, reduced, stretched
from labelmill.samples.facts import Facts, as_rgb_or_grey
from labelmill.samples.image_rows import Repaired
from labelmill.samples.resize import Placement, resize_image
from labelmill.storage.image_structure import (
    without_bad_chunks,
    without_orientation,
    without_trailer,
)
from labelmill.storage.images import decode_image, inspect_image, turn_upright

Format = Literal["jpeg", "png"]
_JPEG_QUALITY = 95
# The usual loaders of these outputs use Pillow, which clips 16-bit grey to white.
_READ_BY_PILLOW = ("coco", "voc", "kitti", "parquet")


def reduces_all(settings: Settings) -> bool:
    """Whether no image keeps 16 bits."""
    return settings.stretch or (settings.to in _READ_BY_PILLOW and not settings.keep_16_bit)


def is_reduced(facts: Facts, settings: Settings) -> bool:
    """Whether it is brought to 8 bits because a loader would show it white, or nearly black."""
    is_settled = settings.stretch or settings.keep_16_bit
    is_misread = settings.to in _READ_BY_PILLOW or bool(facts.flatness)
    return facts.is_deep and is_misread and not is_settled


def changes_depth(facts: Facts, settings: Settings) -> bool:
    return (facts.is_deep and settings.stretch) or is_reduced(facts, settings)


def is_cut_at_end(facts: Facts, settings: Settings) -> bool:
    """Ultralytics takes a JPEG for corrupt unless it ends in its end marker."""
    return facts.has_trailer and settings.to == "yolo"


def describe_mends(part: Repaired, settings: Settings) -> str:
    """Name what `render` does that neither the labels nor the settings of a stored record show."""
    facts, image, framing = part.facts, part.sample.image, part.sample.framing
    if not (facts.turned_by or facts.is_deep or facts.bad_chunk or facts.has_trailer):
        return ""
    assert framing is not None
    is_copied = not _needs_pixels(part, settings) and (image.width, image.height) == part.own_size
    acted_on = facts.turned_by if is_copied else facts.turned_by[:1] if framing.is_turned else []
    mends = {
        "orientation": any(kind != "EXIF" for kind in acted_on),
        "8 bits": is_reduced(facts, settings),
        "chunks": bool(facts.bad_chunk),
        "trailer": is_copied and is_cut_at_end(facts, settings),
    }
    return ", ".join(name for name, applies in mends.items() if applies)


def render(
    data: bytes, parts: Sequence[Repaired], settings: Settings
) -> Iterator[tuple[bytes, Format]]:
    """Yield the bytes of each part of one image file: of its tiles, or of the whole.

    The bytes are copied unless they need a repair. Raises BadInputError if they do not decode.
    """
    facts, whole = parts[0].facts, None
    format: Format = "jpeg" if facts.format == "jpeg" else "png"
    for part in parts:
        image, framing, window = part.sample.image, part.sample.framing, part.sample.window
        assert framing is not None
        if _needs_pixels(part, settings):
            if whole is None:
                stored = _stored_pixels(data, facts, settings)
                whole = turn_upright(stored, facts.orientation if framing.is_turned else 1)
            result = encode_image(whole.crop(window.corners) if window else whole, format)
        else:
            result = _with_safe_metadata(data, facts, settings)
        if (size := (image.width, image.height)) != part.own_size:
            to = Placement(part.own_size, size, framing.inner, framing.left, framing.top)
            result = encode_image(resize_image(result, format == "jpeg", to), format)
        yield result, format


def _needs_pixels(part: Repaired, settings: Settings) -> bool:
    facts, sample = part.facts, part.sample
    is_turned = sample.framing and sample.framing.is_turned
    return bool(sample.window or is_turned or not facts.is_regular) or changes_depth(
        facts, settings
    )


def _stored_pixels(data: bytes, facts: Facts, settings: Settings) -> Image.Image:
    if facts.is_deep and settings.stretch:
        return stretched(deep_levels(data))
    return reduced(deep_levels(data)) if is_reduced(facts, settings) else decode_image(data)


def _with_safe_metadata(data: bytes, facts: Facts, settings: Settings) -> bytes:
    if facts.bad_chunk:
        data = without_bad_chunks(data)
    if facts.orientation != 1:
        data = without_orientation(data)
    return without_trailer(data) if is_cut_at_end(facts, settings) else data


def in_8_bits(data: bytes) -> bytes:
    """Keep the top 8 of 16 bits, as TensorFlow does."""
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
