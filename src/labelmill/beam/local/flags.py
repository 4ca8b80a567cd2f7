"""Uses Beam's own parsers to tell its flags from mistyped ones."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions

from labelmill.beam.arguments import BeamFlags, refuse_unknown
from labelmill.model.errors import UsageError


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
    flags = [word.partition("=")[0] for word in unknown if word.startswith("-")]
    refuse_unknown(flags, BeamFlags(arguments))
    words, takes_value = [], False
    for word in unknown:
        if not word.startswith("-"):
            words += [] if takes_value else [word]
        takes_value = word.startswith("-") and "=" not in word
    return [word for word in arguments if word not in words], words
