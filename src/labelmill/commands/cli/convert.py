"""labelmill convert"""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.commands.cli.terminal import print_lines
from labelmill.model.options import OPTIONS
from labelmill.model.registry import WRITERS
from labelmill.storage.schemes import without_credentials

if TYPE_CHECKING:
    from labelmill.export.job import Job
    from labelmill.formats.sources.source import Source


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "convert",
        help=f"convert datasets to {', '.join(WRITERS)}",
        usage="%(prog)s SOURCE... -o OUTPUT [options] [Beam options]",
        description="Convert one dataset, or merge several. Defaults are in brackets.",
        epilog="Any other flag, such as --runner, goes to Apache Beam.",
    )
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="a folder, file, zip or tar")
    parser.add_argument("-o", "--output", help="the folder to write to")
    add_options(parser, OPTIONS)
    parser.add_argument("--config", metavar="FILE", help="a YAML job file; flags win over it")
    parser.add_argument("--report", metavar="FILE.html", help="write a page with pictures")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.convert import prepare_conversion

    options, more_sources = given_options(arguments, extras)
    sources = [*arguments.sources, *more_sources]
    job, located = prepare_conversion(sources, arguments.output, arguments.config, options)
    return convert_and_print(
        job, located, arguments.words, arguments.report, as_json=arguments.json
    )


def convert_and_print(
    job: "Job",
    sources: "list[Source]",
    command: list[str],
    report: str | None = None,
    *,
    as_json: bool,
) -> int:
    from labelmill.commands.api.convert import run_conversion
    from labelmill.commands.cli.progress import showing_progress
    from labelmill.commands.cli.summary import print_summary
    from labelmill.storage.roots import absolute

    show = partial(print_summary, command=command, as_json=as_json)
    summary = run_conversion(job, sources, report, showing_progress, show, command)
    has_failed = summary.status == "failed"
    if report:
        line = f"Report: {without_credentials(absolute(report))}"
        if summary.status in ("submitted", "built"):
            line = "No report yet: run labelmill check --report on the finished output."
        print_lines(["", line], to_stderr=as_json or has_failed)
    return int(has_failed)
