"""Plain text for people and JSON for programs."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import IO

import msgspec

from labelmill.commands.rerun import rerun_command
from labelmill.model.findings import FindingGroup
from labelmill.model.importance import by_importance

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SHOWN = {"error": 10, "warning": 2, "info": 1}


class UnwritableOutputError(OSError):
    """Standard output is a full disk or a closed pipe."""


def _print(text: str, stream: IO[str]) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        raise UnwritableOutputError(error.errno, error.strerror) from None


def printable(text: str, lines: bool = False) -> str:
    """Names from a dataset must not be able to steer the terminal."""
    return _CONTROL.sub(lambda m: m[0] if lines and m[0] == "\n" else repr(m[0])[1:-1], text)


def print_lines(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    _print("\n".join(map(printable, lines)), stream)


def print_json(value: object) -> None:
    def without_parts(fields: dict[str, object]) -> dict[str, object]:
        # As in findings.jsonl, a finding gives its place only as text.
        hidden = ("place", "fault", "flags") if "hint" in fields else ()
        return {key: value for key, value in fields.items() if key not in hidden}

    plain = json.loads(json.dumps(msgspec.to_builtins(value)), object_hook=without_parts)
    _print(json.dumps(plain, indent=2), sys.stdout)


def print_result(value: object, lines: Iterable[str], *, as_json: bool) -> int:
    """Print a command's result in the form that was asked for, and return its exit status."""
    if as_json:
        print_json(value)
    else:
        print_lines(lines)
    return 0


def paragraphs(*parts: Sequence[str]) -> list[str]:
    """Join the parts that are not empty, with a blank line between them."""
    return [line for part in parts if part for line in ("", *part)][1:]


def more_line(omitted: int) -> list[str]:
    return [f"  and {omitted:,} more, which --json lists"] if omitted > 0 else []


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is text, and the others are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def finding_lines(groups: Iterable[FindingGroup], command: Sequence[str] = ()) -> list[str]:
    """Where flags settle a finding, the `command` is printed with them and those of each error."""
    lines, groups = [], by_importance(groups)
    for group in groups:
        times = f" ({group.count:,})" if group.count > 1 else ""
        lines.append(f"{group.severity}: {group.title}{times} [{group.code}]")
        # Each note on a spec is about something else, so none can stand for the rest.
        shown = group.examples[: None if group.code == "spec-adjusted" else _SHOWN[group.severity]]
        lines += [f"  {finding.where}: {finding.message}" for finding in shown]
        if (more := group.count - sum(finding.count for finding in shown)) > 0:
            lines.append(f"  and {more:,} more")
        lines += [f"  Fix: {hint}" for hint in dict.fromkeys(finding.hint for finding in shown)]
        if command and (flags := next((f.flags for f in shown if f.flags), "")):
            lines.append(f"  Run: {rerun_command(command, flags, groups)}")
    return lines
