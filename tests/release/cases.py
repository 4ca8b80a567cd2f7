"""The commands that made the stored exports. Their paths are relative to the unpacked archive."""

import gzip
import io
import json
import os
import shlex
import shutil
import tarfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import labelmill
from labelmill.cli import main

ARCHIVE = Path(__file__).with_name("format-1.tar.gz")


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    encodes: bool = False
    """Whether it compresses pixels. Those bytes vary with library versions and processors."""
    prefix: str | None = None
    """Set for dataset-convert: what the files' names start with."""
    versioned: bool = False
    images: str | None = None
    """Where the images are, if the records only name them."""

    def run(self, output):
        words = shlex.split(self.command.format(out=output))
        mounts = ["--mount=/data", *([f"--mount={self.images}:/images"] if self.images else [])]
        return printed_json(*words, *mounts, "--workers", "1")

    def home(self, output):
        """The folder that holds the manifest."""
        if self.prefix:
            return Path(output, f".labelmill-{self.prefix}")
        return Path(output, "latest" if self.versioned else "")


def _convert(name, source, flags, **traits):
    return Case(name, f"convert sources/{source} -o {{out}} --shards 2 {flags}", **traits)


def _folds(name, flags, **traits):
    return Case(name, f"dataset-convert {flags}", prefix="street", **traits)


_SPLIT = "--val-split 0.25"
CASES = [
    _convert("tf-od", "coco.zip", _SPLIT, encodes=True),
    # Records name the images of a folder where they are. Those of a zip are copied out.
    _convert("tao-detectnet", "kitti", f"--trainer tao-detectnet {_SPLIT}", images="sources/kitti"),
    _convert("tao-detectnet-zip", "kitti.zip", f"--trainer tao-detectnet {_SPLIT}"),
    _convert("tao-ssd", "kitti.zip", f"--trainer tao-ssd {_SPLIT}"),
    _convert("dl4j-yolo", "voc.zip", "--trainer dl4j-yolo"),
    _convert("coco", "coco.zip", f"--to coco {_SPLIT}"),
    _convert("voc", "voc.zip", "--to voc"),
    _convert("kitti", "kitti.zip", "--to kitti"),
    _convert(
        "letterbox",
        "coco.zip",
        f"--trainer tao-mask-rcnn --resize 64x64 --letterbox {_SPLIT}",
        encodes=True,
    ),
    _convert("versions", "voc.zip", "--trainer model-garden --keep 2", versioned=True),
    _folds("folds-detectnet", "-d sources/spec.txt -o {out}/street", images="sources/kitti"),
    _folds("folds-ssd", "-d sources/spec.txt -o {out}/street --trainer tao-ssd"),
    _folds(
        "folds-efficientdet",
        "-i sources/coco/images -a sources/coco/annotations/instances.json -o {out} -t street -s 2",
    ),
]
# dataset-convert always starts afresh.
CONTINUED = [case for case in CASES if not case.prefix]
# Each run takes half a second, and those left out write as another case does.
GROWN = [c for c in CONTINUED if c.name not in ("tao-detectnet-zip", "dl4j-yolo", "letterbox")]


def command(*words):
    """The exit status, standard output and standard error of the command, run in this process."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue(), errors.getvalue()


def printed_json(*words, status=0):
    got, output, errors = command(*words, "--json")
    assert got == status, output + errors
    return json.loads(output)


def unpack(folder, *names):
    """Extract these folders of the archive. Files get back their modification times."""
    wanted = tuple(f"{name}/" for name in names)
    members = [member for member in _archive().getmembers() if member.name.startswith(wanted)]
    _archive().extractall(folder, members, filter="data")


@cache
def _archive():
    return tarfile.TarFile(fileobj=io.BytesIO(gzip.decompress(ARCHIVE.read_bytes())))


def use_sources(name):
    """Replace the sources with those that have one image fewer, or one more."""
    shutil.rmtree("sources")
    unpack(".", name)
    os.rename(name, "sources")


def files_of(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def samples_of(case, export):
    """What labelmill.read gives, as plain data."""
    return sorted(
        [
            *(sample.key, sample.split, sample.image.width, sample.image.height),
            [_plain(item) for item in sample.objects],
            len(sample.dont_care),
        ]
        for sample in labelmill.read(export, images=case.images)
    )


def _plain(item):
    box = item.box
    return [
        *(item.name, box.xmin, box.ymin, box.xmax, box.ymax, item.mask is not None),
        *(item.crowd, item.difficult, item.truncated, item.occluded, item.pose),
        *([part.name for part in item.parts], item.kitti and item.kitti.rotation_y),
    ]
