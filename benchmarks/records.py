"""Reading an export back: a full check, and a second conversion."""

import argparse
import shutil
import sys

from benchmarks.agreement import Disagreement, check_agreement
from benchmarks.comparison import data_for
from benchmarks.scenarios import LABELMILL, SCENARIOS, Job, Tool, labelmill
from benchmarks.table import Row, Table, Target
from benchmarks.turns import RATIO_NOTE, Contender, take_turns

MOST_SLOWDOWN = 1.5


def run(options: argparse.Namespace) -> Table:
    print("records: an export with masks, checked and converted again", flush=True)
    home, data = options.scratch / "records", data_for(SCENARIOS["coco-masks"], options)
    check = Tool(
        "check", lambda job: [LABELMILL, "check", home / "export", f"--workers={job.workers}"]
    )
    writing, again, checking = contenders = [
        Contender(tool, Job(source, home / name, options.workers))
        for tool, source, name in (
            (labelmill("coco"), data, "export"),
            (labelmill("export"), home, "again"),
            (check, home, "check"),
        )
    ]
    take_turns(contenders, options.repeat)
    try:
        print(f"  the two exports agree: {check_agreement(writing.job.output, again.job.output)}")
    except Disagreement as error:
        sys.exit(f"the exports in {home} disagree: {error}")
    quick = Target(
        f"ratio at most {MOST_SLOWDOWN}", again.seconds <= MOST_SLOWDOWN * writing.seconds
    )
    rows = [
        Row("COCO to records", writing.figures(writing)),
        Row("records to records", again.figures(writing), [quick]),
        Row("check", checking.figures(writing)),
    ]
    shutil.rmtree(home)
    return Table(rows, RATIO_NOTE)
