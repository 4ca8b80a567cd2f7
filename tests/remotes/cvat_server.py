"""A stand-in for the part of CVAT's REST API that a sync uses, on loopback."""

import json
import re
import threading
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.remotes.cvat_export import HEIGHT, WIDTH, imitated_zip
from tests.support.datasets import image_bytes

TOKEN = "Xq7TbR2m.sAmpleT0kenThatMustNeverBeShown1"
_CREATED = "2026-01-01T00:00:00Z"


def rectangle(label, box=(8, 12, 32, 24), rotation=0.0, **more):
    """`box` is x, y, width and height, before the turn."""
    return {"type": "rectangle", "label": label, "box": box, "rotation": rotation, **more}


def brush(label, first, columns, **more):
    """A mask over whole columns."""
    return {"type": "mask", "label": label, "box": (first, 0, columns, HEIGHT), **more}


def video(count, label="cat"):
    return Task({f"frame_{n:06d}.jpg": [rectangle(label)] for n in range(count)}, is_video=True)


def frames(prefix, count, label="cat"):
    return {f"{prefix}{n}.jpg": [rectangle(label)] for n in range(count)}


@dataclass
class Task:
    """Task n has the job 100 + n, with all its frames."""

    frames: dict
    subset: str = ""
    completed: bool = True
    project: int = 12
    edits: int = 0
    """Moves updated_date."""
    is_video: bool = False
    is_own: bool = False
    """Whether the token's user owns it."""


def export_items(tasks, is_project):
    """In a project, a video's frames are numbered on from those of the earlier tasks."""
    items, offsets = [], Counter()
    for id, task in sorted(tasks.items(), key=lambda item: (item[1].subset, item[0])):
        for n, (name, shapes) in enumerate(task.frames.items(), offsets[task.subset]):
            pixels = image_bytes((WIDTH, HEIGHT), seed=zlib.crc32(f"{id} {name}".encode()))
            name = f"frame_{n:06d}.jpg" if task.is_video and is_project else name
            item = {"name": name, "subset": task.subset or "default", "shapes": shapes}
            items.append(item | {"pixels": pixels.hex()})
        offsets[task.subset] += len(task.frames)
    return items


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message


@dataclass
class Answer:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)
    cut: str | None = None
    """Half is sent: "declared" after the whole length was announced, "silent" with no length."""


class Loopback:
    """Records requests. Answers that were planned with `on` come before its own."""

    def __init__(self, tls=None):
        self.requests, self._planned = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def on(self, part, *answers):
        """For the next requests with `part` in their path: an Answer, a function or None each."""
        self._planned += [(part, answer) for answer in answers]

    def seen(self, part):
        return [request for request in self.requests if part in request.path]

    def answer(self, request):
        self.requests.append(request)
        for number, (part, planned) in enumerate(self._planned):
            if part in request.path:
                del self._planned[number]
                return (planned(request) if callable(planned) else planned) or self.usual(request)
        return self.usual(request)

    def usual(self, request):
        return Answer(404, {"detail": "Not found."})


