"""Choosing a runner and its options."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from labelmill.beam.arguments import BeamFlags
from labelmill.beam.cluster import with_defaults
from labelmill.beam.faults import marked_fault
from labelmill.beam.quiet import quiet
from labelmill.beam.workers import WorkerPool, available_cores
from labelmill.model.errors import UsageError


class _LocalOptions(PipelineOptions):
    """Beam asks for hundreds of views of the options, and would parse the flags for each."""

    view_as = lru_cache(maxsize=64)(PipelineOptions.view_as)


class Pipeline(beam.Pipeline):
    """A Beam pipeline that runs as `labelmill convert` does.

    `arguments` are Beam's flags. Unless they name another runner, it runs on `workers` local
    processes (by default one a core) and contacts nothing. Faults come out as labelmill's errors.
    """

    def __init__(
        self,
        arguments: Sequence[str] = (),
        *,
        workers: int | None = None,
        _pool: WorkerPool | None = None,
        _schemes: Collection[str] = ("gs", "s3"),
    ) -> None:
        with quiet():
            flags, runner = BeamFlags(arguments), None
            if flags.runner == "local":
                # This module rebinds Beam's servers to loopback, so only local runs import it.
                from labelmill.beam.local.runner import LocalRunner

                runner = LocalRunner(workers or flags.workers or available_cores(), _pool)
            else:
                arguments = with_defaults(arguments, workers, _schemes)
            options = (_LocalOptions if runner else PipelineOptions)(list(arguments))
            try:
                super().__init__(runner, options)
            except (ValueError, ImportError) as error:
                raise UsageError(f"Beam's options: {error}") from None

    def run(self, test_runner_api: object = False) -> Any:
        with quiet():
            try:
                # Beam's self-test would rebuild the graph as a plain pipeline first.
                return super().run(False)
            except Exception as error:
                if fault := marked_fault(error):
                    raise fault from None
                raise
