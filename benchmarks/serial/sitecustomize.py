"""On a worker's path, this logs the CPU time and peak memory of each step that runs alone."""

import inspect
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

STEPS = {
    "sources.folders:divide_roots": "FindFolders",
    "formats.reading:list_units": "List",
    "export.plan:make_plan": "Plan",
    "export.publish:claim_commit": "Commit",
    "export.publish:publish": "Publish",
    "checks.reading:select_for_check": "Select",
    "checks.verdict:judge": "Judge",
}


@contextmanager
def _logged(step: str) -> Iterator[None]:
    # This resets the peak. See proc_pid_clear_refs(5).
    Path("/proc/self/clear_refs").write_text("5")
    start = time.thread_time()
    yield
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    with open(os.environ["SERIAL_STEPS_LOG"], "a") as log:
        log.write(f"{step} {time.thread_time() - start} {int(kilobytes) * 1024}\n")


def _watched(step: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with _logged(step):
            return function(*arguments)

    def generate(*arguments: Any) -> Iterator[Any]:
        with _logged(step):
            yield from function(*arguments)

    return wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


for _entry, _step in STEPS.items():
    _module, _name = (
        import_module(f"labelmill.{_entry.partition(':')[0]}"),
        _entry.partition(":")[2],
    )
    setattr(_module, _name, _watched(_step, getattr(_module, _name)))
