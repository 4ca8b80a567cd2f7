"""What every step of one check knows."""

from dataclasses import dataclass
from functools import cached_property

from labelmill.formats.sources.source import Source
from labelmill.rules.base import convert_command
from labelmill.rules.spec import TrainingSpec
from labelmill.samples.job import Command, ReadJob


@dataclass(frozen=True, kw_only=True)
class CheckJob(ReadJob):
    command: Command = "check"
    sources: list[Source]
    spec: TrainingSpec
    """An empty one if none was given."""
    has_spec: bool = False
    gpus: int = 1
    quick: bool = False
    examples: bool = False
    """Whether to keep samples for a report to draw."""
    keeps_findings: bool = False
    """Whether to save them all, beside the verdict."""
    tensorflow: bool = True
    """Whether TensorFlow may be imported, if it is installed."""
    exports: tuple[str, ...] = ()
    """Those of the sources that labelmill wrote."""

    @cached_property
    def convert(self) -> str:
        return convert_command(self.sources)
