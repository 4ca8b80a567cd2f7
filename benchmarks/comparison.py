"""Run labelmill and its peers in turn on the same data, and compare them."""

import argparse
import shutil
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median

from benchmarks import dataset
from benchmarks.agreement import Disagreement
from benchmarks.measure import Measurement, measure_or_exit
from benchmarks.scenarios import SCENARIOS, Job, Tool
from benchmarks.table import print_table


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
        self.runs.append(measure_or_exit(command, self.job.output.with_suffix(".log")))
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


@cache
def generated(scratch: Path, images: int, small: bool) -> Path:
    data = scratch / f"data-{images}{'-small' if small else ''}"
    print(f"Generating {images:,} images in {data}", flush=True)
    dataset.generate(data, images, small=small)
    return data


def prepare_data(options: argparse.Namespace) -> Path:
    """Leave the dataset on disk and in the page cache, so that no tool pays for a cold read."""
    data: Path | None = options.data
    if data is None:
        return generated(options.scratch, options.images or dataset.IMAGES, options.small_images)
    for path in filter(Path.is_file, data.rglob("*")):
        path.read_bytes()
    return data


def run(name: str, options: argparse.Namespace) -> None:
    rows = run_scenario(name, prepare_data(options), options)
    print_table(("Scenario", "Tool"), ("Median", "Range", "Ratio", "Peak memory", "Output"), rows)
    print("Ratio: the tool's median time over labelmill's. Peak memory: all processes together.")
