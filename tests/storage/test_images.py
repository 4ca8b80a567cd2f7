import io
import random
import struct
import tempfile
import zlib
from collections import namedtuple

import numpy as np
import pytest
from PIL import Image, ImageFile

from labelmill.model.errors import BadInputError
from labelmill.model.options import Settings
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import ImageRef, Sample
from labelmill.samples.facts import read_facts
from labelmill.samples.job import ReadJob
from labelmill.samples.pixels import render
from labelmill.samples.repair import _Repair
from labelmill.storage.images import inspect_image
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from tests.support.datasets import image_bytes, put

SIZE = (40, 24)
JPEG, PNG = image_bytes(SIZE), image_bytes(SIZE, "PNG")
PROGRESSIVE = image_bytes(SIZE, progressive=True)
COLOUR = (200, 100, 50)


def saved(mode, format, **options):
    buffer = io.BytesIO()
    image = Image.new("RGB", SIZE, COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def from_array(value, dtype, format):
    buffer = io.BytesIO()
    Image.fromarray(np.full(SIZE[::-1], value, dtype)).save(buffer, format)
    return buffer.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


Picture = namedtuple("Picture", "data format width height")


def repaired(data):
    """Inspect, repair and render one image as --no-verify does, where most damage gets through."""
    with tempfile.TemporaryDirectory() as folder:
        put(f"{folder}/a.jpg", data)
        scratch = Scratch(Storage(), folder)
        job = ReadJob(command="convert", settings=Settings(verify=False), scratch=scratch)
        sample = Sample("a", ImageRef(folder, "a.jpg", size=len(data)))
        facts = read_facts(sample, job)
    if facts.damage:
        raise BadInputError(facts.damage)
    step = _Repair(job, LabelPolicy(), None)
    ((_, part),) = step.repair(sample, facts, number=0, series=0)
    try:
        (written,) = render(data, [part], job.settings)
    except BadInputError as error:
        pytest.fail(f"Write fails on an image that Inspect accepted: {error}")
    picture = Picture(*written, part.sample.image.width, part.sample.image.height)
    return picture, [finding.code for finding in step.findings]


def tf_pixels(picture):
    import tensorflow as tf

    pixels = tf.io.decode_image(picture.data, channels=3).numpy()
    assert pixels.shape == (picture.height, picture.width, 3)
    return pixels


THUMBNAIL = b"\xff\xe2" + struct.pack(">H", len(JPEG) + 2) + JPEG
SOUND = {
    "jpeg": JPEG,
    "progressive": PROGRESSIVE,
    "optimised": image_bytes(SIZE, optimize=True, subsampling=0),
    "restarts": image_bytes(SIZE, restart_marker_blocks=1),
    "thumbnail": JPEG[:2] + THUMBNAIL + JPEG[2:],
    "fill bytes": JPEG[:2] + b"\xff\xff" + JPEG[2:-2] + b"\xff\xff\xd9",
    "grey jpeg": saved("L", "JPEG"),
    "cmyk": saved("CMYK", "JPEG"),
    "png": PNG,
    **{f"{mode} png": saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA")},
    "transparent palette": saved("P", "PNG", transparency=0),
    "16-bit": from_array(40000, np.uint16, "PNG"),
    "long text": PNG[:33] + chunk(b"zTXt", b"k\0\0" + zlib.compress(b"a" * 2**20)) + PNG[33:],
    "animated": saved("RGB", "PNG", save_all=True, append_images=[Image.new("RGB", SIZE)]),
}
TRAILERS = {"none": b"", "line end": b"\r\n", "zeros": bytes(99), "second image": PROGRESSIVE[:-9]}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_image_is_copied_without_being_decoded(name, monkeypatch):
    # Only its pixels show whether a 16-bit image is flat.
    if name != "16-bit":
        monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    for trailer in TRAILERS.values():
        picture, codes = repaired(SOUND[name] + trailer)
        assert (picture.data, codes) == (SOUND[name] + trailer, [])
        assert (picture.width, picture.height) == SIZE
        tf_pixels(picture)


OTHERS = {
    "webp": (saved("RGB", "WEBP", lossless=True), COLOUR),
    "gif": (saved("P", "GIF"), COLOUR),
    "bmp": (saved("RGB", "BMP"), COLOUR),
    "ppm": (saved("RGB", "PPM"), COLOUR),
    "tiff": (saved("RGB", "TIFF"), COLOUR),
    "lzw tiff": (saved("RGBA", "TIFF", compression="tiff_lzw"), COLOUR),
    "cmyk tiff": (saved("CMYK", "TIFF"), COLOUR),
    "16-bit tiff": (from_array(128 * 257, np.uint16, "TIFF"), 128),
    "unit float tiff": (from_array(0.5, np.float32, "TIFF"), 128),
    "byte float tiff": (from_array(128, np.float32, "TIFF"), 128),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_formats_become_png_of_the_same_colour(name):
    data, colour = OTHERS[name]
    picture, codes = repaired(data)
    assert (picture.format, codes) == ("png", ["image-transcoded"])
    assert np.abs(tf_pixels(picture).astype(int) - colour).max() <= 1


@pytest.mark.parametrize("name", ["jpeg", "progressive", "thumbnail", "restarts", "png"])
def test_a_cut_at_any_byte_is_called_truncated(name):
    for length in range(8, len(SOUND[name])):
        with pytest.raises(BadInputError, match="truncated"):
            inspect_image(SOUND[name][:length])


@pytest.mark.parametrize("format", ["WEBP", "GIF", "BMP", "TIFF", "PPM"])
def test_other_formats_cut_short_are_rejected(format):
    data = image_bytes(SIZE, format)
    for length in range(1, len(data) - 16, 29):
        with pytest.raises(BadInputError):
            repaired(data[:length])


def test_a_download_that_ends_in_zeros_is_truncated():
    with pytest.raises(BadInputError, match="truncated"):
        inspect_image(JPEG[:-200] + bytes(200))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jpeg", "progressive", "restarts", "cmyk", "png", "P png"])
def test_whatever_damage_is_accepted_tensorflow_decodes(name):
    rng, accepted = random.Random(name), 0
    for _ in range(400):
        data = bytearray(SOUND[name])
        at = rng.randrange(len(data))
        data[at : at + rng.choice((0, 1, 1, 1, 2, 30))] = rng.choice(
            (b"", b"\0", b"\xff", rng.randbytes(1), b"\xff" + rng.randbytes(1))
        )
        try:
            picture, _ = repaired(bytes(data))
        except BadInputError:
            continue
        accepted += 1
        tf_pixels(picture)
    assert 0 < accepted < 400


@pytest.mark.parametrize(
    "data",
    [
        PNG[:33] + PNG[-12:],
        PNG[:8] + chunk(b"IHDR", struct.pack(">IIBBBBB", *SIZE, 7, 2, 0, 0, 0)) + PNG[33:],
        PNG[:60] + b"\0\1" + PNG[62:],
    ],
    ids=["no pixels", "impossible depth", "changed bytes"],
)
def test_a_broken_png_is_rejected(data):
    with pytest.raises(BadInputError, match=r"damaged|truncated"):
        inspect_image(data)


def test_a_png_that_only_pillow_reads_is_encoded_anew():
    picture, codes = repaired(PNG[:33] + chunk(b"ABCD", b"") + PNG[33:])
    assert codes == ["image-transcoded"]
    assert (tf_pixels(picture) == np.asarray(Image.open(io.BytesIO(PNG)))).all()


@pytest.mark.parametrize("size", [(20_000, 20_000), (65_535, 1), (13_000, 13_000)])
def test_oversized_headers_are_refused(size):
    frame = JPEG.index(b"\xff\xc0") + 5
    bmp = saved("RGB", "BMP")
    for data in (
        JPEG[:frame] + struct.pack(">HH", *size) + JPEG[frame + 4 :],
        PNG[:8] + chunk(b"IHDR", struct.pack(">IIBBBBB", *size, 8, 2, 0, 0, 0)) + PNG[33:],
        bmp[:18] + struct.pack("<ii", *size) + bmp[26:],
    ):
        with pytest.raises(BadInputError, match="over the limit"):
            inspect_image(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<html>Not found</html>", "not an image"),
    ],
)
def test_what_is_not_an_image_is_named(data, message):
    with pytest.raises(BadInputError, match=message):
        inspect_image(data)


@pytest.mark.parametrize("tag", [exif(0), exif(9), exif(65535), b"Exif\0\0junk", exif(6)[:20]])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_invalid_exif_reads_as_upright(format, tag):
    data = image_bytes(SIZE, format, exif=tag)
    picture, codes = repaired(data)
    is_refused_by_pillow = format == "PNG" and tag.endswith(b"junk")
    expected = (PNG, ["png-chunk-bad"]) if is_refused_by_pillow else (data, [])
    assert (picture.data, codes) == expected


def test_exif_after_the_pixels_of_a_png_counts():
    data = PNG[:-12] + chunk(b"eXIf", exif(6)[6:]) + PNG[-12:]
    assert inspect_image(data).orientation == 6


def test_an_irregular_jpeg_keeps_its_orientation():
    data = image_bytes(SIZE, exif=exif(6))
    at = data.index(b"\xff\xe1")
    picture, codes = repaired(data[:at] + b"junk" + data[at:])
    assert codes == ["exif-rotated", "image-transcoded"]
    assert tf_pixels(picture).shape == (*SIZE, 3)
