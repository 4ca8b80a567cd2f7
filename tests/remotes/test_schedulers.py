"""The sync jobs in configs/, and the command lines that pipelines/schedulers/ holds."""

import configparser
import json
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import yaml

from labelmill.cli import main
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from labelmill.model.remote_options import parse_duration, parse_remote
from tests.remotes.cvat_server import TOKEN, CvatServer, Task, frames
from tests.remotes.syncing import images_by_split, run_sync
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, numbered, put
from tests.support.outputs import manifest

pytestmark = pytest.mark.slow

SCHEDULERS = ROOT / "pipelines/schedulers"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Reads an example, with its paths moved into a machine laid out under tmp_path."""
    places = {
        "/etc/labelmill": tmp_path / "etc",
        "/var/lib/labelmill": tmp_path,
        "/opt/labelmill/bin": Path(sys.executable).parent,
        "/opt/labelmill/pipelines": ROOT / "pipelines",
    }

    def read(name):
        text = (SCHEDULERS / name).read_text()
        for path, place in places.items():
            text = text.replace(path, str(place))
        return text

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with CvatServer() as server:
        server.tasks = {1: Task(frames("a", 3)), 2: Task(frames("b", 1), completed=False)}
        job = (ROOT / "configs/sync-cvat.yaml").read_text()
        put(tmp_path / "etc/sync-cvat.yaml", job.replace("https://cvat.example.com", server.url))
        yield read
    assert manifest(tmp_path / "records/latest")["counts"]["written"]["images"] == 3


def test_crontab(installed, tmp_path):
    setting, entry = (line for line in installed("crontab").splitlines() if line[:1] not in "#")
    assert "%" not in entry, "cron reads it as a line break"
    put(tmp_path / "etc/cvat-token", f"{TOKEN}\n")
    done = subprocess.run(
        ["/bin/sh", "-c", entry.split(maxsplit=5)[5]],
        env=dict([setting.split("=")]),
        capture_output=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert json.loads((tmp_path / "last-sync.json").read_text())["status"] == "written"


def test_systemd_units(installed, tmp_path, monkeypatch):
    units = configparser.ConfigParser(interpolation=None)
    names = ("labelmill-sync.service", "labelmill-sync.timer")
    paths = [put(tmp_path / name, installed(name)) for name in names]
    units.read(paths)
    program, *arguments = shlex.split(units["Service"]["ExecStart"])
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    assert shutil.which(program) and main(arguments) == 0
    deadline = load_job_file(str(tmp_path / "etc/sync-cvat.yaml"), SYNC_KEYS)["deadline"]
    assert parse_duration(units["Service"]["TimeoutStartSec"]) > parse_duration(deadline)
    assert units["Timer"]["OnCalendar"]
    if shutil.which("systemd-analyze"):
        command = ["systemd-analyze", "verify", "--man=no", *paths]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and "labelmill-sync" not in done.stdout + done.stderr


def test_kubernetes_cronjob(installed, tmp_path, monkeypatch):
    job = yaml.safe_load(installed("cronjob.yaml"))["spec"]["jobTemplate"]["spec"]
    pod = job["template"]["spec"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts == {"job": str(tmp_path / "etc"), "data": str(tmp_path)}
    assert {volume["name"] for volume in pod["volumes"]} == mounts.keys()
    (secret,) = container["env"]
    monkeypatch.setenv(secret["name"], TOKEN)
    program, *arguments = container["command"] + container["args"]
    # Worker processes would triple the time, and have tests of their own.
    assert program == "labelmill" and main([*arguments, "--workers=1"]) == 0


def test_airflow_dag(installed, tmp_path, monkeypatch):
    airflow = MagicMock()
    for module in ("airflow.sdk", "airflow.providers.apache.beam.operators.beam"):
        monkeypatch.setitem(sys.modules, module, airflow)
    exec(installed("airflow_dag.py"), {})
    task = airflow.BeamRunPythonPipelineOperator.call_args.kwargs
    options = task["pipeline_options"] | {"labels": "airflow-version=v3-0-0"}
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    command = [task["py_interpreter"], task["py_file"], f"--runner={task['runner']}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["status"] == "written"


def test_the_entry_point_respells_our_flags_and_leaves_beams():
    respell = runpy.run_path(str(ROOT / "pipelines/sync.py"))["sync_arguments"]
    given = "--runner=R --allow_shrink --classes=a --job_name=j --group_by=a_b --classes=b"
    wanted = "sync --runner=R --allow-shrink --job_name=j --group-by=a_b --classes=a,b"
    assert respell(given.split()) == wanted.split()


def test_folder_job(tmp_path, capsys):
    make_coco(tmp_path / "build/demo/coco", numbered(5))
    job = put(tmp_path / "configs/job.yaml", (ROOT / "configs/sync-folder.yaml").read_text())
    assert images_by_split(run_sync(capsys, job)) == {"train": 4, "val": 1}


def test_label_studio_job():
    job = load_job_file(str(ROOT / "configs/sync-label-studio.yaml"), SYNC_KEYS)
    remote = parse_remote("label_studio", job["label_studio"], str(ROOT / "configs"))
    assert remote.targets == (("project", 3),)
    assert remote.token_file == str(Path.home() / ".config/labelmill/label-studio-token")
