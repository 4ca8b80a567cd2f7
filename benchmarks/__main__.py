"""Measure labelmill against its peers and its targets. Exits 1 if a target is missed."""

import argparse
import compileall
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    comparison,
    dataset,
    feeding,
    flink,
    incremental,
    latency,
    many_predictions,
    records,
    release,
    scale,
    shapes,
    startup,
    suspects,
)
from benchmarks.environments import PEER_VARIABLES, PROJECT
from benchmarks.scenarios import SCENARIOS
from benchmarks.table import Table

WORKERS = 2

# A suite gets the options, prepares its own data and returns its table.
SUITES: dict[str, Callable[[argparse.Namespace], Table]] = {
    **{name: partial(comparison.run, name) for name in SCENARIOS},
    **release.SUITES,
    "records": records.run,
    "data-loader": feeding.run,
    "shapes": shapes.run,
    **scale.SUITES,
    "flink": flink.run,
    "start-up": startup.run,
    "incremental": incremental.run,
    "s3-latency": latency.run,
    "suspects": suspects.run,
    "many-predictions": many_predictions.run,
}


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)"
    )
    dataset.add_size_options(parser, default=None)
    parser.add_argument(
        "--data", type=Path, help="a dataset for the suites that read 5,000 COCO images"
    )
    parser.add_argument(
        "--repeat", type=dataset.positive, default=3, help="runs of each command (default: 3)"
    )
    parser.add_argument(
        "--workers",
        type=dataset.positive,
        default=WORKERS,
        help=f"processes for each tool (default: {WORKERS})",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=PROJECT / "build" / "bench",
        help="folder for generated data, outputs and logs (default: build/bench)",
    )
    options = parser.parse_args(arguments)
    if sys.platform != "linux":
        parser.error("memory is read from /proc, so the benchmark needs Linux")
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]}: choose from {', '.join(SUITES)}")
    if options.data and not (options.data / dataset.COCO_ANNOTATIONS).is_file():
        parser.error(f"--data: {options.data} holds no {dataset.COCO_ANNOTATIONS}")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse_options(arguments)
    os.environ.update(PEER_VARIABLES)
    # The other tools were compiled as they were installed. An editable install is not.
    compileall.compile_dir(PROJECT / "src", quiet=1)
    if importlib.util.find_spec("gcsfs"):
        print("gcsfs is installed, and slows Beam's import in every labelmill process.\n")
    missed = []
    for name in options.suites or SUITES:
        table = SUITES[name](options)
        table.show(name)
        missed += [f"  {name}, {target}" for target in table.missed()]
    print(f"Runs of each: {options.repeat}. Workers: {options.workers}. Cores: {os.cpu_count()}.")
    print("\n".join(["Missed targets:", *missed]) if missed else "Every target shown is met.")
    if options.images or options.small_images or options.data or options.workers != WORKERS:
        print("The targets are set for the default data and workers, so none fails this run.")
        return 0
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
