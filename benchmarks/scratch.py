"""Generated datasets, kept in the scratch folder for later suites and runs."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import dataset, tiny


class Data(NamedTuple):
    folder: Path
    images: int
    objects: int


def scaled(count: int, images: int | None) -> int:
    """A suite's own count, in the proportion of --images to its default."""
    return max(count * images // dataset.IMAGES, 1) if images else count


def prepared_tiny(scratch: Path, count: int) -> Data:
    return _prepared(scratch / f"data-{count}-tiny", count, tiny.generate)


def prepared(scratch: Path, count: int, *, small: bool, formats: Sequence[str] = ("coco",)) -> Data:
    folder = scratch / "-".join(["data", str(count), *(["small"] if small else []), *formats])
    return _prepared(folder, count, partial(dataset.generate, small=small, formats=formats))


def _prepared(folder: Path, count: int, generate: Callable[[Path, int], int]) -> Data:
    """A finished dataset, on disk and in the page cache."""
    # Written last, and named for the generator's code: a broken-off or older set is not reused.
    code = b"".join(Path(path).read_bytes() for path in (dataset.__file__, tiny.__file__))
    version = hashlib.sha256(code).hexdigest()[:16]
    marker = folder / f"finished-{version}.json"
    if marker.exists():
        read_into_cache(folder)
    else:
        print(f"  generating {count:,} images in {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        objects = generate(folder, count)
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
