"""What a command costs before it has much to do."""

import argparse
import sys
from pathlib import Path

from benchmarks.scale import check_counts
from benchmarks.scenarios import LABELMILL, Job, Tool, labelmill
from benchmarks.scratch import prepared
from benchmarks.table import Row, Table, Target
from benchmarks.turns import RATIO_NOTE, Contender, take_turns

IMAGES = 20
MOST_IMPORTS, SPARE_SECONDS = 2, 1

BARE_IMPORT = Tool("import-beam", lambda job: [sys.executable, "-c", "import apache_beam"])
HELP = Tool("help", lambda job: [sys.executable, "-X", "importtime", LABELMILL, "--help"])


def run(options: argparse.Namespace) -> Table:
    print(f"start-up: --help, and COCO to TFRecord with masks, {IMAGES} images", flush=True)
    data = prepared(options.scratch, IMAGES, small=options.small_images)
    home = options.scratch / "start-up"
    bare, helping, converting = contenders = [
        Contender(tool, Job(data.folder, home / tool.name, options.workers))
        for tool in (BARE_IMPORT, HELP, labelmill("coco"))
    ]
    take_turns(contenders, options.repeat)
    check_counts(converting.job.output, data)
    converting.remove_output()
    light = Target("imports no Beam", "apache_beam" not in imported_packages(helping.job.log))
    limit = MOST_IMPORTS * bare.seconds + SPARE_SECONDS
    words = f"{MOST_IMPORTS} imports + {SPARE_SECONDS} s = {limit:.2f} s"
    quick = Target(words, converting.seconds <= limit)
    rows = [
        Row("import apache_beam", bare.figures(bare)),
        Row("labelmill --help", helping.figures(bare), [light]),
        Row(f"{IMAGES} images", converting.figures(bare), [quick]),
    ]
    return Table(rows, RATIO_NOTE)


def imported_packages(log: Path) -> set[str]:
    """The top-level packages in the output of `python -X importtime`."""
    lines = (line for line in log.read_text().splitlines() if line.startswith("import time:"))
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    if not packages:
        sys.exit(f"{log} lists no imports")
    return packages
