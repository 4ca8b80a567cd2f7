"""Arrow tables, which hold whatever has a row for every image.

A Struct describes a table's row. Its fields of plain types become plain columns, and any other
field becomes a column of JSON.
"""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import islice
from operator import attrgetter
from types import NoneType
from typing import IO, Any, Literal, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray
from pyarrow import compute as pc
from pyarrow import parquet

from labelmill.model.errors import BadInputError
from labelmill.model.schema import Count, Repeated

T = TypeVar("T")
S = TypeVar("S", bound=Struct)
Table: TypeAlias = Any
Column: TypeAlias = Any
Positions = NDArray[np.int64]
Flags = NDArray[np.bool_]

# So many rows are Python objects at a time.
_BLOCK = 10_000
_ROW_GROUP = 100_000
_JOINED = 64
_DIGEST_BYTES = 32
# Any large odd numbers would do, one for every eight bytes of a digest.
_FOLDING = np.array([3**39, 5**27, 7**22, 11**18], np.uint64)
# Numbers up to this multiple of their count index an array, which is quicker than sorting them.
_DENSE = 8
# Most columns have a new value in every row, and zstd finds the repeats in the others.
_PARQUET = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
_REPEATED = pa.dictionary(pa.int32(), pa.string())
_PLAIN = {str: pa.string(), bytes: pa.large_binary(), int: pa.int64(), float: pa.float64()}
_PLAIN |= {bool: pa.bool_(), Repeated: _REPEATED, Count: pa.int32()}
_PLAIN |= {list[kind]: pa.list_(column) for kind, column in _PLAIN.items()}  # type: ignore[valid-type]
# Only glibc has this function. NumPy's arrays and Python's large objects lie in its heap.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)


def to_table(kind: type[S], rows: Iterable[S]) -> Table:
    fields, blocks = list(map(attrgetter, kind.__struct_fields__)), in_blocks(rows, _BLOCK)
    batches = (_batch(kind, (list(map(field, block)) for field in fields)) for block in blocks)
    return joined([pa.Table.from_batches(batches, _layout(kind)[0])])


def from_columns(kind: type[Struct], **columns: Sequence[Any]) -> Table:
    """Like `to_table`, without an object for each row."""
    return pa.table(_batch(kind, map(columns.__getitem__, kind.__struct_fields__)))


def _batch(kind: type[Struct], columns: Iterable[Sequence[Any]]) -> Any:
    schema, decoders = _layout(kind)
    pairs = zip(columns, decoders, strict=True)
    plain = [_as_json(values) if is_json else values for values, is_json in pairs]
    return pa.record_batch(list(map(pa.array, plain, schema.types)), schema)


def rows_of(kind: type[S], table: Table) -> Iterator[S]:
    schema, decoders = _layout(kind)
    for batch in table.select(schema.names).to_batches(_BLOCK):
        columns = zip(map(_as_list, batch.columns), decoders, strict=True)
        values = ([v and decode(v) for v in each] if decode else each for each, decode in columns)
        yield from map(kind, *values)


def values_of(column: Column) -> Iterator[Any]:
    """The column's values as Python objects."""
    for start in range(0, len(column), _BLOCK):
        yield from _as_list(column.slice(start, _BLOCK))


def to_column(values: Iterable[Any], kind: Any = str) -> Column:
    blocks = [pa.array(block, _PLAIN[kind]) for block in in_blocks(values, _BLOCK)]
    return pa.chunked_array(blocks, _PLAIN[kind]).combine_chunks()


def joined(tables: list[Table], sort_by: Iterable[str] = ()) -> Table:
    """One table in one piece, which `take` needs to be quick. The list is emptied.

    Each column is copied and freed in turn, so that the rows are never held twice.
    """
    whole = pa.concat_tables(tables)
    keys = {name: as_text(whole[name]) for name in sort_by}
    order = pc.sort_indices(pa.table(keys), [(k, "ascending") for k in keys]) if keys else None
    columns = dict(zip(whole.column_names, whole.columns, strict=True))
    metadata = whole.schema.metadata
    del whole, keys, tables[:]
    for name in columns:
        columns[name] = columns[name].combine_chunks()
        columns[name] = columns[name] if order is None else columns[name].take(order)
        if len(columns[name]) > 10 * _BLOCK:
            release_memory()
    return pa.table(columns, metadata=metadata)


