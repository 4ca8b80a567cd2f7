"""TensorFlow Model Garden's semantic segmentation. DeepLab reads the same records."""

from typing import Any

from labelmill.formats.tfrecord.example import blobs, integers, texts
from labelmill.formats.tfrecord.features import CLASS_MASK, CLASS_MASK_FORMAT
from labelmill.formats.writer import ExportPlan
from labelmill.model.class_masks import VOID, grey_png, paint
from labelmill.model.errors import UsageError
from labelmill.model.options import Settings
from labelmill.model.prepared import Prepared
from labelmill.model.trainer import RecordLayout, TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.image_records import ImageRecords


class SemanticRecords(ImageRecords):
    stored_name = "SemanticRecords"
    supports = ImageRecords.supports - {"mask"} | {"class mask"}

    def __init__(self, settings: Settings, plan: ExportPlan) -> None:
        super().__init__(settings, plan)
        if (highest := max(plan.ids.values(), default=0)) >= VOID:
            raise UsageError(
                f"a class has id {highest}, but a class mask holds only 1 to {VOID - 1}; "
                "number the classes with --label-map, or choose fewer with --classes"
            )

    def features(self, item: Prepared, masks: list[bytes]) -> dict[str, Any]:
        size = item.sample.image.width, item.sample.image.height
        return super().features(item, masks) | {
            "image/channels": integers([3]),
            CLASS_MASK: blobs([grey_png(paint(item.sample.regions or (), size, self.ids))]),
            CLASS_MASK_FORMAT: texts(["png"]),
        }


TRAINER = Trainer(
    facts=TrainerFacts(
        name="model-garden-semantic",
        layout=RecordLayout.IMAGE,
        masks="unused",
        is_semantic=True,
        skips_empty_files=True,
    ),
    writer=SemanticRecords,
    template="model-garden-semantic.yaml",
)
