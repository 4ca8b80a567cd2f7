"""Sound images that mislead some loader. Each shows a bright box where its label is."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.support.datasets import make_coco, put

SIZE, BOX = (64, 40), (6, 4, 28, 18)
_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    b'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
    b'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%d"/></rdf:RDF></x:xmpmeta>'
)


def _chunk(kind, body, checksum=None):
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)


def _exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def awkward_images():
    """Return each file's bytes by its name, which starts with its kind."""
    rng = np.random.default_rng(0)

    def levels():
        values = rng.integers(30, 70, SIZE[::-1], np.uint8)
        values[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 230
        return values

    def saved(format, values=None, **options):
        image = Image.fromarray(levels() if values is None else values)
        image.save(buffer := io.BytesIO(), format, **options)
        return buffer.getvalue()

    def png(chunk, at=33):
        data = saved("PNG")
        return data[:at] + chunk + data[at:]

    def deep(format, step, least=0):
        return saved(format, levels().astype("<u2") * step + least)

    def turned():
        return np.rot90(levels())

    xmp_key, huge = b"XML:com.adobe.xmp\0", zlib.compress(b"a" * 2**21)
    profile = b"Raw profile type exif\0\0" + zlib.compress(
        b"\nexif\n%8d\n%s\n" % (len(_exif(6)), _exif(6).hex().encode())
    )
    return {
        "plain.jpg": saved("JPEG"),
        "plain-text.png": png(_chunk(b"tEXt", b"Comment\0fine")),
        "plain-xmp-1.jpg": saved("JPEG", xmp=_XMP % 1),
        "plain-overruled-xmp.jpg": saved("JPEG", exif=_exif(1), xmp=_XMP % 6),
        "exif-stored.jpg": saved("JPEG", exif=_exif(6), xmp=_XMP % 1),
        "exif-upright.jpg": saved("JPEG", turned(), exif=_exif(6), xmp=_XMP % 6),
        "exif-like-tiff.tif": saved("TIFF", turned(), tiffinfo={700: _XMP % 6}),
        "exif-like-stored-tiff.tif": saved("TIFF", tiffinfo={700: _XMP % 6}),
        "exif-like-stored-webp.webp": saved("WEBP", lossless=True, xmp=_XMP % 6),
        "xmp-and-exif.jpg": saved("JPEG", exif=_exif(6), xmp=_XMP % 6),
        "xmp-stored.jpg": saved("JPEG", xmp=_XMP % 6),
        "xmp-stale.jpg": saved("JPEG", xmp=_XMP % 3),
        "xmp-upright.jpg": saved("JPEG", turned(), xmp=_XMP % 6),
        "xmp-upright-webp.webp": saved("WEBP", turned(), lossless=True, xmp=_XMP % 6),
        "xmp-text.png": png(_chunk(b"iTXt", xmp_key + b"\0\0\0\0" + _XMP % 8)),
        "xmp-last.png": png(_chunk(b"zTXt", xmp_key + b"\0" + zlib.compress(_XMP % 2)), -12),
        "xmp-like-profile.png": png(_chunk(b"zTXt", profile)),
        "deep-16.png": deep("PNG", 257),
        "deep-16-tiff.tif": deep("TIFF", 257),
        "flat-12.png": deep("PNG", 16),
        "flat-thermal.png": deep("PNG", 2, 29000),
        "chunk-checksum.png": png(_chunk(b"pHYs", bytes(9), checksum=0)),
        "chunk-last.png": png(_chunk(b"tEXt", b"a\0b", checksum=0), -12),
        "chunk-short.png": png(_chunk(b"gAMA", b"\0")),
        "chunk-text.png": png(_chunk(b"iTXt", xmp_key + b"\1\0\0\0" + huge)),
        "chunk-colours.png": png(_chunk(b"iCCP", b"a\0\0" + huge)),
        "trailer.jpg": saved("JPEG") + b"\0\0Image_UTC_Data1700000000000SEFT",
        "trailer-zeros.jpg": saved("JPEG") + bytes(3),
    }


def make_awkward(root, without=()):
    """Write them as COCO, except for the kinds in `without`."""
    images = {n: data for n, data in awkward_images().items() if not n.startswith(without)}
    for name, data in images.items():
        put(root / "images" / name, data)
    return make_coco(root, {name: [("thing", BOX)] for name in images}, SIZE, masks=False)
