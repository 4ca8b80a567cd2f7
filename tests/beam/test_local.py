import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import labelmill
from tests.support.command import labelmill_command
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.outputs import published

pytestmark = pytest.mark.slow

# Loaded into the launcher and every worker. It records, and refuses, what must never happen.
WATCHER = """
import os, sys

def watch(event, arguments):
    is_tensorflow = event == "import" and arguments[0].partition(".")[0] == "tensorflow"
    if is_tensorflow or event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        with open(os.environ["WATCHED"], "a") as file:
            file.write(f"{event} {arguments[0]}\\n")
        raise RuntimeError(event)

sys.addaudithook(watch)
with open(os.environ["WATCHED"], "a") as file:
    file.write("started\\n")
"""


def test_two_workers_give_one_worker_s_bytes_without_tensorflow_or_the_network(tmp_path):
    sources = [make_coco(tmp_path / "coco", numbered(30)), make_voc(tmp_path / "voc", numbered(9))]
    labelmill.convert(sources, tmp_path / "one", workers=1, missing_masks="box")
    put(tmp_path / "site/sitecustomize.py", WATCHER)
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    environment = {"PYTHONPATH": path, "WATCHED": str(tmp_path / "watched")}
    done = labelmill_command(
        *("convert", *sources, "-o", tmp_path / "two", "--workers", 2, "--runner=DirectRunner"),
        "--missing-masks=box",
        env={**os.environ, **environment},
    )
    assert done.returncode == 0, done.stderr
    stages = ["Reading annotations", "Inspecting 39 images", "Planning", "Writing 39 images"]
    # A slow machine adds counts, such as "Reading: 8 images".
    counts = re.compile(r"\w+: [\d of]+ images?")
    assert [line for line in done.stderr.splitlines() if not counts.fullmatch(line)] == stages
    # On Linux the workers are forked from one process, and inherit its hook.
    assert (tmp_path / "watched").read_text() == "started\n" * (2 if sys.platform == "linux" else 3)
    assert published(tmp_path / "one") == published(tmp_path / "two")


def test_a_fault_in_a_worker_arrives_as_its_own_error(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(3))
    with pytest.raises(labelmill.UsageError, match=r"^--classes: no class is named 'cta'.*\)$"):
        labelmill.convert(source, tmp_path / "out", workers=2, classes="cta")


def test_a_worker_that_fails_the_job_prints_no_traceback(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(3))
    put(source / "Annotations/0001.xml", "<annotation>")
    done = labelmill_command("convert", source, "-o", tmp_path / "out", "--workers=2")
    assert done.returncode == 1 and "0001.xml: not valid XML" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def stuck(tmp_path):
    """A two-worker pipeline whose own step is waiting, and the worker that it waits in."""
    source, marker = make_voc(tmp_path / "voc", numbered(3)), tmp_path / "pid"
    output = str(tmp_path / "out")
    program = f"""
        import os, sys, time, labelmill
        from labelmill.beam import MapSamples, Pipeline, ReadVoc, WriteDataset

        def wait(sample):
            os.symlink(str(os.getpid()), {str(marker)!r})
            time.sleep(60)

        try:
            with Pipeline(workers=2) as p:
                p | ReadVoc({str(source)!r}) | MapSamples(wait) | WriteDataset({output!r})
        except labelmill.TryAgainError as error:
            sys.exit(str(error))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as launcher:
        try:
            while not marker.is_symlink():
                assert launcher.poll() is None, launcher.stderr.read()
                time.sleep(0.05)
            yield launcher, int(os.readlink(marker))
        finally:
            launcher.kill()


def test_a_killed_worker_ends_the_run_with_a_message(stuck):
    launcher, worker = stuck
    os.kill(worker, signal.SIGKILL)
    message = launcher.communicate(timeout=30)[1]
    assert message.startswith("a worker process was killed") and message.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_runner_listens_on_loopback_and_workers_die_with_it(stuck):
    launcher, _ = stuck
    descriptors = f"/proc/{launcher.pid}/fd"
    sockets = {os.readlink(f"{descriptors}/{name}") for name in os.listdir(descriptors)}
    addresses = []
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as file:
            rows = [line.split() for line in file][1:]
        addresses += [r[1] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets]
    assert addresses and all("0100007F:" in address for address in addresses)
    launcher.kill()
    # Workers share the launcher's stderr, so it closes only when they have all gone.
    assert launcher.communicate(timeout=30)[1] == ""


def test_workers_that_are_not_forked_give_the_same_bytes(tmp_path, monkeypatch):
    source = make_coco(tmp_path / "coco", numbered(12))
    labelmill.convert(source, tmp_path / "one", workers=1)
    monkeypatch.setattr("labelmill.beam.workers._FORKS", False)
    labelmill.convert(source, tmp_path / "two", workers=2)
    assert published(tmp_path / "one") == published(tmp_path / "two")
