"""What is timed. A new comparison is one entry in SCENARIOS."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import agreement
from benchmarks.dataset import CLASS_IDS, COCO_ANNOTATIONS, COCO_IMAGES, IMAGES, class_name
from benchmarks.environments import peer_python
from benchmarks.measure import Command

LABELMILL = Path(sys.executable).with_name("labelmill")
MOST_BYTES = 0.8e9
"""For COCO with masks at 5,000 images, in all processes together."""


@dataclass(frozen=True)
class Job:
    data: Path
    output: Path
    workers: int

    @property
    def log(self) -> Path:
        return self.output.with_suffix(".log")


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[Job], Command]


@dataclass(frozen=True)
class Peer:
    tool: Tool
    least_ratio: float | None = None
    compare: Callable[[Path, Path], str] = agreement.check_agreement


@dataclass(frozen=True)
class Scenario:
    title: str
    ours: Tool
    peers: list[Peer]
    most_bytes: float | None = None
    takes_own_data: bool = False
    """Whether --data applies."""
    images: int = IMAGES


def labelmill(source_format: str, *flags: str, name: str = "labelmill") -> Tool:
    def command(job: Job) -> Command:
        source = job.data / source_format
        return [LABELMILL, "convert", source, "-o", job.output, f"--workers={job.workers}", *flags]

    return Tool(name, command)


def script(name: str) -> Path:
    return Path(__file__).with_name(name)


def yolo_peer(name: str) -> Peer:
    def command(job: Job) -> Command:
        boxes = without_masks(job.data / COCO_ANNOTATIONS, job.output.with_name("boxes.json"))
        paths = boxes, job.data / COCO_IMAGES, job.output
        return [peer_python("yolo-peers"), "-P", script("yolo_export.py"), name, *paths]

    return Peer(Tool(name, command), 5, agreement.check_yolo_agreement)


def without_masks(annotations: Path, copy: Path) -> Path:
    """supervision has no option to leave masks out."""
    document = json.loads(annotations.read_bytes())
    for annotation in document["annotations"]:
        annotation["segmentation"] = []
    copy.write_text(json.dumps(document))
    return copy


def floor(job: Job) -> Command:
    return [
        sys.executable,
        "-P",
        script("floor.py"),
        job.data / COCO_IMAGES,
        job.output,
        str(job.workers),
    ]


def model_garden(*flags: str) -> Tool:
    def command(job: Job) -> Command:
        return [
            peer_python("model-garden"),
            *("-m", "official.vision.data.create_coco_tf_record"),
            f"--image_dir={job.data / COCO_IMAGES}",
            f"--object_annotations_file={job.data / COCO_ANNOTATIONS}",
            f"--output_file_prefix={job.output / 'all'}",
            f"--num_processes={job.workers}",
            *flags,
        ]

    return Tool("model-garden", command)


def datumaro(name: str, *flags: str) -> Tool:
    def command(job: Job) -> Command:
        source = listed_voc(job.data / "voc", job.output.with_name("listed-voc"))
        return [
            peer_python("datumaro-tf"),
            "-P",
            script("datumaro_export.py"),
            source,
            job.output,
            *flags,
        ]

    return Tool(name, command)


def listed_voc(voc: Path, folder: Path) -> Path:
    """The same files, with the lists of images and classes that Datumaro cannot do without."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(voc, folder, copy_function=os.link)
    stems = sorted(path.stem for path in (voc / "Annotations").iterdir())
    (folder / "ImageSets/Main").mkdir(parents=True)
    (folder / "ImageSets/Main/train.txt").write_text("\n".join(stems))
    (folder / "labelmap.txt").write_text("".join(f"{class_name(id)}:::\n" for id in CLASS_IDS))
    return folder


def by_file_name(view: Callable[[agreement.Record], agreement.Record]) -> partial[str]:
    return partial(agreement.check_agreement, key="filename", view=view)


SCENARIOS = {
    "coco-masks": Scenario(
        "COCO to TFRecord, with masks",
        labelmill("coco"),
        [Peer(model_garden("--include_masks"), least_ratio=5.5)],
        most_bytes=MOST_BYTES,
        takes_own_data=True,
    ),
    "coco-boxes": Scenario(
        "COCO to TFRecord, boxes only",
        labelmill("coco", "--masks=off"),
        [Peer(model_garden(), least_ratio=2.1)],
        takes_own_data=True,
    ),
    "coco-no-verify": Scenario(
        "COCO to TFRecord, with masks and --no-verify",
        labelmill("coco", "--no-verify"),
        [Peer(model_garden("--include_masks"), least_ratio=8.5)],
        takes_own_data=True,
    ),
    "voc": Scenario(
        "VOC to TFRecord",
        labelmill("voc"),
        [
            Peer(datumaro("datumaro"), 5, by_file_name(agreement.named_boxes)),
            Peer(
                datumaro("datumaro-bytes", "--keep-bytes"),
                compare=by_file_name(agreement.named_boxes_and_image),
            ),
        ],
    ),
    "floor": Scenario(
        "COCO to TFRecord, boxes only, against reading, decoding, hashing and writing the images",
        labelmill("coco", "--masks=off"),
        [Peer(Tool("floor", floor), 1 / 1.4, agreement.check_floor)],
        images=4 * IMAGES,
    ),
    "yolo": Scenario(
        "COCO to YOLO boxes, with the images",
        labelmill("coco", "--to=yolo", "--masks=off"),
        [yolo_peer("supervision"), yolo_peer("sahi")],
        takes_own_data=True,
    ),
}
