"""What every step of one check knows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from labelmill.formats.sources.source import Source
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.rules.base import convert_command
from labelmill.rules.boxes import box_findings
from labelmill.rules.spec import TrainingSpec
from labelmill.samples.job import Command, ReadJob
from labelmill.samples.statistics import Statistics


@dataclass(frozen=True, kw_only=True)
class CheckJob(ReadJob):
    command: Command = "check"
    sources: list[Source]
    spec: TrainingSpec
    """It is empty if none was given."""
    has_spec: bool = False
    gpus: int = 1
    labels_only: bool = True
    keeps_findings: bool = False
    """Whether to save them all, beside the verdict."""
    predictions: str | None = None
    """The URL of a model's predictions, to compare the labels with."""
    tensorflow: bool = True
    """Whether TensorFlow may be imported, if it is installed."""
    exports: tuple[str, ...] = ()
    """Those of the sources that labelmill wrote."""
    is_judged: bool = False
    """Whether convert has already judged every source for labels that are wrong throughout."""

    @property
    def quick(self) -> bool:
        return not self.settings.verify

    def examine(self, sample: Sample, stats: Statistics) -> Iterable[Finding]:
        stats.add_boxes(sample)
        return box_findings(sample)

    @cached_property
    def convert(self) -> str:
        return convert_command(self.sources)
