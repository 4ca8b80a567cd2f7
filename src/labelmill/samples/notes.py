"""What the steps learn besides their samples, and the findings of a whole run."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from msgspec import Struct, field, structs
from pyarrow import compute as pc

from labelmill.model.findings import FINDING_TYPES, SEVERITIES, Effect, Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import NOWHERE, Sample
from labelmill.model.summary import Tally
from labelmill.samples.statistics import Statistics
from labelmill.storage.tables import (
    Table,
    as_text,
    joined,
    json_lines,
    rows_of,
    to_table,
)

_MOST_PENDING = 10_000


class Notes(Struct):
    """What one worker found while it listed a source or parsed a unit."""

    log: ReadLog = field(default_factory=ReadLog)
    stats: Statistics = field(default_factory=Statistics)
    own_findings: list[Finding] = []
    """Only a check gives these, so they are already worded for one."""
    unopened: list[Sample] = []
    """Their images cannot be opened, so they pass by the steps of a user's own pipeline."""


class Findings:
    """A run may have a finding for every image, so they are held as a table."""

    def __init__(self, table: Table | None = None) -> None:
        self._tables = [to_table(Finding, ()) if table is None else table]
        self._pending: list[Finding] = []

    def append(self, finding: Finding) -> None:
        self._pending.append(finding)
        if len(self._pending) >= _MOST_PENDING:
            self._flush()

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.append(finding)

    def __iter__(self) -> Iterator[Finding]:
        return rows_of(Finding, self.table)

    @property
    def table(self) -> Table:
        self._flush()
        return pa.concat_tables(self._tables)

    def having(self, **values: Iterable[str]) -> Table:
        """Select the findings in which each of these columns has one of its values."""
        table = self.table
        for name, wanted in values.items():
            table = table.filter(pc.is_in(table[name], pa.array(list(wanted), pa.string())))
        return table

    def with_effect(self, effect: Effect) -> Table:
        return self.having(code=(k.code for k in FINDING_TYPES.values() if k.effect == effect))

    def left_out(self) -> Tally:
        return Tally(*(pc.sum(self.table[name]).as_py() or 0 for name in ("images", "objects")))

    def sort(self, by_severity: bool = True) -> None:
        """Put the gravest first, then go by code, and put line 9 before line 10."""
        self._flush()
        self._tables = [table := joined(self._tables)]
        padded = pc.replace_substring_regex(table["where"], r"\d+", r"0000000000\0")
        keys = {
            "severity": pc.index_in(table["severity"], pa.array(SEVERITIES)),
            "code": as_text(table["code"]),
            "padded": pc.replace_substring_regex(padded, r"0+(\d{10})", r"\1"),
        }
        keys |= {name: table[name] for name in ("where", "message", "objects", "count", "place")}
        names = list(keys)[not by_severity :]
        order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in names])
        self._tables = [table.take(order)]

    def reword(self, column: str, change: Callable[[str], str]) -> None:
        """Change each distinct text of a column of `Repeated` text."""
        table = self.table
        texts = as_text(table[column])
        before = pc.unique(texts)
        after = pa.array(map(change, before.to_pylist()), pa.string())
        if not after.equals(before):
            changed = after.take(pc.index_in(texts, before)).dictionary_encode()
            position = table.column_names.index(column)
            self._tables = [table.set_column(position, table.field(column), changed)]

    def lines(self) -> Iterator[bytes]:
        """The text of findings.jsonl, which gives a place only in words."""
        return json_lines(structs.replace(each, place=NOWHERE, fault="", flags="") for each in self)

    def _flush(self) -> None:
        if self._pending:
            self._tables.append(to_table(Finding, self._pending))
            self._pending = []
