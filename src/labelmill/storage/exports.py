"""Telling the files that labelmill wrote from those around them."""

import re
from collections.abc import Mapping

import msgspec

from labelmill.model.errors import BadInputError
from labelmill.storage.folder import WORK_FOLDER, Folder, is_inside
from labelmill.storage.tables import read_parquet
from labelmill.storage.versions import version_number

MANIFEST = "manifest.json"
JOB_FILE, IMAGE_LIST = "job.yaml", "images.csv"
SPARE_PREFIX = "labelmill-"
"""It goes before either name if a file of the user's has that name."""
DESCRIPTIONS = [start + name for start in ("", SPARE_PREFIX) for name in (JOB_FILE, IMAGE_LIST)]
INDEX = f"{WORK_FOLDER}/index"
INDEXED_IMAGES = f"{INDEX}/images.parquet"
GENERATOR = "labelmill"
_MARK = b'"generator": "%s"' % GENERATOR.encode()
# As the manifest and the index write them. A finding's place has a "file" too, which is a source's.
_PATH = re.compile(
    rb'(?:"path"|"(?:second_)?spec"|"fingerprint":"\w+","file"): ?("(?:[^"\\]|\\.)*")'
)


def home_of(tag: str) -> str:
    """Where dataset-convert keeps all of an export but its records."""
    return f"{WORK_FOLDER}-{tag}"


def is_ours(manifest: bytes) -> bool:
    return _MARK in manifest[:4096]


def descriptions(folder: Folder, manifest: str) -> set[str]:
    """Name the files beside a manifest of ours that say how its export was made."""
    try:
        head = folder.read(manifest, 0, min(folder.size(manifest) or 0, 4096))
    except (BadInputError, PermissionError, FileNotFoundError):
        return set()
    return {manifest.removesuffix(MANIFEST) + name for name in DESCRIPTIONS if is_ours(head)}


def owned_files(folder: Folder, under: str = "") -> set[str]:
    """The files of the export in this folder, if there is one. Its manifest may be cut short."""
    prefix = f"{under}/" if under else ""
    try:
        manifest = folder.read_if_there(prefix + MANIFEST)
        if manifest is None:
            return set()
        texts = [manifest]
        if not (is_ours(manifest) and manifest.rstrip().endswith(b"\n}")):
            # The index names the shards and images that the lost part did.
            index = folder.files(prefix + INDEX)
            if not (is_ours(manifest) or (len(index) and not _is_json(manifest))):
                return set()
            texts += [_as_text(path, folder.read(path)) for path in index["path"].to_pylist()]
    except (BadInputError, PermissionError):
        return set()
    named = {msgspec.json.decode(found) for text in texts for found in _PATH.findall(text)}
    return {prefix + path for path in (MANIFEST, *named) if is_inside(path)}


def _as_text(path: str, data: bytes) -> bytes:
    """Spell the file names in a table of the index as JSON, which format 1's index is."""
    if not path.endswith(".parquet"):
        return data
    table = read_parquet(data)
    if "file" in table.column_names:
        return msgspec.json.encode([{"path": name} for name in table["file"].to_pylist()])
    listed = table["files"].drop_null().to_pylist() if "files" in table.column_names else []
    return "".join(listed).encode()


def is_damaged(folder: Folder) -> bool:
    """Whether a manifest of ours is there, but is no longer JSON."""
    manifest = folder.read_if_there(MANIFEST)
    return manifest is not None and not _is_json(manifest) and bool(owned_files(folder))


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def replaced_among(paths: Mapping[str, str], output: Folder) -> list[str]:
    """The keys of those paths in an output that are, or hold, something that a run may remove."""
    owned = owned_files(output)
    folders = {file[: slash.start()] for file in owned for slash in re.finditer("/", file)}
    return [
        key
        for key, path in paths.items()
        if path in owned or path in folders or version_number(path.partition("/")[0])
    ]
