"""The labelmill command. Each subcommand's file imports the library only when it runs."""

import argparse
import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from labelmill import __version__
from labelmill.beam.workers import GC_THRESHOLD, starting_early
from labelmill.commands.cli import anchors, check, convert, dataset_convert, diff, show, sync
from labelmill.commands.cli.parsing import Parser
from labelmill.commands.cli.terminal import UnwritableOutputError, print_json, printable
from labelmill.model.errors import LabelmillError, TryAgainError

_COMMANDS = (convert, check, show, diff, anchors, dataset_convert, sync)


class _Terminated(KeyboardInterrupt):
    pass


def build_parser() -> Parser:
    parser = Parser(
        prog="labelmill",
        description="Turn detection datasets into sharded TFRecords that train.",
        epilog="Exit status: 0 done, 1 faults in the data, 2 wrong usage, 75 try again later.",
    )
    parser.add_argument("--version", action="version", version=f"labelmill {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments, extras = build_parser().parse_known_args(argv)
    arguments.words = ["labelmill", *(sys.argv[1:] if argv is None else argv)]
    if argv is None:
        _prepare_process()
    may_need_workers = argv is None and arguments.run in (convert.run, check.run)
    try:
        with starting_early() if may_need_workers else nullcontext():
            return _run(arguments, extras)
    except (UnwritableOutputError, BrokenPipeError) as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            return 128 + signal.SIGPIPE
        with suppress(OSError):
            print(f"labelmill: cannot print the result: {error.strerror}", file=sys.stderr)
        return TryAgainError.exit_status


def _run(arguments: argparse.Namespace, extras: list[str]) -> int:
    try:
        return int(arguments.run(arguments, extras))
    except LabelmillError as error:
        print(f"labelmill: {printable(str(error), lines=True)}", file=sys.stderr)
        if getattr(arguments, "json", False):
            print_json({"status": "failed", "error": str(error), "exit_status": error.exit_status})
        return error.exit_status
    except KeyboardInterrupt as stop:
        print("labelmill: stopped; run the command again to carry on", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)


def _prepare_process() -> None:
    def stop(number: int, frame: object) -> None:
        # Inside a step, Beam turns an exception without a text into a RuntimeError.
        raise (_Terminated if number == signal.SIGTERM else KeyboardInterrupt)("stopped")

    for number in (signal.SIGINT, signal.SIGTERM):
        # A shell starts its background jobs with SIGINT ignored. Leave it so.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    for stream in (sys.stdout, sys.stderr):
        # Under cron the locale may be plain ASCII, and class names may be anything.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(GC_THRESHOLD)
    # Python would otherwise search all of Beam's objects for garbage as it exits.
    atexit.register(gc.freeze)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
