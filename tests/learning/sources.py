"""What a source holds, read or drawn without labelmill, and how a loader is compared with it."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, PngImagePlugin
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy.ndimage import binary_erosion

from tests.support.datasets import put


@dataclass
class Labelled:
    name: str
    box: list[float]
    """Left, top, right and bottom, in pixels."""
    mask: np.ndarray | None = None
    keypoints: np.ndarray | None = None


@dataclass
class Picture:
    pixels: np.ndarray
    objects: list[Labelled]
    """Without crowds."""


@dataclass
class Source:
    path: Path
    pictures: dict[str, Picture]
    """By the stem of the file's name."""


def corners(bbox):
    x, y, width, height = bbox
    return [x, y, x + width, y + height]


def assert_same(loaded, pictures, *, masks=False, keypoints=False, traced=False):
    """`traced` says that the loader has only an outline, from which it takes mask and box."""
    assert sorted(loaded) == sorted(pictures)
    for stem, wanted in pictures.items():
        found = loaded[stem]
        assert found.pixels.shape == wanted.pixels.shape, stem
        # Each encoding of a JPEG changes the values a little.
        assert np.abs(found.pixels.astype(int) - wanted.pixels).mean() < 4, stem
        assert [o.name for o in found.objects] == [o.name for o in wanted.objects], stem
        for got, want in zip(found.objects, wanted.objects, strict=True):
            if traced:
                _assert_traced(got, want, stem)
                continue
            np.testing.assert_allclose(got.box, want.box, atol=0.02, err_msg=stem)
            if masks:
                np.testing.assert_array_equal(got.mask, want.mask, err_msg=stem)
            if keypoints:
                np.testing.assert_allclose(got.keypoints, want.keypoints, atol=0.02, err_msg=stem)


def _assert_traced(got, want, stem):
    """Filling an outline adds a pixel at its edge, and draws the lines that link its parts."""
    assert not binary_erosion(got.mask != want.mask, np.ones((3, 3))).any(), stem
    around = coco_mask.toBbox(coco_mask.encode(np.asfortranarray(want.mask, np.uint8)))
    np.testing.assert_allclose(got.box, corners(around), atol=3, err_msg=stem)


def read_corpus_set(path: Path, *, masks: bool) -> Source:
    files = {f.stem: f for f in path.rglob("*") if f.suffix.lower() == ".png"}
    files |= {f.stem: f for f in path.rglob("*") if f.suffix.lower() in (".jpg", ".jpeg")}
    readers = {"coco": lambda: _coco(path, masks), "voc": lambda: _voc(path)}
    readers["kitti"] = lambda: _kitti(path)
    pictures = {}
    for stem, objects in readers[path.name.partition("-")[0]]():
        image = Image.open(files[stem]).convert("RGB")
        for each in objects:
            each.box = np.clip(each.box, 0, image.size * 2).tolist()
        with_area = [o for o in objects if o.box[0] < o.box[2] and o.box[1] < o.box[3]]
        pictures[stem] = Picture(np.asarray(image), with_area)
    return Source(path, pictures)


def _coco(path, masks):
    for coco in map(COCO, path.rglob("*.json")):
        for id, image in coco.imgs.items():
            objects = [
                Labelled(
                    coco.cats[each["category_id"]]["name"],
                    corners(each["bbox"]),
                    mask=coco.annToMask(each) > 0 if masks else None,
                    keypoints=np.reshape(each.get("keypoints", []), (-1, 3)),
                )
                for each in coco.imgToAnns[id]
                if not each.get("iscrowd", each.get("is_crowd"))
            ]
            yield Path(image["file_name"]).stem, objects


