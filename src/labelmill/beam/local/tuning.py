"""Time that Beam spends on each run, however small, and that a local run can do without."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import userstate

from labelmill.beam.local.imports import owns_process

# Beam times each step from a thread, and a stage ends only when that next wakes: every 200 ms.
_PERIOD_MS = 10
_view_as = PipelineOptions.view_as
_views: dict[tuple[int, type], Any] = {}


def tune_beam() -> None:
    start = statesampler.StateSampler.__init__
    if start.__defaults__ == (statesampler.DEFAULT_SAMPLING_PERIOD_MS,):
        start.__defaults__ = (_PERIOD_MS,)
    if owns_process():
        # None of our steps has state or timers, which Beam seeks in each method of each step.
        userstate.get_dofn_specs = lambda step: (set(), set())
        PipelineOptions.view_as = _kept_view


def _kept_view(options: Any, kind: type) -> Any:
    """Beam asks for hundreds of views, and parses the flags again for each."""
    # A view shares the values of its options, and so keeps their id from being used again.
    key = id(options._all_options), kind
    if key not in _views:
        _views[key] = _view_as(options, kind)
    return _views[key]
