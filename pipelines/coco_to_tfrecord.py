"""COCO to TFRecords for Model Garden, with masks if it has them.

python pipelines/coco_to_tfrecord.py SOURCE OUTPUT [Beam options]
"""

import sys

from labelmill.beam import Pipeline, ReadCoco, WriteDataset

if __name__ == "__main__":
    source, output, *beam_options = sys.argv[1:]
    with Pipeline(beam_options) as pipeline:
        pipeline | ReadCoco(source) | WriteDataset(output, trainer="model-garden")
