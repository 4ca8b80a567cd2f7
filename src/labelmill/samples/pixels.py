"""Making an image's bytes fit to train on, in the frame that its labels were drawn in."""

import io
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct, structs
from PIL import Image

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.likeness import perceptual_hash
from labelmill.model.options import Settings
from labelmill.model.schema import Sample, Size, Window
from labelmill.samples.depth import deep_levels, describe_flatness, grey_levels, stretched
from labelmill.storage.image_structure import without_exif
from labelmill.storage.images import Header, decode_image, inspect_image, turn_upright
from labelmill.storage.strict import verify_image

_JPEG_QUALITY = 95


class EncodedImage(Struct, frozen=True):
    data: bytes
    format: Literal["jpeg", "png"]
    width: int
    height: int
    flatness: str = ""
    """Why a trainer would see next to nothing in it, if so."""
    is_turned: bool = False
    likeness: int = 0
    """Its perceptual hash, if it was verified and is not blank."""


def repair_pixels(
    sample: Sample, data: bytes, settings: Settings, findings: list[Finding]
) -> EncodedImage:
    """The bytes are copied unless they need a repair. Raises BadInputError past repair."""
    if sample.window:
        return _tile_pixels(sample, sample.window, data, settings, findings)
    header, where, flatness = inspect_image(data), sample.image_place(), ""
    turn = header.is_labelled_upright((sample.image.width, sample.image.height), settings.exif)
    likeness = 0
    if settings.verify:
        small = verify_image(data, header)
        likeness = perceptual_hash(turn_upright(small, header.orientation if turn else 1))
    format: Literal["jpeg", "png"] = "jpeg" if header.format == "jpeg" else "png"
    levels = deep_levels(data) if header.is_deep else None
    if levels is not None and not settings.stretch:
        flatness = describe_flatness(levels)
    if levels is not None and settings.stretch:
        result = encode_image(
            turn_upright(stretched(levels), header.orientation if turn else 1), format
        )
    elif turn or not header.regular:
        image = turn_upright(decode_image(data), header.orientation if turn else 1)
        result = encode_image(image, format)
    else:
        data = data if header.orientation == 1 else without_exif(data)
        result = EncodedImage(data, format, header.width, header.height)
    findings += _orientation_findings(sample, header, turn)
    if not header.regular:
        name = header.format.upper()
        message, action = f"trainers cannot all read {name}", ", so it becomes PNG"
        if header.format == format:
            message, action = f"the {name} is damaged or of a rare kind", ", so it is encoded anew"
        findings.append(codes.IMAGE_TRANSCODED.at(where, message, action=action))
    declared, size = (sample.image.width, sample.image.height), (result.width, result.height)
    if all(declared) and declared != size:
        message = "declared as {}x{}, but the image is {}x{}".format(*declared, *size)
        action = "; the labels are scaled to it" if settings.declared_size == "scale" else ""
        findings.append(codes.SIZE_WRONG.at(where, message, action=action))
    return structs.replace(result, flatness=flatness, is_turned=turn, likeness=likeness)


def _orientation_findings(sample: Sample, header: Header, turn: bool) -> list[Finding]:
    if header.orientation == 1:
        return []
    kind, frame = (codes.EXIF_ROTATED, "upright") if turn else (codes.EXIF_IGNORED, "stored")
    message = f"EXIF orientation is {header.orientation}; the labels are taken as {frame}"
    return [kind.at(sample.image_place(), message)]


def _tile_pixels(
    sample: Sample, window: Window, data: bytes, settings: Settings, findings: list[Finding]
) -> EncodedImage:
    how = settings.exif, settings.stretch, settings.verify
    whole, header, turn, flatness = _decoded_whole(data, window.frame, *how)
    if window.left == window.top == 0:
        findings += _orientation_findings(sample, header, turn)
    right, bottom = window.left + window.size[0], window.top + window.size[1]
    tile = whole.crop((window.left, window.top, right, bottom))
    result = encode_image(tile, "jpeg" if header.format == "jpeg" else "png")
    return structs.replace(result, flatness=flatness, is_turned=turn)


# An image's tiles come one after the other.
@lru_cache(maxsize=1)
def _decoded_whole(
    data: bytes, frame: Size, exif: str, stretch: bool, verify: bool
) -> tuple[Image.Image, Header, bool, str]:
    header = inspect_image(data)
    if verify:
        verify_image(data, header)
    turn, levels = (
        header.is_labelled_upright(frame, exif),
        deep_levels(data) if header.is_deep else None,
    )
    image = stretched(levels) if levels is not None and stretch else decode_image(data)
    flatness = describe_flatness(levels) if levels is not None and not stretch else ""
    return turn_upright(image, header.orientation if turn else 1), header, turn, flatness


def in_8_bits(data: bytes) -> bytes:
    if not (data.startswith(b"\x89PNG") and inspect_image(data).is_deep):
        return data
    return encode_image(Image.fromarray((deep_levels(data) // 256).astype("u1")), "png").data


def encode_image(image: Image.Image, format: Literal["jpeg", "png"]) -> EncodedImage:
    if image.mode.startswith(("I", "F")):
        pixels = grey_levels(image)
        image = Image.fromarray(pixels.clip(0, 65535).astype("<u2"))
    elif image.mode not in ("L", "RGB"):
        # Pillow warns of a palette's transparency, which trainers ignore.
        image.info.pop("transparency", None)
        try:
            image = image.convert("RGB")
        except (ValueError, OSError) as error:
            raise BadInputError(f"the image's colours cannot become RGB ({error})") from None
    # Pillow would carry the orientation over from the old file's metadata.
    image.info.clear()
    options: dict[str, Any] = {"quality": _JPEG_QUALITY} if format == "jpeg" else {}
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return EncodedImage(buffer.getvalue(), format, image.width, image.height)
