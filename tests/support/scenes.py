"""Drawn scenes and clips, and the split that an export gives each picture."""

import io
import json
import re
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.datasets import put, voc_xml
from tests.support.outputs import read_records

SIZE = (64, 48)


def frame(scene, step=0):
    """A JPEG of a scene's own blotches, seen by a camera that pans one pixel a step."""
    rng = np.random.default_rng(zlib.crc32(scene.encode()))
    blotches = Image.fromarray(rng.integers(0, 256, (6, 40), dtype=np.uint8))
    wide = blotches.resize((320, SIZE[1]), Image.Resampling.BICUBIC)
    buffer = io.BytesIO()
    wide.crop((step, 0, step + SIZE[0], SIZE[1])).convert("RGB").save(buffer, "JPEG", quality=60)
    return buffer.getvalue()


def add(root, name, scene=None, step=0, label="cat"):
    """Add a labelled image to a VOC folder. Its box reaches into each quarter."""
    put(root / "JPEGImages" / f"{name}.jpg", frame(scene or name, step))
    put(root / "Annotations" / f"{name}.xml", voc_xml(f"{name}.jpg", [(label, (9, 7, 56, 42))]))


def remove(root, name):
    (root / "JPEGImages" / f"{name}.jpg").unlink()
    (root / "Annotations" / f"{name}.xml").unlink()


def add_photos(root, count, prefix="photo"):
    for number in range(count):
        add(root, f"{prefix}{number:02d}")
    return root


def add_clips(root, clips, steps):
    """Each frame is named as clip3_07."""
    for clip in clips:
        for step in steps:
            add(root, f"clip{clip}_{step:02d}", f"clip{clip}", step)
    return root


def splits_of(folder):
    """Each picture's split in an export of records, YOLO or COCO. Its tiles must agree."""
    folder = Path(folder)
    pairs = [(path.name, path.parent.name) for path in folder.glob("labels/*/*.txt")]
    for split in ("train", "val", "test"):
        if any(folder.glob(f"{split}-*.tfrecord")):
            records = read_records(folder, f"{split}-*.tfrecord")
            pairs += [(record["image/filename"][0].decode(), split) for record in records]
        elif (path := folder / f"annotations/instances_{split}.json").exists():
            pairs += [(i["file_name"], split) for i in json.loads(path.read_bytes())["images"]]
    splits = {}
    for name, split in pairs:
        picture = re.sub(r"_x\d+_y\d+$", "", Path(name).stem)
        assert splits.setdefault(picture, split) == split, f"{picture} is in two splits"
    assert splits
    return splits


def divided_clips(splits):
    """The clips that have frames in several splits."""
    pairs = {(name.partition("_")[0], split) for name, split in splits.items() if "_" in name}
    return {clip for clip, split in pairs if any(c == clip and s != split for c, s in pairs)}


def codes_of(summary):
    return {group.code for group in summary.findings}
