"""What every step of a run knows, whichever command it serves."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeVar

from labelmill.formats.base import ReadContext
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model.attributes import Attribute
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample, Split
from labelmill.model.source_spec import with_own_options
from labelmill.model.text import decode_text
from labelmill.model.trainer import ANY_TRAINER, TrainerFacts
from labelmill.samples.statistics import Statistics
from labelmill.storage.roots import Storage, absolute
from labelmill.storage.scratch import Scratch

Command = Literal["convert", "check", "read"]
_Job = TypeVar("_Job", bound="ReadJob")


@dataclass(frozen=True)
class Progress:
    """Local workers append lines to a file, and the launcher shows them."""

    path: str | None = None

    def begin(self, phase: str, images: int = 0) -> None:
        self._write(f"{phase} {images}")

    def add(self, images: int) -> None:
        self._write(f"+ {images}")

    def _write(self, line: str) -> None:
        if self.path and os.path.exists(self.path):
            with open(self.path, "a") as file:
                file.write(f"{line}\n")


NO_PROGRESS = Progress()


@dataclass(frozen=True, kw_only=True)
class ReadJob:
    command: Command
    settings: Settings
    scratch: Scratch
    sources: Sequence[Source] = ()
    trainer: TrainerFacts = ANY_TRAINER
    fixed_ids: dict[str, int] | None = None
    """The ids that --label-map gives."""
    excluded: tuple[str, ...] = ()
    """The lines of --exclude."""
    respell: Callable[[str], str] | None = None
    """It is applied to each class name before --map."""
    same_roots: dict[str, str] = field(default_factory=dict)
    """Roots in which a path means the same image as in another, as in two jobs of a CVAT task."""
    findings: tuple[Finding, ...] = ()
    """What was found before the first step."""
    progress: Progress = NO_PROGRESS
    supports: frozenset[Attribute] | None = None
    """The attributes that the output holds. None if nothing is written."""
    labels_only: bool = False
    """Whether a sample is of use without its pixels."""
    keeps_examples: bool = False
    """Whether a report will draw samples as they were before their repair."""

    @property
    def storage(self) -> Storage:
        return self.scratch.storage

    @property
    def needs_one_size(self) -> bool:
        """Whether the images' sizes decide if they are resized."""
        return (
            self.command == "convert" and self.trainer.sizes == "one" and not self.settings.resize
        )

    @cached_property
    def pins(self) -> dict[str, Split]:
        """The split of each source that the user has put whole in one."""
        return {source.name: source.pinned for source in self.sources if source.pinned}

    @cached_property
    def _own_settings(self) -> dict[str, Settings]:
        return {
            s.name: with_own_options(self.settings, s.options) for s in self.sources if s.options
        }

    def settings_of(self, source: str) -> Settings:
        return self._own_settings.get(source, self.settings)

    def read_context(self, log: ReadLog) -> ReadContext:
        return ReadContext(self.settings, self.scratch, log, self.labels_only, self.sources)

    def examine(self, sample: Sample, stats: Statistics) -> Iterable[Finding]:
        """A command may look further at each repaired sample."""
        return ()


def new_run() -> str:
    """A name that is unique, and sorts by the time at which the run started."""
    return f"{time.time_ns():020d}-{uuid.uuid4().hex[:12]}"


def with_listed_files(job: _Job) -> _Job:
    """Read the files of --label-map and --exclude, which only the launcher can open."""
    settings, findings = job.settings, list(job.findings)
    if settings.label_map:
        job = replace(job, fixed_ids=read_label_map(settings.label_map, job.storage, findings))
    if isinstance(settings.exclude, tuple):
        job = replace(job, excluded=tuple(sorted(set(settings.exclude))))
    elif settings.exclude:
        try:
            data = job.storage.read(absolute(settings.exclude), MAX_IMAGE_BYTES)
            lines = decode_text(data, "--exclude", findings).splitlines()
        except (OSError, BadInputError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"--exclude: cannot read {settings.exclude}: {reason}") from None
        names = {line.strip(' \t\u00a0",;') for line in lines if not line.lstrip().startswith("#")}
        job = replace(job, excluded=tuple(sorted(names - {""})))
    return replace(job, findings=tuple(findings))
