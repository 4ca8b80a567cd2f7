"""The datasets that fbe789e converted. Each is a dict of files, and every picture is drawn here."""

import io
import json
import random

from PIL import ExifTags, Image, ImageDraw, ImageOps

from tests.support.datasets import coco_document, voc_xml
from tests.support.label_studio import polygon, rectangle, task

SIZE = (64, 48)
CLASSES = ("car", "cyclist", "person")
POINTS = ("head", "foot")
# Images go by their numbers. The new one sorts before the deleted one, so that it would take the
# deleted one's id if that were free.
NUMBERS, NEW, DELETED = range(10), 10, 11
TURNED, BACKGROUND, STRAY_CLICK, DAMAGED, ORIGINAL, COPY = 2, 4, 5, 6, 7, 8
QUARTER_TURN = 6


def objects_of(n):
    if n == BACKGROUND:
        return []
    if n == STRAY_CLICK:
        return [("car", (30, 20, 33, 23))]
    n = ORIGINAL if n == COPY else n
    return [(CLASSES[n % 3], (1 + n, 2, 14 + n, 17)), (CLASSES[n // 2 % 3], (20, 22, 44 + n, 44))]


def drawing(n):
    """Squares of random colours, with the objects on top."""
    colours = random.Random(ORIGINAL if n == COPY else n).randbytes(4 * 3 * 3)
    image = Image.frombytes("RGB", (4, 3), colours).resize(SIZE, Image.Resampling.NEAREST)
    for _, box in objects_of(n):
        ImageDraw.Draw(image).rectangle(box, outline="white")
    return image


def jpeg(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=40, optimize=True, **options)
    return buffer.getvalue()


def turned_jpeg(image):
    """Stored on its side, with the EXIF tag that sets it upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = QUARTER_TURN
    return jpeg(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


def name_of(n):
    return f"{n:04d}.jpg"


def coco(numbers):
    """It has masks, a crowd, a turned image and two identical files."""
    document = coco_document({name_of(n): objects_of(n) for n in numbers}, SIZE)
    document["annotations"][3]["iscrowd"] = 1
    files = {f"images/{name_of(n)}": jpeg(drawing(n)) for n in numbers}
    files[f"images/{name_of(TURNED)}"] = turned_jpeg(drawing(TURNED))
    return files | {"annotations/instances.json": json.dumps(document)}


def poses(numbers):
    """It has keypoints, masks and two identical files."""
    document = coco_document({name_of(n): objects_of(n) for n in numbers}, SIZE)
    for category in document["categories"]:
        category["keypoints"] = POINTS
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        foot = [x + width - 1, y + height - 1, 1] if annotation["id"] % 3 else [0, 0, 0]
        annotation["keypoints"] = [x + 2, y + 1, 2, *foot]
    files = {f"images/{name_of(n)}": jpeg(drawing(n)) for n in numbers}
    return files | {"annotations/instances.json": json.dumps(document)}


def yolo(numbers):
    """It has two versions of one picture, named as Roboflow names its augmented copies."""
    files = {"data.yaml": f"names: [{', '.join(CLASSES)}]\n"}
    for n in numbers:
        stem, image = f"{n:04d}", drawing(n)
        if n in (ORIGINAL, COPY):
            stem = f"{ORIGINAL:04d}_jpg.rf.{random.Random(n).randbytes(16).hex()}"
        if n == COPY:
            image = ImageOps.grayscale(image).convert("RGB")
        files[f"images/{stem}.jpg"] = jpeg(image)
        files[f"labels/{stem}.txt"] = "".join(yolo_row(*each) for each in objects_of(n))
    return files


def yolo_row(name, box):
    left, top, right, bottom = (edge / SIZE[n % 2] for n, edge in enumerate(box))
    shares = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{CLASSES.index(name)} {' '.join(f'{share:.6f}' for share in shares)}\n"


def label_studio(numbers):
    """Each image has a rectangle, and most have a polygon too."""
    files, tasks = {}, []
    for n in numbers:
        if n == COPY:
            continue
        results = [rectangle(name, box, id=f"box{n}") for name, box in objects_of(n)[:1]]
        for name, (left, top, right, bottom) in objects_of(n)[1:]:
            corners = [(left, top), (right, top), (right, bottom)]
            results.append(polygon(name, corners) | {"id": f"outline{n}"})
        tasks.append(task(100 + n, f"/data/upload/1/{name_of(n)}", *results))
        files[f"images/{name_of(n)}"] = jpeg(drawing(n))
    return files | {"project.json": json.dumps(tasks)}


def voc(numbers):
    """It has an image that is cut short, and one whose only box is a stray click."""
    files = {}
    for n in numbers:
        if n == COPY:
            continue
        data = jpeg(drawing(n))
        files[f"JPEGImages/{name_of(n)}"] = data[:-100] if n == DAMAGED else data
        files[f"Annotations/{n:04d}.xml"] = voc_xml(name_of(n), objects_of(n), SIZE)
    return files


def datasets(*further):
    numbers = [*NUMBERS, *further]
    return {
        "coco": coco(numbers),
        "poses.zip": poses(numbers),
        "yolo": yolo(numbers),
        "label-studio": label_studio(numbers),
        "voc": voc(numbers),
    }
