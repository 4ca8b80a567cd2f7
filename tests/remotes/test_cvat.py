"""Syncing from a stand-in server, through the real cvat-sdk."""

import logging
import shutil
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from labelmill import __version__
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.remote_options import parse_remote
from labelmill.remotes import http
from labelmill.remotes.cvat import Cvat
from labelmill.storage.local import LocalFolder
from tests.remotes.cvat_server import (
    TOKEN,
    Answer,
    CvatServer,
    Loopback,
    Task,
    brush,
    frames,
    rectangle,
    status,
)
from tests.remotes.syncing import images_by_split, records
from tests.support.datasets import put
from tests.support.outputs import published, read_records

START, POLL, DOWNLOAD = "/dataset/export", "/api/requests/", "/dataset/download"
EVERY_STEP = ["/api/projects/12", "/api/labels", "/api/tasks", START, POLL, DOWNLOAD]
TWO_FRAMES = ["a0.jpg", "a1.jpg"]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses that were asked for. None is sat out."""
    asked = []
    clock = SimpleNamespace(sleep=asked.append, monotonic=time.monotonic, time=time.time)
    monkeypatch.setattr(http, "time", clock)
    return asked


@pytest.fixture
def connect(server, tmp_path):
    def make(seconds=600, **keys):
        remote = parse_remote("cvat", {"url": server.url, "project": 12, **keys}, str(tmp_path))
        return Cvat(remote, time.monotonic() + seconds)

    return make


@pytest.fixture
def fetch(connect, tmp_path):
    """Everything but the conversion. Returns the names of the images."""

    def run(**keys):
        tool = connect(**keys)
        (target,) = tool.targets()
        fetched = tool.fetch(target, LocalFolder(str(tmp_path)), False)
        with zipfile.ZipFile(tmp_path / fetched.source) as archive:
            return [name.split("/")[-1] for name in archive.namelist() if name.endswith(".jpg")]

    return run


def test_the_clients_own_export_accepts_the_stand_in(server, tmp_path):
    from cvat_sdk import Client

    with Client(server.url, check_server_version=False) as client:
        client.api_client.set_default_header("Authorization", f"Bearer {TOKEN}")
        project = client.projects.retrieve(12)
        assert [task.id for task in project.get_tasks()] == [1]
        assert [label.name for label in project.get_labels()] == ["cat", "dog"]
        assert client.jobs.retrieve(101).task_id == 1
        project.export_dataset(
            "COCO 1.0", tmp_path / "own.zip", location="local", status_check_period=0
        )
    assert [(tmp_path / "own.zip").read_bytes()] == list(server.files.values())


def test_a_projects_subsets_become_splits_and_its_shapes_objects(server, sync, tmp_path):
    turned = rectangle("dog", (16, 18, 32, 12), rotation=90)
    server.tasks = {
        1: Task(frames("a", 3), "Train"),
        2: Task({"a0.jpg": [turned, brush("cat", 8, 16)]}, "Validation"),
        3: Task({"day 1/a0.jpg": [rectangle("dog")], "empty.jpg": []}, "Test"),
        4: Task(frames("other", 1), project=13),
    }
    assert images_by_split(sync()) == {"train": 3, "val": 1, "test": 2}
    assert server.exported() == ["tasks/1", "tasks/2", "tasks/3"]
    (record,) = read_records(tmp_path / "out", "val-*")
    edges = [record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]
    assert dict(zip(record["image/object/class/text"], zip(*edges, strict=True), strict=True)) == {
        b"dog": pytest.approx((26 / 64, 8 / 48, 38 / 64, 40 / 48)),
        b"cat": pytest.approx((8 / 64, 0, 24 / 64, 1)),
    }
    assert record["image/object/is_crowd"] == [0, 0]


def test_tasks_and_jobs_merge_and_what_overlaps_is_taken_once(server, sync):
    server.tasks = {n: Task(frames("frame_", n), project=20 + n) for n in (1, 2, 3, 4)}
    outcome = sync(project=21, task=[1, 2], job=[101, 102, 103])
    assert server.exported() == ["tasks/1", "tasks/2", "jobs/103"]
    assert images_by_split(outcome) == {"train": 5, "val": 1}


def test_nothing_is_fetched_until_something_changes(server, sync, tmp_path):
    first, before = sync("--keep=2"), published(tmp_path / "out/latest")
    again = sync("--keep=2")
    assert (first.summary["status"], again.summary["status"]) == ("written", "unchanged")
    for key in ("counts", "labels", "output"):
        assert again.summary[key] == first.summary[key]
    assert published(tmp_path / "out/latest") == before
    assert "pet" in sync("--keep=2", "--map=cat=pet").summary["labels"]
    assert len(server.exported()) == len(server.seen(DOWNLOAD)) == 1


def test_force_fetches_once_cvats_own_copy_has_expired_and_a_lost_file_is_made_again(
    server, sync, tmp_path
):
    sync()
    server.tasks[1].frames["a0.jpg"].append(rectangle("dog"))
    assert sync().summary["status"] == "unchanged"
    assert sync("--force").summary["status"] == "unchanged"
    server.forget_exports()
    assert sync("--force").summary["changes"] == {"added": 0, "changed": 1, "removed": 0}
    (tmp_path / "out/train-00000-of-00001.tfrecord").unlink()
    assert sync().summary["status"] == "written"
    assert len(read_records(tmp_path / "out")) == 2
    assert len(server.exported()) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda server: setattr(server.tasks[1], "edits", 1),
        lambda server: setattr(server.tasks[1], "subset", "Test"),
        lambda server: server.tasks.pop(2),
        lambda server: server.labels.append("ant"),
        lambda server: setattr(server, "labels", ["cat", "wolf"]),
    ],
    ids=["edit", "subset", "task deleted", "label added", "label renamed"],
)
def test_a_change_is_noticed_on_any_page(server, connect, change):
    server.tasks[2], server.most_per_page = Task(frames("b", 1)), 1
    before = connect().targets()
    assert connect().targets() == before
    change(server)
    assert connect().targets() != before


def test_splits_and_ids_hold_when_cvat_renumbers(server, sync, tmp_path):
    server.tasks = {5: Task(frames("m", 5, "dog") | frames("n", 5))}
    sync()
    before = records(tmp_path / "out")
    server.tasks[2], server.labels = Task(frames("a", 5, "ant")), ["ant", "dog", "cat"]
    outcome = sync()
    assert outcome.summary["labels"] == {"cat": 1, "dog": 2, "ant": 3}
    assert images_by_split(outcome) == {"train": 12, "val": 3}
    after = records(tmp_path / "out")
    assert len(before) == 10 and {pixels: after[pixels] for pixels in before} == before


def test_only_completed_tasks_are_fetched_each_once(server, sync, tmp_path):
    # Frames of videos have the same names in every task.
    server.tasks = {n: Task(frames("frame_", 5), completed=False) for n in (1, 2, 3)}
    nothing = sync(project=12, only_completed=True)
    assert (nothing.status, server.exported()) == (1, [])
    assert "no completed work" in nothing.stderr

    server.tasks[2].completed = True
    sync(project=12, only_completed=True)
    before = records(tmp_path / "out")
    server.tasks[1].completed, server.tasks[3].edits = True, 1
    assert images_by_split(sync(project=12, only_completed=True)) == {"train": 8, "val": 2}
    after = records(tmp_path / "out")
    assert len(before) == 5 and {pixels: after[pixels] for pixels in before} == before

    server.tasks[1].completed = False
    sync(project=12, only_completed=True)
    assert records(tmp_path / "out") == before
    assert server.exported() == ["tasks/2", "tasks/1"]
    assert [path.name for path in (tmp_path / "out/.labelmill/cache").iterdir()] == ["cvat-task-2"]


def test_only_completed_applies_to_named_tasks_and_jobs(server, connect):
    server.tasks = {n: Task({}, completed=n % 2 == 1) for n in (1, 2, 3, 4)}
    tool = connect(project=None, task=[1, 2], job=[103, 104], only_completed=True)
    assert [(target.kind, target.id) for target in tool.targets()] == [("task", 1), ("job", 103)]


@pytest.mark.parametrize("count", [201, 250])
def test_paging_misses_no_task_though_one_is_deleted_meanwhile(server, connect, count):
    server.tasks = {n: Task({}) for n in range(1, count + 1)}
    server.on("/api/tasks", None, None, lambda request: server.tasks.__delitem__(count))
    assert [target.id for target in connect(only_completed=True).targets()] == [*range(1, count)]


@pytest.mark.parametrize("slug", ["my-team", "", None])
def test_the_organization_goes_with_every_request_and_lists_take_the_projects(server, fetch, slug):
    server.organization = slug
    assert fetch(organization=slug) == TWO_FRAMES
    assert {(r.headers["X-Organization"], r.query.get("org_id")) for r in server.requests} == {
        *((slug, None), (None, "1"))
    }
    assert {r.headers["User-Agent"] for r in server.requests} == {f"labelmill/{__version__}"}


def test_tokens_from_a_named_variable_and_from_a_file(server, fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER", "from.variable")
    server.authorization = "Bearer from.variable"
    assert fetch(token_env="OTHER") == TWO_FRAMES
    put(tmp_path / "token", f"\ufeff{'0a' * 20}\r\n")
    server.authorization = f"Token {'0a' * 20}"
    assert fetch(token_file="token") == TWO_FRAMES


def test_an_export_under_way_is_waited_for_but_not_taken(server, fetch):
    server.start_export("task", 1)
    server.tasks[1].frames |= frames("late", 1)
    server.tasks[1].edits = 1
    assert fetch() == [*TWO_FRAMES, "late0.jpg"]
    assert len(server.exported()) == 2


def test_an_older_servers_409_is_waited_out(server, fetch, waits):
    server.on(START, *[Answer(409, b"Export request is being processed")] * 8)
    assert fetch() == TWO_FRAMES
    assert waits[:8] == [10] * 8


@pytest.mark.parametrize("step", EVERY_STEP)
def test_429_is_waited_for_as_long_as_it_asks(server, fetch, waits, step):
    server.on(step, *[Answer(429, headers={"Retry-After": "37"})] * 7)
    assert fetch() == TWO_FRAMES
    assert waits.count(37) == 7


def test_retry_after_may_be_a_date(server, fetch, waits):
    later = formatdate(time.time() + 300, usegmt=True)
    server.on("/api/labels", Answer(429, headers={"Retry-After": later}))
    assert fetch() == TWO_FRAMES
    assert 240 < waits[0] <= 300


@pytest.mark.parametrize("step", EVERY_STEP)
def test_5xx_is_tried_six_times_with_growing_pauses(server, fetch, waits, step):
    server.on(
        step, *(Answer(code, b"<html>down</html>") for code in (500, 502, 503, 504, 429, 503))
    )
    with pytest.raises(TryAgainError, match=r"keeps failing: .* gave 503$"):
        fetch()
    assert waits[-5:] == pytest.approx([1, 2, 4, 8, 16], rel=0.25)
    server.on(step, Answer(502))
    assert fetch() == TWO_FRAMES


def test_a_server_that_is_down(fetch):
    with Loopback() as gone:
        url = gone.url
    with pytest.raises(TryAgainError, match=r"failing: Failed to .* Connection refused$"):
        fetch(url=url)


@pytest.mark.parametrize("step", ["/api/labels", DOWNLOAD])
def test_a_cut_answer_is_fetched_again(server, fetch, step):
    server.on(step, lambda request: replace(server.usual(request), cut="declared"))
    assert fetch() == TWO_FRAMES
    assert len(server.seen(step)) == 2


@pytest.mark.parametrize(("step", "code"), [(POLL, 404), (DOWNLOAD, 404), (DOWNLOAD, 400)])
def test_an_expired_export_is_made_again(server, fetch, step, code):
    def expired(request):
        server.forget_exports()
        return Answer(code)

    server.on(step, expired)
    assert fetch() == TWO_FRAMES
    server.on(step, *[expired] * 3)
    with pytest.raises(TryAgainError, match="keeps losing the export of task 1"):
        fetch()


def test_failures_leave_the_last_export_and_the_next_sync_recovers(server, sync, tmp_path):
    sync()
    good = published(tmp_path / "out")
    server.tasks[2] = Task(frames("b", 1))

    def fails(code, text):
        outcome = sync()
        assert (outcome.status, outcome.summary["exit_status"]) == (code, code)
        assert outcome.summary["status"] == "failed"
        assert text in outcome.summary["error"] and text in outcome.stderr
        assert published(tmp_path / "out") == good

    server.on(POLL, status("failed", message="OSError: No space left on device"))
    fails(75, "CVAT could not make the export of task 2: OSError: No space left on device")
    for cut, text in (("declared", "complete message body"), ("silent", "not a whole zip")):
        server.on(DOWNLOAD, *[lambda request, c=cut: replace(server.usual(request), cut=c)] * 6)
        fails(75, text)
    server.on(START, Answer(403, {"detail": "Exporting images needs a paid plan."}))
    fails(2, "needs a paid plan")
    assert not list((tmp_path / "out").rglob("*.partial"))
    assert sync().summary["changes"] == {"added": 1, "changed": 0, "removed": 0}


def test_an_emptied_project_is_refused(server, sync, tmp_path):
    sync()
    good = published(tmp_path / "out")
    server.tasks.clear()
    assert sync().status == 1
    assert published(tmp_path / "out") == good


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"project": 12, "token_env": "WRONG"}, "401 to project 12 ({"),
        ({"project": 12, "token_env": "WRONG"}, "check the token, which may have expired"),
        ({"project": 12, "token_env": "NOT_SET"}, "there is no token in $NOT_SET"),
        ({"project": 12, "organization": "others"}, "token's rights, and the organization"),
        ({"task": 9}, '404 to task 9 ({"detail": "Not found."}); check the url and the id'),
    ],
)
def test_refusals_say_what_to_check_and_are_not_retried(server, sync, monkeypatch, keys, text):
    monkeypatch.setenv("WRONG", "expired.one")
    outcome = sync(**keys)
    assert outcome.status == 2 and text in outcome.stderr
    assert len(server.requests) <= 1


def test_a_web_page_is_not_taken_for_cvat(server, fetch):
    server.on("/api/", Answer(200, b"<!doctype html>"))
    with pytest.raises(UsageError, match=r"as CVAT would .* check the url"):
        fetch()


def test_no_pause_outlasts_the_deadline(server, fetch, waits):
    server.on(START, Answer(429, headers={"Retry-After": "3600"}))
    with pytest.raises(TryAgainError, match=r"deadline would pass .* gave 429"):
        fetch(seconds=600)
    assert waits == []


@pytest.mark.parametrize("step", [POLL, DOWNLOAD])
def test_the_deadline_ends_a_request_that_hangs(server, sync, connect, step):
    connect().targets()
    release = threading.Event()
    server.on(step, lambda request: release.wait(60) and None)
    try:
        outcome = sync("--deadline=0.3s")
    finally:
        release.set()
    assert outcome.status == 75 and "deadline" in outcome.stderr


@pytest.mark.parametrize("way", ["result_url", "redirect"])
def test_another_origin_gets_no_token(server, fetch, way):
    with Loopback() as bucket:
        signed = f"{bucket.url}/exports/12.zip?signature=hidden"
        if way == "redirect":
            server.on(DOWNLOAD, *[Answer(302, headers={"Location": signed})] * 2)
        else:
            server.result_url = signed
        bucket.on("/", lambda request: Answer(200, *server.files.values()), Answer(403))
        assert fetch(organization="my-team") == TWO_FRAMES
        with pytest.raises(UsageError, match=f"the token goes only to {server.url}") as refusal:
            fetch()
    assert "hidden" not in str(refusal.value)
    assert [list(request.headers) for request in bucket.requests] == [["Host", "User-Agent"]] * 2


@pytest.mark.parametrize("step", ["/api/projects/12", START, POLL])
def test_a_redirected_call_is_not_followed(server, fetch, step):
    with Loopback() as other:
        server.on(step, Answer(307, headers={"Location": f"{other.url}/login?key=hidden"}))
        with pytest.raises(UsageError, match=f"it points to {other.url}/login, so check the url"):
            fetch()
    assert other.requests == []


@pytest.mark.parametrize("prefix", ["", "/cvat"])
def test_a_server_that_mistakes_its_own_address(server, fetch, prefix):
    def behind_proxy(request):
        return server.usual(replace(request, path=request.path.removeprefix(prefix)))

    server.on(f"{prefix}/api/", *[behind_proxy] * 12)
    with Loopback() as inner:
        server.result_url = server.result_url.replace(server.url, inner.url + prefix)
        assert fetch(url=server.url + prefix) == TWO_FRAMES
    assert inner.requests == []


def test_a_result_url_that_is_none(server, fetch):
    server.result_url = "http://[broken"
    with pytest.raises(TryAgainError, match="not a URL"):
        fetch()


def test_the_token_is_written_nowhere(server, sync, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    outcomes, echo = [sync()], {"detail": f"Bad header: Bearer {TOKEN}"}
    for step, answers in [
        ("/api/projects/12", [Answer(401, echo)]),
        (START, [Answer(500, echo)] * 6),
        (POLL, [status("failed", message=echo["detail"])]),
        (DOWNLOAD, [Answer(403, echo)]),
    ]:
        server.on(step, *answers)
        outcomes.append(sync("--force"))
        assert "Bearer ***" in outcomes[-1].stderr
    assert DOWNLOAD in caplog.text
    files = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    everything = b"".join(files) + f"{outcomes} {caplog.text}".encode()
    assert b"format_version" in everything and TOKEN.encode() not in everything


def test_calls_and_the_download_take_the_same_proxy(server, fetch, monkeypatch):
    with Loopback() as proxy:
        proxy.usual = server.usual
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        assert fetch() == TWO_FRAMES and proxy.requests == []
        server.requests.clear()
        monkeypatch.setenv("no_proxy", "")
        assert fetch() == TWO_FRAMES and server.requests == []
    assert {r.headers.get("Proxy-Authorization") for r in proxy.requests} == {"Basic bWU6cEBzcw=="}


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_private_certificate(fetch, tmp_path, monkeypatch, request):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    request.addfinalizer(http._trust.cache_clear)
    with CvatServer(tls) as private:
        private.tasks[1] = Task(frames("a", 2))
        with pytest.raises(UsageError, match=r"certificate is not trusted .*SSL_CERT_FILE"):
            fetch(url=private.url)
        assert private.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        http._trust.cache_clear()
        assert fetch(url=private.url) == TWO_FRAMES


def test_a_missing_client_library_gives_an_install_hint(sync, monkeypatch):
    monkeypatch.setitem(sys.modules, "cvat_sdk.api_client", None)
    outcome = sync()
    assert outcome.status == 2 and "install labelmill with its [cvat] extra" in outcome.stderr
