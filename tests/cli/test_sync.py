import json
import shutil
import subprocess
import threading
import time
from importlib import import_module
from unittest.mock import Mock

import pytest

from labelmill.cli import main
from labelmill.export import publish
from labelmill.model.summary import SplitCounts, Tally
from labelmill.rules.base import RuleContext
from labelmill.rules.outcome import shrinkage
from labelmill.samples.statistics import Statistics
from tests.remotes.cvat_server import TOKEN, CvatServer, Task, frames
from tests.remotes.syncing import images_by_split, run_sync, write_job
from tests.support.command import COMMAND
from tests.support.datasets import make_coco, numbered, put
from tests.support.outputs import published, read_records


def test_of_two_syncs_started_together_one_works_and_one_exits_75(tmp_path, monkeypatch):
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    one_has_ended, results = threading.Event(), {}

    def run(job):
        command = [*COMMAND, "sync", "--config", job, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        results[done.returncode] = json.loads(done.stdout), done.stderr
        one_has_ended.set()

    with CvatServer() as server:
        server.tasks[1] = Task(frames("a", 5))
        # Whichever comes first is held here, so that the two are sure to overlap.
        server.on("/api/projects/12", lambda request: one_has_ended.wait(60) and None)
        job = write_job(tmp_path, cvat={"url": server.url, "project": 12})
        runs = [threading.Thread(target=run, args=(job,)) for _ in range(2)]
        for thread in runs:
            thread.start()
        for thread in runs:
            thread.join()
    assert sorted(results) == [0, 75]
    assert (results[0][0]["status"], results[0][1]) == ("written", "")
    assert results[75][0]["exit_status"] == 75 and "another run is writing" in results[75][1]
    assert server.exported() == ["tasks/1"]
    assert len(read_records(tmp_path / "out")) == 5


def test_a_folder_that_shrinks_by_over_half_is_refused_unless_allowed(tmp_path, capsys):
    job = write_job(tmp_path, sources=["coco"], keep=2)
    make_coco(tmp_path / "coco", numbered(10))
    assert images_by_split(run_sync(capsys, job)) == {"train": 8, "val": 2}
    good = published(tmp_path / "out/latest")

    def refusal(images, *flags):
        make_coco(tmp_path / "coco", images)
        outcome = run_sync(capsys, job, *flags)
        assert (outcome.status, outcome.summary["status"]) == (1, "failed")
        assert published(tmp_path / "out/latest") == good
        return [group["code"] for group in outcome.summary["findings"]], outcome.stderr

    codes, text = refusal(numbered(4))
    assert codes == ["export-shrunk", "image-unseen"] and "from 10 images to 4" in text
    assert refusal({name: [] for name in numbered(10)}, "--allow-shrink")[0] == ["nothing-to-write"]

    make_coco(tmp_path / "coco", numbered(4))
    allowed = run_sync(capsys, write_job(tmp_path, sources=["coco"], keep=2, allow_shrink=True))
    assert allowed.summary["changes"] == {"added": 0, "changed": 0, "removed": 6}
    assert len(read_records(tmp_path / "out/latest")) == 4


def test_half_may_go_and_objects_count_too():
    def left_with(images, objects):
        stats = Statistics({"train": SplitCounts(images, objects)})
        context = RuleContext(None, Mock(stats=stats), must_not_shrink_from=Tally(10, 30))
        return list(shrinkage.find(context))

    assert left_with(5, 15) == []
    (finding,) = left_with(10, 14)
    assert finding.message == "it would go from 30 objects to 14"


def test_a_zip_that_is_written_anew(tmp_path, capsys):
    job = write_job(tmp_path, sources=["export.zip"])

    def export(count):
        shutil.make_archive(tmp_path / "export", "zip", make_coco(tmp_path / "c", numbered(count)))
        return tmp_path / "export.zip"

    export(5)
    assert run_sync(capsys, job).summary["status"] == "written"
    good = published(tmp_path / "out")
    export(5)
    assert run_sync(capsys, job).summary["status"] == "unchanged"
    half_copied = export(6)
    put(half_copied, half_copied.read_bytes()[:9000])
    outcome = run_sync(capsys, job)
    assert outcome.status == 1 and "not a whole zip" in outcome.stderr
    assert published(tmp_path / "out") == good


@pytest.mark.runner
def test_the_deadline_also_ends_a_conversion(tmp_path, capsys, monkeypatch):
    job = write_job(tmp_path, sources=[str(make_coco(tmp_path / "coco", numbered(3)))])
    # Imported here, so that the deadline does not fall into the import.
    import_module("labelmill.beam.transforms")
    with monkeypatch.context() as patch:
        patch.setattr(publish, "_claim", lambda *arguments: time.sleep(60))
        outcome = run_sync(capsys, job, "--deadline=0.5")
    assert outcome.status == 75 and "the deadline of 0.5 s has passed" in outcome.stderr
    assert published(tmp_path / "out") == {}
    assert run_sync(capsys, job).summary["status"] == "written"


@pytest.mark.parametrize(
    ("keys", "flags", "text"),
    [
        ({}, [], "names nothing to sync from"),
        ({"sources": ["gone"]}, [], "gone does not exist"),
        ({"sources": ["."]}, ["more"], "sync does not take more"),
        ({"sources": ["."], "output": None}, [], "name a folder with -o"),
        ({"deadline": "soon"}, [], "job.yaml: deadline: 'soon' is not a time"),
        ({}, ["--deadline=0"], "labelmill: --deadline: '0' is not a time"),
        ({"allow_shrink": "perhaps"}, [], "job.yaml: allow_shrink: "),
        ({"cvat": {}, "sources": ["."]}, [], "job.yaml: cvat: give the id of a project"),
    ],
)
def test_wrong_settings_exit_2_with_a_summary(tmp_path, capsys, keys, flags, text):
    outcome = run_sync(capsys, write_job(tmp_path, **keys), *flags)
    error = outcome.stderr.removeprefix("labelmill: ").strip()
    assert outcome.status == 2 and text in outcome.stderr
    assert outcome.summary == {"status": "failed", "error": error, "exit_status": 2}


@pytest.mark.parametrize("key", ["cvat", "label-studio", "deadline", "allow_shrink"])
def test_convert_points_a_sync_job_to_sync(tmp_path, capsys, key):
    job = put(tmp_path / "job.yaml", f"output: out\n{key}: 1\n")
    assert main(["convert", "--config", str(job)]) == 2
    message = f"line 2: {key} makes this a sync job; run it with labelmill sync --config"
    assert message in capsys.readouterr().err