class CvatServer(Loopback):
    def __init__(self, tls=None, exporter=imitated_zip):
        super().__init__(tls)
        self.exporter, self.label_fields, self.is_maintainer = exporter, {}, True
        # More jobs by id, each as its task, its slice of the frames, and fields.
        self.jobs, self._cached = {}, {}
        self.tasks, self.labels = {}, ["cat", "dog"]
        self.authorization, self.organization = f"Bearer {TOKEN}", "my-team"
        self.most_per_page = 100
        self.result_url = f"{self.url}/api/{{kind}}s/{{id}}/dataset/download?rq_id={{rq_id}}"
        self.files, self._polls_left = {}, {}
        self.xml_zip = None
        """What it exports as "CVAT for images 1.1". Without it, that format is switched off."""

    def exported(self):
        """Such as ["tasks/1"], for each time that an export was asked for."""
        return ["/".join(r.path.split("/")[2:4]) for r in self.seen("/dataset/export")]

    def start_export(self, kind, id):
        rq_id = f"action=export&target={kind}&target_id={id}&format=COCO_1~0&save_images=True"
        if self._polls_left.get(rq_id):
            return Answer(409, {"message": "The request is being processed", "rq_id": rq_id})
        # The server keeps an export for as long as its target's time stands still.
        version = rq_id, self._describe(kind, id)["updated_date"]
        if version not in self._cached:
            items = export_items(self._tasks_of(kind, id), kind == "project")
            self._cached[version] = self.exporter(items, self._labels())
        self.files[rq_id] = self._cached[version]
        self._polls_left[rq_id] = 2
        return Answer(202, {"rq_id": rq_id})

    def forget_exports(self):
        self.files.clear()
        self._cached.clear()
        self._polls_left.clear()

    def usual(self, request):
        if request.headers.get("Authorization") != self.authorization:
            return Answer(401, {"detail": "Invalid token."})
        if request.headers.get("Accept") not in (None, "*/*", "application/vnd.cvat+json"):
            return Answer(406, {"detail": "Could not satisfy the request Accept header."})
        if (slug := request.headers.get("X-Organization")) not in (None, "", self.organization):
            return Answer(403, {"detail": "You do not have permission to perform this action."})
        path, query = request.path, request.query
        if slug is not None and "org_id" in query:
            return Answer(400, ['You cannot specify "org_id" with "X-Organization"'])
        if path == "/api/labels":
            return self._page(request, [] if slug == "" else self._labels())
        if path == "/api/tasks":
            ids = sorted(self._tasks_of("project", int(query["project_id"])), reverse=True)
            sees_all = self.is_maintainer and (slug or query.get("org_id") == "1")
            ids = [id for id in ids if slug != "" and (sees_all or self.tasks[id].is_own)]
            return self._page(request, [self._describe("task", id) for id in ids])
        if polled := re.fullmatch(r"/api/requests/([^/&=]+)", path):
            return self._poll(unquote(polled[1]))
        found = re.fullmatch(r"/api/(project|task|job)s/(\d+)(/dataset/\w+|/annotations/?)?", path)
        if not found or not (found[2] == "12" or self._tasks_of(found[1], int(found[2]))):
            return super().usual(request)
        kind, id, action = found[1], int(found[2]), found[3]
        if action is None:
            return Answer(200, self._describe(kind, id))
        if action.startswith("/annotations"):
            (task,) = self._tasks_of(kind, id).values()
            shapes = [
                {"type": s["type"], "frame": n, "group": s.get("group", 0)}
                | {"label_id": self.labels.index(s["label"]) + 1}
                for n, held in enumerate(task.frames.values())
                for s in held
            ]
            return Answer(200, {"version": 0, "tags": [], "shapes": shapes, "tracks": []})
        if action == "/dataset/download":
            return Answer(200, self.files[query["rq_id"]])
        asked = (request.method, query["format"], query["save_images"].lower(), query["location"])
        if asked == ("POST", "CVAT for images 1.1", "true", "local"):
            if self.xml_zip is None:
                return Answer(405)
            rq_id = f"action=export&target={kind}&target_id={id}&format=CVAT_for_images_1~1"
            self.files[rq_id], self._polls_left[rq_id] = self.xml_zip, 2
            return Answer(202, {"rq_id": rq_id})
        if asked != ("POST", "COCO 1.0", "true", "local"):
            return Answer(400, ["Unknown format specified for the request"])
        return self.start_export(kind, id)

    def _labels(self):
        usual = ({"id": n, "name": name, "type": "any"} for n, name in enumerate(self.labels, 1))
        return [label | self.label_fields.get(label["name"], {}) for label in usual]

    def _tasks_of(self, kind, id):
        if kind == "job" and id in self.jobs:
            n, part, _ = self.jobs[id]
            return {n: replace(self.tasks[n], frames=dict([*self.tasks[n].frames.items()][part]))}
        return {
            n: task
            for n, task in self.tasks.items()
            if id == {"project": task.project, "task": n, "job": 100 + n}[kind]
        }

    def _describe(self, kind, id):
        tasks = self._tasks_of(kind, id)
        # A change of the labels, or of a project's tasks, moves the time too.
        edits = sum(task.edits for task in tasks.values())
        edits += zlib.crc32(
            repr((self.labels, [*tasks], [t.subset for t in tasks.values()])).encode()
        )
        fields = {
            "id": id,
            "organization": 1,
            "updated_date": f"2026-01-02T00:00:00.{edits % 10**6:06d}Z",
        }
        fields["labels"] = {"url": f"{self.url}/api/labels?{kind}_id={id}"}
        if kind == "project":
            listing = {"url": f"{self.url}/api/tasks?project_id={id}", "count": len(tasks)}
            return {**fields, "name": "Pets", "tasks": listing}
        ((n, task),) = tasks.items()
        fields["project_id"] = task.project
        fields["status"] = "completed" if task.completed else "annotation"
        if kind == "job":
            fields["issues"] = {"url": f"{self.url}/api/issues?job_id={id}", "count": 0}
            fields |= {"task_id": n, "state": "completed" if task.completed else "new"}
            return fields | {"type": "annotation"} | self.jobs.get(id, [{}])[-1]
        jobs = {"url": f"{self.url}/api/jobs?task_id={id}", "count": 1}
        jobs |= {"completed": int(task.completed), "validation": 0}
        return {**fields, "name": f"Task {id}", "subset": task.subset, "jobs": jobs}

    def _page(self, request, items):
        number = int(request.query.get("page", 1))
        size = min(int(request.query.get("page_size", 10)), self.most_per_page)
        results = items[(number - 1) * size : number * size]
        if number > 1 and not results:
            return Answer(404, {"detail": "Invalid page."})
        more = f"{self.url}{request.path}?page={number + 1}" if number * size < len(items) else None
        return Answer(200, {"count": len(items), "next": more, "results": results})

    def _poll(self, rq_id):
        if rq_id not in self.files:
            return Answer(404, "There is no request with specified id")
        left = self._polls_left[rq_id] = max(self._polls_left[rq_id] - 1, 0)
        if left:
            return status("queued", rq_id)
        asked = dict(parse_qsl(rq_id))
        url = self.result_url.format(
            kind=asked["target"], id=asked["target_id"], rq_id=quote(rq_id, safe="")
        )
        return status("finished", rq_id, result_url=url)


def status(word, id="1", **more):
    operation = {"type": "export:dataset", "target": "project"}
    fields = {"id": id, "status": word, "operation": operation, "created_date": _CREATED}
    return Answer(200, {**fields, "message": "", **more})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers)
        answer = self.server.owner.answer(request)
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", "application/vnd.cvat+json")
        if answer.cut != "silent":
            self.send_header("Content-Length", str(len(body)))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if answer.cut else body)
        except ConnectionError:
            self.close_connection = True

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
