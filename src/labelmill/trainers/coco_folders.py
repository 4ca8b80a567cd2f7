"""COCO folders for the PyTorch detectors, which take a category's id as its logit's index."""

from collections.abc import Iterator
from typing import Any

from labelmill.formats.coco.writer import CocoWriter
from labelmill.formats.writer import ExportContents, SideFile
from labelmill.model.trainer import TrainerFacts
from labelmill.trainers.writer import TrainerWriter


def coco_facts(name: str, **more: Any) -> TrainerFacts:
    return TrainerFacts(name=name, format="coco", renumbers=True, **more)


class TaoCocoFolders(TrainerWriter, CocoWriter):
    stored_name = "TaoCocoFolders"
    first_id = 1
    """The first line of classmap.txt names this id."""

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        yield from CocoWriter.side_files(self, contents)
        names = {0: "background"} | {id: " ".join(name.split()) for name, id in self.ids.items()}
        lines = (f"{names.get(id, id)}\n" for id in range(self.first_id, self.num_classes))
        yield "classmap.txt", [line.encode() for line in lines]
