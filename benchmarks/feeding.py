"""How fast `open_dataset` feeds a PyTorch DataLoader, against torchvision's CocoDetection."""

import argparse
import json
import shutil
import sys
from statistics import median

from benchmarks.comparison import data_for
from benchmarks.dataset import COCO_ANNOTATIONS, COCO_IMAGES
from benchmarks.environments import peer_python
from benchmarks.measure import measure_or_exit
from benchmarks.scenarios import SCENARIOS, Job, labelmill, script
from benchmarks.table import Row, Table, Target

NOTE = "One shuffled epoch, opening included. Ratio: CocoDetection's median time over the row's."


def run(options: argparse.Namespace) -> Table:
    print("data-loader: open_dataset on records, against CocoDetection", flush=True)
    home, data = options.scratch / "data-loader", data_for(SCENARIOS["coco-masks"], options)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    job = Job(data, home / "export", options.workers)
    measure_or_exit(labelmill("coco", "--val-split=0").command(job), job.log)
    result = home / "epochs.json"
    paths = job.output, data / COCO_IMAGES, data / COCO_ANNOTATIONS, result
    arguments = *paths, str(options.workers), str(options.repeat)
    measure_or_exit(
        [peer_python("trainers"), "-P", script("feeding_epochs.py"), *arguments],
        home / "epochs.log",
    )

    rows = []
    for content, epochs in json.loads(result.read_text()).items():
        totals = {name: runs[-1]["totals"] for name, runs in epochs.items()}
        if totals["open_dataset"] != totals["CocoDetection"]:
            sys.exit(f"the two datasets in {home} gave different {content}: {totals}")
        seconds = {name: [run["seconds"] for run in runs] for name, runs in epochs.items()}
        for name, times in seconds.items():
            ratio = median(seconds["CocoDetection"]) / median(times)
            figures = {
                "Median": f"{median(times):.2f} s",
                "Range": f"{min(times):.2f} to {max(times):.2f} s",
                "CPU time": f"{median(run['cpu_seconds'] for run in epochs[name]):.2f} s",
                "Images a second": f"{totals[name]['images'] / median(times):,.0f}",
                "Ratio": f"{ratio:.2f}",
            }
            targets = [Target("ratio at least 1", ratio >= 1)] if name == "open_dataset" else []
            rows.append(Row(f"{name}, {content}", figures, targets))
    shutil.rmtree(home)
    return Table(rows, NOTE)
