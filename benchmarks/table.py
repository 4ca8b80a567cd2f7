"""Results as a table that can be pasted into Markdown."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(
    labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    columns = (Column(heading, justify="right") for heading in figures)
    table = Table(*labels, *columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    Console(width=160).print(table)
