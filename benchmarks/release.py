"""A default run against commit fbe789e with --verify.

That release patched Beam to start sooner. The two are also timed on a few images, and the
difference there is allowed as Beam's unpatched start-up.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from benchmarks.agreement import Disagreement, Record, check_agreement
from benchmarks.comparison import data_for
from benchmarks.environments import installed
from benchmarks.measure import Command
from benchmarks.scenarios import SCENARIOS, Job, Tool, labelmill
from benchmarks.scratch import prepared
from benchmarks.table import Row, Table, Target
from benchmarks.turns import RATIO_NOTE, Contender, take_turns

COMMIT = "fbe789e"
FEW_IMAGES = 20


def released(*flags: str) -> Tool:
    def command(job: Job) -> Command:
        path = f"PYTHONPATH={installed('release', f'.{COMMIT}') / 'src'}"
        _, *arguments = labelmill("coco", "--verify", *flags).command(job)
        return ["env", path, sys.executable, "-P", "-m", "labelmill", *arguments]

    return Tool(COMMIT, command)


def no_slower(ours: float, theirs: float, *, ours_on_few: float, theirs_on_few: float) -> Target:
    start_up = max(ours_on_few - theirs_on_few, 0)
    limit = theirs + start_up
    return Target(f"{theirs:.2f} s + {start_up:.2f} s of start-up = {limit:.2f} s", ours <= limit)


def run(
    options: argparse.Namespace,
    flags: tuple[str, ...] = (),
    view: Callable[[Record], Record] = lambda record: record,
) -> Table:
    print(" ".join([f"release: COCO to TFRecord against {COMMIT} --verify", *flags]), flush=True)
    home = options.scratch / "release"
    sets = {
        "all": data_for(SCENARIOS["coco-masks"], options),
        "few": prepared(options.scratch, FEW_IMAGES, small=options.small_images).folder,
    }
    ours, theirs, ours_on_few, theirs_on_few = contenders = [
        Contender(tool, Job(data, home / f"{tool.name}-{size}", options.workers))
        for size, data in sets.items()
        for tool in (labelmill("coco", *flags), released(*flags))
    ]
    take_turns(contenders, options.repeat)
    try:
        equal = check_agreement(ours.job.output, theirs.job.output, view=view)
    except Disagreement as error:
        sys.exit(f"{ours.job.output} and {theirs.job.output} disagree: {error}")
    print(f"  agrees with {COMMIT}: {equal}", flush=True)
    target = no_slower(
        ours.seconds,
        theirs.seconds,
        ours_on_few=ours_on_few.seconds,
        theirs_on_few=theirs_on_few.seconds,
    )
    rows = [
        Row("labelmill", ours.figures(ours), [target]),
        Row(f"{COMMIT} --verify", theirs.figures(ours)),
        Row(f"labelmill, {FEW_IMAGES} images", ours_on_few.figures()),
        Row(f"{COMMIT} --verify, {FEW_IMAGES} images", theirs_on_few.figures()),
    ]
    for each in contenders:
        each.remove_output()
    return Table(rows, RATIO_NOTE)


SUITES: dict[str, Callable[[argparse.Namespace], Table]] = {
    "release": run,
    "release-boxes": partial(run, flags=("--masks=off",)),
    "release-resize": partial(
        run,
        flags=("--resize=416x416", "--letterbox"),
        view=lambda record: record._replace(image=b""),
    ),
}
