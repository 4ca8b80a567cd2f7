"""Faults in the data, held as data."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")

# rejected: counts against --max-errors. fatal: fails the run whatever the budget.
Effect = Literal["fatal", "rejected", "left-out", "repaired", "noted"]


class Finding(Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    code: str
    severity: Severity
    where: str
    message: str
    hint: str
    images: int = 0
    objects: int = 0
    """How many images and objects were left out because of it."""
    count: int = 1
    """How many cases it stands for."""

    @property
    def effect(self) -> Effect:
        return FINDING_TYPES[self.code].effect if self.code in FINDING_TYPES else "noted"


class FindingType(Struct, frozen=True):
    """What all findings of one code have in common."""

    code: str
    severity: Severity
    effect: Effect
    title: str
    hint: str

    def __post_init__(self) -> None:
        FINDING_TYPES[self.code] = self

    def at(
        self,
        where: str,
        message: str,
        hint: str | None = None,
        *,
        images: int = 0,
        objects: int = 0,
        count: int = 1,
    ) -> Finding:
        hint = hint or self.hint
        return Finding(self.code, self.severity, where, message, hint, images, objects, count)


FINDING_TYPES: dict[str, FindingType] = {}


class FindingGroup(Struct):
    """The findings of one code, with the first few as examples."""

    code: str
    severity: Severity
    effect: Effect
    title: str
    count: int
    examples: list[Finding]


def group_findings(findings: Iterable[Finding], examples: int = 10) -> list[FindingGroup]:
    """Group by code and severity, the gravest first."""
    groups: dict[tuple[int, str], FindingGroup] = {}
    for finding in findings:
        key = (SEVERITIES.index(finding.severity), finding.code)
        if key not in groups:
            title = (
                FINDING_TYPES[finding.code].title if finding.code in FINDING_TYPES else finding.code
            )
            groups[key] = FindingGroup(finding.code, finding.severity, finding.effect, title, 0, [])
        group = groups[key]
        group.count += finding.count
        if len(group.examples) < examples:
            group.examples.append(finding)
    return [groups[key] for key in sorted(groups)]
