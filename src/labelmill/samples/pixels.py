"""Making an image's bytes fit to train on, in the frame that its labels were drawn in."""

import io
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from PIL import Image

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.storage.image_structure import without_exif
from labelmill.storage.images import decode_image, inspect_image, turn_upright

_JPEG_QUALITY = 95


class EncodedImage(Struct, frozen=True):
    data: bytes
    format: Literal["jpeg", "png"]
    width: int
    height: int


def repair_pixels(sample: Sample, data: bytes, exif: str, findings: list[Finding]) -> EncodedImage:
    """The bytes are copied unless they need a repair. Raises BadInputError past repair."""
    header = inspect_image(data)
    where = sample.image_place()
    turn = header.is_labelled_upright((sample.image.width, sample.image.height), exif)
    format: Literal["jpeg", "png"] = "jpeg" if header.format == "jpeg" else "png"
    if turn or not header.regular:
        image = turn_upright(decode_image(data), header.orientation if turn else 1)
        result = encode_image(image, format)
    else:
        data = data if header.orientation == 1 else without_exif(data)
        result = EncodedImage(data, format, header.width, header.height)
    if header.orientation != 1:
        kind, frame = (codes.EXIF_ROTATED, "upright") if turn else (codes.EXIF_IGNORED, "stored")
        message = f"EXIF orientation is {header.orientation}; the labels are taken as {frame}"
        findings.append(kind.at(where, message))
    if not header.regular:
        name = header.format.upper()
        message, action = f"trainers cannot all read {name}", ", so it becomes PNG"
        if header.format == format:
            message, action = f"the {name} is damaged or of a rare kind", ", so it is encoded anew"
        findings.append(codes.IMAGE_TRANSCODED.at(where, message, action=action))
    declared = sample.image
    if (
        declared.width
        and declared.height
        and ((declared.width, declared.height) != (result.width, result.height))
    ):
        message = (
            f"declared as {declared.width}x{declared.height}, "
            f"but the image is {result.width}x{result.height}"
        )
        findings.append(codes.SIZE_WRONG.at(where, message))
    return result


def encode_image(image: Image.Image, format: Literal["jpeg", "png"]) -> EncodedImage:
    if image.mode.startswith(("I", "F")):
        pixels = np.nan_to_num(np.asarray(image, np.float32))
        if image.mode == "F" and pixels.max() <= 255:
            # Floats state no range. Left at 16 bits, 0 to 1 and 0 to 255 would decode as black.
            pixels = pixels * (65535 if pixels.max() <= 1 else 257)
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
