"""How a conversion went."""

from collections.abc import Sequence
from html import escape
from typing import Any, Literal

from msgspec import Struct, field

from labelmill.model.errors import LabelmillError
from labelmill.model.findings import FindingGroup
from labelmill.model.read_log import Detected
from labelmill.model.text import plural


class Tally(Struct):
    images: int = 0
    objects: int = 0


class SplitCounts(Struct):
    images: int = 0
    objects: int = 0
    masks: int = 0
    crowds: int = 0
    shards: int = 0
    most_objects: int = 0
    """In any one image."""
    classes: dict[str, int] = {}


class Counts(Struct):
    """What was read is what was written plus what was left out."""

    read: Tally = field(default_factory=Tally)
    written: Tally = field(default_factory=Tally)
    left_out: Tally = field(default_factory=Tally)
    splits: dict[str, SplitCounts] = {}


class Leakage(Struct):
    """A held-out split's images, and how many of them have a copy or a near copy in train."""

    images: int
    leaked: int


def describe_leakage(leakage: dict[str, Leakage]) -> str:
    shares = (
        f"{each.leaked:,} of {each.images:,} in {split} ({each.leaked / each.images:.0%})"
        for split, each in leakage.items()
    )
    return f"Images with a copy or near copy in train: {', '.join(shares)}"


class Changes(Struct):
    """Images, against the previous export."""

    added: int = 0
    changed: int = 0
    removed: int = 0


class SettingChange(Struct):
    """None stands for a setting that is not given."""

    before: Any
    after: Any


class Summary(Struct, kw_only=True):
    status: Literal["written", "unchanged", "failed", "submitted", "built"]
    run: str = ""
    output: str = ""
    format: str = ""
    trainer: str | None = None
    sources: list[Detected] = []
    labels: dict[str, int] = {}
    masks: bool = False
    counts: Counts = field(default_factory=Counts)
    leakage: dict[str, Leakage] = {}
    changes: Changes | None = None
    """None for a first export."""
    changed_images: dict[str, list[str]] = {}
    """The first few that were added, changed and removed."""
    changed_settings: dict[str, SettingChange] = {}
    """Those that differ from the previous export's."""
    shards_written: int = 0
    shards_kept: int = 0
    findings: list[FindingGroup] = []
    findings_file: str = ""
    not_checked: list[str] = []
    """The faults that this run did not look for."""
    num_classes: int | None = None
    patterns: dict[str, str] = {}
    """The glob of each split's records, relative to the output."""
    spec_file: str | None = None
    spec: str | None = None
    """The data block of the trainer's spec."""

    def __repr__(self) -> str:
        written, place = self.counts.written, f" in {self.output}" * bool(self.output)
        held = f"{plural(written.images, 'image')}, {plural(written.objects, 'object')}"
        found = f"{plural(len(self.findings), 'kind')} of finding"
        return f"<Summary: {self.status}, {held}{place}, {found}>"

    def _repr_html_(self) -> str:
        return notebook_view(repr(self).strip("<>"), self.counts.splits, self.findings)


def notebook_view(title: str, splits: dict[str, SplitCounts], groups: list[FindingGroup]) -> str:
    def table(*rows: Sequence[object]) -> str:
        cells = ("".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

    counts = ((name, each.images, each.objects, each.masks) for name, each in splits.items())
    found = ((g.severity, g.title, g.count, *(f.hint for f in g.examples[:1])) for g in groups)
    return (
        f"<b>{escape(title)}</b>{table(('', 'images', 'objects', 'masks'), *counts)}{table(*found)}"
    )


class DataError(LabelmillError):
    """Faults in the data kept the run from publishing."""

    def __init__(self, summary: Summary) -> None:
        errors = (f for g in summary.findings if g.severity == "error" for f in g.examples)
        lines = [f"{finding.where}: {finding.message}. {finding.hint}" for finding in errors]
        super().__init__("\n".join(["there are faults in the data:", *lines]))
        self.summary = summary

    def __reduce__(self) -> tuple[type["DataError"], tuple[Summary]]:
        return DataError, (self.summary,)
