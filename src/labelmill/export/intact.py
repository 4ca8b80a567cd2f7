"""Finding the files of an export that are gone or damaged.

On disk, a note records the files' change times as of the last commit. While they are the same,
no file has been written to. Otherwise each file's checksum is compared with the manifest.
"""

import hashlib
from contextlib import suppress

from pyarrow import compute as pc

from labelmill.export.manifest import Manifest, sound_manifest
from labelmill.model.limits import MB
from labelmill.model.prepared import FileInfo
from labelmill.storage.folder import WORK_FOLDER, Folder, WritableFolder, ahead
from labelmill.storage.tables import Table, flags_of, rows_of, values_of

_NOTE = f"{WORK_FOLDER}/intact"


def lost_files(folder: Folder, manifest: Manifest) -> set[str]:
    found = _as_listed(folder, manifest)
    has_size = flags_of(pc.equal(found["size"], manifest.files["size"]))
    lost = set(values_of(manifest.files["path"].filter(~has_size)))
    if not folder.remote and folder.read_if_there(_NOTE) != _state(found):
        suspects = rows_of(FileInfo, manifest.files.filter(has_size))
        lost.update(filter(None, ahead(lambda file: _if_damaged(folder, file), suspects, 4)))
    return lost


def note_intact(folder: WritableFolder) -> None:
    """Call it when a run has verified or written each of the export's files."""
    # Without the note, the next run only takes longer.
    with suppress(OSError):
        if not folder.remote and (manifest := sound_manifest(folder)):
            state = _state(_as_listed(folder, manifest))
            if folder.read_if_there(_NOTE) != state:
                folder.write(_NOTE, state)


def sha256_of(folder: Folder, path: str) -> str:
    digest = hashlib.sha256()
    with folder.open(path) as file:
        while block := file.read(8 * MB):
            digest.update(block)
    return digest.hexdigest()


def _as_listed(folder: Folder, manifest: Manifest) -> Table:
    """The folder's entry for each file of the manifest, with nulls for those that are gone."""
    present = folder.files()
    return present.take(pc.index_in(manifest.files["path"], present["path"].combine_chunks()))


def _state(entries: Table) -> bytes:
    times = entries["change_time"].fill_null(0).to_numpy().tobytes()
    return hashlib.sha256(times).hexdigest().encode()


def _if_damaged(folder: Folder, file: FileInfo) -> str | None:
    return file.path if sha256_of(folder, file.path) != file.sha256 else None
