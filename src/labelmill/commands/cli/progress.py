"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from labelmill.model.text import plural
from labelmill.samples.job import Progress

_Show = Callable[[str, int, int | None], None]
_REFRESH_SECONDS, _LINE_SECONDS = 0.1, 10


@contextmanager
def showing_progress(first_phase: str = "Reading") -> Iterator[Progress]:
    display = _bar if sys.stderr.isatty() else _plain_lines
    with tempfile.NamedTemporaryFile("r", prefix="labelmill-progress-") as file, display() as show:
        ended = threading.Event()
        watcher = threading.Thread(
            target=_watch, args=(file, first_phase, show, ended), daemon=True
        )
        watcher.start()
        try:
            yield Progress(file.name)
        finally:
            ended.set()
            watcher.join()


def _watch(file: IO[str], phase: str, show: _Show, ended: threading.Event) -> None:
    done, total, unfinished, is_last = 0, 0, "", False
    while not is_last:
        show(phase, done, total or None)
        is_last = ended.wait(_REFRESH_SECONDS)
        *lines, unfinished = (unfinished + file.read()).split("\n")
        for what, count in map(str.split, lines):
            if what == "+":
                done += int(count)
            else:
                phase, done, total = what, 0, int(count)
                show(phase, done, total or None)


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
        tasks: dict[str, progress.TaskID] = {}

        def show(verb: str, done: int, total: int | None) -> None:
            if verb not in tasks:
                for task in tasks.values():
                    bar.update(task, visible=False)
                tasks[verb] = bar.add_task(verb, total=total)
            bar.update(tasks[verb], completed=done)

        yield show


@contextmanager
def _plain_lines() -> Iterator[_Show]:
    last_verb, last_time = "", 0.0

    def show(verb: str, done: int, total: int | None) -> None:
        nonlocal last_verb, last_time
        if verb != last_verb:
            what = plural(total, "image") if total else "annotations" * (verb == "Reading")
            print(f"{verb} {what}".rstrip(), file=sys.stderr)
        # A cluster's workers cannot report to this machine, and their count stays at 0.
        elif done and time.monotonic() - last_time > _LINE_SECONDS:
            count = f"{done:,} of {plural(total, 'image')}" if total else plural(done, "image")
            print(f"{verb}: {count}", file=sys.stderr)
        else:
            return
        last_verb, last_time = verb, time.monotonic()

    yield show
