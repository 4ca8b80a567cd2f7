"""The findings of a check, and of the conversion before it, as one list."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingGroup
from labelmill.model.importance import by_importance
from labelmill.model.summary import Summary
from labelmill.rules.verdict import Verdict

# The groups share so many cases, but each lists a few.
_CASES_LISTED, _LEAST_CASES = 400, 4


class Groups(NamedTuple):
    listed: list[FindingGroup]
    """The most important comes first."""
    positions: dict[tuple[str, str], int]
    """For each code and severity of the check, the position of the group that stands for it."""


def list_groups(verdict: Verdict, summary: Summary | None, convert: str) -> Groups:
    """In the check's hints, `convert` replaces the command that would convert what was checked."""
    examples = defaultdict[tuple[str, str], list[Finding]](list)
    for finding in verdict.result.findings:
        hint = finding.hint.replace(verdict.convert, convert)
        examples[finding.code, finding.severity].append(structs.replace(finding, hint=hint))
    groups, standing_for = list(summary.findings if summary else ()), {}
    for group in verdict.result.groups:
        kind = group.code, group.severity
        if not (same := _in_conversion(group, summary)):
            groups.append(same := structs.replace(group, examples=examples[kind]))
        standing_for[kind] = same
    groups = by_importance(groups)
    most = max(_CASES_LISTED // (len(groups) or 1), _LEAST_CASES)
    return Groups(
        listed=[structs.replace(group, examples=group.examples[:most]) for group in groups],
        positions={kind: groups.index(group) for kind, group in standing_for.items()},
    )


def _in_conversion(group: FindingGroup, summary: Summary | None) -> FindingGroup | None:
    """Find the same fault in the conversion, which knows better how grave it is and what helps."""
    # Only a check notes near-duplicates within a split.
    is_within_split = (group.code, group.severity) == (codes.NEAR_DUPLICATE.code, "info")
    if not summary or is_within_split:
        return None
    same = next((each for each in summary.findings if each.code == group.code), None)
    hides_error = same and group.severity == "error" != same.severity
    return None if hides_error and summary.status != "failed" else same
