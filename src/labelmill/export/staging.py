"""From the files that an export should have to the moves and removals that get it there."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.export.intact import lost_files, sha256_of
from labelmill.export.job import Job
from labelmill.export.manifest import sound_manifest
from labelmill.formats.container import HashingFile
from labelmill.formats.sources import paths
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.text import list_briefly
from labelmill.storage.commit import Journal, Move, in_parts, lost_race, staging_folder
from labelmill.storage.exports import IMAGE_LIST, INDEX, JOB_FILE, owned_files
from labelmill.storage.tables import (
    Column,
    Table,
    flags_of,
    rows_of,
    to_column,
    to_table,
    values_of,
)

_FIRST_WORDS = 40
_DESCRIPTIONS = JOB_FILE, IMAGE_LIST


class Include(Struct, gc=False):
    """A file of the new export. It comes from staging, or else from the previous export."""

    path: str
    size: int
    sha256: str
    """It is empty for the files of the index, which the manifest does not list."""
    staged: str
    earlier: str | None = None


class Staging:
    def __init__(self, job: Job, sequence: int) -> None:
        self._job, self._folder, self._sequence = job, job.destination.folder, sequence
        self.current = sound_manifest(self._folder)
        self._owned = self.current.owned() if self.current else to_column(owned_files(self._folder))
        listed = self._folder.files()["path"]
        self.foreign = set(values_of(_without(listed, self._owned)))
        self._described = set(values_of(listed.filter(pc.is_in(listed, to_column(_DESCRIPTIONS)))))

    def stage(self, path: str, chunks: Iterable[bytes]) -> Include:
        """Write a file under a name of this run's own."""
        with self._folder.create(staged := self._own_name(path)) as opened:
            (file := HashingFile(opened)).writelines(chunks)
        return Include(path, file.tell(), file.sha256.hexdigest(), staged)

    def is_users(self, file: Include) -> bool:
        """Whether the user wrote or edited the file at this path. It is then left alone."""
        path, held = file.path, self.current.files if self.current else to_table(Include, ())
        if path not in self._described:
            return False
        written = held.filter(pc.field("path") == path)["sha256"].to_pylist()
        # A cut manifest has no checksums, so the file's first words have to tell.
        is_cut = len(self._owned) and not self.current
        starts_as_ours = is_cut and self._start(path) == self._start(file.staged)
        if starts_as_ours or sha256_of(self._folder, path) in (file.sha256, *written):
            self.foreign.discard(path)
            return False
        self._owned = _without(self._owned, to_column([path]))
        self.foreign.add(path)
        return True

    def journal(self, files: Table, last: list[Include], kept: list[str]) -> Journal:
        """The `last` files are moved in order after the others. Those `kept` stay as they are."""
        folder, destination = self._folder, self._job.destination
        names = to_column([*kept, *(file.path for file in last)])
        wanted = pa.concat_arrays([files["path"].combine_chunks(), names])
        # A cut manifest no longer names all of its files, and those at our names must be ours.
        is_cut = len(self._owned) and not self.current
        foreign = _without(to_column(self.foreign), wanted if is_cut else to_column(()))
        refuse_foreign(destination.root, wanted, set(values_of(foreign)))
        copies: list[tuple[str, str]] = []
        moves, parts = in_parts(folder, self._sequence, self._job.run, self._moves(files, copies))
        list(folder.each(lambda pair: folder.copy_from(destination.previous_folder, *pair), copies))
        owned = pa.concat_arrays([self._owned, folder.files(INDEX)["path"].combine_chunks()])
        closing = [Move(file.staged, file.path, file.size) for file in last]
        return Journal(moves, sorted(values_of(_without(owned, wanted))), closing, parts)

    def _moves(self, files: Table, copies: list[tuple[str, str]]) -> Iterator[Move]:
        """Files that another export has to supply are added to `copies`."""
        files, destination = self.not_in_place(files), self._job.destination
        listed = self._folder.files(staging_folder(self._sequence))
        sizes = listed["size"].take(pc.index_in(files["staged"], listed["path"].combine_chunks()))
        for file, size in zip(rows_of(Include, files), values_of(sizes), strict=True):
            if size == file.size:
                yield Move(file.staged, file.path, file.size)
            elif size is not None:
                self._folder.remove(file.staged)
                raise TryAgainError(f"{file.path} did not arrive whole in the output; try again")
            elif file.earlier is None:
                raise lost_race()
            elif destination.previous not in (None, destination.url):
                copies.append((file.earlier, self._own_name(file.path)))
                yield Move(self._own_name(file.path), file.path, file.size)
            elif file.earlier != file.path:
                yield Move(file.earlier, file.path, file.size)

    def not_in_place(self, files: Table) -> Table:
        if self._job.settings.fresh or not self.current:
            return files
        held, lost = self.current.files, to_column(lost_files(self._folder, self.current))
        digests = held["sha256"].take(pc.index_in(files["path"], held["path"].combine_chunks()))
        is_held = flags_of(pc.equal(digests, files["sha256"]))
        return files.filter(~is_held | flags_of(pc.is_in(files["path"], lost)))

    def _start(self, path: str) -> bytes:
        with self._folder.open(path) as file:
            return file.read(_FIRST_WORDS)

    def _own_name(self, path: str) -> str:
        return f"{staging_folder(self._sequence)}/{self._job.run}-{fingerprint(path)}"


def refuse_foreign(output: str, wanted: Column, foreign: set[str]) -> None:
    """A file may be in the way of a file, of a folder, or be inside what must be a file."""
    foreign_folders, clashes = {folder for path in foreign for folder in _parents(path)}, set()
    for path in values_of(wanted) if foreign else ():
        clashes |= foreign.intersection((path, *_parents(path))) | foreign_folders & {path}
    if clashes:
        raise UsageError(
            f"{output} holds {list_briefly(sorted(clashes))}, which labelmill did not write and "
            "will not replace; convert into another folder, or move those files away"
        )


def _without(names: Column, others: Column) -> Column:
    return names.filter(pc.invert(pc.is_in(names, others)))


def _parents(path: str) -> Iterable[str]:
    while path := paths.folder_of(path):
        yield path
