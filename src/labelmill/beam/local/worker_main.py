"""The program that a local worker process runs."""

import gc
import json
import logging
import os
import sys
import threading

from labelmill.beam.local.imports import importing_beam, own_process
from labelmill.beam.quiet import ignore_broken_channels
from labelmill.beam.workers import GC_THRESHOLD, ONLY_OURS


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())
    if ONLY_OURS in sys.argv:
        own_process()
    gc.disable()
    with importing_beam(is_local=True):
        import grpc
        from apache_beam.runners.worker import sdk_worker, sdk_worker_main

    import labelmill.beam.transforms  # noqa: F401
    from labelmill.beam.local.sampling import sample_often

    sample_often()
    # Beam prints a step's traceback besides sending it to the launcher, which words the fault.
    sdk_worker.print = lambda *_, **__: None
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()
    if line := sys.stdin.buffer.readline():
        os.environ.update(json.loads(line))
        threading.Thread(target=_exit_with_launcher, daemon=True).start()
        ignore_broken_channels()
        try:
            sdk_worker_main.main([])
        except grpc.RpcError:
            os._exit(1)


def _exit_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
