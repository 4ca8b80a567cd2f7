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

# The function that does each step's work, and the step's label in Beam.
STEPS = {
    "labelmill.formats.sources.folders:divide_roots": "FindFolders",
    "labelmill.formats.reading:list_units": "List",
    "labelmill.export.plan:select_for_export": "Select",
    "labelmill.export.plan:make_plan": "Plan",
    "labelmill.export.publish:claim_commit": "Commit",
    "labelmill.export.publish:publish": "Publish",
    # This is check's Select. export.plan has imported the plain function, so none is logged twice.
    "labelmill.samples.select:select_images": "Select",
    "labelmill.rules.verdict:judge": "Judge",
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


for _entry, _step in STEPS.items():
    _path, _name = _entry.split(":")
    _module = import_module(_path)
    setattr(_module, _name, _watched(_step, getattr(_module, _name)))
