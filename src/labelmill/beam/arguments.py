"""Beam's flags, as far as they can be understood without importing Beam."""

import argparse
from collections.abc import Sequence

from labelmill.beam.workers import available_cores

_LOCAL_RUNNERS = ("direct", "fnapi", "switchingdirect", "bundlebaseddirect", "testdirect")


def _peek(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--runner", nargs="?")
    parser.add_argument("--direct_num_workers", nargs="?")
    return parser.parse_known_args(arguments)[0]


def runner_kind(arguments: Sequence[str]) -> str:
    """Such as "flink" or "dataflow", and "local" for every name of the DirectRunner."""
    name = (
        str(_peek(arguments).runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
    )
    return "local" if name in _LOCAL_RUNNERS else name


def asked_workers(arguments: Sequence[str]) -> int | None:
    number = _peek(arguments).direct_num_workers
    return (int(number) or available_cores()) if number and number.isdecimal() else None
