"""Write the archive of splits that release 0.2.0 drew, with that release's code.

    PYTHONPATH=.envs/release/src python -m tests.release.make_splits

It holds sources/NAME/, and exports/NAME/ for each of the commands here.
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import labelmill
from tests.release.make_exports import MTIME, pack
from tests.support.scenes import add_clips, add_photos

ARCHIVE = Path(__file__).with_name("format-1-splits.tar.gz")
EXPORTS = {
    "clips": ("clips", {}),
    "clips-in-folds": ("clips", {"to": "yolo", "fold": "1/5"}),
    "photos": ("photos", {"to": "yolo"}),
    "tiles": ("photos", {"to": "yolo", "tile": "32x24"}),
    "train-only": ("train-only", {"to": "yolo"}),
}


def main():
    print(f"Writing with {Path(labelmill.__file__).parent}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        add_clips(Path("sources/clips"), range(5), range(6))
        add_photos(Path("sources/photos"), 15)
        add_photos(Path("sources/train-only/train"), 10)
        for path in Path("sources").rglob("*"):
            os.utime(path, (MTIME, MTIME))
        for name, (source, options) in EXPORTS.items():
            output = f"exports/{name}"
            labelmill.convert(f"sources/{source}", output, mount="/data", workers=1, **options)
        pack(ARCHIVE)


if __name__ == "__main__":
    main()
