"""manifest.json: what an export holds. It is written last."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import pyarrow as pa
from msgspec import UNSET, Struct, UnsetType, structs
from pyarrow import compute as pc

from labelmill.model.errors import UsageError
from labelmill.model.options import OPTIONS, Settings, Stage
from labelmill.model.prepared import FileInfo
from labelmill.model.read_log import Detected
from labelmill.model.summary import Changes, Counts, Leakage, Summary
from labelmill.model.values import Budget
from labelmill.storage.exports import (
    DESCRIPTIONS,
    GENERATOR,
    MANIFEST,
    is_damaged,
)
from labelmill.storage.folder import WritableFolder, is_inside
from labelmill.storage.tables import (
    Column,
    Table,
    in_blocks,
    rows_of,
    to_column,
    to_table,
    values_of,
)

FORMAT_VERSION = 2
FINDINGS = "findings.jsonl"
# Format 1 began with these. A later option is recorded, and goes into fingerprints, only when it
# is set, so that adding one changes no stored export.
_FIRST_OPTIONS = {
    "format", "to", "trainer", "val_split", "test_split", "seed", "group_by", "shards", "masks",
    "missing_masks", "map", "classes", "resize", "letterbox", "exif", "voc_origin", "drop_empty",
    "keep_dontcare", "max_errors",
}  # fmt: skip
_WITHOUT_VERIFYING = "damaged pixels, and near-duplicates between splits (leave out --no-verify)"


class Manifest(Struct, kw_only=True):
    generator: str = GENERATOR
    format_version: int = FORMAT_VERSION
    revision: int = 0
    """That of the writer that encoded the images."""
    settings: dict[str, Any]
    inputs: dict[str, str] = {}
    """The exclusions, the label map and each source's own settings, in a few words each."""
    sources: list[Detected]
    labels: dict[str, int]
    masks: bool
    keypoints: tuple[str, ...] | UnsetType = UNSET
    """The names of the slots that each object has in records."""
    counts: Counts
    leakage: dict[str, Leakage] = {}
    changes: Changes
    shards: dict[str, list[str]] = {}
    spec: str | None = None
    second_spec: str | UnsetType = UNSET
    files: Table = None
    """A table of FileInfo, sorted by path."""

    def owned(self) -> Column:
        """List the files that labelmill wrote, and so may replace or remove."""
        others = to_column(filter(None, [MANIFEST, self.spec, self.second_spec or None]))
        return pa.concat_arrays([others, self.files["path"].combine_chunks()])

    @property
    def is_described(self) -> bool:
        """Whether the export has a job.yaml."""
        return bool(pc.any(pc.is_in(self.files["path"], to_column(DESCRIPTIONS))).as_py())

    def holds_same_as(self, other: "Manifest | None") -> bool:
        if other is None or self.spec != other.spec:
            return False
        is_data = ~pc.field("path").isin([FINDINGS, *DESCRIPTIONS])
        ours, theirs = (m.files.filter(is_data) for m in (self, other))
        return bool(ours.equals(theirs))

    def summary(self, status: Literal["written", "unchanged", "failed"], run: str) -> Summary:
        """Fill in all of a run's summary that the manifest tells."""
        return Summary(
            status=status,
            run=run,
            format=self.settings["to"],
            trainer=self.settings["trainer"] if self.spec else None,
            sources=self.sources,
            labels=self.labels,
            masks=self.masks,
            counts=self.counts,
            leakage=self.leakage,
            findings_file=FINDINGS,
            not_checked=[] if self.settings.get("verify", True) else [_WITHOUT_VERIFYING],
            spec_file=self.spec,
        )

    def encode(self) -> Iterator[bytes]:
        def text(value: object) -> bytes:
            return msgspec.json.format(msgspec.json.encode(value))

        yield text(structs.replace(self, files=[])).removesuffix(b"]\n}")
        for number, files in enumerate(in_blocks(rows_of(FileInfo, self.files), 1000)):
            yield b"," * (number > 0) + text(files)[1:-2].replace(b"\n", b"\n  ")
        yield b"\n  " * bool(len(self.files)) + b"]\n}\n"


class _Stored(Manifest, kw_only=True):
    files: list[msgspec.Raw]


class _Version(Struct):
    generator: str
    format_version: int


def load_manifest(folder: WritableFolder) -> Manifest | None:
    """Returns None if there is none, or if the file of that name is somebody else's."""
    data = folder.read_if_there(MANIFEST)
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
        stored = msgspec.json.decode(data or b"", type=_Stored)
        files = to_table(FileInfo, map(msgspec.json.Decoder(FileInfo).decode, stored.files))
    except msgspec.DecodeError as error:
        raise UsageError(f"{where} is damaged ({error}); convert into an empty folder") from None
    manifest = Manifest(**structs.asdict(stored) | {"files": files})
    if not all(map(is_inside, values_of(manifest.owned()))):
        raise UsageError(f"{where} names files outside its folder; convert into an empty folder")
    return manifest


def sound_manifest(folder: WritableFolder) -> Manifest | None:
    """A run that starts over can do without a damaged manifest."""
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
