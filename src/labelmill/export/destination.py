"""Where an export goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from labelmill.export.manifest import Manifest, sound_manifest
from labelmill.formats.writer import SpecFile
from labelmill.model.errors import UsageError
from labelmill.model.summary import Summary
from labelmill.storage.folder import WritableFolder
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.versions import LATEST, current_export, latest_version, version_number

SpecAt = Callable[[str], SpecFile | None]
"""The spec that an export would have in a given folder."""


@dataclass(frozen=True)
class Destination:
    """A folder that holds one export, which each run brings up to date."""

    storage: Storage
    root: str
    """The folder that the user named."""
    previous: str | None
    """The export whose splits, ids and shards carry on."""

    @property
    def url(self) -> str:
        """The export's own folder."""
        return self.root

    @property
    def folder(self) -> WritableFolder:
        return self.storage.folder(self.url)

    @property
    def previous_folder(self) -> WritableFolder:
        return self.storage.folder(self.previous) if self.previous else self.folder

    @property
    def home(self) -> WritableFolder:
        """It holds the lock, the scratch files, and the summary of a run that committed nothing."""
        return self.storage.folder(self.url)

    def opened(self) -> "Destination":
        """Look up the previous export. Call it under the lock."""
        if not self.storage.may_list:
            return self
        parent, name = split_url(self.root)
        if (name == LATEST or version_number(name)) and latest_version(self.storage.folder(parent)):
            raise UsageError(
                f"{self.root} is a version, and versions never change; give -o {parent} with --keep"
            )
        previous = self.previous and current_export(self.previous, self.storage)
        return replace(self, previous=previous)._aimed()

    def _aimed(self) -> "Destination":
        if latest_version(self.folder):
            raise UsageError(f"{self.root} holds versions; add --keep, or name another folder")
        return self

    def repeated(self, manifest: Manifest, spec_at: SpecAt) -> Manifest | None:
        """The manifest of the export that is there, if a new one with this would be the same."""
        current = sound_manifest(self.folder)
        return current if manifest.holds_same_as(current) else None

    def stay_at_latest(self, stamp: str) -> bool:
        """It is called for an unchanged export, and returns True if no commit is needed."""
        return False

    def finish(self) -> None:
        """It is called after the commit, and may run twice, or late."""

    def abandon(self) -> None:
        """It is called after a run that committed nothing."""

    def show(self, summary: Summary) -> None:
        """Fill in what depends on where the export is."""
        summary.output = self.folder.url
        if summary.spec_file:
            summary.spec = self.folder.read(summary.spec_file).decode()
