"""Sources of awkward shapes, each against a plain layout with the same images and boxes."""

import argparse
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import dataset, tiny
from benchmarks.scale import check_counts
from benchmarks.scenarios import Job, labelmill
from benchmarks.scratch import Data, scaled
from benchmarks.table import Row, Table, Target
from benchmarks.turns import Contender, take_turns

IMAGES, MOST_SLOWDOWN = 4000, 1.5
_SIZE = tiny.SIDE, tiny.SIDE
_OBJECT = {"category_id": 1, "bbox": [2, 3, 20, 21]}

# A folder, the number of images, and whether to make it awkward.
Make = Callable[[Path, int, bool], None]


class Shape(NamedTuple):
    make: Make
    flags: tuple[str, ...] = ()
    times: int = 1
    """More images, where a quadratic cost needs them to show."""


def _put(path: Path, content: str | bytes | int) -> None:
    """A number stands for an image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = tiny.picture(content) if isinstance(content, int) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _voc(root: Path, number: int, image: str, label: str, filename: str = "") -> None:
    _put(root / f"{image}.jpg", number)
    named = filename or f"{image.rpartition('/')[2]}.jpg"
    _put(root / f"{label}.xml", dataset.voc_label(named, _SIZE, [_OBJECT]))


def _frame(number: int, is_awkward: bool) -> str:
    return "frame" if is_awkward else f"frame{number}"


def frames(root: Path, count: int, is_awkward: bool, image: str, label: str) -> None:
    for n in range(count):
        _voc(root, n, *(f"{home.format(n)}/{_frame(n, is_awkward)}" for home in (image, label)))


def listed_frames(root: Path, count: int, is_awkward: bool) -> None:
    frames(root, count, is_awkward, "JPEGImages/v{}/cam", "Annotations/v{}/cam")
    lines = [f"v{n}/cam/{_frame(n, is_awkward)}\n" for n in range(count)]
    _put(root / "ImageSets/Main/train.txt", "".join(lines[1::2]))
    _put(root / "ImageSets/Main/val.txt", "".join(lines[::2]))


def chinese_names(root: Path, count: int, is_awkward: bool) -> None:
    for n in range(count):
        stem = (
            "".join(chr(0x4E00 + int(digit)) for digit in f"{n:06d}") if is_awkward else f"{n:06d}"
        )
        _voc(root, n, f"JPEGImages/{stem}", f"Annotations/{stem}")


def stale_names(root: Path, count: int, is_awkward: bool) -> None:
    for n in range(count):
        _voc(root, n, f"JPEGImages/{n}", f"Annotations/{n}", f"IMG_{n}.JPG" * is_awkward)


def coco_frames(root: Path, count: int, is_awkward: bool) -> None:
    names = [f"v{n}/images/{_frame(n, is_awkward)}.jpg" for n in range(count)]
    for n, name in enumerate(names):
        _put(root / name, n)
    document = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names, 1)],
        "annotations": [{"id": n, "image_id": n, **_OBJECT} for n in range(1, count + 1)],
        "categories": [{"id": 1, "name": "cat"}],
    }
    _put(root / "instances.json", json.dumps(document))


def class_lists(root: Path, count: int, is_awkward: bool) -> None:
    for n in range(count):
        _put(root / f"v{n // 4}/{n}.jpg", n)
        _put(root / f"v{n // 4}/{n}.txt", "0 0.5 0.5 0.5 0.5\n")
        _put(root / (f"v{n // 4}/classes.txt" if is_awkward else "classes.txt"), "cat\n")


def still_camera(root: Path, count: int, is_awkward: bool) -> None:
    for n in range(count):
        name = f"frame{n}"
        _put(root / f"JPEGImages/{name}.jpg", tiny.still_frame(n) if is_awkward else n)
        _put(root / f"Annotations/{name}.xml", dataset.voc_label(f"{name}.jpg", _SIZE, [_OBJECT]))


SHAPES = {
    "a frame.xml in every folder": Shape(partial(frames, image="v{}", label="v{}")),
    "the same in mirrored folders": Shape(
        partial(frames, image="JPEGImages/v{}", label="Annotations/v{}")
    ),
    "the same with split lists": Shape(listed_frames),
    "an images/frame.jpg in every folder, COCO": Shape(coco_frames),
    "Chinese names for dl4j-yolo": Shape(chinese_names, ("--trainer=dl4j-yolo",)),
    "stale <filename> tags": Shape(stale_names, times=4),
    "a classes.txt in every folder": Shape(class_lists),
    "frames of one still camera": Shape(still_camera, times=5),
}


def run(options: argparse.Namespace) -> Table:
    home, rows = options.scratch / "shapes", []
    for title, shape in SHAPES.items():
        print(f"shapes: {title}", flush=True)
        shutil.rmtree(home, ignore_errors=True)
        count, pair = scaled(IMAGES * shape.times, options.images), []
        for name in ("plain", "awkward"):
            shape.make(home / "data" / name, count, name == "awkward")
            job = Job(home / "data", home / name, options.workers)
            pair.append(Contender(labelmill(name, *shape.flags), job))
        take_turns(pair, options.repeat)
        plain, awkward = pair
        check_counts(awkward.job.output, Data(home, count, count), masks=False)
        target = Target(
            f"ratio at most {MOST_SLOWDOWN}", awkward.seconds <= MOST_SLOWDOWN * plain.seconds
        )
        rows.append(Row(title, {"Images": f"{count:,}", **awkward.figures(plain)}, [target]))
    shutil.rmtree(home)
    return Table(rows, "Ratio: its median time over that of the plain layout.")
