"""TAO's EfficientDet, for TensorFlow 1 and 2."""

from collections.abc import Iterator

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.trainer import ObjectLimit, RecordLayout, SourceIds, TrainerFacts
from labelmill.rules.base import RuleContext, rule
from labelmill.rules.training import evaluation_batch, record_counts
from labelmill.trainers.base import Trainer, with_crowd_flag
from labelmill.trainers.image_records import ImageRecords

_REQUIRED_FILES = ("training_file_pattern", "validation_file_pattern", "validation_json_file")


@rule(lambda c: all(map(c.spec.tree.has, ("training_config", "model_config", "dataset_config"))))
def required_fields(context: RuleContext) -> Iterator[Finding]:
    for name in (*_REQUIRED_FILES, "num_classes", "image_size"):
        if not context.spec.tree.text(name):
            message = "it is absent, and EfficientDet requires it"
            yield codes.SPEC_VALUE.at(context.spec.where(name), message, "Add it.")


TRAINER = Trainer(
    facts=TrainerFacts(
        name="tao-efficientdet",
        layout=RecordLayout.IMAGE,
        masks="unused",
        skips_crowds=True,
        object_limit=ObjectLimit(99, "max_instances_per_image", is_exclusive=True),
        # In training, it takes a hash of the image where the id is absent.
        source_ids=SourceIds(required_in=("val",)),
        too_few_files="hangs",
    ),
    writer=ImageRecords,
    template="tao-efficientdet.txt",
    second_template="tao-efficientdet-tf2.yaml",
    fields=("validation_json_file", "max_instances_per_image", "train_tfrecords", "val_tfrecords"),
    resembles=lambda tree: tree.has("training_file_pattern") and tree.has("dataset_config"),
    configure=with_crowd_flag,
    rules=(required_fields, rule()(record_counts), rule()(evaluation_batch)),
)
