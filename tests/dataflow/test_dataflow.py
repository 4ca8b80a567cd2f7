"""Jobs are built for real and sent to a stand-in for the service, on loopback."""

import base64
import bz2
import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import labelmill
from tests.support.command import labelmill_command
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, make_voc, numbered
from tests.support.outputs import published

pytestmark = pytest.mark.dataflow
FILES = ROOT / "pipelines/dataflow"

# Runs a staged graph on Beam's own engine, with labelmill taken from the staged wheel.
RUN_STAGED = """
import sys
sys.path.insert(0, sys.argv[2])
import labelmill
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

assert labelmill.__file__.startswith(sys.argv[2])
graph = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()
"""


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.jobs.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(self.server.status, {"id": "1", "currentState": "JOB_STATE_PENDING"})

    def do_GET(self):
        self.server.asked.append(self.path)
        if "/messages" in self.path:
            error = {"messageText": self.server.error, "messageImportance": "JOB_MESSAGE_ERROR"}
            self.answer(200, {"jobMessages": [{**error, "time": "2026-01-01T00:00:00Z"}]})
        elif "/jobs/" in self.path:
            self.answer(200, {"id": "1", "currentState": "JOB_STATE_FAILED"})
        else:
            self.answer(404, {})

    def answer(self, status, body):
        data = json.dumps(body if status == 200 else {"error": {"message": "No."}}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.jobs, server.asked, server.status = [], [], 200
        # Only this spelling of the host makes Beam speak plain HTTP.
        url = f"http://localhost:{server.server_port}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        server.staging = tmp_path / "staging"
        server.staging.mkdir()
        server.options = [
            *("--runner=DataflowRunner", "--project=my-project", "--region=europe-west4"),
            *(f"--dataflow_endpoint={url}", "--no_auth", f"--temp_location={server.staging}"),
        ]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_job_file_passes_beam_s_validation(service):
    config = ROOT / "configs/dataflow.yaml"
    done = labelmill_command("convert", "--config", config, "--dry_run=true", "--no_auth")
    assert done.returncode == 0 and "built" in done.stdout, done.stderr
    assert (service.jobs, service.asked) == ([], [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--region=r", "--temp_location=gs://my-bucket/t"], "project"),
        (["--region=r", "--project=my-project"], "--temp_location"),
        (["--region=r", "--project=my-project", "--temp_location=gs://b"], "--temp_location"),
        (["--temp_location=gs://my-bucket/t", "--max_num_worker=3"], "no option --max_num_worker;"),
    ],
)
def test_wrong_options_are_refused_in_one_line(service, arguments, words):
    done = labelmill_command(
        *("convert", "gs://my-bucket/coco", "-o", "gs://my-bucket/out"),
        *("--runner=DataflowRunner", "--dry_run=true", "--no_auth", *arguments),
    )
    message = done.stderr.splitlines()[-1]
    assert done.returncode == 2 and words in message and "Traceback" not in done.stderr, done.stderr


def plain_sizes(graph):
    """The sizes of a graph's pickles and of the rest. Compressed, they vary with each run's id."""
    pickle = re.compile(rb"QlpoO[\w+/]{3}(?:[\w+/]{4})*(?:[\w+/]{2}[\w+/=]=)?")
    found = map(base64.b64decode, pickle.findall(graph))
    sizes = sorted(len(bz2.BZ2Decompressor().decompress(each)) for each in found)
    assert len(sizes) > 30 and sizes[0]
    return [*sizes, len(pickle.sub(b"", graph))]


def test_the_request_does_not_grow_with_the_dataset(service, tmp_path):
    sizes = []
    # The first run may compile Beam, and its functions then pickle to other sizes.
    for name, count in (("new", 2), ("few", 2), ("lot", 2000)):
        source = make_voc(tmp_path / name, numbered(count), size=(8, 8))
        done = labelmill_command(
            *("convert", source, "-o", tmp_path / "out", "--shared-paths", "--detach"),
            *(f"--job_name={name}", *service.options),
        )
        assert done.returncode == 0 and "Submitted" in done.stdout, done.stderr
        graph = (service.staging / "pipeline.pb").read_bytes()
        sizes.append([*plain_sizes(graph), len(service.jobs[-1])])
    # A path for each image would add thousands of bytes.
    changes = [abs(lot - few) for few, lot in zip(*sizes[1:], strict=True)]
    assert max(changes) < 100 and sum(changes) < 200
    assert len(service.jobs[-1]) < 50_000 and not (tmp_path / "out").exists()


def test_the_staged_graph_and_wheel_publish_without_the_launcher(service, tmp_path):
    source = make_coco(tmp_path / "coco", numbered(12))
    done = labelmill_command(
        "convert", source, "-o", tmp_path / "out", "--shared-paths", "--detach", *service.options
    )
    assert done.returncode == 0, done.stderr
    folder = service.staging
    (wheel,) = folder.glob("labelmill-*.whl")
    assert not list(folder.glob("*main_session*")) and wheel.name.encode() in service.jobs[0]
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--quiet"]
    subprocess.run([*install, "--target", tmp_path / "site", wheel], check=True)
    run = [sys.executable, "-c", RUN_STAGED, folder / "pipeline.pb", tmp_path / "site"]
    subprocess.run(run, check=True)
    labelmill.convert(source, tmp_path / "local", workers=1)
    assert published(tmp_path / "out") == published(tmp_path / "local") != {}


def test_the_wheel_asks_for_the_store_s_library_unless_there_is_an_image(service):
    command = ["convert", "gs://my-bucket/a.zip", "-o", "gs://my-bucket/out", "--detach"]
    assert labelmill_command(*command, *service.options).returncode == 0
    (wheel,) = service.staging.glob("labelmill-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        needs = archive.read(f"labelmill-{labelmill.__version__}.dist-info/METADATA").decode()
    assert "Requires-Dist: gcsfs" in needs and "s3fs" not in needs and "tensorflow" not in needs
    done = labelmill_command(*command, *service.options, "--sdk_container_image=images/worker")
    assert done.returncode == 0 and service.asked == []
    assert b"images/worker" in service.jobs[1] and b".whl" not in service.jobs[1]


def test_a_worker_s_fault_comes_back_with_its_exit_status(service, tmp_path):
    service.error = "Traceback ...\nRuntimeError: [labelmill exit 2] no class is named 'cta' [end]"
    source = make_voc(tmp_path / "voc", numbered(2))
    done = labelmill_command(
        "convert", source, "-o", tmp_path / "out", "--shared-paths", *service.options
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "labelmill: no class is named 'cta'",
    )


def test_a_refused_job_is_a_message(service):
    service.status = 403
    done = labelmill_command(
        "convert", "gs://my-bucket/coco", "-o", "gs://my-bucket/out", "--detach", *service.options
    )
    assert done.returncode == 2 and "could not be submitted" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr


def test_the_template_s_launcher_takes_its_metadata_s_parameters(service, tmp_path):
    given = {
        "sources": "gs://my-bucket/coco 'gs://my-bucket/more voc.zip'",
        "output": "gs://my-bucket/out",
        "flags": "--trainer=model-garden --val-split 10%",
    }
    parameters = json.loads((FILES / "metadata.json").read_text())["parameters"]
    assert [parameter["name"] for parameter in parameters] == list(given)
    for parameter in parameters:
        assert all(re.match(r, given[parameter["name"]]) for r in parameter.get("regexes", []))
    command = [sys.executable, FILES / "launcher.py", *(f"--{k}={v}" for k, v in given.items())]
    template = f"--template_location={tmp_path / 'job.json'}"
    done = subprocess.run([*command, *service.options, template], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "job.json").read_text())["name"].startswith("labelmill-")
    assert (service.jobs, service.asked) == ([], [])


def test_the_dockerfile_copies_what_exists_and_has_the_pinned_beam():
    text = (FILES / "Dockerfile").read_text()
    copied = [p for line in re.findall(r"^COPY (?!--)(.+)", text, re.M) for p in line.split()[:-1]]
    assert len(copied) == 6 and all(os.path.exists(ROOT / path) for path in copied)
    version = re.search(r"_sdk:(\S+)", text)[1]
    assert f"apache-beam=={version}\n" in (ROOT / "constraints/labelmill.txt").read_text()


def test_only_the_serial_steps_ask_for_a_large_worker(service):
    from apache_beam.portability.api import beam_runner_api_pb2

    command = ["convert", "gs://my-bucket/coco", "-o", "gs://my-bucket/out", "--detach"]
    assert labelmill_command(*command, *service.options).returncode == 0
    graph = beam_runner_api_pb2.Pipeline.FromString((service.staging / "pipeline.pb").read_bytes())
    hints = {id: each.resource_hints for id, each in graph.components.environments.items()}
    hinted = {
        step.unique_name.partition("/")[0]
        for step in graph.components.transforms.values()
        if hints.get(step.environment_id, {}).get("beam:resources:min_ram_bytes:v1")
        == b"8000000000"
    }
    assert hinted == {"List", "ListMatched", "Select", "Plan", "Commit"}
