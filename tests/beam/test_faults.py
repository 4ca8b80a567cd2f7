"""Bundles that repeat, full disks, signals and kills."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import labelmill
from benchmarks.servers import wait_for
from labelmill.beam import Pipeline, ReadVoc, WriteDataset, graph, steps
from labelmill.export.write_shard import records_beside
from labelmill.samples import stage
from labelmill.storage import commit
from tests.support.command import COMMAND, labelmill_command
from tests.support.datasets import make_voc, numbered, put, put_image
from tests.support.outputs import published

STEPS = {
    "stage_samples": stage,
    "select_for_export": steps,
    "inspect_batch": graph,
    "repair_batch": steps,
    "make_plan": steps,
    "write_shard": steps,
    "claim_commit": steps,
    "move_files": steps,
    "publish": steps,
}

pytestmark = pytest.mark.slow

# The launcher and every worker load this. Inspect opens the named image, and Write waits there.
STALL = """
import os, sys, time

def stall(event, arguments):
    if event == "open" and str(arguments[0]).endswith(os.environ["STALL_AT"]):
        if not os.path.exists(inspected := os.environ["STALLED"] + "-inspected"):
            return os.mkdir(inspected)
        os.symlink(str(os.getpid()), os.environ["STALLED"])
        time.sleep(60)

