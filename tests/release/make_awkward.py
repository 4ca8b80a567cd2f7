"""Write the archive of awkward images that release 0.2.0 exported, with that release's code.

    PYTHONPATH=.envs/release/src python -m tests.release.make_awkward

It holds sources/awkward/, and exports/FORMAT/ for each of the formats here.
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import labelmill
from tests.release.make_exports import MTIME, pack
from tests.support.awkward import make_awkward

ARCHIVE = Path(__file__).with_name("format-1-awkward.tar.gz")
FORMATS = ("coco", "yolo", "tfrecord")


def convert(to, output):
    return labelmill.convert("sources/awkward", output, to=to, val_split=0, mount="/data")


def main():
    print(f"Writing with {Path(labelmill.__file__).parent}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make_awkward(Path("sources/awkward"), without=("flat",))
        for path in Path("sources").rglob("*"):
            os.utime(path, (MTIME, MTIME))
        for to in FORMATS:
            convert(to, f"exports/{to}")
        pack(ARCHIVE)


if __name__ == "__main__":
    main()
