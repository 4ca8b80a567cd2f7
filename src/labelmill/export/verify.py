"""Verifying an export of ours against its manifest."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from labelmill.export.intact import sha256_of
from labelmill.export.manifest import load_manifest
from labelmill.export.tao.tagged import TaggedFolder
from labelmill.formats.reading import UnitName, list_units
from labelmill.formats.sources.folders import Listed
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MB
from labelmill.model.prepared import FileInfo
from labelmill.model.schema import Sample
from labelmill.rules.check_job import CheckJob
from labelmill.rules.check_parsing import parse_for_check
from labelmill.samples.notes import Notes
from labelmill.storage import commit
from labelmill.storage.exports import MANIFEST, home_of
from labelmill.storage.folder import WritableFolder
from labelmill.storage.tables import rows_of

# It stands in place of a format in the name of a unit.
_FILES = "manifest"
_UNIT_BYTES, _UNIT_FILES = 100 * MB, 1000


class _Unit(Struct):
    source: Source
    tag: str
    files: list[FileInfo]


def list_with_exports(
    source: Source, job: CheckJob, notes: Notes, listed: Listed
) -> Iterator[UnitName]:
    """A check's List step, which adds units that verify an export's files."""
    yield from list_units(source, job.read_context(notes.log), listed)
    if source.root in job.exports and not (source.only or source.matched):
        for tag in export_tags(job.storage.folder(source.root)):
            yield from (
                (_FILES, name) for name in _list_units(source, tag, job, notes.own_findings)
            )


def parse_with_exports(unit: UnitName, job: CheckJob, notes: Notes) -> Iterable[Sample]:
    if unit[0] != _FILES:
        return parse_for_check(unit, job, notes)
    notes.own_findings += _verify_files(unit[1], job)
    notes.stats.done.add("manifest")
    return ()


def export_tags(folder: WritableFolder) -> list[str]:
    """The prefixes of dataset-convert's exports in the folder, and "" for any other export."""
    start = home_of("")
    return ["", *(name.removeprefix(start) for name in folder.names("") if name.startswith(start))]


def _open(source: Source, tag: str, job: CheckJob) -> WritableFolder:
    folder = job.storage.folder(source.root)
    return TaggedFolder(folder, tag) if tag else folder


def _list_units(source: Source, tag: str, job: CheckJob, findings: list[Finding]) -> Iterator[str]:
    folder, where = _open(source, tag, job), source.place(MANIFEST)
    if commit.is_unfinished(folder):
        message = "a run was stopped during its commit, so old and new files are mixed"
        findings.append(codes.EXPORT_UNFINISHED.at(where, message))
        return
    try:
        manifest = load_manifest(folder)
    except UsageError as error:
        findings.append(codes.EXPORT_CHANGED.at(where, str(error)))
        return
    if manifest is None:
        if commit.latest_sequence(folder):
            findings.append(codes.EXPORT_CHANGED.at(where, "the manifest is gone or damaged"))
        return
    files: list[FileInfo] = []
    size = 0
    for number, file in enumerate(rows_of(FileInfo, manifest.files), 1):
        files.append(file)
        size += file.size
        if size >= _UNIT_BYTES or len(files) >= _UNIT_FILES or number == len(manifest.files):
            yield job.scratch.put(_Unit(source, tag, files))
            files, size = [], 0


def _verify_files(name: str, job: CheckJob) -> list[Finding]:
    unit = job.scratch.get(name, _Unit)
    source, files = unit.source, unit.files
    folder = _open(source, unit.tag, job)

    def verify(file: FileInfo) -> Finding | None:
        try:
            if sha256_of(folder, file.path) == file.sha256:
                return None
            size = folder.size(file.path) or 0
            is_cut = size != file.size
            fault = f"it has {size:,} of {file.size:,} bytes" if is_cut else "its checksum differs"
        except (FileNotFoundError, IsADirectoryError):
            fault = "it is gone"
        message = f"{fault}, so the trainer will not get what was converted"
        return codes.EXPORT_CHANGED.at(source.place(file.path), message)

    return list(filter(None, folder.each(verify, files)))
