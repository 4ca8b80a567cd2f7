"""Importing Beam without the connectors that it would load whether they are used or not."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Beam does without each of these if it is not installed.
_OPTIONAL = (
    *("absl", "bson", "pyarrow", "pymongo", "apache_beam.io.hadoopfilesystem"),
    *("apache_beam.io.aws.s3filesystem", "apache_beam.io.azure.blobstoragefilesystem"),
    *("apache_beam.io.gcp.bigquery", "apache_beam.io.gcp.gcsfilesystem"),
)
_owns_process = False


def own_process() -> None:
    """Say that nobody else in this process will use Beam."""
    global _owns_process
    _owns_process = True


def owns_process() -> bool:
    return _owns_process


@contextmanager
def importing_beam(is_local: bool) -> Iterator[None]:
    """A cluster's launcher needs Beam's file systems, to stage the job."""
    skipped = [name for name in _OPTIONAL if _owns_process and is_local and name not in sys.modules]
    sys.modules.update(dict.fromkeys(skipped))  # type: ignore[arg-type]
    # Importing makes many objects and no garbage, so collecting meanwhile is wasted.
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for name in skipped:
            del sys.modules[name]
        if collects:
            gc.enable()
