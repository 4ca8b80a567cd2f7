"""The transforms that labelmill is made of, for pipelines of your own.

with labelmill.beam.Pipeline(beam_arguments) as pipeline:
    pipeline | ReadCoco("data/coco") | MapSamples(my_step) | WriteDataset("records")
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labelmill.beam.runners import Pipeline
    from labelmill.beam.transforms import (
        Dataset,
        MapSamples,
        ReadCoco,
        ReadDataset,
        ReadKitti,
        ReadVoc,
        WriteDataset,
    )

__all__ = [
    "Dataset",
    "MapSamples",
    "Pipeline",
    "ReadCoco",
    "ReadDataset",
    "ReadKitti",
    "ReadVoc",
    "WriteDataset",
]


def __getattr__(name: str) -> object:
    # Beam takes a second to import, and worker processes are started before that.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with import_module("labelmill.beam.quiet").quiet():
        module = import_module(
            f"labelmill.beam.{'runners' if name == 'Pipeline' else 'transforms'}"
        )
    return getattr(module, name)
