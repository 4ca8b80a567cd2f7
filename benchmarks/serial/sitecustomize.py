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

# By Beam label, the function that does the step's work.
STEPS = {
    "FindFolders": "labelmill.formats.sources.folders:divide_roots",
    "List": "labelmill.formats.reading:list_units",
    "Plan": "labelmill.export.plan:make_plan",
    "Commit": "labelmill.export.publish:claim_commit",
    "Publish": "labelmill.export.publish:publish",
    "Judge": "labelmill.rules.verdict:judge",
    "Select": "labelmill.samples.select:select_images",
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
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _logged(step):
            return function(*arguments, **keywords)

    def generate(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        with _logged(step):
            yield from function(*arguments, **keywords)

    return wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


for _step, _entry in STEPS.items():
    _path, _name = _entry.split(":")
    _module = import_module(_path)
    setattr(_module, _name, _watched(_step, getattr(_module, _name)))
