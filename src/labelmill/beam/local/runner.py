"""The DirectRunner's engine on local processes.

Asked for by name, the DirectRunner would download Prism. Its engine, FnApiRunner, would listen
on every interface and wait for ever on a dead worker. This module mends those three through
Beam's internal classes, which is why the range of Beam versions is capped.
"""

import json
import signal
import threading
import uuid
from concurrent.futures import Future, wait
from typing import Any

import grpc
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.portability.api import endpoints_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.transforms import environments
from google.protobuf import text_format

from labelmill.beam.quiet import ignore_broken_channels
from labelmill.beam.workers import WorkerPool
from labelmill.model.errors import TryAgainError

_POOL_URN = "labelmill:env:worker_pool:v1"
_POLL_SECONDS = 0.2
_UNWIND_SECONDS = 10
_running: dict[bytes, "LocalRunner"] = {}


class LocalRunner(fn_runner.FnApiRunner):
    def __init__(self, workers: int, pool: WorkerPool | None = None) -> None:
        super().__init__()
        self.workers, self.pool = workers, pool
        self.handlers: list[Any] = []
        self.options_json = "{}"

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        direct = options.view_as(DirectOptions)
        direct.direct_num_workers, direct.direct_running_mode = self.workers, "in_memory"
        if self.workers == 1:
            return super().run_pipeline(pipeline, options)
        self.options_json = json.dumps(options.get_all_options(drop_default=True), default=str)
        self.pool = pool = self.pool or WorkerPool(self.workers)
        token = uuid.uuid4().hex
        self._default_environment = environments.SubprocessSDKEnvironment.from_command_string(token)
        _running[token.encode()] = self
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(super(LocalRunner, self).run_pipeline(pipeline, options))
            except BaseException as error:
                outcome.set_exception(error)

        hook = ignore_broken_channels()
        threading.Thread(target=run, name="labelmill-runner", daemon=True).start()
        try:
            while not wait([outcome], _POLL_SECONDS).done and pool.failure() is None:
                pass
            if (status := pool.failure()) and not (outcome.done() and not outcome.exception()):
                raise TryAgainError(_describe_death(status))
            return outcome.result()
        finally:
            pool.close()
            self._unwind(outcome)
            threading.excepthook = hook
            del _running[token.encode()]

    def run_via_runner_api(self, pipeline_proto: Any, options: Any) -> Any:
        for environment in pipeline_proto.components.environments.values():
            if environment.payload in _running:
                environment.urn = _POOL_URN
        return super().run_via_runner_api(pipeline_proto, options)

    def _unwind(self, outcome: Future[Any]) -> None:
        """Fail what the runner is waiting for, so that it shuts its servers and threads down."""
        for _ in range(int(_UNWIND_SECONDS / _POLL_SECONDS)):
            if outcome.done():
                return
            for handler in self.handlers:
                handler.abort()
            wait([outcome], _POLL_SECONDS)


@worker_handlers.WorkerHandler.register_environment(_POOL_URN, bytes)
class _PoolWorker(worker_handlers.GrpcWorkerHandler):
    def __init__(self, token: bytes, state: Any, provision_info: Any, server: Any) -> None:
        super().__init__(state, provision_info, server)
        self._runner = _running[token]
        self._runner.handlers.append(self)

    def host_from_worker(self) -> str:
        return "127.0.0.1"

    def start_worker(self) -> None:
        control = endpoints_pb2.ApiServiceDescriptor(url=self.control_address)
        assert self._runner.pool is not None
        self._runner.pool.connect_next(
            {
                "CONTROL_API_SERVICE_DESCRIPTOR": text_format.MessageToString(control),
                "PIPELINE_OPTIONS": self._runner.options_json,
                "WORKER_ID": self.worker_id,
                # gRPC would otherwise send even loopback traffic to a configured proxy.
                "no_grpc_proxy": "127.0.0.1",
            }
        )

    def stop_worker(self) -> None:
        """The pool ends its processes."""

    def abort(self) -> None:
        error = RuntimeError("the run was stopped")
        self.data_conn._exception = error
        for future in list(self.control_conn._futures_by_id.values()):
            future.abort(error)


class _LoopbackGrpc:
    """Stands in for the grpc module where the runner starts its unauthenticated servers."""

    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)

    def server(self, *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread().name != "labelmill-runner":
            return grpc.server(*args, **kwargs)
        # By default, the kernel may give two of these servers the same port.
        options = dict(kwargs.pop("options", None) or ()) | {"grpc.so_reuseport": 0}
        server = grpc.server(*args, options=list(options.items()), **kwargs)
        bind = server.add_insecure_port
        server.add_insecure_port = lambda address: bind(address.replace("[::]", "127.0.0.1"))
        return server


worker_handlers.grpc = _LoopbackGrpc()


def _describe_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "a worker process was killed, perhaps for lack of memory; try fewer --workers"
    cause = f"signal {-status}" if status < 0 else f"exit status {status}"
    return f"a worker process died ({cause}); run the command again"
