"""Flink with two task managers against the local runner, and its serial share of CPU time."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from benchmarks.environments import PROJECT, installed
from benchmarks.flink_cluster import flink_cluster, use_loopback_only
from benchmarks.measure import cpu_seconds, measure_or_exit
from benchmarks.scale import check_counts
from benchmarks.scenarios import Job, labelmill
from benchmarks.scratch import prepared, scaled
from benchmarks.serial_steps import CONVERT_STEPS, costs_in, described, logging_to, total_seconds
from benchmarks.table import Row, Table, Target

IMAGES, MOST_SERIAL_SHARE = 100_000, 0.03


def run(options: argparse.Namespace) -> Table:
    home, count = options.scratch / "flink", scaled(IMAGES, options.images)
    print(f"flink: COCO to TFRecord with masks, {count:,} small images", flush=True)
    data, python = (
        prepared(options.scratch, count, small=True),
        installed("flink", ".labelmill") / "bin/python",
    )
    installed("beam-jars")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    inside = ["unshare", "--net", "--map-root-user", python, "-m", __name__, data.folder, home]
    subprocess.run(list(map(str, inside)), cwd=PROJECT, check=True)
    figures, steps = json.loads((home / "figures.json").read_text()), costs_in(home / "steps")
    check_counts(home / "cluster", data)
    local, cluster = ((home / name / "manifest.json").read_bytes() for name in ("local", "cluster"))
    # The manifest has every file's SHA-256.
    is_same = local == cluster
    serial = total_seconds(steps)
    row = {
        "Local": f"{figures['local']:.0f} s",
        "Flink": f"{figures['cluster']:.0f} s",
        "CPU time": f"{figures['cpu']:.0f} s",
        "In Python": f"{figures['python']:.0f} s",
        "Serial": f"{serial / figures['cpu']:.1%}",
    }
    targets = [
        Target("the same bytes", is_same),
        Target("every serial step logged", steps.keys() >= CONVERT_STEPS),
        Target(
            f"serial under {MOST_SERIAL_SHARE:.0%}", serial < MOST_SERIAL_SHARE * figures["cpu"]
        ),
    ]
    if is_same:
        shutil.rmtree(home)
    else:
        print(f"  the two exports differ; both are kept in {home}", flush=True)
    note = f"One run. CPU time: of Flink and its Python workers. Serial: {described(steps)}."
    return Table([Row(f"{count:,} images", row, targets)], note)


def convert_on_both(data: Path, home: Path) -> None:
    """This runs in Flink's environment and network."""
    use_loopback_only()
    local, remote = (Job(data, home / name, 2) for name in ("local", "cluster"))
    figures = {"local": measure_or_exit(labelmill("coco").command(local), local.log).seconds}
    with flink_cluster(home, **logging_to(home / "steps")) as cluster:
        before, ended = cpu_seconds(os.getpid()), threading.Event()
        latest, workers = dict(before), set[int]()

        def watch() -> None:
            """Workers end with their job, and their counts with them."""
            while not ended.wait(0.5):
                latest.update(cpu_seconds(os.getpid()))
                workers.update(cluster.python_workers())

        threading.Thread(target=watch, daemon=True).start()
        command = labelmill("coco", *cluster.beam_options).command(remote)
        figures["cluster"] = measure_or_exit(command, remote.log).seconds
        ended.set()
    used = {
        pid: seconds - before.get(pid, 0) for pid, seconds in latest.items() if pid != os.getpid()
    }
    figures |= {"cpu": sum(used.values()), "python": sum(used.get(pid, 0) for pid in workers)}
    (home / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    convert_on_both(*map(Path, sys.argv[1:]))
