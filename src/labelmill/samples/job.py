"""What every step of a run knows, whichever command it serves."""

import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.options import Settings
from labelmill.model.text import decode_text
from labelmill.model.trainer import ANY_TRAINER, TrainerFacts
from labelmill.storage.roots import Storage, absolute
from labelmill.storage.scratch import Scratch

Command = Literal["convert", "check", "read"]
_Job = TypeVar("_Job", bound="ReadJob")


@dataclass(frozen=True)
class Progress:
    """Counts that local workers append to a file, for the launcher to show."""

    path: str | None = None

    def add(self, what: str, count: int) -> None:
        if self.path and os.path.exists(self.path):
            with open(self.path, "a") as file:
                file.write(f"{what} {count}\n")


NO_PROGRESS = Progress()


@dataclass(frozen=True, kw_only=True)
class ReadJob:
    command: Command
    settings: Settings
    scratch: Scratch
    trainer: TrainerFacts = ANY_TRAINER
    fixed_ids: dict[str, int] | None = None
    """From --label-map."""
    excluded: tuple[str, ...] = ()
    """The lines of --exclude."""
    respell: Callable[[str], str] | None = None
    """Applied to each class name before --map."""
    same_roots: dict[str, str] = field(default_factory=dict)
    """Roots in which a path means the same image as in another, as in two jobs of a CVAT task."""
    findings: tuple[Finding, ...] = ()
    """What was found before the first step."""
    progress: Progress = NO_PROGRESS

    @property
    def storage(self) -> Storage:
        return self.scratch.storage


def new_run() -> str:
    """A name that is unique, and sorts by the time at which the run started."""
    return f"{time.time_ns():020d}-{uuid.uuid4().hex[:12]}"


def with_listed_files(job: _Job) -> _Job:
    """With what the files of --label-map and --exclude say, which only the launcher can open."""
    settings, findings = job.settings, list(job.findings)
    if settings.label_map:
        job = replace(job, fixed_ids=read_label_map(settings.label_map, job.storage, findings))
    if settings.exclude:
        try:
            data = job.storage.read(absolute(settings.exclude), MAX_IMAGE_BYTES)
            lines = decode_text(data, "--exclude", findings).splitlines()
        except (OSError, BadInputError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"--exclude: cannot read {settings.exclude}: {reason}") from None
        names = {line.strip(' \t\u00a0",;') for line in lines if not line.lstrip().startswith("#")}
        job = replace(job, excluded=tuple(sorted(names - {""})))
    return replace(job, findings=tuple(findings))
