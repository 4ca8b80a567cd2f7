"""What every step of one check knows."""

from dataclasses import dataclass, field

from labelmill.checks.spec import TrainingSpec
from labelmill.export.job import Progress
from labelmill.settings.options import Settings
from labelmill.sources.source import Source
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from labelmill.trainers.table import TRAINERS, Trainer


@dataclass(frozen=True)
class CheckJob:
    settings: Settings
    sources: list[Source]
    scratch: Scratch
    spec: TrainingSpec
    """An empty one if none was given."""
    has_spec: bool = False
    gpus: int = 1
    quick: bool = False
    examples: bool = False
    """Whether to keep samples for a report to draw."""
    tensorflow: bool = True
    """Whether TensorFlow may be imported, if it is installed."""
    exports: list[str] = field(default_factory=list)
    """Those of the sources that labelmill wrote."""
    progress: Progress = field(default_factory=Progress)

    @property
    def storage(self) -> Storage:
        return self.scratch.storage

    @property
    def trainer(self) -> Trainer | None:
        return TRAINERS[self.spec.trainer] if self.spec.trainer else None

    @property
    def needs_masks(self) -> bool:
        if self.spec.wants_masks is not None:
            return self.spec.wants_masks
        return self.settings.masks == "require" or bool(self.trainer and self.trainer.needs_masks)

    def is_for(self, *trainers: str) -> bool:
        return self.spec.trainer in trainers
