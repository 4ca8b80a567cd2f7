"""The cost of the steps that one worker does alone, as serial/sitecustomize.py logs it."""

import os
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

CONVERT_STEPS = {"List", "Select", "Plan", "Commit"}
CHECK_STEPS = {"List", "Select", "Judge"}


class Cost(NamedTuple):
    seconds: float
    """Of CPU time."""
    peak_bytes: float


def logging_to(log: Path) -> dict[str, str]:
    """The variables for the workers."""
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    paths = [str(Path(__file__).with_name("serial")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "SERIAL_STEPS_LOG": str(log)}


def costs_in(log: Path) -> dict[str, Cost]:
    """By step, the medians of its runs."""
    runs = defaultdict(list)
    for step, *numbers in map(str.split, log.read_text().splitlines()):
        runs[step].append(list(map(float, numbers)))
    return {step: Cost(*map(median, zip(*each, strict=True))) for step, each in runs.items()}


def total_seconds(costs: dict[str, Cost]) -> float:
    return sum(cost.seconds for cost in costs.values())


def described(costs: dict[str, Cost]) -> str:
    return ", ".join(
        f"{s} {c.seconds:.1f} s, {c.peak_bytes / 1e6:,.0f} MB" for s, c in costs.items()
    )
