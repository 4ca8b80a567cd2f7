"""Run labelmill and its peers in turn on the same data, and compare them."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks import dataset
from benchmarks.agreement import Disagreement
from benchmarks.environments import PEER_VARIABLES, PROJECT
from benchmarks.measure import Measurement, measure
from benchmarks.scenarios import SCENARIOS, Job, Tool


@dataclass
class Contender:
    tool: Tool
    job: Job
    runs: list[Measurement] = field(default_factory=list)

    def run(self) -> None:
        command = self.tool.command(self.job)
        # An earlier export would let a tool skip work.
        shutil.rmtree(self.job.output, ignore_errors=True)
        self.job.output.parent.mkdir(parents=True, exist_ok=True)
        # Or the previous tool's unwritten pages would slow this one.
        os.sync()
        log = self.job.output.with_suffix(".log")
        try:
            self.runs.append(measure(command, log))
        except subprocess.CalledProcessError as error:
            sys.exit(f"Exit status {error.returncode}, see {log}: {shlex.join(map(str, command))}")
        print(f"  {self.tool.name}: {self.runs[-1].seconds:.1f} s", flush=True)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    def row(self, baseline_seconds: float) -> list[str]:
        times = [run.seconds for run in self.runs]
        written = sum(path.stat().st_size for path in self.job.output.rglob("*") if path.is_file())
        return [
            self.tool.name,
            f"{self.seconds:.1f} s",
            f"{min(times):.1f} to {max(times):.1f} s",
            f"{self.seconds / baseline_seconds:.2f}",
            f"{median(run.peak_bytes for run in self.runs) / 1e6:,.0f} MB",
            f"{written / 1e6:,.1f} MB",
        ]


def run_scenario(name: str, data: Path, options: argparse.Namespace) -> list[list[str]]:
    scenario = SCENARIOS[name]
    print(f"{name}: {scenario.title}", flush=True)
    ours, peer = (
        Contender(tool, Job(data, options.scratch / name / tool.name, options.workers))
        for tool in (scenario.ours, scenario.peer)
    )
    # Taking turns spreads any drift in the machine's speed over both.
    for _ in range(options.repeat):
        peer.run()
        ours.run()
    try:
        print(f"  outputs agree: {scenario.compare(ours.job.output, peer.job.output)}", flush=True)
    except Disagreement as error:
        sys.exit(f"The outputs in {options.scratch / name} disagree: {error}")
    rows = [[name, *contender.row(ours.seconds)] for contender in (ours, peer)]
    for contender in (ours, peer):
        shutil.rmtree(contender.job.output)
    return rows


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all)"
    )
    dataset.add_size_options(parser)
    parser.add_argument("--data", type=Path, help="use this dataset, and generate none")
    parser.add_argument(
        "--repeat", type=dataset.positive, default=3, help="runs of each tool (default: 3)"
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
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]}: choose from {', '.join(SCENARIOS)}")
    if options.data and not (options.data / dataset.COCO_ANNOTATIONS).is_file():
        parser.error(f"--data: {options.data} holds no {dataset.COCO_ANNOTATIONS}")
    return options


def prepare_data(options: argparse.Namespace) -> Path:
    """Leave the dataset on disk and in the page cache, so that no tool pays for a cold read."""
    data: Path | None = options.data
    if data is None:
        data = options.scratch / f"data-{options.images}{'-small' if options.small_images else ''}"
        print(f"Generating {options.images:,} images in {data}", flush=True)
        dataset.generate(data, options.images, small=options.small_images)
    else:
        for path in filter(Path.is_file, data.rglob("*")):
            path.read_bytes()
    return data


def main() -> None:
    options = parse_options()
    os.environ.update(PEER_VARIABLES)
    data = prepare_data(options)
    figures = ("Median", "Range", "Ratio", "Peak memory", "Output")
    columns = (Column(heading, justify="right") for heading in figures)
    table = Table("Scenario", "Tool", *columns, box=box.MARKDOWN)
    for name in options.scenarios or SCENARIOS:
        for row in run_scenario(name, data, options):
            table.add_row(*row)
    Console(width=120).print(table)
    print(f"Runs of each: {options.repeat}. Workers: {options.workers}. Cores: {os.cpu_count()}.")
    print("Ratio: the tool's median time over labelmill's. Peak memory: all processes together.")


if __name__ == "__main__":
    main()
