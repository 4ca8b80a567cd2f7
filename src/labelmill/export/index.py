"""The index under .labelmill/: what a later run needs in order to carry on from this one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import NamedTuple

import msgspec
from msgspec import Struct

from labelmill.export.manifest import FINDINGS
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.prepared import ImageResult
from labelmill.model.schema import Count, Repeated
from labelmill.storage.exports import INDEX
from labelmill.storage.folder import WORK_FOLDER, Folder
from labelmill.storage.tables import Table, read_parquet, rows_of, values_of, write_parquet

SHARDS = f"{INDEX}/shards.parquet"
CHANGES = f"{INDEX}/changes.jsonl"
STAMP = f"{WORK_FOLDER}/stamp"
SUMMARY = f"{WORK_FOLDER}/summary.json"
FAILED_FINDINGS = f"{WORK_FOLDER}/{FINDINGS}"


class Assignment(Struct, gc=False):
    """One row of images.parquet. It outlives its image, so that ids are never given twice."""

    key: str
    source: Repeated
    picture: str | None
    corner: int
    size: int
    sha256: bytes | None
    digest: str
    group: Repeated | None
    """The fields up to here are those of ImageRow."""
    name: str
    split: Repeated
    source_id: int
    fold: Count
    """Its part under --fold, from 1."""
    record: str | None
    """A fingerprint of all that went into its record."""
    shard: Repeated | None
    """The shard's fingerprint. It and `record` are None once the image has been removed."""


class ShardEntry(Struct):
    """One row of shards.parquet."""

    split: str
    fingerprint: str
    file: str | None
    result: str
    """The path of its ShardResult."""


class ShardResult(NamedTuple):
    """What a shard's writer did."""

    table: Table
    size: int
    sha256: str

    @property
    def rows(self) -> Iterator[ImageResult]:
        return rows_of(ImageResult, self.table)

    def encode(self) -> bytes:
        return parquet_bytes([self.table], size=str(self.size), sha256=self.sha256)


def shard_result_path(fingerprint: str) -> str:
    return f"{INDEX}/{fingerprint}.parquet"


def load_shard_result(folder: Folder, path: str) -> ShardResult:
    with naming_damage(folder, path):
        table = read_parquet(folder.read(path), ImageResult)
        metadata = table.schema.metadata
        return ShardResult(table, int(metadata[b"size"]), metadata[b"sha256"].decode())


def load_fragments(folder: Folder, path: str) -> Iterator[str]:
    with naming_damage(folder, path):
        return values_of(read_parquet(folder.read(path), only="fragment")["fragment"])


def parquet_bytes(tables: Iterable[Table], **metadata: str) -> bytes:
    write_parquet(buffer := BytesIO(), tables, **metadata)
    return buffer.getvalue()


@contextmanager
def naming_damage(folder: Folder, path: str) -> Iterator[None]:
    try:
        yield
    except (BadInputError, msgspec.DecodeError) as error:
        fix = "restore it, or start over with --fresh"
        raise UsageError(f"{folder.url}/{path} is damaged ({error}); {fix}") from None
