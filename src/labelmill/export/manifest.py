"""manifest.json: what an export holds. It is written last."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from labelmill.formats.json_stream import NotPlainError, stream_lists
from labelmill.model.errors import UsageError
from labelmill.model.limits import MB
from labelmill.model.options import OPTIONS, Settings, Stage
from labelmill.model.prepared import FileInfo
from labelmill.model.read_log import Detected
from labelmill.model.summary import Changes, Counts, Summary
from labelmill.model.values import Budget
from labelmill.storage.exports import GENERATOR, MANIFEST, is_damaged
from labelmill.storage.folder import WritableFolder, is_inside
from labelmill.storage.spill import SpillList, in_blocks

FORMAT_VERSION = 1
FINDINGS = "findings.jsonl"
_LONG = 4 * MB
# Format 1 began with these. A later option is recorded, and goes into fingerprints, only when it
# is set, so that adding one changes no stored export.
_FIRST_OPTIONS = {
    *("format", "to", "trainer", "val_split", "test_split", "seed", "group_by", "shards"),
    *("masks", "missing_masks", "map", "classes", "resize", "letterbox", "exif"),
    *("voc_origin", "drop_empty", "keep_dontcare", "max_errors"),
}


class Manifest(Struct, kw_only=True):
    generator: str = GENERATOR
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    sources: list[Detected]
    labels: dict[str, int]
    masks: bool
    keypoints: tuple[str, ...] | UnsetType = UNSET
    """The names of the slots that each object has in records."""
    counts: Counts
    changes: Changes
    shards: dict[str, list[str]]
    spec: str | None
    second_spec: str | UnsetType = UNSET
    files: Sequence[FileInfo]

    def owned(self) -> Iterator[str]:
        """The files that labelmill wrote, and so may replace or remove."""
        yield from filter(None, [MANIFEST, self.spec, self.second_spec or None])
        yield from (file.path for file in self.files)

    def holds_same_as(self, other: "Manifest | None") -> bool:
        if other is None or self.spec != other.spec:
            return False
        ours, theirs = ((f for f in each.files if f.path != FINDINGS) for each in (self, other))
        return all(a == b for a, b in zip_longest(ours, theirs))

    def summary(self, status: Literal["written", "unchanged", "failed"], run: str) -> Summary:
        """All of a run's summary that the manifest tells."""
        return Summary(
            status=status,
            run=run,
            format=self.settings["to"],
            trainer=self.settings["trainer"] if self.spec else None,
            sources=self.sources,
            labels=self.labels,
            masks=self.masks,
            counts=self.counts,
            findings_file=FINDINGS,
            spec_file=self.spec,
        )

    def encode(self) -> Iterator[bytes]:
        def text(value: object) -> bytes:
            return msgspec.json.format(msgspec.json.encode(value))

        yield text(structs.replace(self, files=[])).removesuffix(b"]\n}")
        for number, files in enumerate(in_blocks(self.files, 1000)):
            yield b"," * (number > 0) + text(files)[1:-2].replace(b"\n", b"\n  ")
        yield b"\n  " * bool(self.files) + b"]\n}\n"


class _Version(Struct):
    generator: str
    format_version: int


def load_manifest(folder: WritableFolder) -> Manifest | None:
    """None if there is none, or if the file of that name is somebody else's."""
    data, files = _read_apart(folder) or (folder.read_if_there(MANIFEST), None)
    try:
        version = msgspec.json.decode(data or b"", type=_Version)
    except (ValueError, RecursionError):
        if data is not None and is_damaged(folder):
            raise UsageError(
                f"{folder.url}/{MANIFEST} is cut short or damaged; restore it, "
                "or start over with --fresh"
            ) from None
        return None
    if version.generator != GENERATOR:
        return None
    where = f"{folder.url}/{MANIFEST}"
    if version.format_version > FORMAT_VERSION:
        raise UsageError(f"{where} was written by a newer labelmill; upgrade this one")
    try:
        manifest = msgspec.json.decode(data or b"", type=Manifest)
    except msgspec.DecodeError as error:
        raise UsageError(f"{where} is damaged ({error}); convert into an empty folder") from None
    manifest.files = manifest.files if files is None else files
    if not all(map(is_inside, manifest.owned())):
        raise UsageError(f"{where} names files outside its folder; convert into an empty folder")
    return manifest


def _read_apart(folder: WritableFolder) -> tuple[bytes, Sequence[FileInfo]] | None:
    """A long manifest that is as it was written: the text without its files, and those."""
    if (folder.size(MANIFEST) or 0) < _LONG:
        return None
    head, mark, _ = folder.read(MANIFEST, 0, _LONG).partition(b'\n  "files": [')
    if not mark:
        return None
    decode, files = msgspec.json.Decoder(FileInfo).decode, SpillList[FileInfo](FileInfo)
    with suppress(NotPlainError, msgspec.DecodeError), folder.open(MANIFEST) as file:
        for key, items in stream_lists(file):
            files.extend(map(decode, items or ()) if key == "files" else ())
        return head + mark + b"]}", files
    return None


def sound_manifest(folder: WritableFolder) -> Manifest | None:
    """For a run that starts over, and so can do without a damaged one."""
    try:
        return load_manifest(folder)
    except UsageError:
        if is_damaged(folder):
            return None
        raise


def later_options(settings: Settings, *stages: Stage) -> dict[str, Any]:
    """Paths are left out, so that an export does not depend on where it was made."""
    changed = sorted(settings.changed(*stages).items())
    return {n: value for n, value in changed if n not in _FIRST_OPTIONS and not OPTIONS[n].is_path}


def recorded_settings(settings: Settings) -> dict[str, Any]:
    recorded = {name: getattr(settings, name) for name in OPTIONS if name in _FIRST_OPTIONS}
    recorded |= later_options(settings, "read", "prepare", "write")
    plain = {name: str(v) if isinstance(v, Budget) else v for name, v in recorded.items()}
    return dict(msgspec.json.decode(msgspec.json.encode(plain)))
