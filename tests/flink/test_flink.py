import json
import os
import shutil
import signal
import subprocess
import zipfile
from contextlib import suppress

import pytest

import labelmill
from benchmarks.dataset import generate
from benchmarks.flink_cluster import OPENS, TASK_MANAGERS
from benchmarks.servers import wait_for
from tests.support.command import COMMAND, labelmill_command
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import manifest, published

pytestmark = pytest.mark.flink


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """COCO with masks and VOC, each with the local runner's export beside it."""
    root = tmp_path_factory.mktemp("data")
    generate(root, 1200, small=True)
    for format in ("coco", "voc"):
        labelmill.convert(root / format, root / f"{format}-local", workers=1)
    assert manifest(root / "coco-local")["masks"]
    return root


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_flink_gives_the_local_runner_s_bytes_from_two_task_managers(
    cluster, data, tmp_path, format
):
    done = labelmill_command(
        "convert", data / format, "-o", tmp_path / "out", *cluster.beam_options
    )
    assert done.returncode == 0, done.stderr
    assert published(tmp_path / "out") == published(data / f"{format}-local")
    for step in ("Parse", "Inspect", "Write"):
        assert len(busy_in(cluster, step)) == TASK_MANAGERS, step


def test_many_folders_are_matched_on_both_task_managers(cluster, tmp_path):
    for n in range(24):
        make_voc(tmp_path / f"videos/{n}", numbered(3))
    labelmill.convert(tmp_path / "videos", tmp_path / "local", workers=1)
    done = labelmill_command(
        "convert", tmp_path / "videos", "-o", tmp_path / "out", *cluster.beam_options
    )
    assert done.returncode == 0, done.stderr
    assert published(tmp_path / "out") == published(tmp_path / "local")
    assert len(busy_in(cluster, "MatchImages")) == TASK_MANAGERS


def test_a_tar_of_images_serves_a_zip_of_labels(cluster, data, tmp_path):
    sources = [
        shutil.make_archive(tmp_path / name, format, data / "voc", name)
        for name, format in (("Annotations", "zip"), ("JPEGImages", "gztar"))
    ]
    labelmill.convert(sources, tmp_path / "local", workers=1)
    done = labelmill_command("convert", *sources, "-o", tmp_path / "out", *cluster.beam_options)
    assert done.returncode == 0, done.stderr
    assert published(tmp_path / "out") == published(tmp_path / "local")
    assert not list((tmp_path / "out").rglob("*.tar"))


def busy_in(cluster, step):
    """The task managers that got elements for a step of the last job."""
    job = cluster.last_job()
    vertex = next(v for v in job["vertices"] if step in v["name"].partition("->")[0])
    subtasks = cluster.rest(f"jobs/{job['jid']}/vertices/{vertex['id']}")["subtasks"]
    return {task["taskmanager-id"] for task in subtasks if task["metrics"]["read-records"]}


def test_a_killed_worker_is_retried_and_the_bytes_are_the_same(cluster, data, tmp_path):
    output = tmp_path / "out"
    command = [*COMMAND, "convert", data / "coco", "-o", output, *cluster.beam_options]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        (partial,) = wait_for(
            lambda: list(output.glob(".labelmill/staging/*/*/.*.partial"))[:1], "a shard"
        )
        killed = wait_for(
            lambda: kill_a_writer(cluster, partial.parents[1]), "a worker with a shard open"
        )
        errors = run.communicate(timeout=300)[1]
    assert run.returncode == 0, errors
    assert (
        killed
        and cluster.rest(f"jobs/{cluster.last_job()['jid']}/exceptions")["exceptionHistory"][
            "entries"
        ]
    )
    assert published(output) == published(data / "coco-local")
    assert not list(output.glob(".labelmill/staging/*"))


def kill_a_writer(cluster, staging):
    for pid in cluster.python_workers():
        with suppress(OSError):
            opened = (os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd"))
            if any(path.startswith(str(staging)) for path in opened):
                os.kill(pid, signal.SIGKILL)
                return pid
    return None


def test_faults_in_the_data_come_back_as_exit_1(cluster, tmp_path):
    source = make_voc(tmp_path / "voc", numbered(3))
    put(source / "Annotations/0001.xml", "<annotation>")
    done = labelmill_command("convert", source, "-o", tmp_path / "out", *cluster.beam_options)
    assert done.returncode == 1 and "0001.xml: not valid XML" in done.stderr
    assert "Traceback" not in done.stderr and published(tmp_path / "out") == {}


def test_check_and_a_detached_sync_take_beam_s_options_from_their_files(cluster, data, tmp_path):
    job = {"sources": [str(data / "voc")], "output": "out", "beam": cluster.beam_options}
    done = labelmill_command(
        "sync", "--config", put(tmp_path / "job.yaml", json.dumps(job)), "--detach"
    )
    assert done.returncode == 0 and "Submitted" in done.stdout, done.stderr
    wait_for((tmp_path / "out/manifest.json").exists, "the commit")
    # The job goes on to clear its work files after the manifest is there.
    wait_for(lambda: cluster.last_job()["state"] == "FINISHED", "the job's end")
    assert published(tmp_path / "out") == published(data / "voc-local")
    done = labelmill_command("check", tmp_path / "out", "--quick", "--json", *cluster.beam_options)
    assert done.returncode == 0, done.stderr
    assert sum(split["images"] for split in json.loads(done.stdout)["splits"].values()) == 1200


def test_the_flink_runner_needs_only_a_jar(loopback_only, beam_jars, data, tmp_path):
    """Beam starts the job server and an embedded cluster, and labelmill's defaults do the rest."""
    class_path = "".join(f"  {jar.as_uri()}\n" for jar in sorted(beam_jars.glob("*.jar")))
    opens = " ".join(option.split("=")[1] for option in OPENS)
    with zipfile.ZipFile(tmp_path / "server.jar", "w") as jar:
        main = "Main-Class: org.apache.beam.runners.flink.FlinkJobServerDriver"
        jar.writestr(
            "META-INF/MANIFEST.MF", f"{main}\nAdd-Opens: {opens}\nClass-Path: .\n{class_path}"
        )
    done = labelmill_command(
        *("convert", data / "voc", "-o", tmp_path / "out", "--runner=FlinkRunner"),
        # Or each stage would start its workers anew.
        "--environment_cache_millis=20000",
        *("--flink_version=1.20", f"--flink_job_server_jar={tmp_path / 'server.jar'}"),
    )
    assert done.returncode == 0, done.stderr
    assert published(tmp_path / "out") == published(data / "voc-local")
