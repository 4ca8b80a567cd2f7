"""TAO's Mask R-CNN."""

from collections.abc import Iterator
from dataclasses import replace

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import UNSPLIT
from labelmill.model.text import plural
from labelmill.model.trainer import ObjectLimit, RecordLayout, SourceIds, TrainerFacts
from labelmill.rules.base import RuleContext, rule
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.training import (
    evaluation_batch,
    high_learning_rate,
    input_size_rule,
    record_counts,
)
from labelmill.trainers.base import Trainer, with_crowd_flag
from labelmill.trainers.image_records import ImageRecords

_LIMIT = ObjectLimit(200, "max_num_instances")


def _configure(facts: TrainerFacts, spec: TrainingSpec) -> TrainerFacts:
    counts_crowds = not spec.tree.flag("skip_crowd_during_training")
    limit = replace(facts.object_limit or _LIMIT, counts_crowds=counts_crowds)
    return replace(with_crowd_flag(facts, spec), object_limit=limit)


@rule(lambda c: not c.trainer.skips_crowds)
def kept_crowds(context: RuleContext) -> Iterator[Finding]:
    if crowds := context.stats.total("train", UNSPLIT).crowds:
        where = context.spec.where("skip_crowd_during_training")
        message = f"it is not true, so {plural(crowds, 'crowd')} will be learned as single objects"
        yield codes.SPEC_VALUE.at(where, message, "Set it to true.").graded(False)


@rule()
def schedule(context: RuleContext) -> Iterator[Finding]:
    spec, gpus = context.spec, context.gpus
    yield from record_counts(context, shared_by=gpus)
    batch = (spec.tree.integer("train_batch_size") or 0) * gpus
    yield from high_learning_rate(spec, spec.tree.number("init_learning_rate"), batch)


def _stride(spec: TrainingSpec) -> int:
    return 1 << max(min(spec.tree.integer("max_level") or 6, 16), 0)


TRAINER = Trainer(
    facts=TrainerFacts(
        name="tao-mask-rcnn",
        layout=RecordLayout.IMAGE,
        masks="needed",
        skips_crowds=True,
        object_limit=_LIMIT,
        source_ids=SourceIds(),
        trusts_declared_size=True,
        too_few_files="hangs",
    ),
    writer=ImageRecords,
    template="tao-mask-rcnn.txt",
    blocks=("maskrcnn_config", "data_config"),
    fields=("val_json_file", "init_learning_rate"),
    configure=_configure,
    rules=(input_size_rule(_stride), kept_crowds, schedule, rule()(evaluation_batch)),
)
