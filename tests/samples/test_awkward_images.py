"""Written images, as Pillow's loaders see them."""

import io
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import labelmill
from labelmill.export.known_facts import FACTS
from tests.support.awkward import BOX, SIZE, awkward_images, make_awkward
from tests.support.checking import found
from tests.support.datasets import make_coco, put
from tests.support.outputs import findings

IMAGES = {Path(name).stem: data for name, data in awkward_images().items()}


def of_kind(*kinds):
    return {name for name in IMAGES if name.startswith(kinds)}


def written(output):
    files = {p.stem: p.read_bytes() for p in output.rglob("*") if p.suffix in (".jpg", ".png")}
    for shard in output.glob("data/*.parquet"):
        images = pq.read_table(shard)["image"].to_pylist()
        files |= {Path(image["path"]).stem: image["bytes"] for image in images}
    return files


def shows_its_box(data):
    try:
        Image.open(io.BytesIO(data)).verify()
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    except (OSError, SyntaxError, ValueError):
        return False
    grey, inside = np.asarray(image.convert("L")), np.zeros(SIZE[::-1], bool)
    inside[BOX[1] : BOX[3], BOX[0] : BOX[2]] = True
    return image.size == SIZE and grey[inside].mean() > 200 and grey[~inside].mean() < 90


def test_pillow_misreads_the_sources():
    wrong = {name for name, data in IMAGES.items() if not shows_its_box(data)}
    upright = {"xmp-upright", "xmp-upright-webp"}
    assert wrong >= of_kind("xmp", "deep", "flat", "chunk") - upright


@pytest.mark.parametrize("to", ["coco", "voc", "kitti", "parquet"])
def test_pillow_shows_every_written_image_under_its_box(tmp_path, to):
    labelmill.convert(make_awkward(tmp_path / "set"), tmp_path / "out", to=to)
    files = written(tmp_path / "out")
    assert {name for name, data in files.items() if shows_its_box(data)} == IMAGES.keys()
    copied = {name for name, data in files.items() if data == IMAGES[name]}
    assert copied == of_kind("plain", "trailer")
    # Metadata goes without the pixels being encoded anew.
    for name in ("xmp-stored", "xmp-and-exif", "xmp-stale"):
        assert files[name].endswith(IMAGES[name][IMAGES[name].index(b"\xff\xdb") :])
    twelve = np.asarray(Image.open(io.BytesIO(IMAGES["flat-12"])))
    assert (np.asarray(Image.open(io.BytesIO(files["flat-12"]))) == twelve // 16).all()


def test_read_gives_pixels_that_show_the_box(tmp_path):
    for sample in labelmill.read(make_awkward(tmp_path)):
        Image.fromarray(sample.pixels()).save(buffer := io.BytesIO(), "PNG")
        assert shows_its_box(buffer.getvalue()), sample.key


def test_yolo_gets_jpegs_that_end_at_their_marker(tmp_path):
    labelmill.convert(make_awkward(tmp_path / "set"), tmp_path / "out", to="yolo")
    files = written(tmp_path / "out")
    for name in of_kind("trailer"):
        assert files[name].endswith(b"\xff\xd9")
        assert IMAGES[name].startswith(files[name])
    # OpenCV scales 16 bits.
    assert {name for name, data in files.items() if not shows_its_box(data)} == of_kind("deep")


def test_records_that_name_a_flat_image_get_a_mended_copy(tmp_path):
    labels = {f"{name}.png": [("thing", BOX)] for name in of_kind("flat")}
    for name in of_kind("flat"):
        put(tmp_path / f"set/images/{name}.png", IMAGES[name])
    source = make_coco(tmp_path / "set", labels, SIZE)
    labelmill.convert(source, tmp_path / "out", trainer="tao-detectnet", val_split=0, stretch=True)
    assert list(map(shows_its_box, written(tmp_path / "out").values())) == [True, True]


def test_16_bits_can_be_kept_and_only_those_images_change(tmp_path):
    source, output = make_awkward(tmp_path / "set", ("flat",)), tmp_path / "out"
    labelmill.convert(source, output, to="coco")
    assert labelmill.convert(source, output, to="coco", keep_16_bit=True).changes.changed == 2
    assert written(output)["deep-16"] == IMAGES["deep-16"]


@pytest.mark.parametrize(("side", "count"), [(9, 2), (10, 0)])
def test_an_image_too_small_for_ultralytics_is_reported(tmp_path, side, count):
    labels = {name: [("thing", (1, 1, 30, 8))] for name in ("a.jpg", "b.jpg")}
    source = make_coco(tmp_path / "set", labels, (64, side))
    labelmill.convert(source, tmp_path / "out", to="yolo", val_split=0.5)
    assert len(findings(tmp_path / "out", "image-small")) == count
    assert len(found(labelmill.check(source, trainer="ultralytics"), "image-small")) == count


@pytest.mark.parametrize(
    ("trainer", "grave", "deep", "trailer"),
    [
        (None, "warning", "warning", None),
        ("tf-od", "warning", None, None),
        ("tao-dino", "error", "error", None),
        ("transformers", "error", "error", None),
        ("rf-detr", "error", None, None),
        ("ultralytics", "error", None, "warning"),
    ],
)
def test_check_names_each_image(tmp_path, trainer, grave, deep, trailer):
    result = labelmill.check(make_awkward(tmp_path / "set"), trainer=trainer)

    def seen(code):
        return {Path(f.place.image).stem: f.severity for f in found(result, code)}

    assert seen("png-chunk-bad") == dict.fromkeys(of_kind("chunk"), grave)
    assert seen("image-16-bit") == dict.fromkeys(of_kind("deep", "flat") if deep else (), deep)
    assert seen("jpeg-trailer") == dict.fromkeys(of_kind("trailer") if trailer else (), trailer)
    assert seen("exif-ignored")["xmp-stored"] == grave
    assert seen("exif-ignored").keys() | seen("exif-rotated").keys() == of_kind("xmp", "exif")


def test_kept_facts_without_a_column_hide_nothing(tmp_path):
    source, output = make_awkward(tmp_path / "set", ("flat",)), tmp_path / "out"
    labelmill.convert(source, output, to="coco")
    pq.write_table(pq.read_table(output / FACTS).drop_columns("has_trailer"), output / FACTS)
    labelmill.convert(source, output, to="yolo", fresh=True)
    assert written(output)["trailer"].endswith(b"\xff\xd9")
