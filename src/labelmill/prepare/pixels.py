"""Making an image's bytes fit to train on, in the frame that its labels were drawn in."""

import io
import struct
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from PIL import Image

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.storage.images import Header, decode_image, inspect_image

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_QUALITY = 95


class Picture(Struct, frozen=True):
    data: bytes
    format: Literal["jpeg", "png"]
    width: int
    height: int


def repair_pixels(sample: Sample, data: bytes, exif: str, findings: list[Finding]) -> Picture:
    """The bytes are copied unless they need a repair. Raises BadInputError past repair."""
    header = inspect_image(data)
    where = image_place(sample)
    turn = header.orientation != 1 and _labels_are_upright(sample, header, exif)
    if header.orientation != 1:
        kind, frame = (codes.EXIF_ROTATED, "upright") if turn else (codes.EXIF_IGNORED, "stored")
        message = f"EXIF orientation is {header.orientation}; the labels are taken as {frame}"
        findings.append(kind.at(where, message))
    format: Literal["jpeg", "png"] = "jpeg" if header.format == "jpeg" else "png"
    if header.format != format:
        message = f"trainers cannot all read {header.format.upper()}, so it becomes PNG"
        findings.append(codes.IMAGE_TRANSCODED.at(where, message))
    if turn or header.format != format:
        image = decode_image(data)
        image = image.transpose(_TO_UPRIGHT[header.orientation]) if turn else image
        picture = encode_picture(image, format)
    else:
        data = data if header.orientation == 1 else _without_exif(data, format)
        picture = Picture(data, format, header.width, header.height)
    declared = sample.image
    if (
        declared.width
        and declared.height
        and ((declared.width, declared.height) != (picture.width, picture.height))
    ):
        message = (
            f"declared as {declared.width}x{declared.height}, "
            f"but the image is {picture.width}x{picture.height}"
        )
        findings.append(codes.SIZE_WRONG.at(where, message))
    return picture


def image_place(sample: Sample) -> str:
    return f"{sample.image.path} ({sample.origin})" if sample.origin else sample.image.path


def encode_picture(image: Image.Image, format: Literal["jpeg", "png"]) -> Picture:
    if image.mode.startswith(("I", "F")):
        pixels = np.nan_to_num(np.asarray(image, np.float32))
        is_unit_range = image.mode == "F" and pixels.max() <= 1
        image = Image.fromarray(
            (pixels * 65535 if is_unit_range else pixels).clip(0, 65535).astype("<u2")
        )
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    # Pillow would carry the orientation over from the old file's metadata.
    image.info.clear()
    options: dict[str, Any] = {"quality": _JPEG_QUALITY} if format == "jpeg" else {}
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return Picture(buffer.getvalue(), format, image.width, image.height)


def _labels_are_upright(sample: Sample, header: Header, exif: str) -> bool:
    if exif != "auto":
        return exif == "upright"
    size_tells = header.orientation >= 5 and header.width != header.height
    declared = (sample.image.width, sample.image.height)
    return not (size_tells and declared == (header.width, header.height))


def _without_exif(data: bytes, format: str) -> bytes:
    """Drop the tag and keep the pixels, for the readers that would obey it."""
    kept, position = [], 2 if format == "jpeg" else 8
    kept.append(data[:position])
    while position + 10 <= len(data):
        if format == "jpeg":
            marker, size = struct.unpack_from(">HH", data, position)
            if marker == 0xFFDA or not 0xFFC0 <= marker <= 0xFFFE:
                break
            end, is_exif = position + 2 + size, data.startswith(b"Exif\0", position + 4)
        else:
            size, kind = struct.unpack_from(">I4s", data, position)
            end, is_exif = position + 12 + size, kind == b"eXIf"
        if not is_exif:
            kept.append(data[position:end])
        position = end
    return b"".join([*kept, data[position:]])
