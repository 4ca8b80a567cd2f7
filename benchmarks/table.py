"""A suite's figures and targets, as a table that can be pasted into Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import rich.table
from rich import box
from rich.console import Console


class Target(NamedTuple):
    words: str
    is_met: bool


def memory_target(peak_bytes: float, most_bytes: float) -> Target:
    return Target(f"at most {most_bytes / 1e6:,.0f} MB", peak_bytes <= most_bytes)


class Row(NamedTuple):
    name: str
    figures: dict[str, str]
    """By column heading."""
    targets: Sequence[Target] = ()


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    note: str

    def show(self, title: str) -> None:
        headings = dict.fromkeys(heading for row in self.rows for heading in row.figures)
        columns = (rich.table.Column(heading, justify="right") for heading in headings)
        table = rich.table.Table(title, *columns, "Target", "Met", box=box.MARKDOWN)
        for row in self.rows:
            table.add_row(
                row.name,
                *(row.figures.get(heading, "") for heading in headings),
                "; ".join(target.words for target in row.targets),
                "; ".join("yes" if target.is_met else "NO" for target in row.targets),
            )
        Console(width=260).print(table)
        print(self.note, end="\n\n", flush=True)

    def missed(self) -> list[str]:
        return [
            f"{row.name}: {target.words}"
            for row in self.rows
            for target in row.targets
            if not target.is_met
        ]