sys.addaudithook(stall)
"""


@pytest.fixture
def source(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(12))
    labelmill.convert(source, tmp_path / "clean", workers=1)
    return source


def repeat_steps(monkeypatch):
    """Makes each step run twice and keeps the first result. Returns the calls, to make again."""
    calls = []
    monkeypatch.setattr(commit, "_PART_MOVES", 3)

    def twice(step, *arguments, **keywords):
        calls.append(partial(step, *arguments, **keywords))
        result = step(*arguments, **keywords)
        step(*arguments, **keywords)
        return result

    for name, module in STEPS.items():
        monkeypatch.setattr(module, name, partial(twice, getattr(module, name)))
    return calls


@pytest.mark.parametrize("keep", [None, 1])
def test_a_step_that_runs_twice_or_late_changes_nothing(source, tmp_path, monkeypatch, keep):
    export = tmp_path / "out" / ("latest" if keep else "")
    calls = repeat_steps(monkeypatch)
    labelmill.convert(source, tmp_path / "out", workers=1, keep=keep)
    assert published(export) == published(tmp_path / "clean")

    monkeypatch.undo()
    labelmill.convert(make_voc(source, numbered(15)), tmp_path / "out", workers=1, keep=keep)
    newer = published(export)
    for call in calls:
        # It may well fail. Runners discard the outcome of an attempt that is no longer needed.
        with suppress(OSError, labelmill.TryAgainError):
            call()
    assert len(calls) > len(STEPS) and published(export) == newer != published(tmp_path / "clean")


@pytest.mark.edits_source
def test_a_repeat_that_reads_other_pixels_cannot_mix_with_the_first(source, tmp_path, monkeypatch):
    def write_twice(*arguments):
        first = real(*arguments)
        # The result is hidden, as if the first attempt were still under way.
        data = (result := tmp_path / "out" / first.result).read_bytes()
        result.unlink()
        for image in (source / "JPEGImages").iterdir():
            put_image(image, (70, 50))
        with pytest.raises(labelmill.TryAgainError, match="has changed"):
            real(*arguments)
        put(result, data)
        return first

    real, options = steps.write_shard, {"workers": 1, "shards": 1, "val_split": 0}
    labelmill.convert(source, tmp_path / "once", **options)
    monkeypatch.setattr(steps, "write_shard", write_twice)
    labelmill.convert(source, tmp_path / "out", **options)
    assert published(tmp_path / "out") == published(tmp_path / "once")
    assert labelmill.check(tmp_path / "out", workers=1).ok


def test_a_shard_that_the_store_cut_short_is_not_published(source, tmp_path, monkeypatch):
    def write_and_cut(*arguments):
        shard = real(*arguments)
        os.truncate(tmp_path / "out" / records_beside(shard.result), shard.size - 1)
        return shard

    real = steps.write_shard
    with (
        monkeypatch.context() as patch,
        pytest.raises(labelmill.TryAgainError, match="arrive whole"),
    ):
        patch.setattr(steps, "write_shard", write_and_cut)
        labelmill.convert(source, tmp_path / "out", workers=1)
    assert published(tmp_path / "out") == {}
    labelmill.convert(source, tmp_path / "out", workers=1)
    assert published(tmp_path / "out") == published(tmp_path / "clean")


def test_counters(tmp_path):
    images = {**numbered(5), "two.jpg": [("cat", (1, 1, 9, 9)), ("dog", (1, 1, 900, 9))]}
    source = make_voc(tmp_path / "voc", images)
    put(source / "JPEGImages/0000.jpg", "no image")
    pipeline = Pipeline(workers=1)
    pipeline | ReadVoc(source) | WriteDataset(tmp_path / "out", max_errors=1, shards=1)
    counters = {}
    for counter in pipeline.run().metrics().query()["counters"]:
        name = counter.key.metric.name
        counters[name] = counters.get(name, 0) + counter.committed
    assert counters == {
        "images_read": 6,
        "objects_read": 7,
        "images_inspected": 6,
        "images_written": 5,
        "objects_written": 6,
        "shards_written": 2,
        "findings_error": 1,
        "findings_warning": 1,
    }


def test_a_full_disk_ends_the_run_and_spares_the_last_export(source, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = published(tmp_path / "clean")
    done = labelmill_command(
        *("convert", source, "-o", tmp_path / "clean", "--shards=1", "--workers=2"),
        preexec_fn=limit_files,
    )
    assert done.returncode == 75 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("labelmill: the disk is full")
    assert published(tmp_path / "clean") == before


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [*children, *(each for child in children for each in descendants(child))]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("stop", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 2), (signal.SIGKILL, 2)]
)
def test_a_stopped_run_leaves_no_process_and_the_next_reuses_its_shards(
    source, tmp_path, stop, workers
):
    output, stalled = tmp_path / "out", tmp_path / "stalled"
    put(tmp_path / "site/sitecustomize.py", STALL)
    last = (tmp_path / "clean/annotations/instances_val.json").read_text()
    variables = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path]),
        "STALL_AT": next(name for name in numbered(12) if name in last),
        "STALLED": str(stalled),
        "TMPDIR": str(tmp_path),
    }
    command = [*COMMAND, "convert", source, "-o", output, f"--workers={workers}"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=os.environ | variables, preexec_fn=heed_ctrl_c
    ) as run:
        wait_for(stalled.is_symlink, "the run to reach its last shard", 60)
        family = descendants(run.pid)
        run.send_signal(stop)
        # Workers share the launcher's stderr, so it closes only when they have all gone.
        said = run.communicate(timeout=30)[1].decode()
    # A lone worker runs inside the launcher.
    assert len(family) == (workers if workers > 1 else 0) and "Traceback" not in said
    if stop != signal.SIGKILL:
        assert run.returncode == 128 + stop and said.endswith("run the command again to carry on\n")
    assert published(output) == {}

    finished = output.glob(".labelmill/staging/*/*/*.result")
    inodes = {result.with_suffix(".records").stat().st_ino for result in finished}
    # A link keeps each inode's number from being given to another file.
    for number, records in enumerate(output.glob(".labelmill/staging/*/*/*.records")):
        os.link(records, tmp_path / f"held{number}")
    labelmill.convert(source, output, workers=1)
    assert published(output) == published(tmp_path / "clean")
    assert inodes and inodes <= {shard.stat().st_ino for shard in output.glob("*.tfrecord")}
    assert not [*output.glob(".labelmill/staging/*"), *output.glob(".labelmill/scratch/*")]
