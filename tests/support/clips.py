"""Datasets whose kinship is known, because they are made here from whole photos."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
from PIL import Image
from pyarrow import parquet as pq

import labelmill

SIZE = 96, 72


class Shot(NamedTuple):
    image: Image.Image
    objects: list
    """Each is a class and the box's corners, as shares of the image's sides."""
    clip: int
    frame: int = 0


def drawn_photo(seed, size=(320, 240)):
    """Grey clouds. As in a photograph, large shapes have more contrast than small ones."""
    rng, total = np.random.default_rng(seed), np.zeros(size[::-1])
    for cells, contrast in ((4, 36), (10, 26), (28, 18)):
        noise = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
        total += contrast * np.asarray(noise.resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray((128 + total).clip(0, 255).astype(np.uint8))


def random_objects(seed, name="cat", count=1, side=0.3):
    corners = np.random.default_rng(seed).uniform(0, 1 - side, (count, 2)).tolist()
    return [(name, (x, y, x + side, y + side)) for x, y in corners]


def plain(photos, first=1000):
    return [
        Shot(photo.resize(SIZE), random_objects(n), clip=n) for n, photo in enumerate(photos, first)
    ]


def pan(photo, clip, frames, step, *, name="cat", side=0.15, zoom=0.0):
    """A window moves over the photo by `step` of its own width a frame, and shrinks by `zoom`."""
    width = min(0.6, 1 / (1 + step * frames))
    shots, things = [], np.arange(width / 2, 1, width * 0.7)
    for frame in range(frames):
        view, left = width * (1 - zoom) ** frame, frame * step * width
        top = (1 - width) * (0.5 + 0.1 * np.sin(frame / 15))
        window = np.array([left, top, left + view, top + view])
        boxes = [
            (np.array([x, 0.5, x, 0.5]) + np.array([-1, -1, 1, 1]) * side * width / 2)
            for x in things
        ]
        boxes = [((box - np.tile(window[:2], 2)) / view).clip(0, 1) for box in boxes]
        objects = [(name, tuple(box)) for box in boxes if (box[2:] - box[:2]).min() > 0.03]
        box = tuple(window * np.tile(photo.size, 2))
        shots.append(Shot(photo.resize(SIZE, Image.Resampling.BILINEAR, box), objects, clip, frame))
    return shots


NAMINGS = {
    "by clip": lambda n, shot: f"clip{shot.clip}_{shot.frame}",
    "running": lambda n, shot: f"frame_{n:04d}",
    "hashes": lambda n, shot: hashlib.sha256(b"%d" % n).hexdigest()[:16],
}


def write_shots(folder, shots, naming="hashes"):
    """Write them as COCO, and return each file name's shot."""
    named = {f"{NAMINGS[naming](n, shot)}.jpg": shot for n, shot in enumerate(shots)}
    classes = sorted({name for shot in shots for name, _ in shot.objects})
    images, annotations = [], []
    folder.mkdir(parents=True)
    for number, (file, shot) in enumerate(named.items(), 1):
        shot.image.save(folder / file, quality=85)
        width, height = shot.image.size
        images.append({"id": number, "file_name": file, "width": width, "height": height})
        for name, corners in shot.objects:
            left, top, right, bottom = (np.array(corners) * np.tile((width, height), 2)).tolist()
            box = {"bbox": [left, top, right - left, bottom - top], "id": len(annotations) + 1}
            annotations.append({"image_id": number, "category_id": classes.index(name) + 1, **box})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
    return named


def draw(folder, shots, naming="hashes", **options):
    """Convert them. Returns the shots of train, those of val, and the summary."""
    named = write_shots(folder / "in", shots, naming)
    summary = labelmill.convert(folder / "in", folder / "out", **options)
    index = pq.read_table(folder / "out/.labelmill/index/images.parquet").to_pylist()
    rows = [(row["split"], named[row["name"]]) for row in index]
    train, val = ([shot for split, shot in rows if split == own] for own in ("train", "val"))
    return train, val, summary


def share_beside_train(train, val):
    """The share of val that lies within two frames of a train frame."""
    near = {(shot.clip, shot.frame + step) for shot in train for step in range(-2, 3)}
    return sum((shot.clip, shot.frame) in near for shot in val) / len(val)


def still_camera(photo, scenes):
    """One backdrop, before which each scene has small objects in places of its own."""
    shots = []
    for scene in range(scenes):
        image, objects = photo.resize(SIZE), random_objects(scene, count=3, side=0.06)
        for _, corners in objects:
            image.paste(200, [round(v) for v in np.array(corners) * np.tile(SIZE, 2)])
        shots.append(Shot(image, objects, clip=scene))
    return shots


def transposed(shot, method):
    """Flip or turn a shot by one of Pillow's methods, and its boxes with it."""
    objects = []
    for name, corners in shot.objects:
        mask = Image.new("L", (100, 100))
        mask.paste(255, [round(100 * v) for v in corners])
        objects.append((name, tuple(v / 100 for v in mask.transpose(method).getbbox())))
    return shot._replace(image=shot.image.transpose(method), objects=objects)
