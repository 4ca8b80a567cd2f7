"""From the files that an export should have to the moves and removals that get it there."""

from collections.abc import Iterable

from labelmill.export.index import INDEX
from labelmill.export.job import Job
from labelmill.export.manifest import sound_manifest
from labelmill.formats.container import HashingFile
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.prepared import FileInfo
from labelmill.model.text import list_briefly
from labelmill.sources import paths
from labelmill.storage.commit import Journal, Move, lost_race, staging_folder
from labelmill.storage.exports import owned_files


class Staging:
    def __init__(self, job: Job, sequence: int) -> None:
        self._run, self._destination = job.run, job.destination
        self._folder = job.destination.folder
        self._home = staging_folder(sequence)
        self.current = sound_manifest(self._folder)
        self.owned = self.current.owned if self.current else owned_files(self._folder)
        self._is_incomplete = bool(self.owned and not self.current)
        self.present = {entry.path: entry.size for entry in self._folder.files()}
        self._index = {entry.path for entry in self._folder.files(INDEX)}
        self._staged = {entry.path: entry.size for entry in self._folder.files(self._home)}
        trusted = self.current.files if self.current and not job.settings.fresh else []
        self._in_place = {file for file in trusted if self.present.get(file.path) == file.size}
        self._wanted: set[str] = set()
        self._moves: list[Move] = []
        self._copies: list[tuple[str, str]] = []

    def stage(self, path: str, chunks: Iterable[bytes]) -> tuple[FileInfo, str]:
        """Write a file under a name of this run's own. Returns its facts and that name."""
        staged = self._own_name(path)
        with self._folder.create(staged) as opened:
            (file := HashingFile(opened)).writelines(chunks)
        self._staged[staged] = file.tell()
        return FileInfo(path, file.tell(), file.sha256.hexdigest()), staged

    def add(self, path: str, chunks: Iterable[bytes]) -> FileInfo:
        file, staged = self.stage(path, chunks)
        self.include(file, staged)
        return file

    def include(self, file: FileInfo, staged: str, earlier: str | None = None) -> None:
        """Take the file from staging if it is there, and else from the previous export."""
        self._wanted.add(file.path)
        if file in self._in_place:
            return
        if self._staged.get(staged, file.size) != file.size:
            self._folder.remove(staged)
            raise TryAgainError(f"{file.path} did not arrive whole in the output; try again")
        if staged not in self._staged:
            if earlier is None:
                raise lost_race()
            if self._destination.previous not in (None, self._destination.url):
                staged = self._own_name(file.path)
                self._copies.append((earlier, staged))
            elif earlier == file.path:
                return
            else:
                staged = earlier
        self._moves.append(Move(staged, file.path, file.size))

    def _own_name(self, path: str) -> str:
        return f"{self._home}/{self._run}-{fingerprint(path)}"

    def keep(self, path: str) -> None:
        self._wanted.add(path)

    def journal(self, last: Iterable[tuple[FileInfo, str]]) -> Journal:
        closing = [Move(staged, file.path, file.size) for file, staged in last]
        wanted = self._wanted | {move.target for move in closing}
        # A cut manifest no longer names all of its files, and those at our names must be ours.
        owned = self.owned | wanted if self._is_incomplete else self.owned
        refuse_foreign(self._destination.root, wanted, self.present.keys() - owned)
        previous = self._destination.previous_folder
        list(self._folder.each(lambda pair: self._folder.copy_from(previous, *pair), self._copies))
        return Journal(self._moves, sorted((owned | self._index) - wanted), closing)


def refuse_foreign(output: str, wanted: set[str], foreign: set[str]) -> None:
    """A file may be in the way of a file, of a folder, or be inside what must be a file."""
    if not foreign:
        return
    foreign_folders = {folder for path in foreign for folder in _parents(path)}
    clashes = {part for path in wanted for part in (path, *_parents(path)) if part in foreign}
    clashes |= foreign_folders.intersection(wanted)
    if clashes:
        raise UsageError(
            f"{output} holds {list_briefly(sorted(clashes))}, which labelmill did not write and "
            "will not replace; convert into another folder, or move those files away"
        )


def _parents(path: str) -> Iterable[str]:
    while path := paths.folder_of(path):
        yield path
