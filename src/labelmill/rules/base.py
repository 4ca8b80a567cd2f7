"""What a rule is, and what it may look at."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.read_log import ReadLog
from labelmill.model.summary import Tally
from labelmill.model.trainer import TrainerFacts
from labelmill.rules.spec import DataSource, TrainingSpec
from labelmill.rules.spec_paths import SpecPaths
from labelmill.samples.inventory import Inventory
from labelmill.samples.job import Command, ReadJob
from labelmill.samples.notes import Findings
from labelmill.samples.statistics import RecordFileStats, Statistics
from labelmill.storage.roots import ZIP_PREFIX
from labelmill.storage.schemes import without_credentials
from labelmill.storage.tables import Flags, Positions

Find = Callable[["RuleContext"], Iterable[Finding]]
Condition = Callable[["RuleContext"], object]

ALWAYS: tuple[Command, ...] = ("convert", "check")
EVERYWHERE: tuple[Command, ...] = (*ALWAYS, "read")
# Rules on a spec's files see nothing of the files that it fails to name.
UNPLACED = (codes.PATH_UNVERIFIED, codes.SPEC_PATTERN, codes.WRONG_LAYOUT)


@dataclass
class Roles:
    """Which record files a spec trains and validates on."""

    train: list[RecordFileStats] = field(default_factory=list)
    val: list[RecordFileStats] = field(default_factory=list)
    source_of: dict[str, DataSource] = field(default_factory=dict)
    """The key is a file's URL."""
    is_complete: bool = True
    """Whether every file that the spec matches was read."""


@dataclass
class RuleContext:
    job: ReadJob
    inventory: Inventory
    spec: TrainingSpec = field(default_factory=TrainingSpec)
    sources: Sequence[Source] = ()
    gpus: int = 1
    must_not_shrink_from: Tally | None = None
    is_judged: bool = False
    """See CheckJob.is_judged."""
    is_drawn: Flags | None = None
    """For each image, whether labelmill chose its split. None if it chose none."""
    draw_fresh: Callable[[], Positions] | None = None
    """It gives the number of each image's split under --fresh. None for a first export."""
    needs_val: bool = False
    """Whether the output is one to train on."""
    roles: Roles = field(default_factory=Roles)
    """The rule for a spec's file patterns fills it in for the rules after it."""
    pairs: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    """For a report: the rows of a copy and its original, by their finding's code and place."""

    @property
    def stats(self) -> Statistics:
        return self.inventory.stats

    @property
    def log(self) -> ReadLog:
        return self.inventory.log

    @property
    def findings(self) -> Findings:
        """They grow as the rules run."""
        return self.inventory.findings

    @property
    def trainer(self) -> TrainerFacts:
        return self.job.trainer

    @property
    def has_failed(self) -> bool:
        """A check has no error budget, so any error fails it."""
        if self.job.command == "check":
            return len(self.findings.having(severity=["error"])) > 0
        return len(self.findings.with_effect("fatal")) > 0

    @property
    def convert(self) -> str:
        return convert_command(self.sources)

    @cached_property
    def places(self) -> SpecPaths:
        return SpecPaths(self.job.settings, [s.root for s in self.sources], self.job.storage)


class Rule(NamedTuple):
    find: Find
    when: Condition
    commands: tuple[Command, ...]
    rules_out: str
    """The fault that a check calls ruled out, if the rule ran and none of `codes` was found."""
    codes: tuple[FindingType, ...]
    is_conclusive: Condition
    """False where it runs, but sees too little to rule anything out."""


def rule(
    when: Condition = bool,
    rules_out: str = "",
    *codes: FindingType,
    commands: tuple[Command, ...] = ("check",),
    is_conclusive: Condition = bool,
) -> Callable[[Find], Rule]:
    return lambda find: Rule(find, when, commands, rules_out, codes, is_conclusive)


def shown_path(sources: Sequence[Source]) -> str:
    """The source as a hint's command names it."""
    if len(sources) != 1 or sources[0].extent:
        return "PATH"
    path = f"{sources[0].root.removeprefix(ZIP_PREFIX)}/{sources[0].only}".rstrip("/")
    return shlex.quote(without_credentials(path))


def convert_command(sources: Sequence[Source]) -> str:
    # A source's own options are in a job file, and a spec's records are not named by a path.
    is_plain = sources and not any(s.options or s.records or s.extent for s in sources)
    words = (f"{s.pinned}=" * bool(s.pinned) + shown_path([s]) for s in sources)
    named = " ".join(words) if is_plain else shown_path(sources)
    return f"labelmill convert {named} -o OUTPUT"
