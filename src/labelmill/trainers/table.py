"""Each trainer's needs, as data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Trainer:
    name: str
    layout: Literal["C"]
    template: str
    """The data block of its spec, in templates/."""
    needs_masks: bool = False
    counts_background: bool = True
    """Whether num_classes is the highest id plus one."""
    object_limit: int | None = None
    """The most objects in an image that its default settings take."""
    limit_field: str = ""
    over_limit: str = "fails"
    """What it does past that limit."""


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
            object_limit=100,
            limit_field="max_num_instances",
            over_limit="drops the rest silently",
        ),
        Trainer(
            "tao-mask-rcnn",
            "C",
            "tao-mask-rcnn.txt",
            needs_masks=True,
            object_limit=200,
            limit_field="max_num_instances",
        ),
        # It fails at max_instances_per_image, not above it.
        Trainer(
            "tao-efficientdet",
            "C",
            "tao-efficientdet.txt",
            object_limit=99,
            limit_field="max_instances_per_image",
        ),
    )
}
