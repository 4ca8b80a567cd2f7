"""What is timed. A new comparison is one entry in SCENARIOS."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.agreement import check_agreement
from benchmarks.dataset import COCO_ANNOTATIONS, COCO_IMAGES
from benchmarks.environments import peer_python
from benchmarks.measure import Command

LABELMILL = Path(sys.executable).with_name("labelmill")


@dataclass(frozen=True)
class Job:
    data: Path
    output: Path
    workers: int


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[Job], Command]


@dataclass(frozen=True)
class Scenario:
    title: str
    ours: Tool
    peer: Tool
    compare: Callable[[Path, Path], str] = check_agreement


def labelmill(source_format: str, *flags: str) -> Tool:
    def command(job: Job) -> Command:
        source = job.data / source_format
        return [LABELMILL, "convert", source, "-o", job.output, f"--workers={job.workers}", *flags]

    return Tool("labelmill", command)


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


SCENARIOS = {
    "coco-masks": Scenario(
        "COCO to TFRecord, with masks", labelmill("coco"), model_garden("--include_masks")
    ),
    "coco-boxes": Scenario(
        "COCO to TFRecord, boxes only", labelmill("coco", "--masks=off"), model_garden()
    ),
}
