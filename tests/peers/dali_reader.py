"""Runs in DALI's environment: PATTERN RESULT. Reads frame/* records on the CPU."""

import glob
import json
import sys
from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

CORNERS = [f"target/coordinates_{name}" for name in ("x1", "y1", "x2", "y2")]
# TAO asks for all of these as floats, occlusion too.
LISTS = [
    *CORNERS,
    *(f"target/{n}" for n in ("object_class_id", "observation_angle", "occlusion", "truncation")),
    *(f"target/world_bbox_{name}" for name in ("h", "w", "l", "x", "y", "z", "rot_y")),
]
RANKS = 2


def read(files, rank):
    features = {key: tfrecord.VarLenFeature(tfrecord.float32, 0.0) for key in LISTS}
    for key in ("frame/id", "frame/encoded"):
        features[key] = tfrecord.FixedLenFeature((), tfrecord.string, "")
    for key in ("frame/width", "frame/height"):
        features[key] = tfrecord.FixedLenFeature([1], tfrecord.int64, -1)
    pipeline = Pipeline(batch_size=1, num_threads=1, device_id=None, seed=0)
    with pipeline:
        record = fn.readers.tfrecord(
            path=[str(file) for file in files],
            index_path=[str(file.with_name(f"idx-{file.name}")) for file in files],
            features=features,
            num_shards=RANKS,
            shard_id=rank,
            name="reader",
        )
        image = fn.decoders.image(record["frame/encoded"], device="cpu", output_type=types.RGB)
        boxes = fn.stack(*(record[key] for key in CORNERS), axis=1)
        ids = fn.cast(record["target/object_class_id"], dtype=types.INT32)
        # This operator aborts on a box outside 0 to 1.
        crop = fn.random_bbox_crop(boxes, ids, bbox_layout="xyXY", allow_no_crop=True)[0]
        sides = record["frame/height"], record["frame/width"]
        pipeline.set_outputs(record["frame/id"], image, boxes, ids, *sides, crop)
    pipeline.build()
    total = pipeline.epoch_size("reader")
    for _ in range(total * rank // RANKS, total * (rank + 1) // RANKS):
        name, image, boxes, ids, height, width, _ = (np.array(out[0]) for out in pipeline.run())
        yield {
            "name": name.tobytes().decode(),
            "shape": image.shape,
            "stated": [height.item(), width.item()],
            "mean": image.mean(axis=(0, 1)).tolist(),
            "boxes": boxes.tolist(),
            "ids": ids.tolist(),
        }


if __name__ == "__main__":
    shards = [Path(path) for path in sorted(glob.glob(sys.argv[1]))]
    Path(sys.argv[2]).write_text(json.dumps([s for n in range(RANKS) for s in read(shards, n)]))
