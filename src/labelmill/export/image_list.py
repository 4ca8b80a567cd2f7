"""images.csv: the source, path, SHA-256, split and id of each image of an export."""

from binascii import hexlify
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv, parquet

from labelmill.export.index import Assignment
from labelmill.model.errors import UsageError
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.schemes import without_credentials
from labelmill.storage.tables import Column, Table, joined, to_column, to_table, values_of

_TEXT, _NUMBER = pa.string(), pa.int64()
_COLUMNS = {
    "source": _TEXT,
    "path": _TEXT,
    "sha256": _TEXT,
    "split": _TEXT,
    "id": _NUMBER,
    "shard": _NUMBER,
    "name": _TEXT,
    "tile": _TEXT,
    "fold": _NUMBER,
}
_NAMES = ("source", "path", "name", "tile")
# A spreadsheet would run such a cell as a formula. An apostrophe before it makes it text.
_NEEDS_APOSTROPHE = r"^(\s*[-=+@]|['\t\r])"
_FROM_INDEX = ["source", "key", "picture", "sha256", "split", "source_id", "shard", "name", "fold"]
_BATCH = 20_000


def listed_images(index: IO[bytes], shards: Mapping[str, int]) -> Iterator[Table]:
    """Yield the rows of images.csv in batches. `shards` numbers each fingerprint in its split."""
    fingerprints, numbers = to_column(shards), to_column(shards.values(), int)
    for batch in parquet.ParquetFile(index).iter_batches(_BATCH, columns=_FROM_INDEX):
        rows = batch.filter(batch["shard"].is_valid())
        columns = {
            "source": rows["source"],
            "path": pc.coalesce(rows["picture"], rows["key"]),
            "sha256": _in_hex(rows["sha256"].fill_null(b"")),
            "split": rows["split"],
            "id": rows["source_id"],
            "shard": numbers.take(pc.index_in(rows["shard"], fingerprints)),
            "name": rows["name"],
            "tile": pc.if_else(rows["picture"].is_valid(), rows["key"], ""),
            "fold": rows["fold"],
        }
        yield pa.table(columns, pa.schema(_COLUMNS))


def _in_hex(digests: Column) -> Column:
    edges = np.r_[0, 2 * np.array(pc.binary_length(digests)).cumsum()].astype(np.int32)
    text = hexlify(b"".join(digests.to_pylist()))
    return pa.StringArray.from_buffers(len(digests), pa.py_buffer(edges), pa.py_buffer(text))


def encode_list(batches: Iterator[Table]) -> Iterator[bytes]:
    yield f"{','.join(_COLUMNS)}\n".encode()
    for rows in batches:
        safe = _with_names_replaced(rows, _NEEDS_APOSTROPHE, r"'\1")
        csv.write_csv(safe, text := BytesIO(), csv.WriteOptions(include_header=False))
        yield text.getvalue()


def load_list(url: str, storage: Storage) -> Table:
    parent, name = split_url(url)
    try:
        with storage.folder(parent).open(name) as file:
            rows = csv.read_csv(
                file,
                csv.ReadOptions(use_threads=False),
                csv.ParseOptions(newlines_in_values=True),
                csv.ConvertOptions(column_types=_COLUMNS, include_columns=list(_COLUMNS)),
            )
        _check(rows)
    except (OSError, ValueError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UsageError(
            f"cannot read {without_credentials(url)}: {reason}; copy it unchanged from the export "
            "to the job file's folder, or give --fresh to draw new splits and ids"
        ) from None
    return joined([_with_names_replaced(rows, "^'", "")])


def _check(rows: Table) -> None:
    is_number = (pc.greater_equal(rows[name], 0) for name in ("shard", "fold"))
    is_sound = {
        "sha256": pc.match_substring_regex(rows["sha256"], "^([0-9a-f]{64})?$"),
        "split": pc.is_in(rows["split"], to_column([*SPLITS, UNSPLIT])),
        "id": pc.greater(rows["id"], 0),
        **dict(zip(("shard", "fold"), is_number, strict=True)),
    }
    for name, flags in is_sound.items():
        if (row := pc.index(flags.fill_null(False), False).as_py()) >= 0:
            raise ValueError(f"row {row + 2} has no valid {name}")
    if pc.count_distinct(rows["id"]).as_py() < len(rows):
        raise ValueError("two rows have one id")


def keys_of(rows: Table) -> Column:
    return pc.if_else(pc.equal(rows["tile"], ""), rows["path"], rows["tile"])


def as_index(rows: Table) -> Table:
    """Make a table of Assignment. Each shard is named by its split and its number."""
    number = pc.utf8_lpad(rows["shard"].cast(_TEXT), 5, "0")
    hashes = (bytes.fromhex(each) or None for each in values_of(rows["sha256"]))
    columns = {
        "key": keys_of(rows),
        "source": rows["source"],
        "picture": pc.if_else(pc.equal(rows["tile"], ""), None, rows["path"]),
        "corner": np.zeros(len(rows), int),
        "size": np.zeros(len(rows), int),
        "sha256": to_column(hashes, bytes),
        "digest": pa.repeat("", len(rows)),
        "group": pa.nulls(len(rows), _TEXT),
        "name": rows["name"],
        "split": rows["split"],
        "source_id": rows["id"],
        "fold": rows["fold"],
        "record": pa.nulls(len(rows), _TEXT),
        "shard": pc.binary_join_element_wise(rows["split"], number, " "),
    }
    return joined([pa.table(columns).cast(to_table(Assignment, ()).schema)])


def _with_names_replaced(rows: Table, pattern: str, replacement: str) -> Table:
    for name in _NAMES:
        # Few names match, and to learn that is quicker than to replace.
        if pc.any(pc.match_substring_regex(own := rows[name], pattern)).as_py():
            column = pc.replace_substring_regex(own, pattern, replacement, max_replacements=1)
            rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows
