"""Keeping Beam's logging off the user's terminal."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def quiet() -> Iterator[None]:
    # Beam logs to the root logger, and gives it a stderr handler if it finds none there.
    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    handler, level = logging.NullHandler(), beam.level
    root.addHandler(handler)
    beam.setLevel(level or logging.CRITICAL)
    # Beam imports Google's clients, which warn about the age of Python even in a local run.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"google\.")
    try:
        yield
    finally:
        beam.setLevel(level)
        root.removeHandler(handler)


def ignore_broken_channels() -> Callable[[threading.ExceptHookArgs], object]:
    """When one end dies, each of Beam's threads prints a traceback. Returns the earlier hook."""
    import grpc

    earlier = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not isinstance(failure.exc_value, grpc.RpcError):
            earlier(failure)

    threading.excepthook = hook
    return earlier
