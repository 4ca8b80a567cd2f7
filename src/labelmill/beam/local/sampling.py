"""Beam times each step from a thread, and a stage ends only when that thread next wakes."""

from apache_beam.runners.worker import statesampler

# Beam's 200 ms add half a second to a run.
_PERIOD_MS = 10


def sample_often() -> None:
    start = statesampler.StateSampler.__init__
    if start.__defaults__ == (statesampler.DEFAULT_SAMPLING_PERIOD_MS,):
        start.__defaults__ = (_PERIOD_MS,)