def _voc(path):
    for file in path.rglob("*.xml"):
        objects = [
            Labelled(
                each.findtext("name"),
                [float(each.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")],
            )
            for each in ElementTree.parse(file).findall("object")
        ]
        yield file.stem, objects


def _kitti(path):
    for file in path.rglob("label_2/*.txt"):
        rows = [row for row in map(str.split, file.read_text().splitlines()) if row]
        objects = [Labelled(row[0], list(map(float, row[4:8]))) for row in rows]
        yield file.stem, [each for each in objects if each.name != "DontCare"]


WIDTH, HEIGHT = 160, 96
TURNED_BY_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def _encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **({"quality": 95} if format == "JPEG" else {}), **options)
    return buffer.getvalue()


def _turned_by_exif():
    tags = Image.Exif()
    tags[0x0112] = 6
    return tags.tobytes()


def _png_with_text(image, key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(key, text, zip=True)
    return _encoded(image, "PNG", pnginfo=chunks)


def _png_with_exif_text(image):
    exif = _turned_by_exif()
    return _png_with_text(image, "Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n")


def _png_with_wrong_checksum(image):
    data = bytearray(_encoded(image, "PNG", dpi=(72, 72)))
    data[data.index(b"pHYs") + 13] ^= 0xFF
    return bytes(data)


def _in_16_bits(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype("<u2") * 257)


# Each function stores a picture so that the labels fit it.
AWKWARD_FILES = {
    "plain.jpg": lambda i: _encoded(i, "JPEG"),
    "v1.2 [é猫].JPG": lambda i: _encoded(i, "JPEG"),
    "grey.jpg": lambda i: _encoded(i.convert("L"), "JPEG"),
    "cmyk.jpg": lambda i: _encoded(i.convert("CMYK"), "JPEG"),
    "palette.png": lambda i: _encoded(i.quantize(), "PNG"),
    "alpha.png": lambda i: _encoded(i.convert("RGBA"), "PNG"),
    "png_named_as_jpeg.jpg": lambda i: _encoded(i, "PNG"),
    "webp.webp": lambda i: _encoded(i, "WEBP", lossless=True),
    "png_16_bit.png": lambda i: _encoded(_in_16_bits(i), "PNG"),
    "tiff_16_bit.tif": lambda i: _encoded(_in_16_bits(i), "TIFF"),
    "exif_upright.jpg": lambda i: _encoded(i.rotate(90, expand=1), "JPEG", exif=_turned_by_exif()),
    "exif_stored.jpg": lambda i: _encoded(i, "JPEG", exif=_turned_by_exif()),
    "exif_and_xmp.jpg": lambda i: _encoded(i, "JPEG", exif=_turned_by_exif(), xmp=TURNED_BY_XMP),
    "xmp.jpg": lambda i: _encoded(i, "JPEG", xmp=TURNED_BY_XMP),
    "xmp_in_png.png": lambda i: _png_with_text(i, "XML:com.adobe.xmp", TURNED_BY_XMP.decode()),
    "exif_text.png": _png_with_exif_text,
    "huge_text.png": lambda i: _png_with_text(i, "Comment", "history " * 200_000),
    "wrong_checksum.png": _png_with_wrong_checksum,
    "trailer.jpg": lambda i: _encoded(i, "JPEG") + b"\0\0Image_UTC_Data1700000000000SEFT",
    "padded.jpg": lambda i: _encoded(i, "JPEG") + bytes(3),
}


def write_coco(root: Path, files: dict[str, bytes], pictures, segmentations=None) -> Source:
    """`segmentations` gives, by stem, the `segmentation` of the picture's one object."""
    names = sorted({each.name for picture in pictures.values() for each in picture.objects})
    images, annotations = [], []
    for id, (name, data) in enumerate(files.items(), start=1):
        stem = put(root / "images" / name, data).stem
        height, width, _ = pictures[stem].pixels.shape
        images.append({"id": id, "file_name": name, "width": width, "height": height})
        for each in pictures[stem].objects:
            left, top, right, bottom = each.box
            annotation = {"id": len(annotations) + 1, "image_id": id}
            annotation["category_id"] = names.index(each.name) + 1
            annotation["bbox"] = [left, top, right - left, bottom - top]
            if segmentations:
                annotation["segmentation"] = segmentations[stem]
            annotations.append(annotation)
    categories = [{"id": id, "name": name} for id, name in enumerate(names, start=1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    put(root / "instances.json", json.dumps(document))
    return Source(root, pictures)


def _grey_blocks(seed):
    levels = np.random.default_rng(seed).integers(0, 256, (HEIGHT // 16, WIDTH // 16), np.uint8)
    return Image.fromarray(levels).resize((WIDTH, HEIGHT), Image.Resampling.NEAREST).convert("RGB")


def draw_awkward_images(root: Path) -> Source:
    """Sound images that some loader turns, bleaches, rewrites or refuses if they are copied."""
    files, pictures = {}, {}
    for number, (name, encode) in enumerate(AWKWARD_FILES.items()):
        image = _grey_blocks(number)
        files[name] = encode(image)
        # YAML takes the first two names for a boolean and a number, unless they are quoted.
        label = Labelled(("no", "007", "猫")[number % 3], [12.5 + number, 10, 70 + number, 40.25])
        pictures[Path(name).stem] = Picture(np.asarray(image), [label])
    files["background.png"] = _encoded(image := _grey_blocks(99), "PNG")
    pictures["background"] = Picture(np.asarray(image), [])
    return write_coco(root, files, pictures)


# The rectangles that a mask covers, and those that are cut out of it.
AWKWARD_MASKS = {
    "rings_overlap": ([(20, 10, 100, 80), (40, 20, 120, 90)], []),
    "ring_in_ring": ([(20, 10, 120, 90), (40, 30, 80, 60)], []),
    "rings_apart": ([(5, 5, 45, 45), (110, 50, 160, 96)], []),
    "hole": ([(20, 10, 120, 90)], [(40, 30, 100, 70)]),
    "cut_in_two": ([(0, 0, 150, 60)], [(50, 0, 90, 60)]),
}


def draw_awkward_masks(root: Path) -> Source:
    files, pictures, segmentations = {}, {}, {}
    for number, (stem, (covered, cut_out)) in enumerate(AWKWARD_MASKS.items()):
        mask = np.zeros((HEIGHT, WIDTH), bool, order="F")
        for rectangles, value in ((covered, True), (cut_out, False)):
            for left, top, right, bottom in rectangles:
                mask[top:bottom, left:right] = value
        runs = coco_mask.encode(mask.astype(np.uint8))
        rings = [[a, b, c, b, c, d, a, d] for a, b, c, d in covered]
        segmentations[stem] = runs | {"counts": runs["counts"].decode()} if cut_out else rings
        files[f"{stem}.png"] = _encoded(image := _grey_blocks(number), "PNG")
        label = Labelled("thing", corners(coco_mask.toBbox(runs).tolist()), mask)
        pictures[stem] = Picture(np.asarray(image), [label])
    return write_coco(root, files, pictures, segmentations)
