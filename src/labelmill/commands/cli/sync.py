"""labelmill sync"""

import argparse
import sys
from contextlib import nullcontext

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.model.errors import UsageError
from labelmill.model.options import OPTIONS


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "sync",
        help="bring an export up to date with CVAT, Label Studio or a folder",
        usage="%(prog)s --config JOB.yaml [options] [Beam options]",
        description="Fetch what changed, convert and publish. Flags win over the job file.",
        epilog="Exits 0 also if nothing changed, and 75 for a fault that may pass.",
    )
    parser.add_argument("--config", required=True, metavar="FILE", help="the YAML job file")
    parser.add_argument("-o", "--output", help="the folder to write to")
    parser.add_argument("--deadline", metavar="TIME", help="give up after this, as 30m (6h)")
    parser.add_argument("--allow-shrink", action="store_true", help="publish though most is gone")
    parser.add_argument("--force", action="store_true", help="fetch everything, changed or not")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    add_options(parser, OPTIONS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.sync import sync
    from labelmill.commands.cli.progress import showing_progress
    from labelmill.commands.cli.summary import print_summary
    from labelmill.samples.job import NO_PROGRESS

    options, words = given_options(arguments, extras)
    if words:
        raise UsageError(f"sync does not take {words[0]}; list sources in the job file")

    # cron mails whatever is printed, so a run that a program reads prints only its faults.
    is_quiet = arguments.json and not sys.stderr.isatty()
    with nullcontext(NO_PROGRESS) if is_quiet else showing_progress("Fetching") as progress:
        summary = sync(
            arguments.config,
            arguments.output,
            options,
            deadline=arguments.deadline,
            allow_shrink=arguments.allow_shrink,
            force=arguments.force,
            progress=progress,
        )
    print_summary(summary, arguments.words, as_json=arguments.json)
    return int(summary.status == "failed")
