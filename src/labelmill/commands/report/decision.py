"""What a report opens with: whether the data can be used, and the first thing to do."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from labelmill.commands.report.suspects import count_suspects
from labelmill.commands.rerun import rerun_command
from labelmill.model.findings import FindingGroup
from labelmill.model.summary import Summary
from labelmill.model.text import plural
from labelmill.rules.result import CheckResult

_WORD = r"""(?:'[^']*'|"'"|[^\s'])+"""
_FLAGS = rf"(?: --[a-z]{_WORD}(?: (?!--){_WORD})?)*"


@dataclass(frozen=True)
class Decision:
    tone: Literal["error", "warning", "sound"]
    headline: str
    detail: str


@dataclass(frozen=True)
class Step:
    title: str
    advice: str
    command: str
    group: FindingGroup | None = None
    """The findings that it settles."""
    lead_in: str = ""
    """What the command is for, if the advice does not say."""


def decide(
    result: CheckResult, groups: Sequence[FindingGroup], summary: Summary | None
) -> Decision:
    """`groups` are all that the page lists."""
    errors, warnings = (sum(g.severity == s for g in groups) for s in ("error", "warning"))
    kinds = ((errors, "error"), (warnings, "warning"))
    found = " and ".join(f"{plural(count, 'kind')} of {noun}" for count, noun in kinds if count)
    doubted = result.evaluation.likely_wrong if result.evaluation else 0
    detail = f"Found {found}." if found else "Found no error and no warning."
    detail += f" {count_suspects(result)}" if result.evaluation else ""
    if summary and summary.status == "failed":
        return Decision("error", "Nothing was published", detail)
    if not result.ok:
        return Decision("error", "This will not train as it stands", detail)
    if errors:
        return Decision("warning", "Published without what was rejected", detail)
    if warnings or doubted:
        if not result.trainer:
            detail += " Give --trainer to see whether any would stop yours." * bool(warnings)
        return Decision("warning", "Look before you train", detail)
    return Decision("sound", "Ready to train" if summary else "The data is sound", detail)


def first_step(
    result: CheckResult,
    groups: Sequence[FindingGroup],
    summary: Summary | None,
    convert: Sequence[str],
) -> Step:
    """`groups` are in order of importance. `convert` is the command that converts the data."""
    command = rerun_command(convert, "")
    if groups and (group := groups[0]).severity != "info":
        finding = next((f for f in group.examples if f.flags), group.examples[0])
        title = group.title[:1].upper() + group.title[1:]
        if finding.flags and summary:
            return Step(title, finding.hint, rerun_command(convert, finding.flags, groups), group)
        if found := re.search(re.escape(command) + _FLAGS, finding.hint):
            own = found[0].rstrip(".,")
            advice = finding.hint.replace(own, "the command below")
            return Step(title, re.sub(r": the command below\.?$", ":", advice), own, group)
        lead_in = "After a change, convert again:" if summary else "Then convert:"
        return Step(title, finding.hint, command, group, lead_in)
    if result.evaluation and result.evaluation.likely_wrong:
        advice = "Correct the labels that are wrong, or mark their images and save the list:"
        return Step("Review the suspect labels", advice, f"{command} --exclude exclude.txt")
    if summary:
        advice = "The export needs no more work. To check your own training spec against it:"
        output = rerun_command([summary.output], "")
        return Step("Train on it", advice, f"labelmill check {output} --spec YOUR_SPEC")
    trainer = f" --trainer {shlex.quote(result.trainer)}" if result.trainer else ""
    advice = "Nothing needs mending. If this is not yet in your trainer's format, convert it:"
    return Step("Use it", advice, command + trainer)
