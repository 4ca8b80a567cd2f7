"""manifest.json: what an export holds. It is written last."""

from dataclasses import fields
from typing import Any

import msgspec
from msgspec import Struct

from labelmill.model.errors import UsageError
from labelmill.model.prepared import FileInfo
from labelmill.model.read_log import Detected
from labelmill.model.summary import Changes, Counts
from labelmill.settings.options import OPTIONS, Settings
from labelmill.settings.values import Budget
from labelmill.storage.folder import Folder, is_inside

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
FINDINGS = "findings.jsonl"
_GENERATOR = "labelmill"
# These say how a run is carried out, not what it gives, and some hold credentials.
_UNRECORDED = (
    "workers",
    "detach",
    "shared_paths",
    "fresh",
    "keep",
    "mount",
    "beam",
    "storage_options",
)


class Manifest(Struct, kw_only=True):
    generator: str = _GENERATOR
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    sources: list[Detected]
    labels: dict[str, int]
    masks: bool
    counts: Counts
    changes: Changes
    shards: dict[str, list[str]]
    spec: str | None
    files: list[FileInfo]

    @property
    def owned(self) -> set[str]:
        """The files that labelmill wrote, and so may replace or remove."""
        return {MANIFEST, *filter(None, [self.spec]), *(file.path for file in self.files)}

    def holds_same_as(self, other: "Manifest | None") -> bool:
        def content(manifest: Manifest) -> object:
            return manifest.spec, [file for file in manifest.files if file.path != FINDINGS]

        return other is not None and content(self) == content(other)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Version(Struct):
    generator: str
    format_version: int


def load_manifest(folder: Folder) -> Manifest | None:
    """None if there is none, or if the file of that name is somebody else's."""
    data = folder.read_if_there(MANIFEST)
    try:
        version = msgspec.json.decode(data or b"", type=_Version)
    except (ValueError, RecursionError):
        return None
    if version.generator != _GENERATOR:
        return None
    where = f"{folder.url}/{MANIFEST}"
    if version.format_version > FORMAT_VERSION:
        raise UsageError(f"{where} was written by a newer labelmill; upgrade this one")
    try:
        manifest = msgspec.json.decode(data or b"", type=Manifest)
    except msgspec.DecodeError as error:
        raise UsageError(f"{where} is damaged ({error}); convert into an empty folder") from None
    if not all(map(is_inside, manifest.owned)):
        raise UsageError(f"{where} names files outside its folder; convert into an empty folder")
    return manifest


def recorded_settings(settings: Settings) -> dict[str, Any]:
    """Paths are left out too, so that an export does not depend on where it was made."""
    recorded = {
        item.name: getattr(settings, item.name)
        for item in fields(settings)
        if item.name not in _UNRECORDED and not OPTIONS[item.name].is_path
    }
    plain = {name: str(v) if isinstance(v, Budget) else v for name, v in recorded.items()}
    return dict(msgspec.json.decode(msgspec.json.encode(plain)))
