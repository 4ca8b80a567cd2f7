"""Reading the index of format 1, which is JSON. The next commit stores it in today's format."""

import re
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from labelmill.export.index import Assignment, ShardEntry, ShardResult, naming_damage
from labelmill.export.manifest import Manifest
from labelmill.model import codes
from labelmill.model.prepared import ImageResult
from labelmill.storage.exports import INDEX
from labelmill.storage.folder import Folder
from labelmill.storage.tables import Table, to_table

IMAGES = f"{INDEX}/images.jsonl"
_SHARDS = f"{INDEX}/shards.jsonl"
_FILLED = codes.MASK_FILLED.code
_TILE = re.compile(r"(.*)_x(\d+)_y(\d+)(\.[^./]*)?")


class _Line(Struct, gc=False):
    key: str
    source: str
    name: str
    split: str
    source_id: int
    size: int
    digest: str
    group: str | None = None
    record: str = ""
    shard: str = ""
    checksum: str = ""
    fold: int = 0


class _Assignment(Assignment, gc=False):
    checksum: str
    """The checksum that the source's listing gave, if it gave one."""


class _Shard(Struct):
    split: str
    fingerprint: str
    file: str | None


class _Row(ImageResult, gc=False):
    record: str = ""
    written: bool = False
    classes: dict[str, int] = field(default_factory=dict)


class _Result(Struct):
    rows: list[_Row]
    size: int
    sha256: str


def load_index(folder: Folder, manifest: Manifest) -> tuple[Table, list[ShardEntry]]:
    """Format 1 gave a shard to images that its writer then rejected. Here they have none."""
    with naming_damage(folder, _SHARDS):
        listed = msgspec.json.Decoder(_Shard).decode_lines(folder.read_if_there(_SHARDS) or b"")
    shards = [
        ShardEntry(s.split, s.fingerprint, s.file, f"{INDEX}/{s.fingerprint}.json") for s in listed
    ]
    stored = set(folder.files(INDEX)["path"].to_pylist())
    results = (_load(folder, shard.result) for shard in shards if shard.result in stored)
    rejected = {row.record for result in results for row in result.rows if not row.written}

    def assignment(line: _Line) -> _Assignment:
        is_held = line.shard and line.record not in rejected
        tile = _TILE.fullmatch(line.key) if manifest.settings.get("tile") else None
        fields: dict[str, Any] = {} if is_held else {"record": None, "shard": None}
        return _Assignment(
            **structs.asdict(line) | fields,
            picture=tile and tile[1] + (tile[4] or ""),
            corner=1 + (int(tile[3]) << 32 | int(tile[2])) if tile else 0,
            sha256=None,
        )

    with naming_damage(folder, IMAGES), folder.open(IMAGES) as file:
        lines = map(msgspec.json.Decoder(_Line).decode, filter(bytes.strip, file))
        return to_table(_Assignment, map(assignment, lines)), shards


def load_shard_result(folder: Folder, path: str) -> ShardResult:
    """Of a row's findings, only those of YOLO's writer stay. Repair gives the others anew."""
    result = _load(folder, path)

    def kept(row: _Row) -> ImageResult:
        # Where Repair has filled masks, no object is left without one.
        is_writers = row.masks < sum(row.classes.values())
        row.findings = [f for f in row.findings or () if is_writers and f.code == _FILLED] or None
        return ImageResult(*(getattr(row, name) for name in ImageResult.__struct_fields__))

    rows = (kept(row) for row in result.rows if row.written)
    return ShardResult(to_table(ImageResult, rows), result.size, result.sha256)


def _load(folder: Folder, path: str) -> _Result:
    with naming_damage(folder, path):
        return msgspec.json.decode(folder.read(path), type=_Result)
