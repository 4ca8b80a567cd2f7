"""Label Studio, from its JSON export. Its COCO and VOC exports lose masks and skew boxes."""

import base64
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

import msgspec
from msgspec import Raw, Struct

from labelmill.formats.base import batches
from labelmill.formats.json_text import decode_json
from labelmill.formats.label_studio.reader import load_tasks
from labelmill.formats.label_studio.references import image_path
from labelmill.formats.label_studio.tasks import Task
from labelmill.model import codes
from labelmill.model.errors import BadInputError, TryAgainError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.limits import MAX_IMAGE_BYTES, MAX_JSON_BYTES
from labelmill.model.remote_options import Remote
from labelmill.model.text import decode
from labelmill.remotes.base import Fetched, Target, Tool
from labelmill.remotes.http import PassingFault, Refused, Server
from labelmill.storage.folder import WritableFolder, ahead
from labelmill.storage.roots import scheme_of

T = TypeVar("T")

PAGE_SIZE = 1000
# The server builds an export whole before it answers, and ends a request after two minutes.
# The ids must also fit in a URL of 4 kB.
TASKS_PER_EXPORT = 200
_EXPORT, _IMAGES = "tasks.json", "images"
# Label Studio often runs as one process.
_DOWNLOADS_AT_ONCE = 4
# An access token lasts five minutes, and a new one can lapse too while a request waits its turn.
_MOST_REFRESHES = 3
# What Label Studio says, with status 500, each time it is asked for an upload that it has lost.
_LOST_UPLOAD = "'NoneType' object has no attribute 'has_permission'"


class _Project(Struct):
    label_config: str | None = None
    total_annotations_number: int | None = None
    """Annotations can be added in bulk without moving any task's time."""


class _TaskState(Struct):
    id: int
    updated_at: str | None = None


class _Page(Struct):
    tasks: list[_TaskState]
    total: int


class _Access(Struct):
    access: str


