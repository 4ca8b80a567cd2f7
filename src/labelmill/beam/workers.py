"""Local worker processes. They start before the launcher imports Beam, and import it meanwhile."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

# Steps build long lists and hardly a cycle, and each collection walks those lists.
GC_THRESHOLD = 100_000
ONLY_OURS = "--only-our-steps"
# glibc would give each image's buffers back to the system, and fault them in again for the next.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(4 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    def __init__(self, size: int, runs_only_ours: bool = False) -> None:
        # Workers must find whatever the launcher can import, such as a user's own step.
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        environment = {**_KEEP_HEAP, **os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
        self.processes = [
            # In a session of its own, a worker leaves Ctrl-C to the launcher.
            subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "labelmill.beam.local.worker_main",
                    *[ONLY_OURS] * runs_only_ours,
                ],
                stdin=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            )
            for _ in range(size)
        ]
        self._idle = iter(self.processes)

    def connect_next(self, environment: Mapping[str, str]) -> None:
        """Tell a waiting worker where the runner is. The pipe then stays open as its lifeline."""
        pipe = next(self._idle).stdin
        assert pipe is not None
        with suppress(BrokenPipeError):
            pipe.write(json.dumps(dict(environment)).encode() + b"\n")
            pipe.flush()

    def failure(self) -> int | None:
        """The exit status of a worker that has died."""
        return next(filter(None, (process.poll() for process in self.processes)), None)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
            with suppress(BrokenPipeError):
                assert process.stdin is not None
                process.stdin.close()
