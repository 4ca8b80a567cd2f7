"""Label Studio, from its JSON export. Its COCO and VOC exports lose masks and skew boxes."""

import base64
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from labelmill.export.spool import fingerprint
from labelmill.formats.label_studio.reader import load_tasks
from labelmill.formats.label_studio.tasks import Task, image_path
from labelmill.model import codes
from labelmill.model.errors import BadInputError, TryAgainError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_IMAGE_BYTES, MAX_JSON_BYTES
from labelmill.remotes.base import Fetched, Target, Tool
from labelmill.remotes.http import Refused
from labelmill.settings.remotes import Remote
from labelmill.storage.folder import WritableFolder, ahead
from labelmill.storage.roots import scheme_of

T = TypeVar("T")

PAGE_SIZE = 1000
_EXPORT, _IMAGES = "tasks.json", "images"
# Label Studio often runs as one process.
_DOWNLOADS_AT_ONCE = 4


class _Project(Struct):
    label_config: str | None = None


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

    def __init__(self, remote: Remote, deadline: float) -> None:
        super().__init__(remote, deadline)
        # A personal access token is a JWT that has to be traded for a short-lived one.
        self._is_personal = self.token.count(".") == 2
        self._refreshing = threading.Lock()
        if not self._is_personal:
            self.server.headers["Authorization"] = f"Token {self.token}"

    def targets(self) -> list[Target]:
        return [Target(kind, id, self._state(id)) for kind, id in self.remote.targets]

    def fetch(self, target: Target, cache: WritableFolder, force: bool) -> Fetched:
        url = f"{self.remote.url}/api/projects/{target.id}/export?exportType=JSON"
        self._download(url, cache, _EXPORT, MAX_JSON_BYTES)
        try:
            wanted = {
                f"{_IMAGES}/{image_path(reference)}": self._address(reference, task)
                for task, _ in load_tasks(cache.read(_EXPORT))
                if task.chosen() and (reference := task.reference())
            }
        except BadInputError as error:
            raise TryAgainError(f"Label Studio's export of project {target.id}: {error}") from None
        present = {entry.path for entry in cache.files(_IMAGES)}
        list(cache.each(cache.remove, present - wanted.keys()))

        def fetch_image(path: str) -> Finding | None:
            try:
                self._download(wanted[path], cache, path, MAX_IMAGE_BYTES)
            except (
                Refused,
                BadInputError,
                IsADirectoryError,
                NotADirectoryError,
                FileExistsError,
            ) as error:
                return codes.FETCH_FAILED.at(path, str(error))
            except TryAgainError as error:
                # Somebody else's dead host must not hold up every sync.
                if self.server.is_own(wanted[path]):
                    raise
                return codes.FETCH_FAILED.at(path, str(error))
            return None

        new = sorted(wanted.keys() if force else wanted.keys() - present)
        return Fetched(_EXPORT, list(filter(None, ahead(fetch_image, new, _DOWNLOADS_AT_ONCE))))

    def _state(self, id: int) -> str:
        """A project has no time of its own, and editing its config touches no task."""
        project = self._json(f"/api/projects/{id}/", _Project)
        tasks: list[_TaskState] = []
        number = 0
        while True:
            number += 1
            try:
                query = {"project": id, "include": "id,updated_at", "page_size": PAGE_SIZE}
                page = self._json("/api/tasks/", _Page, page=number, **query)
            except Refused as refusal:
                # Tasks were deleted meanwhile, and a page past the end is a 404.
                if refusal.status == 404 and number > 1:
                    break
                raise
            tasks += page.tasks
            if not page.tasks or len(tasks) >= page.total:
                break
        return fingerprint(project, sorted(tasks, key=lambda task: task.id))

    def _address(self, reference: str, task: Task) -> str:
        reference = reference.strip()
        scheme = scheme_of(reference)
        if scheme in ("http", "https"):
            return reference
        if scheme is None:
            return f"{self.remote.url}/{reference.lstrip('/')}"
        # The server signs, or passes on, what is in its cloud storage.
        query = urlencode({"fileuri": base64.urlsafe_b64encode(reference.encode()).decode()})
        return f"{self.remote.url}/tasks/{task.id}/presign/?{query}"

    def _json(self, path: str, kind: type[T], **query: Any) -> T:
        return self._authorised(partial(self.server.json, path, kind, **query))

    def _download(self, url: str, cache: WritableFolder, path: str, limit: int) -> None:
        download = partial(self.server.download, url, cache, path, limit)
        self._authorised(partial(self.server.retrying, download))

    def _authorised(self, action: Callable[[], T]) -> T:
        used = self.server.headers.get("Authorization")
        try:
            if used:
                return action()
        except Refused as refusal:
            if refusal.status != 401 or not self._is_personal:
                raise
        with self._refreshing:
            if self.server.headers.get("Authorization") == used:
                self.server.headers = {}
                answer = self.server.json("/api/token/refresh/", _Access, {"refresh": self.token})
                self.server.secrets.append(answer.access)
                self.server.headers = {"Authorization": f"Bearer {answer.access}"}
        return action()
