"""Generated datasets, kept in the scratch folder for later suites and runs."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import dataset


class Data(NamedTuple):
    folder: Path
    images: int
    objects: int


def scaled(count: int, images: int | None) -> int:
    """A suite's own count, in the proportion of --images to its default."""
    return max(count * images // dataset.IMAGES, 1) if images else count


def prepared(scratch: Path, count: int, *, small: bool, formats: Sequence[str] = ("coco",)) -> Data:
    """A finished dataset, on disk and in the page cache."""
    folder = scratch / "-".join(["data", str(count), *(["small"] if small else []), *formats])
    # Written last, and named for the generator's code: a broken-off or older set is not reused.
    version = hashlib.sha256(Path(dataset.__file__).read_bytes()).hexdigest()[:16]
    marker = folder / f"finished-{version}.json"
    if marker.exists():
        read_into_cache(folder)
    else:
        print(f"  generating {count:,} images in {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        objects = dataset.generate(folder, count, small=small, formats=formats)
        draft = marker.with_suffix(".part")
        draft.write_text(json.dumps({"objects": objects}))
        draft.replace(marker)
    return Data(folder, count, json.loads(marker.read_bytes())["objects"])


def read_into_cache(folder: Path) -> None:
    """So that no tool pays for a cold read."""
    buffer = bytearray(1 << 20)
    for parent, _, names in os.walk(folder):
        for name in names:
            with Path(parent, name).open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
