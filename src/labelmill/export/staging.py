"""From the files that an export should have to the moves and removals that get it there."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from labelmill.export.index import INDEX
from labelmill.export.job import Job
from labelmill.export.manifest import sound_manifest
from labelmill.formats.container import HashingFile
from labelmill.formats.sources import paths
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.prepared import FileInfo
from labelmill.model.text import list_briefly
from labelmill.storage.commit import Journal, Move, in_parts, lost_race, staging_folder
from labelmill.storage.exports import owned_files
from labelmill.storage.folder import Entry
from labelmill.storage.hashed import HashSet, Lookup
from labelmill.storage.spill import SpillList
from labelmill.storage.tables import rows_of


class Staging:
    def __init__(self, job: Job, sequence: int) -> None:
        self._run, self._destination = job.run, job.destination
        self._folder = job.destination.folder
        self.sequence, self._home = sequence, staging_folder(sequence)
        self.current = sound_manifest(self._folder)
        owned = self.current.owned() if self.current else owned_files(self._folder)
        self._owned = SpillList[str](str, owned)
        self._is_incomplete = bool(self._owned and not self.current)
        present, is_owned = list(rows_of(Entry, self._folder.files())), HashSet(self._owned)
        self.foreign = {entry.path for entry in present if entry.path not in is_owned}
        self._owned.extend(self._folder.files(INDEX)["path"].to_pylist())
        self._staged = Lookup(
            list(rows_of(Entry, self._folder.files(self._home))), attrgetter("path")
        )
        self._own_sizes: dict[str, int] = {}
        trusted = self.current.files if self.current and not job.settings.fresh else []
        sizes = HashSet((entry.path, entry.size) for entry in present)
        self._in_place = HashSet(file for file in trusted if (file.path, file.size) in sizes)
        self._wanted = SpillList[str](str)
        self._moves = SpillList[Move](Move)
        self._copies = SpillList[tuple[str, str]](tuple[str, str])

    def stage(self, path: str, chunks: Iterable[bytes]) -> tuple[FileInfo, str]:
        """Write a file under a name of this run's own. Returns its facts and that name."""
        staged = self._own_name(path)
        with self._folder.create(staged) as opened:
            (file := HashingFile(opened)).writelines(chunks)
        self._own_sizes[staged] = file.tell()
        return FileInfo(path, file.tell(), file.sha256.hexdigest()), staged

    def add(self, path: str, chunks: Iterable[bytes]) -> FileInfo:
        file, staged = self.stage(path, chunks)
        self.include(file, staged)
        return file

    def include(self, file: FileInfo, staged: str, earlier: str | None = None) -> None:
        """Take the file from staging if it is there, and else from the previous export."""
        self._wanted.append(file.path)
        if file in self._in_place:
            return
        size = self._own_sizes.get(staged)
        if size is None and (found := self._staged.get(staged)):
            size = found[0].size
        if size not in (None, file.size):
            self._folder.remove(staged)
            raise TryAgainError(f"{file.path} did not arrive whole in the output; try again")
        if size is None:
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
        self._wanted.append(path)

    def journal(self, last: Iterable[tuple[FileInfo, str]]) -> Journal:
        closing = [Move(staged, file.path, file.size) for file, staged in last]
        self._wanted.extend(move.target for move in closing)
        wanted = HashSet(self._wanted)
        # A cut manifest no longer names all of its files, and those at our names must be ours.
        foreign = {path for path in self.foreign if not (self._is_incomplete and path in wanted)}
        refuse_foreign(self._destination.root, self._wanted, foreign)
        previous = self._destination.previous_folder
        list(self._folder.each(lambda pair: self._folder.copy_from(previous, *pair), self._copies))
        moves, parts = in_parts(self._folder, self.sequence, self._run, self._moves)
        return Journal(moves, sorted({p for p in self._owned if p not in wanted}), closing, parts)


def refuse_foreign(output: str, wanted: Sequence[str], foreign: set[str]) -> None:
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
