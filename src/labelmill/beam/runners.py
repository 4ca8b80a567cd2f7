"""Choosing a runner and its options."""

import argparse
import difflib
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from labelmill.beam.arguments import BeamFlags
from labelmill.beam.cluster import with_defaults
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
        _schemes: Collection[str] = ("gs", "s3"),
    ) -> None:
        with quiet():
            flags, runner = BeamFlags(arguments), None
            if flags.runner == "local":
                runner = LocalRunner(workers or flags.workers or available_cores(), _pool)
            else:
                arguments = with_defaults(arguments, workers, _schemes)
            options = PipelineOptions(list(arguments))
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
    # A job server has options of its own, which only it can list.
    has_job_server = BeamFlags(arguments).runner not in ("local", "dataflow")
    words, takes_value = [], False
    for word in strangers:
        if not word.startswith("-"):
            words += [] if takes_value else [word]
        else:
            flag = word.partition("=")[0]
            known = [
                *map(flag_of, OPTIONS),
                *([] if has_job_server else parser._option_string_actions),
            ]
            if not has_job_server or difflib.get_close_matches(flag, known, cutoff=0.85):
                raise UsageError(f"there is no option {flag}{suggestion(flag, known)}")
        takes_value = word.startswith("-") and "=" not in word
    return [word for word in arguments if word not in words], words
