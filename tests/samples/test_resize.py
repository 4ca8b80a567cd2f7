"""After a resize, boxes and masks must lie on the pixels that they labelled."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import labelmill
from tests.support.datasets import make_coco, make_kitti, make_voc, put
from tests.support.outputs import findings, read_records

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

SIZE, BOX = (120, 80), (20, 10, 80, 50)
ORIENTATION = 0x0112
# Each orientation with the one that undoes it.
UNDOING = {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}


def triangle(root, orientation=1, as_runs=False, mode="RGB"):
    """A white triangle on grey, labelled upright."""
    left, top, right, bottom = BOX
    (runs,) = coco_mask.frPyObjects([[left, top, right, top, right, bottom]], *SIZE[::-1])
    image = Image.fromarray(np.where(coco_mask.decode(runs), 255, 80).astype(np.uint8))
    image.getexif()[ORIENTATION] = UNDOING[orientation]
    stored, exif, buffer = ImageOps.exif_transpose(image), Image.Exif(), io.BytesIO()
    exif[ORIENTATION] = orientation
    if mode == "I;16":
        stored = Image.fromarray(np.asarray(stored, np.uint16) * 257)
    name = "a.png" if orientation == 1 else "a.jpg"
    stored.convert(mode).save(buffer, "PNG" if orientation == 1 else "JPEG", exif=exif, quality=98)
    put(root / "images" / name, buffer.getvalue())

    def use_runs(document):
        document["annotations"][0]["segmentation"] = runs | {"counts": runs["counts"].decode()}

    return make_coco(root, {name: [("cat", BOX)]}, SIZE, edit=use_runs if as_runs else None)


def check_on_pixels(image, box, mask, size):
    assert image.size == size
    assert image.getexif().get(ORIENTATION, 1) == 1
    grey = np.asarray(image) / 257 if image.mode == "I;16" else np.asarray(image.convert("L"))
    white, mask = grey > 168, mask.astype(bool)
    rows, columns = white.nonzero()
    # The triangle's sharp corners fade, by up to a source pixel.
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert box == pytest.approx(extent, abs=3)
    # A pixel that is exactly half white belongs to either side.
    decided = np.abs(grey - 167.5) > 1
    assert (white & mask)[decided].sum() / (white | mask)[decided].sum() > 0.95
    return grey


def check_coco(output, size):
    coco = COCO(output / "annotations/instances_default.json")
    (entry,), (annotation,) = coco.imgs.values(), coco.anns.values()
    assert (entry["width"], entry["height"]) == size
    x, y, width, height = annotation["bbox"]
    box, mask = [x, y, x + width, y + height], coco.annToMask(annotation)
    # The area is scaled, not counted: an edge through pixel centres adds half a row to the mask.
    assert annotation["area"] == pytest.approx(mask.sum(), rel=0.03, abs=width / 2 + 1)
    image = Image.open(output / "images/default" / entry["file_name"])
    return box, check_on_pixels(image, box, mask, size)


@pytest.mark.parametrize("as_runs", [False, True])
@pytest.mark.parametrize(
    ("size", "letterbox", "box", "bars"),
    [
        ((240, 120), False, [40, 15, 160, 75], 0),
        ((180, 200), True, [30, 55, 120, 115], 180 * 80),
        ((300, 80), True, [110, 10, 170, 50], 180 * 80),
        ((90, 60), True, [15, 7.5, 60, 37.5], 0),
    ],
)
def test_pixels_boxes_and_masks_move_together(tmp_path, size, letterbox, box, bars, as_runs):
    source, output = triangle(tmp_path / "in", as_runs=as_runs), tmp_path / "out"
    labelmill.convert(source, output, to="coco", resize="{}x{}".format(*size), letterbox=letterbox)
    written, grey = check_coco(output, size)
    assert written == box
    assert (grey == 0).sum() == bars


@pytest.mark.parametrize("orientation", range(2, 9))
def test_the_image_is_turned_upright_first(tmp_path, orientation):
    source = triangle(tmp_path / "in", orientation)
    labelmill.convert(source, tmp_path / "out", to="coco", resize="180x200", letterbox=True)
    assert check_coco(tmp_path / "out", (180, 200))[0] == [30, 55, 120, 115]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16"])
def test_other_kinds_of_pixel(tmp_path, mode):
    source = triangle(tmp_path / "in", mode=mode)
    labelmill.convert(source, tmp_path / "out", to="coco", resize="240x120")
    assert check_coco(tmp_path / "out", (240, 120))[1][0, 0] == pytest.approx(80, abs=1)


def test_records_are_resized(tmp_path):
    source = triangle(tmp_path / "in")
    labelmill.convert(source, tmp_path / "out", resize="180x200", letterbox=True)
    (record,) = read_records(tmp_path / "out")
    corners = [record[f"image/object/bbox/{c}"][0] for c in ("xmin", "ymin", "xmax", "ymax")]
    image, mask = (
        Image.open(io.BytesIO(record[f"image/{k}"][0])) for k in ("encoded", "object/mask")
    )
    check_on_pixels(image, np.multiply(corners, [180, 200] * 2), np.asarray(mask), (180, 200))


def test_parts_and_dont_care_regions_move(tmp_path):
    kitti = make_kitti(
        tmp_path / "k", {"a.jpg": [("Car", (2, 4, 8, 9)), ("DontCare", (1, 2, 3, 4))]}
    )
    labelmill.convert(kitti, tmp_path / "k2", to="kitti", resize="128x144")
    row = (tmp_path / "k2/default/label_2/a.txt").read_text().splitlines()[1].split()
    assert [row[0], *row[4:8]] == ["DontCare", "2.00", "6.00", "6.00", "12.00"]

    voc = make_voc(tmp_path / "v", {"a.jpg": [("cat", (2, 4, 8, 9))]})
    xml = voc / "Annotations/a.xml"
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    put(xml, xml.read_text().replace("</object>", f"<part><name>ear</name>{box}</part></object>"))
    labelmill.convert(voc, tmp_path / "v2", to="voc", resize="128x144")
    part = ElementTree.parse(tmp_path / "v2/Annotations/a.xml").find("object/part/bndbox")
    assert [corner.text for corner in part] == ["2", "6", "6", "12"]


def test_a_small_mask_keeps_a_pixel_and_a_box_without_area_is_left_out(tmp_path):
    objects = [("cat", (8, 8, 11, 11)), ("hair", (20, 8, 20.05, 40))]
    source, output = make_coco(tmp_path / "in", {"a.jpg": objects}), tmp_path / "out"
    labelmill.convert(source, output, to="coco", resize="8x6")
    coco = COCO(output / "annotations/instances_default.json")
    assert [np.argwhere(coco.annToMask(a)).tolist() for a in coco.anns.values()] == [[[1, 1]]]
    assert len(findings(output, "box-empty")) == 1
