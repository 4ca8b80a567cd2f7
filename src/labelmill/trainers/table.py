"""Each trainer's needs, as data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Trainer:
    name: str
    layout: Literal["A", "B", "C", "VOC"]
    template: str
    """The data block of its spec, in templates/."""
    needs_masks: bool = False
    needs_one_size: bool = False
    skips_crowds: bool = False
    """Under the spec that labelmill writes."""
    counts_background: bool = True
    """Whether num_classes is the highest id plus one."""
    object_limit: int | None = None
    """The most objects in an image that its default settings take."""
    limit_field: str = ""
    over_limit: str = "fails"
    """What it does past that limit."""

    @property
    def sorts_classes(self) -> bool:
        """Whether it derives the ids from the sorted, lower-cased names."""
        return self.layout in ("A", "B")


TRAINERS = {
    trainer.name: trainer
    for trainer in (
        Trainer(
            "tf-od",
            "C",
            "tf-od.config",
            counts_background=False,
            object_limit=100,
            limit_field="max_number_of_boxes",
            over_limit="drops the rest silently",
        ),
        Trainer(
            "model-garden",
            "C",
            "model-garden.yaml",
            skips_crowds=True,
            object_limit=100,
            limit_field="max_num_instances",
            over_limit="drops the rest silently",
        ),
        Trainer(
            "tao-mask-rcnn",
            "C",
            "tao-mask-rcnn.txt",
            needs_masks=True,
            skips_crowds=True,
            object_limit=200,
            limit_field="max_num_instances",
        ),
        # It fails at max_instances_per_image, not above it.
        Trainer(
            "tao-efficientdet",
            "C",
            "tao-efficientdet.txt",
            skips_crowds=True,
            object_limit=99,
            limit_field="max_instances_per_image",
        ),
        Trainer("tao-detectnet", "A", "tao-records.txt", counts_background=False),
        Trainer("tao-yolo", "A", "tao-records.txt", counts_background=False),
        Trainer(
            "tao-faster-rcnn",
            "A",
            "tao-records.txt",
            object_limit=100,
            limit_field="max_objects_num_per_image",
        ),
        Trainer("tao-ssd", "B", "tao-indexed-records.txt"),
        Trainer("tao-dssd", "B", "tao-indexed-records.txt"),
        Trainer("tao-retinanet", "B", "tao-indexed-records.txt"),
        Trainer("dl4j-yolo", "VOC", "dl4j-yolo.java", needs_one_size=True, counts_background=False),
    )
}
