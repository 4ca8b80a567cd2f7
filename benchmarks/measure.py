"""Run a command, and measure its time and the memory of all its processes. Linux only."""

import os
import shlex
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.1

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int


def resident_bytes(root: int) -> int:
    """The resident memory of a process and all its descendants, added up."""
    return sum(int(fields[21]) for fields in _family(root).values()) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(root: int) -> dict[int, float]:
    """Of a process and each of its descendants."""
    tick = os.sysconf("SC_CLK_TCK")
    return {pid: (int(f[11]) + int(f[12])) / tick for pid, f in _family(root).items()}


def _family(root: int) -> dict[int, list[bytes]]:
    """For each process, the fields of proc_pid_stat(5) from the third on."""
    children: defaultdict[int, list[int]] = defaultdict(list)
    stats = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        try:
            stat = Path(f"/proc/{pid}/stat").read_bytes()
        except OSError:  # It ended after the listing.
            continue
        # The program's name, in brackets, may hold spaces.
        stats[pid] = stat.rpartition(b")")[2].split()
        children[int(stats[pid][1])].append(pid)
    family = [root]
    for pid in family:
        family.extend(children[pid])
    return {pid: stats[pid] for pid in family if pid in stats}


def measure(command: Command, log: Path) -> Measurement:
    """Run `command` with its output in `log`. Raises CalledProcessError if it fails."""
    samples = [0]
    ended = threading.Event()

    def sample(pid: int) -> None:
        while not ended.wait(SAMPLE_SECONDS):
            samples.append(resident_bytes(pid))

    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        threading.Thread(target=sample, args=[process.pid], daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Measurement(seconds, max(samples))


def measure_or_exit(command: Command, log: Path) -> Measurement:
    # Or the previous command's unwritten pages would slow this one.
    os.sync()
    try:
        return measure(command, log)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Exit status {error.returncode}, see {log}: {shlex.join(map(str, command))}")
