"""Choosing a runner and its options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from labelmill.beam.arguments import asked_workers, runner_kind
from labelmill.beam.faults import marked_fault
from labelmill.beam.local import LocalRunner
from labelmill.beam.quiet import quiet
from labelmill.beam.workers import WorkerPool, available_cores
from labelmill.model.errors import UsageError
from labelmill.settings.options import OPTIONS, flag_of, suggestion


class Pipeline(beam.Pipeline):
    """A Beam pipeline that runs as `labelmill convert` does.

    `arguments` are Beam's flags. Unless they name another runner, it runs on `workers` local
    processes (by default one a core) and contacts nothing. Faults come out as labelmill's errors.
    """

    def __init__(
        self,
        arguments: Sequence[str] = (),
        *,
        workers: int | None = None,
        _pool: WorkerPool | None = None,
    ) -> None:
        with quiet():
            options, runner = PipelineOptions(list(arguments)), None
            if runner_kind(arguments) == "local":
                count = workers or asked_workers(arguments) or available_cores()
                runner = LocalRunner(count, _pool)
            try:
                super().__init__(runner, options)
            except (ValueError, ImportError) as error:
                raise UsageError(f"Beam's options: {error}") from None

    def run(self, test_runner_api: object = False) -> Any:
        with quiet():
            try:
                # Beam's self-test would rebuild the graph as a plain pipeline first.
                return super().run(False)
            except Exception as error:
                if fault := marked_fault(error):
                    raise fault from None
                raise


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_value_provider_argument(self, *args: Any, **kwargs: Any) -> None:
        self.add_argument(*args, **kwargs)


def sort_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Tell Beam's flags from plain words, and refuse flags that nobody knows."""
    parser = _Parser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for kind in PipelineOptions.__subclasses__():
        if "_add_argparse_args" in vars(kind):
            kind._add_argparse_args(parser)
    _, strangers = parser.parse_known_args(arguments)
    for word in strangers:
        if word.startswith("-"):
            flag = word.partition("=")[0]
            known = [*map(flag_of, OPTIONS), *parser._option_string_actions]
            raise UsageError(f"there is no option {flag}{suggestion(flag, known)}")
    return [word for word in arguments if word not in strangers], strangers
