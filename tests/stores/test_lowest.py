"""The lowest versions that pyproject.toml allows write what the pinned ones do."""

import json
import os
import re
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import labelmill
from benchmarks.dataset import generate
from benchmarks.environments import PROJECT, peer_python
from tests.remotes.cvat_server import TOKEN, CvatServer, Task, frames
from tests.support.datasets import put
from tests.support.outputs import published

pytestmark = pytest.mark.stores


def lowest(*arguments, **variables):
    command = [peer_python("lowest"), "-m", "labelmill", *map(str, arguments)]
    variables["PYTHONPATH"] = str(PROJECT / "src")
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_lower_bound_is_what_is_installed():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = [needs for extra, needs in project["optional-dependencies"].items() if extra != "dev"]
    declared = [Requirement(need) for needs in (project["dependencies"], *extras) for need in needs]
    pins = dict(
        re.findall(r"^([\w-]+)==(\S+)", (PROJECT / "constraints/lowest.txt").read_text(), re.M)
    )
    bounds = [
        (need.name, s.version) for need in declared for s in need.specifier if s.operator == ">="
    ]
    assert len(bounds) > 20
    for name, version in bounds:
        assert Version(pins[canonicalize_name(name)]) == Version(version), name


@pytest.mark.parametrize("store", [None, "s3", "gs", "az"])
def test_the_same_export(request, tmp_path, store):
    generate(tmp_path, 20, small=True)
    format = "voc" if store == "s3" else "coco"
    labelmill.convert(tmp_path / format, tmp_path / "pinned")
    keys = {"sources": [format], "output": "out", "verify": True}
    if bucket := store and request.getfixturevalue(store):
        keys = {
            "sources": [bucket.upload(tmp_path / format, format)],
            "output": f"{bucket.url}/out",
        }
        keys["storage_options"] = bucket.options
    lowest("convert", "--config", job := put(tmp_path / "job.yaml", json.dumps(keys)))
    if bucket:
        bucket.download("out", tmp_path / "out")
    else:
        lowest("check", "--config", job, "--report", tmp_path / "report.html")
    assert published(tmp_path / "out") == published(tmp_path / "pinned")


def test_a_sync(tmp_path):
    with CvatServer() as server:
        server.tasks[1] = Task(frames("a", 5))
        keys = {"cvat": {"url": server.url, "project": 12}, "output": "out"}
        job = put(tmp_path / "job.yaml", json.dumps(keys))
        lowest("sync", "--config", job, CVAT_ACCESS_TOKEN=TOKEN)
    assert labelmill.check(tmp_path / "out").splits["train"].images == 4
