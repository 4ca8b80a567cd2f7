"""Local worker processes. They start before the launcher imports Beam, and import it meanwhile."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

# Steps build long lists and few cycles, so frequent garbage collection wastes time.
GC_THRESHOLD = 100_000
# As in a shell, this plus a signal's number is the status of a worker that the signal ended.
KILLED = 128
# glibc would give each image's buffers back to the system, and fault them in again for the next.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(4 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
# Arrow's allocator would hold on to the memory of large tables, and round it up to huge pages.
_FREE_TABLES = {"MIMALLOC_PURGE_DELAY": "30", "MIMALLOC_ALLOW_THP": "0"}
# NumPy and Arrow would start threads as they are imported, before the fork.
_NO_THREADS = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
_FORKS = sys.platform == "linux"
_spare: list[subprocess.Popen[bytes]] = []


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    def __init__(self, size: int) -> None:
        # One process imports Beam for all and then forks, where that is safe.
        self._each, count = (size, 1) if _FORKS else (1, size)
        self._processes = [_spare.pop()] if _spare else []
        self._processes += [_start() for _ in range(len(self._processes), count)]
        self._idle, self._waiting = iter(self._processes), list[dict[str, str]]()

    def connect_next(self, environment: Mapping[str, str]) -> None:
        """Tell a worker where the runner is. The worker exits when this pipe closes."""
        self._waiting.append(dict(environment))
        if len(self._waiting) == self._each:
            line, self._waiting, pipe = json.dumps(self._waiting), [], next(self._idle).stdin
            assert pipe is not None
            with suppress(BrokenPipeError):
                pipe.write(line.encode() + b"\n")
                pipe.flush()

    def failure(self) -> int | None:
        """Return a dead worker's exit status, or its signal as a negative number."""
        status = next(filter(None, (process.poll() for process in self._processes)), None)
        return KILLED - status if status and status > KILLED else status

    def close(self) -> None:
        _end(self._processes)


@contextmanager
def starting_early() -> Iterator[None]:
    """Start a worker process while the command finds out whether it needs a pool."""
    if _FORKS and available_cores() > 1:
        _spare.append(_start())
    try:
        yield
    finally:
        end_spare()


def end_spare() -> None:
    _end(_spare)
    _spare.clear()


def _start() -> subprocess.Popen[bytes]:
    # Workers must find whatever the launcher can import, such as a user's own step.
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "labelmill.beam.local.worker_main"],
        stdin=subprocess.PIPE,
        env={**_KEEP_HEAP, **_FREE_TABLES, **os.environ, "PYTHONPATH": path, **_NO_THREADS},
        # In a session of its own, a worker leaves Ctrl-C to the launcher.
        start_new_session=True,
    )


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        assert process.stdin is not None
        if not process.stdin.closed:
            # Its group holds the workers that it forked.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()
