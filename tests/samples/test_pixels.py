"""Pixels, boxes and masks share one frame, whatever the orientation."""

import io

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.support.datasets import image_bytes, make_coco, put
from tests.support.outputs import findings, read_records

# What a viewer shows for each EXIF orientation.
SHOWN = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: np.transpose,
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].T,
    8: np.rot90,
}
STORED = np.zeros((48, 80), np.uint8)
STORED[8:16, 8:32] = 255
FORMATS = {"jpg": {}, "png": {}, "tif": {}, "tiff": {"compression": "tiff_lzw"}, "webp": {}}


def extent(pixels):
    rows, columns = pixels.nonzero()
    return [int(v) for v in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]


@pytest.mark.parametrize(
    ("mode", "declared"),
    [(mode, size) for mode in ("auto", "upright", "stored") for size in ("upright", "stored")],
)
def test_every_orientation_ends_in_the_frame_of_the_labels(tmp_path, mode, declared):
    import tensorflow as tf

    frames, sizes, codes = {}, {}, {}
    (tmp_path / "in" / "images").mkdir(parents=True)
    for orientation, show in SHOWN.items():
        size_tells = orientation >= 5 and declared == "stored"
        is_stored = mode == "stored" or (mode == "auto" and size_tells)
        for suffix, options in FORMATS.items():
            name, exif = f"{suffix}{orientation}.{suffix}", Image.Exif()
            exif[0x0112] = orientation
            Image.fromarray(STORED).save(tmp_path / "in" / "images" / name, exif=exif, **options)
            frames[name] = STORED if is_stored else show(STORED)
            sizes[name] = (STORED if declared == "stored" else show(STORED)).shape
            if orientation != 1:
                codes[name] = "exif-ignored" if is_stored else "exif-rotated"

    def edit(document):
        for image, item in zip(document["images"], document["annotations"], strict=True):
            image["height"], image["width"] = sizes[image["file_name"]]
            left, top, right, bottom = extent(frames[image["file_name"]])
            item["segmentation"] = [[left, top, right, top, right, bottom, left, bottom]]

    objects = {name: [("bar", extent(frame))] for name, frame in frames.items()}
    labelmill.convert(make_coco(tmp_path / "in", objects, edit=edit), tmp_path / "out", exif=mode)

    records = read_records(tmp_path / "out")
    assert len(records) == len(frames)
    for record in records:
        frame = frames[record["image/filename"][0].decode().rpartition("/")[2]] > 0
        height, width = frame.shape
        assert (record["image/height"], record["image/width"]) == ([height], [width])
        data = record["image/encoded"][0]
        assert np.array_equal(tf.io.decode_image(data, channels=3)[..., 0] > 127, frame)
        assert np.array_equal(tf.io.decode_png(record["image/object/mask"][0])[..., 0], frame)
        box = [record[f"image/object/bbox/{key}"][0] for key in ("xmin", "ymin", "xmax", "ymax")]
        assert np.multiply(box, [width, height] * 2) == pytest.approx(extent(frame))
        assert Image.open(io.BytesIO(data)).getexif().get(0x0112, 1) == 1
    warned = [f for f in findings(tmp_path / "out") if f["code"].startswith("exif-")]
    assert {f["where"].split()[0].rpartition("/")[2]: f["code"] for f in warned} == codes


def test_format_and_size_come_from_the_bytes(tmp_path):
    images = {"a.png": image_bytes((70, 50), "JPEG"), "b.jpg": image_bytes((64, 48), "PNG")}
    for name, data in images.items():
        put(tmp_path / "in" / "images" / name, data)
    source = make_coco(tmp_path / "in", {name: [("cat", (0, 0, 35, 24))] for name in images})
    labelmill.convert(source, tmp_path / "out")
    a, b = sorted(read_records(tmp_path / "out"), key=lambda record: record["image/filename"])
    assert (a["image/format"], b["image/format"]) == ([b"jpeg"], [b"png"])
    assert a["image/encoded"] + b["image/encoded"] == list(images.values())
    assert (a["image/width"], a["image/object/bbox/xmax"]) == ([70], [0.5])
    assert len(findings(tmp_path / "out", "size-wrong")) == 1
