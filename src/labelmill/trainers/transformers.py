"""The detectors of Hugging Face Transformers, which read the shards of --to parquet."""

from labelmill.formats.parquet.writer import ParquetWriter
from labelmill.model.trainer import ObjectLimit, TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.writer import TrainerWriter


class TransformersShards(TrainerWriter, ParquetWriter):
    @property
    def num_classes(self) -> int:
        return len(self.ids)


TRAINER = Trainer(
    facts=TrainerFacts(
        name="transformers",
        format="parquet",
        masks="unused",
        learns_crowds=True,
        counts_background=False,
        clips_16_bits=True,
        object_limit=ObjectLimit(100, "num_queries", drops_excess=True),
    ),
    writer=TransformersShards,
    template="transformers.sh",
    # A script named transformers.py would import itself.
    second_template="train_detector.py.jinja",
    spec_is_code=True,
)
