"""Beam's own worker pool, which starts one process a worker."""

import signal
import sys

from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Pool

if __name__ == "__main__":
    # Both task managers use this pool and number their workers alike, so a request to stop one
    # could hit the other's. A worker ends by itself when its task manager hangs up.
    Pool.StopWorker = lambda *_: beam_fn_api_pb2.StopWorkerResponse()
    _, server = Pool.start(use_process=True, port=int(sys.argv[1]))
    print("Listening", flush=True)
    signal.pause()
