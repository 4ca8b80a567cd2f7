"""How time and memory grow with the number of images."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks import dataset
from benchmarks.scenarios import MOST_BYTES, Job, labelmill
from benchmarks.scratch import Data, prepared, scaled
from benchmarks.table import Row, Table, Target, memory_target
from benchmarks.turns import RATIO_NOTE, Contender, take_turns

GROWTH = 10
GROWN_MOST_BYTES = 1.5e9
TRAIN2017_IMAGES = 118_000
TRAIN2017_MOST_BYTES = 2.5e9


def run(options: argparse.Namespace) -> Table:
    print("scale: COCO to TFRecord with masks, small images", flush=True)
    count, home = options.images or dataset.IMAGES, options.scratch / "scale"
    base, grown = _convert([count, GROWTH * count], home, options, options.repeat)
    grown_targets = [
        Target(f"ratio at most {GROWTH}", grown.seconds <= GROWTH * base.seconds),
        memory_target(grown.peak_bytes, GROWN_MOST_BYTES),
    ]
    rows = [
        Row(f"{count:,} images", base.figures(base), [memory_target(base.peak_bytes, MOST_BYTES)]),
        Row(f"{GROWTH * count:,} images", grown.figures(base), grown_targets),
    ]
    shutil.rmtree(home)
    return Table(rows, RATIO_NOTE)


def run_train2017(options: argparse.Namespace) -> Table:
    print("train2017: COCO to TFRecord with masks, small images", flush=True)
    count, home = scaled(TRAIN2017_IMAGES, options.images), options.scratch / "train2017"
    (ours,) = _convert([count], home, options, rounds=1)
    target = memory_target(ours.peak_bytes, TRAIN2017_MOST_BYTES)
    row = Row(f"{count:,} images", ours.figures(), [target])
    shutil.rmtree(home)
    return Table([row], "One run.")


def check_counts(output: Path, data: Data) -> None:
    """A run that leaves data out would look quick and small."""
    splits = json.loads((output / "manifest.json").read_bytes())["counts"]["splits"].values()
    expected = {"images": data.images, "objects": data.objects, "masks": data.objects}
    for kind, count in expected.items():
        if (written := sum(split[kind] for split in splits)) != count:
            sys.exit(f"{output} holds {written:,} of {count:,} {kind}")
    print(f"  manifest: {data.images:,} images, {data.objects:,} objects with masks", flush=True)


def _convert(
    counts: list[int], home: Path, options: argparse.Namespace, rounds: int
) -> list[Contender]:
    sets = [prepared(options.scratch, count, small=True) for count in counts]
    jobs = [Job(data.folder, home / f"{data.images}-images", options.workers) for data in sets]
    contenders = [Contender(labelmill("coco"), job) for job in jobs]
    take_turns(contenders, rounds)
    for job, data in zip(jobs, sets, strict=True):
        check_counts(job.output, data)
    return contenders
