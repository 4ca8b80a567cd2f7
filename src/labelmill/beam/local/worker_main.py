"""The local workers' program. The launcher sends it each worker's environment as JSON."""

import gc
import json
import logging
import os
import signal
import sys
import threading
from importlib import import_module
from typing import NoReturn

from labelmill.beam.quiet import ignore_broken_channels, quiet
from labelmill.beam.workers import GC_THRESHOLD, KILLED
from labelmill.model.registry import READERS, load


def main() -> NoReturn:
    # Whoever started the launcher may have had these ignored.
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    with quiet():
        _import_beam()
    # The launcher closes the pipe without a line if it needs no workers.
    own, *others = json.loads(sys.stdin.buffer.readline() or sys.exit())
    # No thread, gRPC channel or store's client exists yet, none of which would survive a fork.
    for child in [os.fork() or _work(environment) for environment in others]:
        threading.Thread(target=_fail_with, args=[child], daemon=True).start()
    _work(own)


def _import_beam() -> None:
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(GC_THRESHOLD)
    from apache_beam.runners.worker import sdk_worker, sdk_worker_main  # noqa: F401

    import labelmill.beam.transforms  # noqa: F401

    # The launcher is still building the graph. A serial step would import these while others wait.
    for name in ("bs4.dammit", "jinja2", "numpy.ma"):
        import_module(name)
    for reader in READERS.values():
        load(reader)
    # Beam prints a step's traceback besides sending it to the launcher, which words the fault.
    sdk_worker.print = lambda *_, **__: None
    gc.freeze()


def _work(environment: dict[str, str]) -> NoReturn:
    import grpc
    from apache_beam.runners.worker import sdk_worker_main

    os.environ.update(environment)
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    ignore_broken_channels()
    try:
        sdk_worker_main.main([])
    except grpc.RpcError:
        os._exit(1)
    sys.exit()


def _exit_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _fail_with(child: int) -> None:
    """The launcher watches only this process, so it takes over a failed child's status."""
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        os._exit(KILLED - status if status < 0 else status)


if __name__ == "__main__":
    main()
