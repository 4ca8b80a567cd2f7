"""Damage that Pillow and TensorFlow decode without a word, and irregularities that do no harm."""

import io
import random
import struct
import zlib

import pytest
from PIL import Image

import labelmill
from labelmill.model.errors import BadInputError
from labelmill.storage.images import inspect_image
from labelmill.storage.strict import verify_image
from tests.support.checking import errors
from tests.support.datasets import image_bytes, make_voc, numbered, put

SIZE = (320, 240)
PHOTO = image_bytes(SIZE, quality=90)
SCAN = PHOTO.index(b"\xff\xda")
DAMAGE = {
    "cut": lambda data, at: data[:at] + data[at + 4096 :],
    "zeroed": lambda data, at: data[:at] + bytes(4096) + data[at + 4096 :],
    "tail": lambda data, at: data[:at] + b"\xff\xd9",
    "zeroed tail": lambda data, at: data[:at] + bytes(len(data) - at - 2) + b"\xff\xd9",
}


def verify(data):
    return verify_image(data)[1]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_damaged_jpegs(damage, options):
    data, chance = image_bytes(SIZE, quality=90, **options), random.Random(0)
    for _ in range(8):
        with pytest.raises(BadInputError, match=r"damaged|truncated"):
            verify(DAMAGE[damage](data, chance.randrange(len(data) * 3 // 4, len(data) - 5000)))


def in_mode(mode, **options):
    Image.open(io.BytesIO(PHOTO)).convert(mode).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


HARMLESS = {
    "stray bytes between segments": PHOTO[:SCAN] + b"\0junk" + PHOTO[SCAN:],
    "padding before the end": PHOTO[:-2] + bytes(3000) + PHOTO[-2:],
    "a few bytes before the end": PHOTO[:-2] + b"abc" + PHOTO[-2:],
    "a trailer": PHOTO + b"more",
    "odd scan parameters": PHOTO[: SCAN + 12] + b"\0" + PHOTO[SCAN + 13 :],
    "a JFIF version from the future": PHOTO[:11] + b"\7" + PHOTO[12:],
    "grey": in_mode("L"),
    "CMYK": in_mode("CMYK"),
    "restart markers": in_mode("RGB", restart_marker_blocks=4),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_an_irregular_jpeg_passes_and_hides_no_damage(name):
    verify(HARMLESS[name])
    with pytest.raises(BadInputError, match="damaged"):
        verify(DAMAGE["cut"](HARMLESS[name], 20_000))


@pytest.mark.parametrize("change", ["checksum", "short", "cut", "none"])
def test_png_streams_under_sound_chunk_checksums(change):
    def chunk(name, body):
        return (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )

    rows = b"".join(b"\0" + bytes(range(n, n + 16)) for n in range(16))
    whole = zlib.compress(rows)
    stream = {"checksum": whole[:-1] + b"?", "short": zlib.compress(rows[:-34]), "cut": whole[:-12]}
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 8, 0, 0, 0, 0))
    png = (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", stream.get(change, whole))
        + chunk(b"IEND", b"")
    )
    if change == "none":
        assert verify(png).size == (16, 16)
    else:
        with pytest.raises(BadInputError, match="damaged"):
            verify(png)


def test_check_and_convert_find_what_no_verify_copies(tmp_path):
    source, output = make_voc(tmp_path / "voc", numbered(4), SIZE), tmp_path / "out"
    put(source / "JPEGImages/0001.jpg", DAMAGE["zeroed"](PHOTO, 20_000))
    assert labelmill.convert(source, output, verify=False).counts.written.images == 4
    for path in (source, output):
        assert [code for code, _, _ in errors(labelmill.check(path))] == ["image-invalid"]
    with pytest.raises(labelmill.DataError, match=r"0001\.jpg.*damaged"):
        labelmill.convert(source, output)
    assert labelmill.convert(source, output, max_errors=1).counts.written.images == 3
    again = labelmill.convert(source, output, max_errors=1)
    assert (again.status, again.shards_written) == ("unchanged", 0)


def test_a_verified_header_is_the_inspected_one():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = image_bytes(SIZE, exif=exif)
    start = turned.index(b"\xff\xe1")
    segment = turned[start : start + 2 + int.from_bytes(turned[start + 2 : start + 4])]
    late = PHOTO[:-2] + segment + PHOTO[-2:]
    for data in (PHOTO, PHOTO + b"more", PHOTO + PHOTO, turned, late):
        header = verify_image(data)[0]
        assert header == inspect_image(data)
        assert header.orientation == Image.open(io.BytesIO(data)).getexif().get(0x0112, 1)