def add_rows(tables: list[Table], table: Table) -> None:
    """Append a table, and join small ones. Memory holds many small tables wastefully."""
    tables.append(table)
    if len(tables) >= _JOINED and max(map(len, tables[-_JOINED:])) < _BLOCK:
        tables[-_JOINED:] = [joined(tables[-_JOINED:])]


def as_text(column: Column) -> Column:
    """Most of Arrow's functions do not take a column of `Repeated` text as it is stored."""
    return column.cast(pa.string()) if column.type == _REPEATED else column


def in_one_piece(column: Column) -> Column:
    """Given a chunked column, `pa.chunked_array` would make a Python object of each value."""
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def group_numbers(first: Column, *others: Column) -> Positions:
    """Rows that are equal in all the columns get one number. A row with a null gets -1."""
    numbers = _numbered(first)
    for column in others:
        own = _numbered(column)
        if not own.any():
            continue
        pairs = np.unique(numbers * (own.max(initial=0) + 1) + own, return_inverse=True)[1]
        numbers = np.where((numbers < 0) | (own < 0), -1, pairs)
    return numbers


def _numbered(column: Column) -> Positions:
    if column.type == _REPEATED:
        return np.array(in_one_piece(column).indices.fill_null(-1), np.int64)
    if column.null_count == len(column):
        return np.full(len(column), -1)
    if _are_distinct_digests(column):
        return np.arange(len(column))
    # Sorting takes a fraction of the memory that a hash table of the values would.
    ranks = np.array(pc.rank(column, tiebreaker="dense"), np.int64)
    return np.where(flags_of(column.is_valid()), ranks - 1, -1)


def _are_distinct_digests(column: Column) -> bool:
    """Folded into one number each, digests sort several times as quickly."""
    if column.null_count or column.type not in (_PLAIN[str], _PLAIN[bytes]):
        return False
    if not pc.all(pc.equal(pc.binary_length(column), _DIGEST_BYTES)).as_py():
        return False
    digests = in_one_piece(column.cast(pa.binary(_DIGEST_BYTES)))
    data = digests.buffers()[1].slice(digests.offset * _DIGEST_BYTES, len(digests) * _DIGEST_BYTES)
    return are_distinct(np.frombuffer(data, np.uint64).reshape(len(digests), -1) @ _FOLDING)


def first_positions(numbers: Positions) -> Positions:
    """For each row, the first row that has its number."""
    places = numbers - numbers.min(initial=0)
    if places.max(initial=0) > _DENSE * len(places):
        places = np.unique(places, return_inverse=True)[1]
    firsts = np.full(places.max(initial=0) + 1, len(places), np.int32)
    np.minimum.at(firsts, places, np.arange(len(places), dtype=np.int32))
    return np.asarray(firsts[places], np.int64)


def occurrences(numbers: Positions) -> Positions:
    """For each row, count the rows before it that have its number."""
    order, counts = numbers.argsort(kind="stable"), np.empty(len(numbers), np.int64)
    counts[order] = np.arange(len(numbers)) - numbers[order].searchsorted(numbers[order])
    return counts


def are_distinct(numbers: NDArray[Any]) -> bool:
    """It sorts them, which is several times as quick as `np.unique`."""
    in_order = np.sort(numbers)
    return bool((in_order[1:] != in_order[:-1]).all())


def repeats(numbers: Positions) -> Iterator[Positions]:
    """The positions of each number from 0 up that several rows have, the earliest first."""
    order = numbers.argsort(kind="stable")
    edges = np.flatnonzero(np.r_[True, numbers[order[1:]] != numbers[order[:-1]], True])
    shared = np.flatnonzero(np.diff(edges) > 1)
    shared = shared[numbers[order[edges[shared]]] >= 0]
    for n in shared[order[edges[shared]].argsort()]:
        yield order[edges[n] : edges[n + 1]]


def components(count: int, starts: Positions, ends: Positions) -> Positions:
    """For each of `count` nodes, find the lowest that these links connect it with."""
    leaders = np.arange(count)
    while (apart := leaders[starts] != leaders[ends]).any():
        starts, ends = leaders[starts[apart]], leaders[ends[apart]]
        np.minimum.at(leaders, np.maximum(starts, ends), np.minimum(starts, ends))
        while not np.array_equal(further := leaders[leaders], leaders):
            leaders = further
    return leaders


