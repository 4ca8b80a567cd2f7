"""Ultralytics, which reads the folders of --to yolo."""

from typing import Any

from labelmill.formats.writer import ExportContents, Locate
from labelmill.formats.yolo.writer import YoloWriter
from labelmill.model.trainer import ObjectLimit, TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.writer import TrainerWriter


class UltralyticsFolders(TrainerWriter, YoloWriter):
    @property
    def num_classes(self) -> int:
        return len(self.ids)

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        task = "pose" if self.skeleton.points else "segment" if self.masks else "detect"
        return super().spec_values(contents, locate) | {"task": task}


TRAINER = Trainer(
    facts=TrainerFacts(
        name="ultralytics",
        format="yolo",
        learns_crowds=True,
        counts_background=False,
        needs_val=True,
        object_limit=ObjectLimit(300, "max_det", drops_excess=True, counts_crowds=False),
    ),
    writer=UltralyticsFolders,
    template="ultralytics.sh",
    spec_is_code=True,
)
