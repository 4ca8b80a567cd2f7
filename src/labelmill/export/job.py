"""What every step of one conversion knows."""

import os
from dataclasses import dataclass, field, replace

from labelmill.export.destination import Destination
from labelmill.export.versions import Versions
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model.errors import UsageError
from labelmill.model.options import Settings
from labelmill.model.recipe import Recipe
from labelmill.model.trainer import ANY_TRAINER
from labelmill.samples.classes import check_fixed_ids
from labelmill.samples.inventory import Inventory
from labelmill.samples.job import Command, ReadJob, new_run, with_listed_files
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.roots import Location, Storage, absolute, is_web
from labelmill.storage.scratch import Scratch
from labelmill.trainers.base import find_trainer, writer_class

SCRATCH = f"{WORK_FOLDER}/scratch"


class Partitioner:
    """Divides the images into train, val and test. A subclass may have parts of its own."""

    def arrange(self, inventory: Inventory, storage: Storage) -> None:
        """A subclass may choose among the images, and settle their splits."""

    def shards_asked(self, split: str, settings: Settings) -> int | None:
        return settings.shards

    def make_writer(self, settings: Settings, plan: ExportPlan) -> Writer:
        return writer_class(settings)(settings, plan)


@dataclass(frozen=True, kw_only=True)
class Job(ReadJob):
    command: Command = "convert"
    destination: Destination
    run: str
    partitioner: Partitioner = field(default_factory=Partitioner)
    refuses_shrinking: bool = False
    stamp: str = ""
    """The state of the labelling tools that a sync fetched, kept with the export."""
    recipe: Recipe | None = None
    """The export that is to be made again, if the job file is an export's."""

    @property
    def scratch_path(self) -> str:
        """The scratch folder's path under the destination's home."""
        return f"{SCRATCH}/{self.run}"

    def opened(self) -> "Job":
        return replace(self, destination=self.destination.opened())

    def locate(self, url: str = "") -> str:
        """Where the trainer will find a folder of this machine; by default the export's."""
        url = url or self.destination.url
        mounts = self.settings.mounted_at(self.destination.root).mount
        for mount in sorted(mounts, key=lambda mount: -len(mount.local or "")):
            if mount.covers(url):
                return mount.container + url[len((mount.local or "").rstrip("/")) :]
        if mounts:
            raise UsageError(f"no --mount covers {url}; add one, or give only the container's path")
        return url


def destination_at(output: Location, settings: Settings, storage: Storage) -> Destination:
    if not os.fspath(output).strip():
        raise UsageError("the output is empty; name a folder with -o")
    if is_web(url := absolute(output)):
        raise UsageError("a web server cannot be written to; name a folder or a bucket with -o")
    if storage.kind(url) == "file":
        raise UsageError(f"the output {url} is a file; name a folder")
    previous = None if settings.fresh else absolute(settings.previous or url)
    if settings.keep:
        return Versions(storage, url, previous, settings.keep)
    return Destination(storage, url, previous)


def new_job(destination: Destination, settings: Settings) -> Job:
    run, has_trainer = new_run(), writer_class(settings).feeds_trainer
    scratch = Scratch(destination.storage, f"{destination.home.url}/{SCRATCH}/{run}")
    destination.storage.unpack_into(scratch.url)
    trainer = find_trainer(settings.trainer).facts if has_trainer else ANY_TRAINER
    job = Job(settings=settings, scratch=scratch, trainer=trainer, destination=destination, run=run)
    job = with_listed_files(replace(job, supports=writer_class(settings).supports))
    # Both raise now what would otherwise fail the job late.
    check_fixed_ids(job.fixed_ids or {})
    job.locate()
    return job
