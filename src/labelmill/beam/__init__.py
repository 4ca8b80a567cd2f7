"""The transforms that labelmill is made of, for pipelines of your own.

with labelmill.beam.Pipeline(beam_arguments) as pipeline:
    pipeline | ReadCoco("data/coco") | MapSamples(my_step) | WriteDataset("records")
"""

import lazy_loader

from labelmill.beam.quiet import quiet

# Beam takes a second to import, and worker processes are started before that.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with quiet():
        return _load(name)
