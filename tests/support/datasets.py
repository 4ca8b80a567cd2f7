"""Small datasets, written without labelmill."""

import io
import json
import zlib
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image


def image_bytes(size=(64, 48), format="JPEG", seed=0, **options):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(noise).save(buffer, format, **options)
    return buffer.getvalue()


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_image(path, size=(64, 48)):
    """An image whose pixels depend on its file name."""
    format = "PNG" if str(path).lower().endswith(".png") else "JPEG"
    return put(path, image_bytes(size, format, zlib.crc32(Path(path).name.encode())))


def cut_from_the_middle(path, count):
    """The header and the end marker stay, so only decoding shows the damage."""
    data = path.read_bytes()
    start = (len(data) - count) // 2
    return put(path, data[:start] + data[start + count :])


def voc_xml(filename, objects, size=(64, 48)):
    """`objects` are (name, (xmin, ymin, xmax, ymax))."""
    body = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{box[0]}</xmin><ymin>{box[1]}</ymin>"
        f"<xmax>{box[2]}</xmax><ymax>{box[3]}</ymax></bndbox></object>\n"
        for name, box in objects
    )
    return (
        f"<annotation>\n<filename>{escape(filename)}</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{body}</annotation>\n"
    )


def make_voc(root, images, size=(64, 48)):
    """`images` maps a file name to its objects."""
    for name, objects in images.items():
        put_image(root / "JPEGImages" / name, size)
        put(root / "Annotations" / f"{name.rpartition('.')[0]}.xml", voc_xml(name, objects, size))
    return root


def make_kitti(root, images, size=(64, 48)):
    for name, objects in images.items():
        put_image(root / "image_2" / name, size)
        rows = [f"{n} 0 0 0 {' '.join(map(str, box))} 0 0 0 0 0 0 0\n" for n, box in objects]
        put(root / "label_2" / f"{name.rpartition('.')[0]}.txt", "".join(rows))
    return root


def coco_document(images, size=(64, 48), masks=True):
    """Ids count from 1, categories in name order. A mask is the triangle in half of its box."""
    names = sorted({name for objects in images.values() for name, _ in objects})
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": id, "name": name} for id, name in enumerate(names, 1)],
    }
    for id, (file_name, objects) in enumerate(images.items(), 1):
        document["images"].append(
            {"id": id, "file_name": file_name, "width": size[0], "height": size[1]}
        )
        for name, (left, top, right, bottom) in objects:
            document["annotations"].append(
                {
                    "id": len(document["annotations"]) + 1,
                    "image_id": id,
                    "category_id": names.index(name) + 1,
                    "bbox": [left, top, right - left, bottom - top],
                    "segmentation": [[left, top, right, top, right, bottom]] if masks else [],
                    "iscrowd": 0,
                }
            )
    return document


def make_coco(root, images, size=(64, 48), masks=True, edit=None):
    """`edit` may change the document before it is saved."""
    for name in images:
        if not (root / "images" / name).exists():
            put_image(root / "images" / name, size)
    document = coco_document(images, size, masks)
    if edit:
        edit(document)
    put(root / "annotations" / "instances.json", json.dumps(document))
    return root


def numbered(count, classes=("cat", "dog")):
    """`count` images with one object each."""
    return {
        f"{n:04d}.jpg": [(classes[n % len(classes)], (2 + n % 7, 4, 30 + n % 11, 40))]
        for n in range(count)
    }
