"""Running `labelmill sync` in this process."""

import json
from dataclasses import dataclass

import yaml

from labelmill.cli import main
from tests.support.datasets import put
from tests.support.outputs import read_records


@dataclass
class Outcome:
    status: int
    summary: dict
    stderr: str


def write_job(folder, **keys):
    return put(folder / "job.yaml", yaml.safe_dump({"output": "out", "shards": 1, **keys}))


def run_sync(capsys, job, *flags):
    capsys.readouterr()
    status = main(["sync", "--config", str(job), "--json", *flags])
    printed = capsys.readouterr()
    return Outcome(status, json.loads(printed.out), printed.err)


def images_by_split(outcome):
    assert outcome.status == 0, outcome.stderr
    return {name: split["images"] for name, split in outcome.summary["counts"]["splits"].items()}


def records(folder):
    """{pixels: (split, source_id, class ids)}, as TensorFlow reads them."""
    return {
        r["image/encoded"][0]: (split, r["image/source_id"], r["image/object/class/label"])
        for split in ("train", "val", "test")
        for r in read_records(folder, f"{split}-*")
    }
