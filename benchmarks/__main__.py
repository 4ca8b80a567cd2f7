"""Time labelmill against its peers, and its later runs against its first."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import comparison, dataset, incremental, latency
from benchmarks.environments import PEER_VARIABLES, PROJECT
from benchmarks.scenarios import SCENARIOS

# A suite gets the options, makes its own data and prints its own table.
SUITES: dict[str, Callable[[argparse.Namespace], None]] = {
    **{name: partial(comparison.run, name) for name in SCENARIOS},
    "incremental": incremental.run,
    "s3-latency": latency.run,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)"
    )
    dataset.add_size_options(parser, default=None)
    parser.add_argument("--data", type=Path, help="compare with peers on this dataset")
    parser.add_argument(
        "--repeat", type=dataset.positive, default=3, help="runs of each command (default: 3)"
    )
    parser.add_argument(
        "--workers", type=dataset.positive, default=2, help="processes for each tool (default: 2)"
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=PROJECT / "build" / "bench",
        help="folder for generated data, outputs and logs (default: build/bench)",
    )
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("memory is read from /proc, so the benchmark needs Linux")
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]}: choose from {', '.join(SUITES)}")
    if options.data and not (options.data / dataset.COCO_ANNOTATIONS).is_file():
        parser.error(f"--data: {options.data} holds no {dataset.COCO_ANNOTATIONS}")
    return options


def main() -> None:
    options = parse_options()
    os.environ.update(PEER_VARIABLES)
    for name in options.suites or SUITES:
        SUITES[name](options)
    print(f"Runs of each: {options.repeat}. Workers: {options.workers}. Cores: {os.cpu_count()}.")


if __name__ == "__main__":
    main()
