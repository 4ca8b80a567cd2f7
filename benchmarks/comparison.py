"""Run labelmill and its peers in turn on the same data, and compare them."""

import argparse
import sys
from pathlib import Path

from benchmarks import dataset
from benchmarks.agreement import Disagreement
from benchmarks.scenarios import SCENARIOS, Job, Scenario
from benchmarks.scratch import prepared, read_into_cache, scaled
from benchmarks.table import Row, Table, Target, memory_target
from benchmarks.turns import RATIO_NOTE, Contender, take_turns


def run(name: str, options: argparse.Namespace) -> Table:
    scenario = SCENARIOS[name]
    print(f"{name}: {scenario.title}", flush=True)
    data, home = data_for(scenario, options), options.scratch / name
    ours, *others = (
        Contender(tool, Job(data, home / tool.name, options.workers))
        for tool in (scenario.ours, *(peer.tool for peer in scenario.peers))
    )
    take_turns([*others, ours], options.repeat)
    limit = scenario.most_bytes
    targets = [memory_target(ours.peak_bytes, limit)] if limit else []
    rows = [Row(ours.tool.name, ours.figures(ours), targets)]
    for peer, other in zip(scenario.peers, others, strict=True):
        try:
            equal = peer.compare(ours.job.output, other.job.output)
        except Disagreement as error:
            sys.exit(f"{ours.job.output} and {other.job.output} disagree: {error}")
        print(f"  agrees with {peer.tool.name}: {equal}", flush=True)
        ratio, least = other.seconds / ours.seconds, peer.least_ratio
        targets = [Target(f"ratio at least {least:.3g}", ratio >= least)] if least else []
        rows.append(Row(peer.tool.name, other.figures(ours), targets))
        other.remove_output()
    ours.remove_output()
    return Table(rows, RATIO_NOTE)


def data_for(scenario: Scenario, options: argparse.Namespace) -> Path:
    if options.data and scenario.takes_own_data:
        read_into_cache(options.data)
        return Path(options.data)
    count, small = scaled(scenario.images, options.images), options.small_images
    formats = ("coco", "voc") if scenario.images == dataset.IMAGES else ("coco",)
    return prepared(options.scratch, count, small=small, formats=formats).folder
