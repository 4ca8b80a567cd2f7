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

FIRST, SECOND = "bebdc17", "fbe789e"
ARCHIVES = {
    FIRST: Path(__file__).with_name("format-1.tar.gz"),
    SECOND: Path(__file__).with_name("format-1-fbe789e.tar.gz"),
}


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    release: str = FIRST
    """The commit that wrote it."""
    encodes: bool = False
    """Whether it compresses images. Those bytes vary with library versions and processors."""
    prefix: str | None = None
    """Set for dataset-convert: what the files' names start with."""
    versioned: bool = False
    images: str | None = None
    """Where the images are, if the records only name them."""
    upgrade: str = ""
    """The flags that the changelog tells its user to add."""

    @property
    def is_readable(self):
        """Whether its release could read it, and so stored the samples to expect."""
        return "--to parquet" not in self.command

    def run(self, output, *flags, as_released=False):
        words = shlex.split(self.command.format(out=output))
        words += [] if as_released else self.upgrade.split()
        mounts = ["--mount=/data", *([f"--mount={self.images}:/images"] if self.images else [])]
        return printed_json(*words, *flags, *mounts, "--workers", "1")

    def folder(self, output):
        """The folder that holds the shards."""
        return Path(output, "latest" if self.versioned else "")

    def home(self, output):
        """The folder that holds the manifest."""
        return Path(output, f".labelmill-{self.prefix}") if self.prefix else self.folder(output)

    def unpack(self, *names):
        """Extract these folders of its archive here. Files get back their modification times."""
        archive, wanted = _archive(self.release), tuple(f"{name}/" for name in names)
        members = [member for member in archive.getmembers() if member.name.startswith(wanted)]
        archive.extractall(".", members, filter="data")

    def use_sources(self, name):
        """Replace the sources with another stored state of them."""
        shutil.rmtree("sources")
        self.unpack(name)
        os.rename(name, "sources")


def _convert(name, source, flags, **traits):
    return Case(name, f"convert sources/{source} -o {{out}} --shards 2 {flags}", **traits)


def _second(name, source, flags, **traits):
    return _convert(name, source, flags, release=SECOND, **traits)


def _folds(name, flags, **traits):
    return Case(name, f"dataset-convert {flags}", prefix="street", **traits)


_SPLIT, _LOSES_MASKS = "--val-split 0.25", "--allow-loss masks-few"
CASES = [
    _convert("tf-od", "coco.zip", _SPLIT),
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
    _second("tiles", "coco", f"--tile 40x48 --overlap 0.25 {_SPLIT}", encodes=True),
    _second("cleaned", "poses.zip", "--dedupe --max-side 48 --min-box 4", encodes=True),
    _second("sample", "yolo", "--sample 8"),
    _second("fold", "label-studio", "--fold 2/3", upgrade=_LOSES_MASKS),
    _second("rejected", "voc", "--verify --max-errors 2 --min-box 4 --drop-empty"),
    _second("kept", "yolo", "--keep 2", versioned=True),
    _second("to-yolo", "poses.zip", "--to yolo", upgrade=_LOSES_MASKS),
    _second("to-parquet", "coco", "--to parquet", encodes=True),
    _second("to-coco", "label-studio", f"--to coco {_SPLIT}"),
    _second("to-voc", "coco", f"--to voc {_SPLIT}", encodes=True),
]
# dataset-convert always starts afresh.
CONTINUED = [case for case in CASES if not case.prefix]
# Each run takes half a second, and those left out write as another case does.
_ALIKE = ("tao-detectnet-zip", "dl4j-yolo", "letterbox")
# A sample that is full takes no further image.
GROWN = [case for case in CONTINUED if case.name not in (*_ALIKE, "sample")]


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


@cache
def _archive(release):
    return tarfile.TarFile(fileobj=io.BytesIO(gzip.decompress(ARCHIVES[release].read_bytes())))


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
            *([[_keypoints(item) for item in sample.objects]] if case.release == SECOND else []),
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


def _keypoints(item):
    return [[point.name, point.x, point.y, point.visible] for point in item.keypoints]
