"""Parquet shards, written without labelmill."""

import pyarrow as pa
from pyarrow import parquet

from tests.support.datasets import put


def write_parquet(path, images):
    """`images` maps an image's bytes to its objects. Returns the shard's folder."""
    rows = [
        {
            "image": {"bytes": data, "path": f"{number}.jpg"},
            "objects": {
                "bbox": [[x, y, right - x, bottom - y] for _, (x, y, right, bottom) in objects],
                "area": [(right - x) * (bottom - y) for _, (x, y, right, bottom) in objects],
                "category": [name for name, _ in objects],
            },
        }
        for number, (data, objects) in enumerate(images.items())
    ]
    parquet.write_table(pa.Table.from_pylist(rows), put(path, b""))
    return path.parent
