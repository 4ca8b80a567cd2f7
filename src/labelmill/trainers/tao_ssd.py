"""TAO's SSD, DSSD and RetinaNet."""

from dataclasses import replace

from labelmill.model.trainer import RecordLayout
from labelmill.rules.spec_text import Tree
from labelmill.trainers.base import Trainer
from labelmill.trainers.frame_records import FrameImageRecords, frame_facts


def _trainer(name: str, block: str) -> Trainer:
    facts, template = frame_facts(name, RecordLayout.FRAME_IMAGE), "tao-frame-images.txt"
    return Trainer(facts=facts, writer=FrameImageRecords, template=template, blocks=(block,))


def _names_no_images(tree: Tree) -> bool:
    has_folder = tree.block("data_sources").has("image_directory_path")
    return tree.has("data_sources") and not (has_folder or tree.has("image_extension"))


SSD = replace(_trainer("tao-ssd", "ssd_config"), resembles=_names_no_images)
DSSD = _trainer("tao-dssd", "dssd_config")
RETINANET = _trainer("tao-retinanet", "retinanet_config")
