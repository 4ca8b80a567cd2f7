"""What a real server cannot be made to do. tests/label_studio has the rest."""

import base64
import json
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest

from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.remote_options import Remote
from labelmill.remotes import http, label_studio
from labelmill.storage.roots import Storage
from tests.formats.reading import BOX
from tests.support.datasets import image_bytes
from tests.support.label_studio import rectangle, task

LEGACY, PERSONAL = "ab" * 20, "head.claims.signature"
PIXELS = image_bytes()


class Stub(ThreadingHTTPServer):
    """Serves `answers` by path, and an image at any other."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers, self.lock = [], {}, threading.Lock()

    def answer(self, path, query, authorization, body):
        return self.answers.get(path, (200, PIXELS))

    def asked(self, part):
        return [request for request in self.requests if part in request[0]]


class Studio(Stub):
    def __init__(self):
        super().__init__()
        self.tasks, self.issued, self.uses_left, self.project = [], 0, 0, {}
        self.lifetime, self.most_issued, self.lost_tasks = 1000, 1000, 0

    def label(self, *references):
        self.tasks = [task(n, r, rectangle("cat", BOX)) for n, r in enumerate(references, 1)]

    def answer(self, path, query, authorization, body):
        path = path.removeprefix("/studio")
        if path == "/api/token/refresh/":
            if authorization or body != {"refresh": PERSONAL} or self.issued >= self.most_issued:
                return 401, {"detail": f"{body['refresh']} is blacklisted"}
            self.issued, self.uses_left = self.issued + 1, self.lifetime
            return 200, {"access": f"access{self.issued}"}
        if authorization != f"Token {LEGACY}":
            if authorization != f"Bearer access{self.issued}" or not self.uses_left:
                return 401, {"detail": "expired"}
            self.uses_left -= 1
        if path == "/api/tasks/":
            size, page = int(query["page_size"]), int(query["page"])
            tasks = self.tasks[size * (page - 1) : size * page]
            total = len(self.tasks) + self.lost_tasks
            return (200, {"tasks": tasks, "total": total}) if tasks or page == 1 else (404, b"")
        asked = [each for each in self.tasks if str(each["id"]) in query["ids[]"]]
        own = {"/api/projects/1/": self.project, "/api/projects/1/export": asked}
        if path in own and path not in self.answers:
            return 200, own[path]
        return super().answer(path, query, authorization, body)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, authorization = urlsplit(self.path), self.headers["Authorization"]
        query = dict(parse_qsl(url.query)) | {"ids[]": parse_qs(url.query).get("ids[]", [])}
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        with self.server.lock:
            self.server.requests.append((url.path, query, authorization))
            status, content = self.server.answer(url.path, query, authorization, body)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        if status == 302:
            self.send_header("Location", content)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def studio():
    with serving(Studio()) as server:
        yield server


@pytest.fixture
def other():
    with serving(Stub()) as server:
        yield server


@pytest.fixture
def connect(studio, monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT", 0.0001)

    def tool(token=LEGACY, prefix=""):
        monkeypatch.setenv("TOKEN", token)
        remote = Remote("label_studio", studio.url + prefix, (("project", 1),), "TOKEN")
        return label_studio.LabelStudio(remote, time.monotonic() + 60)

    return tool


@pytest.fixture
def fetch(connect, tmp_path):
    def names_and_faults(token=LEGACY, prefix="", force=False):
        tool = connect(token, prefix)
        with closing(tool.server):
            fetched = tool.fetch(tool.targets()[0], Storage({}).folder(str(tmp_path)), force)
        files = [path for path in (tmp_path / "images").rglob("*") if path.is_file()]
        assert all(path.read_bytes() == PIXELS for path in files)
        return sorted(path.name for path in files), [f.message for f in fetched.findings]

    return names_and_faults


def uploads(names):
    return [f"/data/upload/1/{name}.jpg" for name in names]


def test_an_expired_access_token_is_refreshed_once_for_all_downloads(studio, fetch):
    studio.label(*uploads("abcdefghijklmnopq"))
    studio.lifetime = 8
    names, faults = fetch(PERSONAL)
    assert (len(names), faults, studio.issued) == (17, [], 3)


def test_a_token_revoked_midway_stops_the_sync(studio, fetch):
    studio.label(*uploads("abcdef"))
    studio.lifetime, studio.most_issued = 4, 1
    with pytest.raises(UsageError, match=r"401 .*\*\*\* is blacklisted.*check the token"):
        fetch(PERSONAL)


@pytest.mark.parametrize(("count", "pages"), [(5, 3), (4, 2)])
def test_every_page_counts_towards_the_state(studio, connect, monkeypatch, count, pages):
    monkeypatch.setattr(label_studio, "PAGE_SIZE", 2)
    studio.label(*uploads(range(count)))
    tool = connect()
    with closing(tool.server):
        before = tool.targets()
        assert len(studio.asked("/api/tasks/")) == pages
        assert tool.targets() == before
        studio.tasks[-1]["updated_at"] = "later"
        assert (edited := tool.targets()) != before
        studio.project["total_annotations_number"] = 9
        assert tool.targets() != edited
        studio.lost_tasks = 1
        with pytest.raises(TryAgainError, match="tasks is not whole"):
            tool.targets()


def test_a_project_is_exported_in_batches(studio, fetch, monkeypatch):
    monkeypatch.setattr(label_studio, "TASKS_PER_EXPORT", 2)
    studio.label(*uploads("abcde"))
    assert fetch() == ([f"{name}.jpg" for name in "abcde"], [])
    assert [query["ids[]"] for _, query, _ in studio.asked("export")] == [[*"12"], [*"34"], ["5"]]


@pytest.mark.parametrize("absent", ["/storage-data/uploaded/", "/data/upload/3/a.jpg"])
def test_uploads_that_the_server_keeps_in_a_bucket(studio, fetch, absent):
    studio.label("upload/3/a.jpg")
    studio.answers = {absent: (404, b""), "/upload/3/a.jpg": (404, b"")}
    assert fetch() == (["a.jpg"], [])
    assert studio.asked("storage-data")[0][1]["filepath"] == "upload/3/a.jpg"


@pytest.mark.parametrize("token", [LEGACY, PERSONAL])
def test_another_origin_gets_no_token(studio, other, fetch, token):
    studio.label(f"{other.url}/a.jpg", *uploads("b"), "s3://bucket/c.jpg")
    studio.answers["/data/upload/1/b.jpg"] = 302, f"{other.url}/moved"
    studio.answers["/tasks/3/presign/"] = 302, f"{other.url}/signed?Signature=1"
    assert fetch(token) == (["a.jpg", "b.jpg", "c.jpg"], [])
    assert [authorization for _, _, authorization in other.requests] == [None] * 3
    ((_, query, _),) = studio.asked("presign")
    assert base64.urlsafe_b64decode(query["fileuri"]) == b"s3://bucket/c.jpg"


def test_another_origins_401_is_not_about_our_token(studio, other, fetch):
    studio.label(f"{other.url}/a.jpg", *uploads("bc"))
    studio.answers["/data/upload/1/b.jpg"] = 302, f"{other.url}/a.jpg"
    other.answers["/a.jpg"] = 401, b""
    names, faults = fetch()
    assert (names, len(faults)) == (["c.jpg"], 2)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ((404, b""), "404"),
        ((403, b""), "403"),
        ((200, b"\n<html>Log in"), "a web page"),
        ((500, {"detail": "'NoneType' object has no attribute 'has_permission'"}), "no longer has"),
    ],
)
def test_a_missing_image_is_reported_and_asked_for_again(studio, fetch, answer, fault):
    studio.label(*uploads("ab"))
    studio.answers["/data/upload/1/b.jpg"] = answer
    names, (message,) = fetch()
    assert names == ["a.jpg"] and fault in message
    studio.answers.clear()
    assert fetch() == (["a.jpg", "b.jpg"], [])
    assert (len(studio.asked("a.jpg")), len(studio.asked("b.jpg"))) == (1, 2)


def test_an_address_that_is_no_url(studio, fetch):
    studio.label("http://127.0.0.1:port/a.jpg", *uploads("b"))
    assert fetch() == (["b.jpg"], ["an address is not an http(s) URL"])


def test_a_failing_host_is_not_retried_for_every_image(studio, other, fetch):
    studio.label(*(f"{other.url}/{n}.jpg" for n in range(20)), f"{other.url}/z.jpg")
    other.answers = {f"/{n}.jpg": (503, b"") for n in range(20)}
    names, faults = fetch()
    assert (names, len(faults)) == (["z.jpg"], 20)
    assert len(other.requests) <= 21 + 4 * http.ATTEMPTS


@pytest.mark.parametrize(
    ("path", "answer"),
    [("/data/upload/1/a.jpg", (503, b"")), ("/api/projects/1/export", (200, b'[{"id": 1, "da'))],
)
def test_a_fault_of_the_server_may_pass(studio, fetch, path, answer):
    studio.label(*uploads("a"))
    studio.answers[path] = answer
    with pytest.raises(TryAgainError):
        fetch()


def test_the_cache_follows_the_tasks_and_force_fetches_again(studio, fetch):
    studio.label(*uploads("ab"))
    fetch()
    studio.label(*uploads("bc"))
    assert (fetch(), len(studio.asked("b.jpg"))) == ((["b.jpg", "c.jpg"], []), 1)
    fetch(force=True)
    assert len(studio.asked("b.jpg")) == 2


def test_a_server_under_a_prefix(studio, fetch):
    studio.label("/studio/data/upload/1/a.jpg", "/data/upload/1/b.jpg")
    fetch(prefix="/studio")
    asked = sorted(path for path, _, _ in studio.asked(".jpg"))
    assert asked == ["/studio/data/upload/1/a.jpg", "/studio/data/upload/1/b.jpg"]
