"""labelmill show"""

import argparse
import json
from typing import TYPE_CHECKING

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.commands.cli.terminal import more_line, print_result, table
from labelmill.model.errors import UsageError
from labelmill.model.options import Settings, make_settings, options_of
from labelmill.model.text import plural

if TYPE_CHECKING:
    from labelmill.commands.api.show import Overview

_ROWS_SHOWN = 40


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "show",
        help="look inside records or a dataset",
        description="Files, counts, keys and classes of anybody's TFRecords, or of any source.",
    )
    parser.add_argument("path", metavar="PATH", help="a folder, file, zip or tar")
    parser.add_argument("--record", type=int, metavar="N", help="print the N-th in full, from 1")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    add_options(parser, options_of("read"))
    parser.set_defaults(run=run)


def local_settings(arguments: argparse.Namespace, extras: list[str]) -> Settings:
    """Make the settings of a command that starts no pipeline, and so takes no Beam flags."""
    if extras:
        raise UsageError(f"this command does not take {extras[0]}")
    return make_settings(given_options(arguments, [])[0])


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.show import one_record, overview

    settings = local_settings(arguments, extras)
    if arguments.record is None:
        view = overview(arguments.path, settings)
        return print_result(view, _lines(view), as_json=arguments.json)
    if arguments.record < 1:
        raise UsageError("--record counts from 1")
    record = one_record(arguments.path, arguments.record, settings)
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in record.items())
    return print_result(record, lines, as_json=arguments.json)


def _lines(view: "Overview") -> list[str]:
    from labelmill.commands.cli.summary import source_lines

    files = [
        [f.path, f.split or "", _count(f.records, f.is_estimate), f"{f.size:,}"] for f in view.files
    ]
    lines = source_lines(view.sources) + _section(["file", "split", "records", "bytes"], files)
    noun = "record" if view.files else "image"
    if view.files:
        total = _count(sum(f.records for f in view.files), any(f.is_estimate for f in view.files))
        lines.append(f"  {total} {'record' if total == '1' else 'records'} in all")
    scope = "all" if view.is_whole else "a sample of"
    lines += ["", f"In {scope} {plural(view.looked_at, noun)}:"]
    keys = [
        [name, k.type, f"{k.least:,}" + f" to {k.most:,}" * (k.most > k.least), f"{k.records:,}"]
        for name, k in view.keys.items()
    ]
    lines += _section(["key", "type", "length", "records"], keys)
    lines += _section(["split", "images"], [[name, f"{n:,}"] for name, n in view.splits.items()])
    lines += _section(["class", "objects"], [[name, f"{n:,}"] for name, n in view.classes.items()])
    return lines + (["", "Faults, which check lists in full:", *view.faults] if view.faults else [])


def _section(heading: list[str], rows: list[list[str]]) -> list[str]:
    lines = ["", *table([heading, *rows[:_ROWS_SHOWN]])] if rows else []
    return lines + more_line(len(rows) - _ROWS_SHOWN)


def _count(number: int, is_estimate: bool) -> str:
    return f"about {number:,}" if is_estimate else f"{number:,}"
