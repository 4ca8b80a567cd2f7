"""TAO's RT-DETR."""

from labelmill.trainers.base import Trainer
from labelmill.trainers.coco_folders import TaoCocoFolders, coco_facts


class RtDetrFolders(TaoCocoFolders):
    first_id = 0


TRAINER = Trainer(
    facts=coco_facts("tao-rtdetr", learns_crowds=True),
    writer=RtDetrFolders,
    template="tao-rtdetr.yaml",
    fields=("remap_mscoco_category",),
)
