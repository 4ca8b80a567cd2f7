"""What every step of one run knows."""

import os
import time
import uuid
from dataclasses import dataclass

from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CLASS_ID
from labelmill.settings.options import Settings
from labelmill.settings.values import Mount
from labelmill.storage.folder import WORK_FOLDER, WritableFolder
from labelmill.storage.roots import Storage, absolute, split_url
from labelmill.storage.scratch import Scratch
from labelmill.storage.tagged import TaggedFolder
from labelmill.trainers.tao_convert_spec import Folds

SCRATCH = f"{WORK_FOLDER}/scratch"


@dataclass(frozen=True)
class Progress:
    """Counts that local workers append to a file, for the launcher to show."""

    path: str | None = None

    def add(self, what: str, count: int) -> None:
        if self.path and os.path.exists(self.path):
            with open(self.path, "a") as file:
                file.write(f"{what} {count}\n")


@dataclass(frozen=True)
class Job:
    settings: Settings
    storage: Storage
    output: str
    previous: str | None
    """The export whose splits, ids and shards carry on."""
    run: str
    """Unique, and sorts by the time at which the run started."""
    fixed_ids: dict[str, int] | None
    progress: Progress = Progress()
    folds: Folds | None = None
    """Set when standing in for TAO's converter. The records then lie one folder up."""
    findings: tuple[Finding, ...] = ()
    """What was found before the graph started."""
    refuses_shrinking: bool = False
    stamp: str = ""
    """The state of the labelling tools that a sync fetched, kept with the export."""

    @property
    def shown_output(self) -> str:
        return split_url(self.output)[0] if self.folds else self.output

    @property
    def folder(self) -> WritableFolder:
        folder = self.storage.folder(self.shown_output)
        return TaggedFolder(folder, self.folds.prefix) if self.folds else folder

    @property
    def previous_folder(self) -> WritableFolder:
        return self.storage.folder(self.previous) if self.previous else self.folder

    @property
    def scratch(self) -> Scratch:
        return Scratch(self.storage, f"{self.output}/{SCRATCH}/{self.run}")

    def locate(self, url: str = "") -> str:
        """Where the trainer will find a folder of this machine; by default the output."""
        url, mounts = url or self.output, self.settings.mount
        placed = [Mount(mount.local or self.output, mount.container) for mount in mounts]
        for mount in sorted(placed, key=lambda mount: -len(mount.local or "")):
            if mount.covers(url):
                return mount.container + url[len((mount.local or "").rstrip("/")) :]
        if mounts:
            raise UsageError(f"no --mount covers {url}; add one, or give only the container's path")
        return url


def new_run() -> str:
    return f"{time.time_ns():020d}-{uuid.uuid4().hex[:12]}"


def new_job(
    output: str | os.PathLike[str], settings: Settings, storage: Storage | None = None
) -> Job:
    if not os.fspath(output).strip():
        raise UsageError("the output is empty; name a folder with -o")
    storage, url = storage or Storage(settings.storage_options), absolute(output)
    if storage.kind(url) == "file":
        raise UsageError(f"the output {url} is a file; name a folder")
    previous = None if settings.fresh else absolute(settings.previous or url)
    findings: list[Finding] = []
    fixed_ids = _read_ids(settings.label_map, storage, findings) if settings.label_map else None
    job = Job(settings, storage, url, previous, new_run(), fixed_ids, findings=tuple(findings))
    job.locate()
    return job


def _read_ids(path: str, storage: Storage, findings: list[Finding]) -> dict[str, int]:
    ids = read_label_map(path, storage, findings)
    for name, id in ids.items():
        if not 1 <= id <= MAX_CLASS_ID:
            raise UsageError(
                f"--label-map: {path}: {name!r} has id {id}; ids run from 1 to "
                f"{MAX_CLASS_ID:,}, since trainers take 0 for background"
            )
    return ids
