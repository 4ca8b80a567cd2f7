"""One set of labels in each format. A set maps an image's name to its (class, corners) pairs."""

import json

from tests.support.datasets import coco_document, put, put_image, voc_xml

CLASSES = ("cat", "dog")
WIDTH, HEIGHT = 64, 48
COLUMNS = ("filename", "class", "xmin", "ymin", "xmax", "ymax")


def pictures(folder, labels):
    for name in labels:
        put_image(folder / name)


def voc(folder, labels):
    for name, objects in labels.items():
        put((folder / name).with_suffix(".xml"), voc_xml(name, objects))


def kitti(folder, labels):
    for name, objects in labels.items():
        rows = (f"{n} 0 0 0 {' '.join(map(str, box))} 0 0 0 0 0 0 0\n" for n, box in objects)
        put((folder / name).with_suffix(".txt"), "".join(rows))


def yolo(folder, labels, names=CLASSES, score=""):
    def row(name, box):
        left, top, right, bottom = box
        centre = (left + right) / 2 / WIDTH, (top + bottom) / 2 / HEIGHT
        size = (right - left) / WIDTH, (bottom - top) / HEIGHT
        return f"{CLASSES.index(name)} {' '.join(f'{v:.6f}' for v in (*centre, *size))} {score}\n"

    for name, objects in labels.items():
        put((folder / name).with_suffix(".txt"), "".join(row(*item) for item in objects))
    if names:
        put(folder / "classes.txt", "\n".join(names))


def labelme(folder, labels):
    for name, objects in labels.items():
        shapes = [
            {"label": label, "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for label, box in objects
        ]
        sizes = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
        document = {"version": "5.0", "shapes": shapes, "imagePath": name, **sizes}
        put((folder / name).with_suffix(".json"), json.dumps(document))


def coco(path, labels, masks=False):
    put(path, json.dumps(coco_document(labels, masks=masks)))


def table(path, labels, columns=COLUMNS):
    rows = [
        dict(zip(COLUMNS, (name, label, *box), strict=True))
        for name, objects in labels.items()
        for label, box in objects
    ]
    lines = [columns, *([str(row[column]) for column in columns] for row in rows)]
    put(path, "".join(",".join(line) + "\n" for line in lines))


def cvat(path, labels):
    def box(label, corners):
        pairs = zip(("xtl", "ytl", "xbr", "ybr"), corners, strict=True)
        sides = " ".join(f'{side}="{value}"' for side, value in pairs)
        return f'<box label="{label}" {sides}/>'

    images = "".join(
        f'<image id="{n}" name="{name}" width="{WIDTH}" height="{HEIGHT}">'
        f"{''.join(box(*item) for item in objects)}</image>"
        for n, (name, objects) in enumerate(labels.items())
    )
    put(path, f"<annotations><version>1.1</version>{images}</annotations>")


# Each writes its format under a folder, at a place of its own.
WRITE = {
    "voc": lambda root, labels: voc(root / "xmls", labels),
    "kitti": lambda root, labels: kitti(root / "label_2", labels),
    "yolo": lambda root, labels: yolo(root / "labels", labels),
    "labelme": lambda root, labels: labelme(root / "drawn", labels),
    "coco": lambda root, labels: coco(root / "instances.json", labels),
    "csv": lambda root, labels: table(root / "boxes.csv", labels),
    "cvat": lambda root, labels: cvat(root / "task.xml", labels),
}


def two_each(count):
    """Each image has a cat on the left and a dog on the right."""
    return {
        f"{n:03d}.jpg": [("cat", (2 + n % 5, 4, 22, 20 + n % 9)), ("dog", (34, 6 + n % 7, 58, 36))]
        for n in range(count)
    }


def part(labels, start, end=None):
    return dict(list(labels.items())[start:end])


def moved(labels, down=8):
    return {
        name: [(label, (a, b + down, c, d + down)) for label, (a, b, c, d) in objects]
        for name, objects in labels.items()
    }


def labels_of(samples):
    def corners(box):
        return tuple(round(edge) for edge in (box.xmin, box.ymin, box.xmax, box.ymax))

    found = {
        sample.key.rpartition("/")[2]: sorted((o.name, corners(o.box)) for o in sample.objects)
        for sample in samples
    }
    assert len(found) == len(samples)
    return found
