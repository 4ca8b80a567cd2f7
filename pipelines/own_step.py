"""Any format to TFRecords, with a step of your own between reading and writing.

python pipelines/own_step.py SOURCE OUTPUT [Beam options]
"""

import sys

from labelmill import Sample
from labelmill.beam import MapSamples, Pipeline, ReadDataset, WriteDataset

LEAST_SIDE = 16


def drop_small_objects(sample: Sample) -> Sample | None:
    """Boxes are in pixels. Return a changed copy, or None to drop the image."""
    kept = tuple(o for o in sample.objects if min(o.box.width, o.box.height) >= LEAST_SIDE)
    return sample.replace(objects=kept) if kept else None


if __name__ == "__main__":
    source, output, *beam_options = sys.argv[1:]
    with Pipeline(beam_options) as pipeline:
        pipeline | ReadDataset(source) | MapSamples(drop_small_objects) | WriteDataset(output)
