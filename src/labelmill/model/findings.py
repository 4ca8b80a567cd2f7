"""Faults in the data, held as data."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from msgspec import Struct, structs

from labelmill.model.schema import NOWHERE, Count, Place, Repeated

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")

Effect = Literal["fatal", "rejected", "lossy", "asked", "exact", "noted"]
"""fatal: the run fails. rejected: it counts against --max-errors. lossy: a label is dropped,
invented or left in doubt, and rules/ceilings.py limits how many. asked: an option or a mark in the
source asks for the loss. exact: a repair that changes no information. noted: no label changes."""


class Finding(Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    code: Repeated
    severity: Severity
    where: str
    message: str
    hint: Repeated
    images: Count = 0
    """How many images were left out because of it."""
    objects: Count = 0
    """How many objects were left out because of it."""
    count: Count = 1
    """How many cases it stands for."""
    place: Place = NOWHERE
    """`where` in parts. It is empty if `where` names an option, a split or the whole dataset."""
    fault: str = ""
    """The message without what convert does about it, if the message says that."""
    flags: Repeated = ""
    """Added to the command that found it, these flags settle it."""

    @property
    def effect(self) -> Effect:
        return FINDING_TYPES[self.code].effect if self.code in FINDING_TYPES else "noted"

    def graded(self, is_error: object) -> "Finding":
        return structs.replace(self, severity="error" if is_error else "warning")


Report = Callable[[Finding], object]


class FindingType(Struct, frozen=True):
    """What all findings of one code have in common."""

    severity: Severity
    effect: Effect
    code: str
    title: str
    hint: str
    check_title: str = ""
    """The title in a check, if `title` says what convert did."""
    consequence: str = ""
    """What a trainer makes of the fault, if nobody mends it."""

    def __post_init__(self) -> None:
        FINDING_TYPES[self.code] = self

    def at(
        self,
        where: Place | str,
        message: str,
        hint: str | None = None,
        *,
        action: str = "",
        images: int = 0,
        objects: int = 0,
        count: int = 1,
        flags: str = "",
    ) -> Finding:
        """`action` is what convert does about it. It ends the message, and a check omits it."""
        return Finding(
            code=self.code,
            severity=self.severity,
            where=str(where),
            message=message + action,
            hint=hint or self.hint,
            images=images,
            objects=objects,
            count=count,
            place=where if isinstance(where, Place) else NOWHERE,
            fault=message if action else "",
            flags=flags,
        )


FINDING_TYPES: dict[str, FindingType] = {}
error = partial(FindingType, "error", "noted")
warning = partial(FindingType, "warning", "noted")
info = partial(FindingType, "info", "noted")


class FindingGroup(Struct):
    """The findings of one code, with the first few as examples."""

    code: str
    severity: Severity
    effect: str
    """An Effect. The summary of an export of format 1 has other words too."""
    title: str
    count: int
    examples: list[Finding]


def group_findings(findings: Iterable[Finding], examples: int = 10) -> list[FindingGroup]:
    """Group by code and severity, the gravest first."""
    groups: dict[tuple[int, str], FindingGroup] = {}
    for finding in findings:
        key = (SEVERITIES.index(finding.severity), finding.code)
        if key not in groups:
            title = kind.title if (kind := FINDING_TYPES.get(finding.code)) else finding.code
            groups[key] = FindingGroup(finding.code, finding.severity, finding.effect, title, 0, [])
        group = groups[key]
        group.count += finding.count
        if len(group.examples) < examples:
            group.examples.append(finding)
    return [groups[key] for key in sorted(groups)]
