"""Pascal VOC to TFRecords, with the official 1-based corners.

python pipelines/voc_to_tfrecord.py SOURCE OUTPUT [Beam options]
"""

import sys

from labelmill.beam import Pipeline, ReadVoc, WriteDataset

if __name__ == "__main__":
    source, output, *beam_options = sys.argv[1:]
    with Pipeline(beam_options) as pipeline:
        pipeline | ReadVoc(source, voc_origin=1) | WriteDataset(output)
