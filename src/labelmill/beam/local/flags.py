"""Uses Beam's own parsers to tell its flags from mistyped ones."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions

from labelmill.beam.arguments import BeamFlags
from labelmill.model.errors import UsageError
from labelmill.model.options import OPTIONS, flag_of, suggestion

_OTHER_FLAGS = ("--output", "--config", "--report", "--json", "--spec", "--gpus", "--quick")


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
    _, unknown = parser.parse_known_args(arguments)
    # A job server has options of its own, which only it can list.
    has_job_server = BeamFlags(arguments).runner not in ("local", "dataflow")
    words, takes_value = [], False
    for word in unknown:
        if not word.startswith("-"):
            words += [] if takes_value else [word]
        else:
            flag = word.partition("=")[0]
            # Beam's hundreds of flags are never offered: one of them is close to any word.
            known = [*map(flag_of, OPTIONS), *_OTHER_FLAGS]
            if not has_job_server or difflib.get_close_matches(flag, known, cutoff=0.85):
                raise UsageError(f"there is no option {flag}{suggestion(flag, known)}")
        takes_value = word.startswith("-") and "=" not in word
    return [word for word in arguments if word not in words], words
