"""TAO's DINO."""

from labelmill.trainers.base import Trainer
from labelmill.trainers.coco_folders import TaoCocoFolders, coco_facts

TRAINER = Trainer(
    facts=coco_facts("tao-dino", learns_crowds=True),
    writer=TaoCocoFolders,
    template="tao-dino.yaml",
    resembles=lambda tree: tree.has("train_data_sources"),
)
