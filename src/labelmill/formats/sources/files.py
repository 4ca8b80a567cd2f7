"""Selections of a listing's files, and finding them by a key."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from labelmill.storage.folder import Entry
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.tables import Column, Flags, Positions, Table, flags_of, in_blocks

K = TypeVar("K")
# Arrow gives a few values quickest one by one, and many in blocks.
_FEW, _BLOCK = 16, 10_000
_IMAGE_ENDING = rf"(?i)\.({'|'.join(sorted(IMAGE_SUFFIXES))})$"


class Files(Sequence[Entry]):
    """Some rows of a table of entries. In all selections from one table, a file has one row."""

    def __init__(self, columns: list[Column], rows: Positions) -> None:
        self.rows, self._columns = rows, columns

    @classmethod
    def from_table(cls, table: Table) -> "Files":
        # Arrow gives single values of a plain array quicker than those of a chunked one.
        columns = [each.chunk(0) if each.num_chunks == 1 else each for each in table.columns]
        return cls(columns, np.arange(len(table)))

    def to_table(self) -> Table:
        return pa.table([c.take(self.rows) for c in self._columns], list(Entry.__struct_fields__))

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice | Positions | Flags) -> "Files": ...
    def __getitem__(self, index: int | slice | Positions | Flags) -> "Entry | Files":
        if isinstance(index, int):
            return Entry(*[column[self.rows.item(index)].as_py() for column in self._columns])
        return Files(self._columns, self.rows[index])

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, *map(self._values, self._columns))

    def paths(self) -> Iterable[str]:
        return self._values(self._columns[0])

    def path(self, position: int) -> str:
        path: str = self._columns[0][self.rows.item(position)].as_py()
        return path

    def where(self, is_wanted: Callable[[str], object]) -> "Files":
        """Select by path, which is quicker than `filter`."""
        return self[np.fromiter(map(is_wanted, self.paths()), bool)]

    def containing(self, text: str) -> "Files":
        """Select the paths that hold this text in any letter case, which is quicker still."""
        return self[self._flags(lambda paths: pc.match_substring(paths, text, ignore_case=True))]

    def are_images(self) -> Flags:
        return self._flags(lambda paths: pc.match_substring_regex(paths, _IMAGE_ENDING))

    def folders(self) -> list[str]:
        """List the folders that hold the files, in the files' order."""
        rooted = pc.binary_join_element_wise("", self._columns[0].take(self.rows), "/")
        halves = pc.split_pattern(rooted, "/", max_splits=1, reverse=True)
        return [folder[1:] for folder in pc.unique(pc.list_element(halves, 0)).to_pylist()]

    def _flags(self, test: Callable[[Column], Column]) -> Flags:
        return flags_of(test(self._columns[0].take(self.rows)))

    def filter(self, is_wanted: Callable[[Entry], object]) -> "Files":
        return self[np.fromiter(map(is_wanted, self), bool)]

    def without(self, other: "Files") -> "Files":
        return self[~np.isin(self.rows, other.rows)]

    def among(self, others: Iterable["Files"]) -> "Files":
        return self[np.isin(self.rows, np.concatenate([np.arange(0), *(o.rows for o in others)]))]

    def positions_by(self, key: Callable[[str], K]) -> dict[K, Positions]:
        """Group the files by a function of their paths."""
        groups: dict[K, array[int]] = defaultdict(lambda: array("q"))
        for position, name in enumerate(map(key, self.paths())):
            groups[name].append(position)
        return {name: np.asarray(positions) for name, positions in groups.items()}

    def _values(self, column: Column) -> Iterable[Any]:
        if len(self.rows) <= _FEW:
            return [column[row].as_py() for row in self.rows.tolist()]
        blocks = (self.rows[start : start + _BLOCK] for start in range(0, len(self), _BLOCK))
        return chain.from_iterable(column.take(rows).to_pylist() for rows in blocks)


class PathIndex:
    """Finds files by a function of their paths, in a fifth of the memory that a dict takes.

    NumPy searches strings of one width only, so each length of key has its own sorted array.
    """

    def __init__(self, files: Files, key: Callable[[str], str]) -> None:
        texts: dict[int, bytearray] = defaultdict(bytearray)
        positions: dict[int, array[int]] = defaultdict(lambda: array("q"))
        for number, block in enumerate(in_blocks(map(key, files.paths()), _BLOCK)):
            encoded, lengths = _encoded(block)
            for length in np.unique(lengths).tolist():
                own = np.flatnonzero(lengths == length)
                texts[length] += b"".join(encoded[own])
                positions[length].frombytes((own + number * _BLOCK).tobytes())
        self._by_length = {}
        for length in texts.keys() - {0}:
            keys = np.frombuffer(texts.pop(length), f"S{length}")
            order = keys.argsort(kind="stable")
            self._by_length[length] = keys[order], np.asarray(positions[length])[order].data

    def get(self, key: str) -> Sequence[int]:
        """The positions of the files that have this key, in rising order."""
        text = key.encode(errors="surrogatepass")
        if len(text) not in self._by_length:
            return ()
        keys, positions = self._by_length[len(text)]
        return positions[keys.searchsorted(text) : keys.searchsorted(text, "right")]

    def sole_positions(self, keys: Iterable[str]) -> Positions:
        """For each key, the position of its file, or -1 if it has none or several."""
        texts, lengths = _encoded(keys)
        found = np.full(len(texts), -1)
        for length in self._by_length.keys() & np.unique(lengths).tolist():
            (known, positions), own = self._by_length[length], np.flatnonzero(lengths == length)
            wanted = texts[own].astype(known.dtype)
            starts = known.searchsorted(wanted)
            is_sole = known.searchsorted(wanted, "right") - starts == 1
            found[own[is_sole]] = np.asarray(positions)[starts[is_sole]]
        return found


def _encoded(keys: Iterable[str]) -> tuple[np.ndarray, Positions]:
    """Returns each key's bytes, and their number."""
    texts = [key.encode("utf-8", "surrogatepass") for key in keys]
    return np.array(texts, object), np.fromiter(map(len, texts), np.int64, len(texts))
