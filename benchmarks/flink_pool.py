"""Beam's worker pool, with one process a worker.

Flink asks for new workers at every stage, so they are forked from one that has imported Beam.
"""

import multiprocessing
import signal
import sys
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Pool

_PROCESSES = multiprocessing.get_context("forkserver")


def work(url: str, id: str) -> None:
    SdkHarness(url, worker_id=id).run()


def start_worker(_: object, request: Any, context: object) -> Any:
    _PROCESSES.Process(target=work, args=(request.control_endpoint.url, request.worker_id)).start()
    return beam_fn_api_pb2.StartWorkerResponse()


if __name__ == "__main__":
    _PROCESSES.set_forkserver_preload([Pool.__module__, "labelmill.beam.transforms"])
    Pool.StartWorker = start_worker
    # Both task managers use this pool and number their workers alike, so a request to stop one
    # could hit the other's. A worker ends by itself when its task manager hangs up.
    Pool.StopWorker = lambda *_: beam_fn_api_pb2.StopWorkerResponse()
    _, server = Pool.start(use_process=True, port=int(sys.argv[1]))
    print("Listening", flush=True)
    signal.pause()