def write_parquet(file: IO[bytes], tables: Iterable[Table], **metadata: str) -> None:
    """The tables have one schema, and there is at least one."""
    with ExitStack() as stack:
        writer = None
        for table in (
            whole.slice(start, _ROW_GROUP)
            for whole in tables
            for start in range(0, len(whole) or 1, _ROW_GROUP)
        ):
            # The order of a stored dictionary would depend on how the work was shared.
            plain = pa.table(list(map(as_text, table.columns)), table.column_names)
            plain = plain.replace_schema_metadata(metadata)
            writer = writer or stack.enter_context(
                parquet.ParquetWriter(file, plain.schema, compression=_codecs(plain), **_PARQUET)
            )
            writer.write_table(plain)


def _codecs(table: Table) -> dict[str, str]:
    """Digests and thumbnails hardly compress. Parquet names a list's values by their path."""
    return {
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name: "zstd"
        for field in table.schema
        if field.type != _PLAIN[bytes]
    }


def read_parquet(data: bytes, kind: type[Struct] | None = None, only: str | None = None) -> Table:
    """Raises BadInputError if the file is damaged, or its rows are not of this kind.

    Without a kind, `only` may name the one column that is wanted.
    """
    try:
        table = parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        table = table.read([only] if only else None, use_threads=False)
        schema = _layout(kind)[0].with_metadata(table.schema.metadata or {}) if kind else None
        return joined([table.cast(schema) if schema else table])
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadInputError(str(error).partition("\n")[0]) from None


def packed(table: Table, compression: str = "lz4") -> bytes:
    sink = pa.BufferOutputStream()
    # Compressed columns come back in buffers of their own, which can be freed one by one.
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    data: bytes = sink.getvalue().to_pybytes()
    return data


def unpacked(data: bytes) -> Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def with_columns(table: Table, **columns: Column) -> Table:
    """The table with these columns replaced or added."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def distinct(column: Column) -> list[Any]:
    """List the values of a column, or of all its lists, in order and without nulls."""
    return sorted(pc.unique(_flat(column)).drop_null().to_pylist())


def counts_of(column: Column) -> dict[Any, int]:
    """Count each value of a column, or of all its lists."""
    return {pair["values"]: pair["counts"] for pair in pc.value_counts(_flat(column)).to_pylist()}


def _flat(column: Column) -> Column:
    return pc.list_flatten(column) if pa.types.is_list(column.type) else column


def json_lines(items: Iterable[object]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, in_blocks(items, _BLOCK))


def flags_of(column: Column) -> Flags:
    """A null counts as false."""
    return np.array(column.fill_null(False), bool)


def release_memory() -> None:
    """Give the memory of deleted tables back to the system. The allocators would keep it."""
    pa.default_memory_pool().release_unused()
    if _trim_heap:
        _trim_heap(0)


def in_blocks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    waiting = iter(items)
    return iter(lambda: list(islice(waiting, size)), [])


def _as_json(values: Iterable[object]) -> list[bytes | None]:
    return [None if value is None else msgspec.json.encode(value) for value in values]


def _as_list(column: Column) -> list[Any]:
    if column.type == _PLAIN[list[Repeated]]:
        # A slice is copied first, or Arrow would cast the items of the whole column.
        column = column.take(np.arange(len(column))).cast(_PLAIN[list[str]])
    values: list[Any] = as_text(column).to_pylist()
    return values


@cache
def _layout(kind: type[Struct]) -> tuple[Any, list[Any]]:
    """The schema, and for each field the function that decodes its JSON, or None if it is plain."""
    hints, types, decoders = get_type_hints(kind, include_extras=True), [], []
    for hint in map(hints.__getitem__, kind.__struct_fields__):
        bare = get_args(hint)[0] if get_args(hint)[1:] == (NoneType,) else hint
        plain = _REPEATED if get_origin(bare) is Literal else _PLAIN.get(bare)
        types.append(plain or pa.string())
        decoders.append(None if plain else msgspec.json.Decoder(hint).decode)
    return pa.schema(zip(kind.__struct_fields__, types, strict=True)), decoders
