"""Roboflow's RF-DETR."""

from collections.abc import Iterator

from labelmill.formats.coco.writer import CocoWriter, instances_file
from labelmill.formats.writer import ExportContents, SideFile
from labelmill.trainers.base import Trainer
from labelmill.trainers.coco_folders import coco_facts
from labelmill.trainers.writer import TrainerWriter


class RfDetrFolders(TrainerWriter, CocoWriter):
    stored_name = "RfDetrFolders"

    def image_folder(self, split: str) -> str:
        return "valid" if split == "val" else split

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        for split in contents.counts:
            _, text = instances_file(contents, split, self.plan, {})
            yield f"{self.image_folder(split)}/_annotations.coco.json", text


TRAINER = Trainer(
    facts=coco_facts("rf-detr", skips_crowds=True, counts_background=False),
    writer=RfDetrFolders,
    template="rf-detr.py.jinja",
    spec_is_code=True,
)
