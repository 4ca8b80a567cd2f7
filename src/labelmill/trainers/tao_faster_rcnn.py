"""TAO's FasterRCNN."""

from labelmill.model.trainer import ObjectLimit, RecordLayout
from labelmill.trainers.base import Trainer
from labelmill.trainers.frame_records import FramePathRecords, frame_facts

TRAINER = Trainer(
    facts=frame_facts(
        "tao-faster-rcnn",
        RecordLayout.FRAME_PATH,
        reserved_classes=("background",),
        object_limit=ObjectLimit(100, "max_objects_num_per_image", is_certain=False),
        required_keys=("target/occlusion",),
        needs_lower_case_extension=True,
    ),
    writer=FramePathRecords,
    template="tao-faster-rcnn.txt",
    blocks=("input_image_config",),
    fields=("max_objects_num_per_image",),
)
