"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from labelmill.samples.job import Progress

_Show = Callable[[str, int, int | None], None]
_REFRESH_SECONDS, _LINE_SECONDS = 0.1, 10


@contextmanager
def showing_progress(reading: str = "Reading") -> Iterator[Progress]:
    display = _bar if sys.stderr.isatty() else _plain_lines
    with tempfile.NamedTemporaryFile("r", prefix="labelmill-progress-") as file, display() as show:
        ended = threading.Event()
        watcher = threading.Thread(target=_watch, args=(file, reading, show, ended), daemon=True)
        watcher.start()
        try:
            yield Progress(file.name)
        finally:
            ended.set()
            watcher.join()


def _watch(file: IO[str], reading: str, show: _Show, ended: threading.Event) -> None:
    counts: Counter[str] = Counter()
    unfinished, is_last = "", False
    while not is_last:
        is_last = ended.wait(_REFRESH_SECONDS)
        *lines, unfinished = (unfinished + file.read()).split("\n")
        for what, count in map(str.split, lines):
            counts[what] += int(count)
        if counts["planned"]:
            show("Writing", counts["written"], counts["planned"])
        else:
            show(reading, counts["read"], None)


@contextmanager
def _bar() -> Iterator[_Show]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("images"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda verb, n, total: bar.update(task, description=verb, completed=n, total=total)


@contextmanager
def _plain_lines() -> Iterator[_Show]:
    last_verb, last_time = "", 0.0

    def show(verb: str, done: int, total: int | None) -> None:
        nonlocal last_verb, last_time
        if verb != last_verb:
            print(f"{verb} {f'{total:,} images' if total else 'annotations'}", file=sys.stderr)
        # A cluster's workers cannot report to this machine, and their count stays at 0.
        elif done and time.monotonic() - last_time > _LINE_SECONDS:
            print(f"{verb}: {done:,}{f' of {total:,}' if total else ''} images", file=sys.stderr)
        else:
            return
        last_verb, last_time = verb, time.monotonic()

    yield show
