"""The least that a verified conversion does: read, decode, hash and write each image.

Usage: floor.py IMAGES OUTPUT WORKERS
"""

import hashlib
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import simplejpeg


def copy(folder: str, output: str, names: list[str]) -> None:
    with open(f"{output}/{names[0]}.all", "wb") as shard:
        for name in names:
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                data = file.read()
            # This asks for the smallest scale, which still reads all of the compressed data.
            simplejpeg.decode_jpeg(data, min_height=1, min_width=1, strict=True)
            shard.write(hashlib.sha256(data).digest())
            shard.write(data)


def main(folder: str, output: str, workers: str) -> None:
    os.makedirs(output)
    names, count = sorted(os.listdir(folder)), int(workers)
    with ProcessPoolExecutor(count) as pool:
        list(pool.map(partial(copy, folder, output), (names[n::count] for n in range(count))))


if __name__ == "__main__":
    main(*sys.argv[1:])
