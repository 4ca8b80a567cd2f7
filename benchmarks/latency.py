"""Convert from S3 to S3, with and without a delay on every request."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.measure import measure_or_exit
from benchmarks.s3 import minio, relayed, storage_options
from benchmarks.scenarios import LABELMILL
from benchmarks.scratch import prepared, scaled
from benchmarks.table import Row, Table, Target

IMAGES = 2000
DELAY_SECONDS = 0.02
MOST_SLOWDOWN = 1.5
MOST_REQUESTS_AN_IMAGE = 2.3


def run(options: argparse.Namespace) -> Table:
    import fsspec

    home, count = options.scratch / "s3-latency", scaled(IMAGES, options.images)
    print(f"s3-latency: COCO to TFRecord with masks, {count:,} images on MinIO", flush=True)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    shutil.rmtree(home, ignore_errors=True)
    data = prepared(options.scratch, count, small=options.small_images)
    with minio(home / "minio") as port, relayed(port) as relay:
        store = fsspec.filesystem("s3", use_listings_cache=False, **storage_options(port)["s3"])
        store.mkdir("bench")
        store.put(str(data.folder / "coco"), "bench/coco", recursive=True)
        relay.delay = DELAY_SECONDS
        # The baseline does without the relay, so the relay's own cost counts against labelmill.
        times: dict[int, list[float]] = {port: [], relay.port: []}
        manifests = set()
        for _ in range(options.repeat):
            relay.requests.clear()
            for endpoint, seconds in times.items():
                if store.exists("bench/out"):
                    store.rm("bench/out", recursive=True)
                seconds.append(_convert(endpoint, home, options.workers))
                manifests.add(store.cat_file("bench/out/manifest.json"))
        requests_an_image = len(relay.requests) / count
        relay.requests.clear()
        _convert(relay.port, home, options.workers)
        asked_again = sum(".jpg" in request for request in relay.requests)
    shutil.rmtree(home)
    if len(manifests) > 1:
        sys.exit("The exports differ from run to run")
    direct, delayed = map(median, times.values())
    figures = {
        "No delay": f"{direct:.1f} s",
        f"{DELAY_SECONDS * 1000:.0f} ms": f"{delayed:.1f} s",
        "Ratio": f"{delayed / direct:.2f}",
        "Requests an image": f"{requests_an_image:.2f}",
        "For images, unchanged": f"{asked_again:,}",
    }
    targets = [
        Target(f"ratio at most {MOST_SLOWDOWN}", delayed <= MOST_SLOWDOWN * direct),
        Target(
            f"at most {MOST_REQUESTS_AN_IMAGE} requests an image",
            requests_an_image <= MOST_REQUESTS_AN_IMAGE,
        ),
        Target("no request for an unchanged image", asked_again == 0),
    ]
    row = Row(f"{count:,} images", figures, targets)
    return Table([row], "Ratio: the median time with the delay over that without.")


def _convert(port: int, home: Path, workers: int) -> float:
    job = home / "job.yaml"
    job.write_text(json.dumps({"storage_options": storage_options(port)}))
    command = [LABELMILL, "convert", "s3://bench/coco", "-o", "s3://bench/out", f"--config={job}"]
    seconds = measure_or_exit([*map(str, command), f"--workers={workers}"], home / "log").seconds
    print(f"  {seconds:.1f} s", flush=True)
    return seconds