class LabelStudio(Tool):
    title = "Label Studio"
    format = "label-studio"

    def __init__(self, remote: Remote, deadline: float) -> None:
        super().__init__(remote, deadline)
        # A personal access token is a JWT that has to be traded for a short-lived one.
        self._is_personal = self.token.count(".") == 2
        self._refreshing = threading.Lock()
        self._failing_hosts: set[str] = set()
        self._task_ids: dict[int, list[int]] = {}
        if not self._is_personal:
            self.server.headers["Authorization"] = f"Token {self.token}"

    def targets(self) -> list[Target]:
        return [Target(kind, id, self._state(id)) for kind, id in self.remote.targets]

    def fetch(self, target: Target, cache: WritableFolder, force: bool) -> Fetched:
        try:
            self._export(target.id, cache)
            wanted = dict(self._images(cache.read(_EXPORT)))
        except BadInputError as error:
            raise TryAgainError(f"Label Studio's export of project {target.id}: {error}") from None
        present = set(cache.files(_IMAGES)["path"].to_pylist())
        list(cache.each(cache.remove, present - wanted.keys()))

        def fetch_image(path: str) -> Finding | None:
            for url in wanted[path]:
                try:
                    self._fetch_image(url, cache, path)
                    return None
                except BadInputError as error:
                    reason = str(error)
                except (IsADirectoryError, NotADirectoryError, FileExistsError):
                    reason = "its address is also a folder of other images"
                    break
            return codes.FETCH_FAILED.at(path, reason)

        new = sorted(wanted.keys() if force else wanted.keys() - present)
        return Fetched(_EXPORT, list(filter(None, ahead(fetch_image, new, _DOWNLOADS_AT_ONCE))))

    def _export(self, project: int, cache: WritableFolder) -> None:
        tasks: list[Raw] = []
        for ids in batches(self._task_ids[project], TASKS_PER_EXPORT):
            query = urlencode({"exportType": "JSON", "ids[]": ids}, doseq=True)
            url = f"{self.remote.url}/api/projects/{project}/export?{query}"
            download = partial(self.server.download, url, cache, _EXPORT, MAX_JSON_BYTES)
            self._authorised(partial(self.server.retrying, download))
            try:
                tasks += decode_json(decode(cache.read(_EXPORT))[0], list[Raw])
            except msgspec.ValidationError:
                raise BadInputError("it is not a list of tasks") from None
        cache.write(_EXPORT, b"[%s]" % b",".join(tasks))

    def _images(self, export: bytes) -> Iterator[tuple[str, list[str]]]:
        """Yield the cache path and the addresses to try for each annotated task's image."""
        for task, _ in load_tasks(decode(export)[0]):
            # The reader reports a task that is at fault.
            with suppress(BadInputError):
                if annotation := task.chosen():
                    reference = task.reference(annotation.objects()).strip()
                    yield f"{_IMAGES}/{image_path(reference)}", self._addresses(reference, task)

    def _fetch_image(self, url: str, cache: WritableFolder, path: str) -> None:
        """Raises BadInputError if the fault is this image's alone."""

        def download() -> None:
            try:
                self.server.download(url, cache, path, MAX_IMAGE_BYTES)
            except PassingFault as fault:
                if _LOST_UPLOAD in str(fault):
                    raise BadInputError("Label Studio no longer has this upload") from None
                raise

        is_own, host = self.server.is_own(url), url.partition("://")[2].partition("/")[0]
        try:
            if is_own:
                self._authorised(partial(self.server.retrying, download))
            elif host in self._failing_hosts:
                download()
            else:
                self.server.retrying(download)
        except Refused as refusal:
            if refusal.status == 401:
                raise
            raise BadInputError(str(refusal)) from None
        except (TryAgainError, PassingFault) as fault:
            if is_own:
                raise
            # Somebody else's dead host must not hold up the sync once for each image.
            self._failing_hosts.add(host)
            raise BadInputError(str(fault)) from None
        # A cached login page would never be replaced by the image.
        if cache.read(path, 0, 64).lstrip()[:1] in (b"", b"<", b"{", b"["):
            cache.remove(path)
            raise BadInputError("its address gives a web page or nothing, not an image")

    def _state(self, id: int) -> str:
        """Fingerprint the project too: it has no timestamp, and a config edit changes no task."""
        project = self._json(f"/api/projects/{id}/", _Project)
        tasks = self.server.retrying(self._tasks, id)
        self._task_ids[id] = [task.id for task in tasks]
        return fingerprint(project, tasks)

    def _tasks(self, project: int) -> list[_TaskState]:
        # Pages shift when somebody adds or deletes meanwhile, and a task could be missed.
        shifted = PassingFault(f"the list of project {project}'s tasks is not whole")
        query = {"project": project, "include": "id,updated_at", "page_size": PAGE_SIZE}
        tasks: dict[int, _TaskState] = {}
        totals: list[int] = []
        while not totals or len(tasks) < totals[0]:
            try:
                page = self._json("/api/tasks/", _Page, page=len(totals) + 1, **query)
            except Refused as refusal:
                # A page past the end is a 404.
                raise (shifted if totals and refusal.status == 404 else refusal) from None
            totals.append(page.total)
            is_stuck = page.total and all(task.id in tasks for task in page.tasks)
            if is_stuck or page.total != totals[0]:
                raise shifted
            tasks |= {task.id: task for task in page.tasks}
        return [tasks[id] for id in sorted(tasks)]

    def _addresses(self, reference: str, task: Task) -> list[str]:
        server, scheme = self.remote.url, scheme_of(reference)
        if reference.startswith("upload/"):
            # A server that keeps its uploads in a bucket gives only their keys.
            query = urlencode({"filepath": unquote(reference)})
            return [f"{server}/storage-data/uploaded/?{query}", f"{server}/data/{reference}"]
        if scheme in ("http", "https"):
            return [reference]
        if scheme is None:
            # A server under https://host/prefix may put the prefix in its references.
            prefix = f"{urlsplit(server).path}/".removeprefix("/")
            return [f"{server}/{reference.lstrip('/').removeprefix(prefix)}"]
        # The server signs, or passes on, what is in its cloud storage.
        query = urlencode({"fileuri": base64.urlsafe_b64encode(reference.encode()).decode()})
        return [f"{server}/tasks/{task.id}/presign/?{query}"]

    def _json(self, path: str, kind: type[T], **query: Any) -> T:
        return self._authorised(partial(self.server.json, path, kind, **query))

    def _authorised(self, action: Callable[[], T]) -> T:
        for _ in range(_MOST_REFRESHES if self._is_personal else 0):
            used = self.server.headers.get("Authorization")
            try:
                if used:
                    return action()
            except Refused as refusal:
                if refusal.status != 401:
                    raise
            self._refresh(used)
        return action()

    def _refresh(self, expired: str | None) -> None:
        with self._refreshing:
            if self.server.headers.get("Authorization") != expired:
                return
            # A new client does not send the expired token along.
            with closing(Server(self.title, self.remote.url, self.server.deadline)) as server:
                server.secrets = self.server.secrets
                answer = server.json("/api/token/refresh/", _Access, {"refresh": self.token})
            self.server.secrets.append(answer.access)
            self.server.headers = {"Authorization": f"Bearer {answer.access}"}
