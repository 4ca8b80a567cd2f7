"""--keep: each export goes into a new version, and the oldest are removed."""

import itertools
from dataclasses import dataclass, replace

from labelmill.export.destination import Destination, SpecAt
from labelmill.export.index import FAILED_FINDINGS, STAMP
from labelmill.export.intact import lost_files, note_intact
from labelmill.export.manifest import Manifest, load_manifest
from labelmill.model.errors import UsageError
from labelmill.model.summary import Summary
from labelmill.storage import commit
from labelmill.storage.exports import MANIFEST, owned_files
from labelmill.storage.folder import WORK_FOLDER, WritableFolder
from labelmill.storage.versions import (
    LATEST,
    latest_version,
    point_at,
    version_name,
    version_number,
)


@dataclass(frozen=True)
class Versions(Destination):
    keep: int
    number: int = 0
    """The new version has this number, once the destination has been opened."""

    @property
    def url(self) -> str:
        return self._url_of(self.number) if self.number else self.root

    @property
    def home(self) -> WritableFolder:
        return self.storage.folder(self.root)

    def _aimed(self) -> "Versions":
        latest, finished, previous = latest_version(self.home), self._finished(), self.previous
        if not latest and self.home.size(LATEST) is not None:
            raise UsageError(f"{self.root}/{LATEST} is not labelmill's; move it away")
        # A first run that was killed just before the switch leaves version 1 without a pointer.
        if not latest and finished not in ([], [1]):
            raise UsageError(
                f"{self.root} holds {version_name(finished[0])} but no {LATEST}; put that name "
                f"in a file called {LATEST} to carry on from it, or name another folder"
            )
        if previous == self.root and load_manifest(self.home) is None:
            previous = self._url_of(1) if finished else None
        # After a rollback there are versions beyond the latest, and they may be in use.
        number = next(n for n in itertools.count(latest + 1) if n not in finished)
        return replace(self, number=number, previous=previous)

    def repeated(self, manifest: Manifest, spec_at: SpecAt) -> Manifest | None:
        """A version is never amended, so whatever differs from the latest needs a new one."""
        folder = self.previous_folder
        if self.previous != self._url_of(latest_version(self.home)):
            return None
        latest, spec = load_manifest(folder), spec_at(self.previous)
        is_same = (
            latest
            and manifest.holds_same_as(latest)
            and (latest.settings, latest.counts) == (manifest.settings, manifest.counts)
            # A new version would push out the oldest, which the lack of a job.yaml is not worth.
            and (latest.inputs == manifest.inputs or not latest.is_described)
            and (spec is None or folder.read_if_there(spec.path) == spec.text.encode())
            and not lost_files(folder, latest)
        )
        return latest if is_same else None

    def stay_at_latest(self, stamp: str) -> bool:
        if self.previous_folder.read_if_there(STAMP) != stamp.encode():
            self.previous_folder.write(STAMP, stamp.encode())
        self._tidy()
        note_intact(self.previous_folder)
        return True

    def finish(self) -> None:
        if (replaced := latest_version(self.home)) < self.number:
            point_at(self.home, self.number)
        self._tidy(replaced)

    def abandon(self) -> None:
        # A claim means that some run has committed this version, and may be switching to it.
        if self.number and not commit.latest_sequence(self.folder):
            self._remove(self.number)

    def show(self, summary: Summary) -> None:
        urls = {"failed": self.root, "unchanged": self.previous}
        Destination(self.storage, urls.get(summary.status) or self.url, None).show(summary)

    def _url_of(self, number: int) -> str:
        return f"{self.root}/{version_name(number)}"

    def _finished(self) -> list[int]:
        """List the versions that have a manifest, the newest first."""
        names = filter(version_number, self.home.names(""))
        finished = (name for name in names if self.home.size(f"{name}/{MANIFEST}"))
        return sorted(map(version_number, finished), reverse=True)

    def _tidy(self, replaced: int = 0) -> None:
        """The version just `replaced` is the likeliest to be in use, and goes last."""
        self.home.remove(FAILED_FINDINGS)
        latest = latest_version(self.home)
        older = [number for number in self._finished() if number < latest]
        kept = sorted(older, key=lambda number: number != replaced)[: self.keep - 1]
        for number in map(version_number, self.home.names("")):
            if 0 < number < latest and number not in kept:
                self._remove(number)

    def _remove(self, number: int) -> None:
        """Remove what labelmill wrote. The manifest goes last, so that a cut removal is resumed."""
        folder = self.storage.folder(self._url_of(number))
        owned = owned_files(folder)
        list(folder.each(folder.remove, owned - {MANIFEST}))
        folder.remove_tree(WORK_FOLDER)
        # From the parent, this removes the version's folder too if it is now empty.
        if owned or folder.size(MANIFEST) is None:
            self.home.remove(f"{version_name(number)}/{MANIFEST}")
