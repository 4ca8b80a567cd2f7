"""How time and memory grow with the number of images."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measure import Command
from benchmarks.scenarios import LABELMILL, Job, Tool, labelmill
from benchmarks.scratch import Data, prepared_tiny, scaled
from benchmarks.serial_steps import Cost, costs_in, described, logging_to, total_seconds
from benchmarks.table import Row, Table, Target, memory_target
from benchmarks.turns import Contender, take_turns

IMAGES, GROWTH = 100_000, 10
MOST_SLOWDOWN, MOST_BYTES, MOST_SERIAL_SECONDS = 11, 1.2e9, 48


def _check(job: Job) -> Command:
    return [LABELMILL, "check", "--quick", job.data / "coco", f"--workers={job.workers}"]


def run(tool: Tool, options: argparse.Namespace, has_targets: bool = True) -> Table:
    print(f"{tool.name}: 32x32 images with three boxes each, in one COCO file", flush=True)
    home, count = options.scratch / "scale", scaled(IMAGES, options.images)
    sets = [prepared_tiny(options.scratch, count * times) for times in (1, GROWTH)]
    jobs = [Job(data.folder, home / f"{data.images}-images", options.workers) for data in sets]
    base, grown = contenders = [Contender(_with_steps_logged(tool, job), job) for job in jobs]
    take_turns(contenders, options.repeat)
    serial = total_seconds(_costs(grown))
    targets = [
        Target(f"ratio at most {MOST_SLOWDOWN}", grown.seconds <= MOST_SLOWDOWN * base.seconds),
        memory_target(grown.peak_bytes, MOST_BYTES),
        Target(f"serial at most {MOST_SERIAL_SECONDS} s", serial <= MOST_SERIAL_SECONDS),
    ]
    rows = []
    for each, data in zip(contenders, sets, strict=True):
        if tool.command is not _check:
            check_counts(each.job.output, data, masks=False)
        elif f" {data.objects:,}" not in each.job.log.read_text():
            sys.exit(f"{each.job.log} does not count {data.objects:,} objects")
        costs = _costs(each)
        steps = {"Serial": f"{total_seconds(costs):.1f} s", "Serial steps": described(costs)}
        own = targets if has_targets and each is grown else []
        rows.append(Row(f"{data.images:,} images", each.figures(base) | steps, own))
    shutil.rmtree(home)
    return Table(rows, "Serial steps: the CPU time of each, and its worker's peak memory.")


def _costs(contender: Contender) -> dict[str, Cost]:
    return costs_in(contender.job.output.with_suffix(".steps"))


def _with_steps_logged(tool: Tool, job: Job) -> Tool:
    variables = [
        f"{name}={value}" for name, value in logging_to(job.output.with_suffix(".steps")).items()
    ]
    return Tool(tool.name, lambda job: ["env", *variables, *tool.command(job)])


def check_counts(output: Path, data: Data, masks: bool = True) -> None:
    """A run that leaves data out would look quick and small."""
    splits = json.loads((output / "manifest.json").read_bytes())["counts"]["splits"].values()
    expected = {"images": data.images, "objects": data.objects, "masks": data.objects * masks}
    for kind, count in expected.items():
        if (written := sum(split[kind] for split in splits)) != count:
            sys.exit(f"{output} holds {written:,} of {count:,} {kind}")
    print(f"  manifest: {data.images:,} images, {data.objects:,} objects", flush=True)


SUITES: dict[str, Callable[[argparse.Namespace], Table]] = {
    "million": partial(run, labelmill("coco", name="convert")),
    "million-check": partial(run, Tool("check --quick", _check)),
    "million-yolo": partial(
        run, labelmill("coco", "--to=yolo", name="--to yolo"), has_targets=False
    ),
}
