"""TensorFlow Model Garden's vision trainers."""

from collections.abc import Iterator
from dataclasses import replace

from labelmill.model.findings import Finding
from labelmill.model.trainer import ObjectLimit, RecordLayout, SourceIds, TrainerFacts
from labelmill.rules.base import RuleContext, rule
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.training import high_learning_rate
from labelmill.trainers.base import Trainer
from labelmill.trainers.image_records import ImageRecords


def _configure(facts: TrainerFacts, spec: TrainingSpec) -> TrainerFacts:
    return replace(
        facts,
        binarises_masks=spec.tree.has("mask_binarize_threshold"),
        source_ids=None if spec.tree.flag("regenerate_source_id") else facts.source_ids,
        reads_compressed=spec.tree.text("file_type") == "tfrecord_compressed",
    )


@rule()
def learning_rate(context: RuleContext) -> Iterator[Finding]:
    tree = context.spec.tree
    rate = tree.number("learning_rate", "initial_learning_rate")
    rate = rate or tree.block("stepwise").number("values")
    batch = tree.block("train_data").integer("global_batch_size") or 0
    return high_learning_rate(context.spec, rate, batch)


TRAINER = Trainer(
    facts=TrainerFacts(
        name="model-garden",
        layout=RecordLayout.IMAGE,
        skips_crowds=True,
        object_limit=ObjectLimit(100, "max_num_instances", drops_excess=True),
        source_ids=SourceIds(parsed_in=("val",), as_float32=False),
        skips_empty_files=True,
    ),
    writer=ImageRecords,
    template="model-garden.yaml",
    blocks=("task", "train_data", "validation_data"),
    configure=_configure,
    rules=(learning_rate,),
)
