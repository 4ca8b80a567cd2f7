"""COCO folders for the PyTorch detectors, which take a category's id as its logit's index."""

from collections.abc import Iterator
from typing import Any

from labelmill.formats.coco.writer import CocoWriter, instances_file
from labelmill.formats.writer import ExportContents, SideFile
from labelmill.model.trainer import ObjectLimit, TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.writer import TrainerWriter


def _facts(name: str, learns_crowds: bool = False, **more: Any) -> TrainerFacts:
    # Each query is matched with one object, so the objects past the last query are never found.
    limit = ObjectLimit(300, "num_queries", drops_excess=True, counts_crowds=learns_crowds)
    more |= {"object_limit": limit, "learns_crowds": learns_crowds}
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


class RtDetrFolders(TaoCocoFolders):
    first_id = 0


class RfDetrFolders(TrainerWriter, CocoWriter):
    stored_name = "RfDetrFolders"

    def image_folder(self, split: str) -> str:
        return "valid" if split == "val" else split

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        for split in contents.counts:
            _, text = instances_file(contents, split, self.plan, {})
            yield f"{self.image_folder(split)}/_annotations.coco.json", text


TAO_DINO = Trainer(
    facts=_facts("tao-dino", clips_16_bits=True, learns_crowds=True, needs_val=True),
    writer=TaoCocoFolders,
    template="tao-dino.yaml",
    resembles=lambda tree: tree.has("train_data_sources"),
)
TAO_RTDETR = Trainer(
    facts=_facts("tao-rtdetr", clips_16_bits=True, learns_crowds=True),
    writer=RtDetrFolders,
    template="tao-rtdetr.yaml",
    fields=("remap_mscoco_category",),
)
RF_DETR = Trainer(
    facts=_facts("rf-detr", skips_crowds=True, counts_background=False, needs_val=True),
    writer=RfDetrFolders,
    template="rf-detr.py.jinja",
    spec_is_code=True,
)
