"""KITTI to TFRecords, with vans counted as cars.

python pipelines/kitti_to_tfrecord.py SOURCE OUTPUT [Beam options]
"""

import sys

from labelmill.beam import Pipeline, ReadKitti, WriteDataset

if __name__ == "__main__":
    source, output, *beam_options = sys.argv[1:]
    with Pipeline(beam_options) as pipeline:
        pipeline | ReadKitti(source) | WriteDataset(output, map={"Van": "Car"})
