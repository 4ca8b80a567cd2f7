"""Keeping Beam's logging off the user's terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet() -> Iterator[None]:
    # Beam logs to the root logger, and gives it a stderr handler if it finds none there.
    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    handler, level = logging.NullHandler(), beam.level
    root.addHandler(handler)
    beam.setLevel(level or logging.CRITICAL)
    try:
        yield
    finally:
        beam.setLevel(level)
        root.removeHandler(handler)
