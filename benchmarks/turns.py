"""Run several commands in turn, and keep their medians."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from benchmarks.measure import Measurement, measure_or_exit
from benchmarks.scenarios import Job, Tool

RATIO_NOTE = "Ratio: the row's median time over the first row's."


@dataclass
class Contender:
    tool: Tool
    job: Job
    runs: list[Measurement] = field(default_factory=list)

    def run(self) -> None:
        # An earlier export would let a tool skip work.
        self.remove_output()
        self.job.output.parent.mkdir(parents=True, exist_ok=True)
        self.runs.append(measure_or_exit(self.tool.command(self.job), self.job.log))
        print(f"  {self.job.output.name}: {self.runs[-1].seconds:.2f} s", flush=True)

    def remove_output(self) -> None:
        shutil.rmtree(self.job.output, ignore_errors=True)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def peak_bytes(self) -> float:
        return median(run.peak_bytes for run in self.runs)

    def figures(self, baseline: "Contender | None" = None) -> dict[str, str]:
        times = [run.seconds for run in self.runs]
        written = sum(path.stat().st_size for path in self.job.output.rglob("*") if path.is_file())
        return {
            "Median": f"{self.seconds:.2f} s",
            "Range": f"{min(times):.2f} to {max(times):.2f} s",
            **({"Ratio": f"{self.seconds / baseline.seconds:.2f}"} if baseline else {}),
            "Peak memory": f"{self.peak_bytes / 1e6:,.0f} MB",
            **({"Output": f"{written / 1e6:,.1f} MB"} if written else {}),
        }


def take_turns(contenders: Sequence[Contender], rounds: int) -> None:
    """Taking turns spreads any drift in the machine's speed over them all."""
    for _ in range(rounds):
        for contender in contenders:
            contender.run()
