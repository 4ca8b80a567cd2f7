"""Decoding that fails on damage which Pillow and TensorFlow decode as rubbish."""

import re
import struct
import zlib

import simplejpeg
from PIL import Image

from labelmill.model.errors import BadInputError
from labelmill.storage.image_structure import png_chunks, sequential_head
from labelmill.storage.images import Header, decode_image, inspect_image, regular_header

# A marker is 0xFF before anything but a stuffed zero, a restart number or more fill.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _SEQUENTIAL, _FRAMES = 0xDA, (0xC0, 0xC1), (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_METADATA = frozenset((*range(0xE0, 0xF0), 0xFE))
_DAMAGE = re.compile(r"Corrupt JPEG data|Premature end")
_EXTRA = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
# Some encoders flush a few bytes too many. Damage leaves far more over, or too few.
_HARMLESS_EXTRA = 8
# A progressive AC scan often decodes zeros without complaint, but no encoder writes so many there.
_ZEROS = bytes(1024)
# A thumbnail is made from a picture of at least this size.
_LEAST_SIDE = 32
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def verify_image(data: bytes) -> tuple[Header, Image.Image]:
    """The picture may be small and grey. Raises BadInputError if the file is damaged."""
    # Nearly every JPEG passes as it stands, which spares walking its scans.
    if head := sequential_head(data):
        header = regular_header(data, head)
        if small := _decode(data)[0]:
            return header, small
    header = inspect_image(data)
    if header.format == "jpeg" and (small := _verify_jpeg(data)):
        return header, small
    if header.format == "png":
        _verify_png(data)
    return header, decode_image(data)


def _verify_jpeg(data: bytes) -> Image.Image | None:
    """None if it passes, but is left to another decoder."""
    small, complaint = _decode(bare := _essentials(data))
    if extra := _EXTRA.search(complaint):
        # Cameras pad the last scan. It is whole if it does not need the padding.
        scan = bare.removesuffix(_END)
        unpadded = scan[: len(scan.rstrip(b"\0")) + 2] + _END
        if int(extra[1]) > _HARMLESS_EXTRA:
            small, complaint = _decode(unpadded)
            extra = _EXTRA.search(complaint)
        if extra and int(extra[1]) <= _HARMLESS_EXTRA:
            return None
    if _DAMAGE.search(complaint):
        raise BadInputError(f"the image is damaged ({complaint.rpartition('(): ')[2]})")
    return small


def _decode(jpeg: bytes) -> tuple[Image.Image | None, str]:
    """The picture, or the complaint."""
    try:
        colours = "CMYK" if simplejpeg.decode_jpeg_header(jpeg)[2] in ("CMYK", "YCCK") else "GRAY"
        # An eighth of the size in grey still reads every coefficient.
        least = {"min_height": _LEAST_SIDE, "min_width": _LEAST_SIDE}
        pixels = simplejpeg.decode_jpeg(jpeg, colours, True, True, strict=True, **least)
    except ValueError as error:
        return None, str(error)
    return Image.frombuffer("L", pixels.shape[1::-1], pixels) if colours == "GRAY" else None, ""


def _essentials(data: bytes) -> bytes:
    """Tables and scans alone. libjpeg tells only its first complaint, so none may be a trifle."""
    kept, position, is_sequential = [_START], len(_START), False
    while (found := _MARKER.search(data, position)) and found[0] != _END:
        start, marker = found.start(), found[0][1]
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        segment = data[start:position]
        if marker in _FRAMES and len(segment) > 9:
            is_sequential = marker in _SEQUENTIAL
        if marker == _SCAN:
            following = _MARKER.search(data, position)
            end = following.start() if following else len(data)
            is_ac_scan = not is_sequential and len(segment) > 3 and segment[-3]
            if is_ac_scan and _ZEROS in data[position:end].rstrip(b"\0"):
                raise BadInputError("the image is damaged (a stretch of it is zeroed)")
            # Some phones write nonsense in the three bytes that only progressive scans use.
            kept += segment[:-3] + b"\0\x3f\0" if is_sequential else segment, data[position:end]
            position = end
        elif marker not in _METADATA or data.startswith(b"Adobe", start + 4):
            kept.append(segment)
    return b"".join([*kept, _END])


def _verify_png(data: bytes) -> None:
    """Pillow takes a stream that ends early, or whose checksum is wrong."""
    chunks = [(kind, data[start:end]) for kind, start, end in png_chunks(data)]
    if len(header := chunks[0][1]) != 13:
        return
    width, height, depth, colour, _, is_interlaced = struct.unpack(">IIBBHB", header)
    needed = height * (1 + -(-width * depth * _CHANNELS.get(colour, 1) // 8))
    inflater, stream = (
        zlib.decompressobj(),
        b"".join(body for kind, body in chunks if kind == b"IDAT"),
    )
    try:
        # Interlacing adds a little to the size, and a stream may hold any amount more.
        size = len(inflater.decompress(stream, 2 * needed + 1024))
    except zlib.error as error:
        raise BadInputError(f"the image is damaged ({error})") from None
    if size < needed - is_interlaced * height or not (inflater.eof or inflater.unconsumed_tail):
        raise BadInputError("the image is damaged (its pixel data ends early)")
