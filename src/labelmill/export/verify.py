"""Verifying an export of ours against its manifest."""

import hashlib
from collections.abc import Iterator

from msgspec import Struct

from labelmill.export.manifest import load_manifest
from labelmill.export.tao.tagged import TaggedFolder
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MB
from labelmill.model.prepared import FileInfo
from labelmill.rules.check_job import CheckJob
from labelmill.storage import commit
from labelmill.storage.exports import MANIFEST, home_of
from labelmill.storage.folder import WritableFolder

_UNIT_BYTES, _UNIT_FILES = 100 * MB, 1000


class _Unit(Struct):
    source: Source
    tag: str
    files: list[FileInfo]


def list_export_units(source: Source, job: CheckJob, findings: list[Finding]) -> Iterator[str]:
    for tag in export_tags(job.storage.folder(source.root)):
        yield from _list_units(source, tag, job, findings)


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
    for number, file in enumerate(manifest.files, 1):
        files.append(file)
        size += file.size
        if size >= _UNIT_BYTES or len(files) >= _UNIT_FILES or number == len(manifest.files):
            yield job.scratch.put(_Unit(source, tag, files))
            files, size = [], 0


def verify_files(name: str, job: CheckJob) -> list[Finding]:
    unit = job.scratch.get(name, _Unit)
    source, files = unit.source, unit.files
    folder = _open(source, unit.tag, job)

    def verify(file: FileInfo) -> Finding | None:
        digest, size = hashlib.sha256(), 0
        try:
            with folder.open(file.path) as opened:
                while block := opened.read(8 * MB):
                    digest.update(block)
                    size += len(block)
        except (FileNotFoundError, IsADirectoryError):
            fault = "it is gone"
        else:
            if digest.hexdigest() == file.sha256:
                return None
            is_cut = size != file.size
            fault = f"it has {size:,} of {file.size:,} bytes" if is_cut else "its checksum differs"
        message = f"{fault}, so the trainer will not get what was converted"
        return codes.EXPORT_CHANGED.at(source.place(file.path), message)

    return list(filter(None, folder.each(verify, files)))
