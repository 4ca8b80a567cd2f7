"""A real Label Studio on loopback, and the calls that label in it."""

import json
import secrets
import socket
import subprocess
from contextlib import contextmanager

import httpx

from benchmarks.environments import PEER_VARIABLES
from benchmarks.servers import free_port, wait_for

LABELS = '<Label value="cat"/><Label value="dog"/><Label value="ant"/>'
CONFIG = '<View><Image name="image" value="$image"/>{}</View>'.format(
    "".join(
        f'<{tag} name="{tag.lower()}" toName="image">{LABELS}</{tag}>'
        for tag in ("RectangleLabels", "PolygonLabels", "BrushLabels")
    )
)
# Left unset, each of these contacts the vendor.
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    **PEER_VARIABLES,
}
ENCODE = """
import json, sys, numpy
from label_studio_sdk.converter.brush import mask2rle
print(json.dumps([mask2rle(numpy.array(mask, numpy.uint8)) for mask in json.load(sys.stdin)]))
"""
START_SECONDS = 900


class Studio:
    def __init__(self, python, folder, url, token):
        self.python, self.folder, self.url, self.token = python, folder, url, token
        self.files, self.log = folder / "files", folder / "server.log"
        self.environment = {**OFFLINE, "HOME": str(folder / "home")}

    def call(self, method, path, **options):
        headers = {"Authorization": f"Token {self.token}"}
        response = httpx.request(
            method, self.url + path, headers=headers, timeout=120, trust_env=False, **options
        )
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_project(self):
        project = {"title": "pets", "label_config": CONFIG}
        return self.call("POST", "/api/projects/", json=project)["id"]

    def add_task(self, project, **content):
        path = f"/api/projects/{project}/import?return_task_ids=true"
        return self.call("POST", path, **content)["task_ids"][0]

    def upload(self, project, name, data):
        return self.add_task(project, files={"file": (name, data)})

    def annotate(self, task, *results, **fields):
        annotation = {"result": results, **fields}
        return self.call("POST", f"/api/tasks/{task}/annotations/", json=annotation)["id"]

    def edit(self, annotation, **fields):
        self.call("PATCH", f"/api/annotations/{annotation}/", json=fields)

    def encode_masks(self, *masks):
        """By Label Studio's own converter."""
        pixels = json.dumps([mask.tolist() for mask in masks]).encode()
        command = [self.python, "-c", ENCODE]
        return json.loads(subprocess.check_output(command, input=pixels, env=self.environment))

    def log_since(self, position):
        """The server logs a request after answering it, so a later one marks the end."""
        mark = f"/health?mark={secrets.token_hex(4)}"
        self.call("GET", mark)
        wait_for(lambda: mark.encode() in self.log.read_bytes(), f"{mark} in {self.log}", 10)
        # It writes each line twice.
        return "\n".join(dict.fromkeys(self.log.read_bytes()[position:].decode().splitlines()))


@contextmanager
def running(python, folder):
    port = free_port()
    studio = Studio(python, folder, f"http://127.0.0.1:{port}", secrets.token_hex(20))
    for name in ("files", "home", "data"):
        (folder / name).mkdir()
    command = [
        *(python.with_name("label-studio"), "start", "--no-browser", "--data-dir", folder / "data"),
        *("--internal-host", "127.0.0.1", "--port", str(port)),
        *("--username", "test@example.com", "--password", secrets.token_hex(8)),
        *("--user-token", studio.token, "--enable-legacy-api-token"),
    ]
    environment = studio.environment | {
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(studio.files),
        "PYTHONUNBUFFERED": "1",
    }
    # Not benchmarks.servers.started, which would hand it the developer's own variables.
    with studio.log.open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, cwd=folder
        )

    def is_listening():
        assert process.poll() is None, f"Label Studio ended:\n{studio.log.read_text()[-4000:]}"
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    try:
        wait_for(is_listening, studio.log, START_SECONDS)
        studio.call("GET", "/health")
        yield studio
    finally:
        process.kill()
        process.wait()
