"""CVAT, through its own client library."""

import re
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

from msgspec import Struct

from labelmill.export.spool import fingerprint
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.remotes.base import Fetched, Target, Tool
from labelmill.remotes.http import PassingFault, Refused
from labelmill.settings.remotes import Remote
from labelmill.storage.archive import ZIP_FAULTS
from labelmill.storage.folder import WritableFolder

T = TypeVar("T")

POLL_SECONDS = 2.0
_FORMAT, _ZIP = "COCO 1.0", "export.zip"
_PAGE_SIZE, _MOST_PAGES = 100, 10_000
_MOST_ZIP_BYTES = 1 << 42
_LEGACY_KEY = re.compile(r"[0-9a-f]{40}")


# Only the fields that are used. The client's own models refuse other versions of the server.
class _Item(Struct):
    id: int
    name: str | None = None
    updated_date: str | None = None
    subset: str | None = None
    status: str | None = None
    state: str | None = None


class _Page(Struct):
    results: list[_Item]
    next: str | None = None


class _Started(Struct):
    rq_id: str


class _Request(Struct):
    status: str
    message: str | None = None
    result_url: str | None = None


class Cvat(Tool):
    title = "CVAT"

    def __init__(self, remote: Remote, deadline: float) -> None:
        try:
            from cvat_sdk.api_client import ApiClient, Configuration
        except ImportError:
            raise UsageError("syncing from CVAT needs labelmill's [cvat] extra") from None
        super().__init__(remote, deadline)
        scheme = "Token" if _LEGACY_KEY.fullmatch(self.token) else "Bearer"
        self.server.headers["Authorization"] = f"{scheme} {self.token}"
        if remote.organization is not None:
            self.server.headers["X-Organization"] = remote.organization
        configuration = Configuration(host=remote.url)
        # We retry by ourselves, and a redirect must not carry the token elsewhere.
        configuration.retries = False
        self._client = ApiClient(configuration, headers=self.server.headers)

    def targets(self) -> list[Target]:
        found = []
        for kind, id in self.remote.targets:
            own = self._get(f"{kind} {id}", _Item, self._api(kind).retrieve, id)
            labels = self._list("labels", **{f"{kind}_id": id})
            tasks = self._list("tasks", project_id=id) if kind == "project" else []
            if not self.remote.only_completed:
                found.append(Target(kind, id, fingerprint(own, labels, tasks)))
            elif kind == "project":
                # A project's export holds every frame, and unlabelled ones look like background.
                done = (task for task in tasks if task.status == "completed")
                found += [Target("task", task.id, fingerprint(task, labels)) for task in done]
            elif (own.state if kind == "job" else own.status) == "completed":
                found.append(Target(kind, id, fingerprint(own, labels)))
        return list({(target.kind, target.id): target for target in found}.values())

    def fetch(self, target: Target, cache: WritableFolder, force: bool) -> Fetched:
        for is_last in (False, False, True):
            try:
                url = self._await(self._start(target), target)
                self.server.retrying(partial(self._download, url, cache))
                break
            except Refused as refusal:
                # The request, or its file, has expired; so start again.
                if refusal.status != 404:
                    raise
                if is_last:
                    raise TryAgainError(str(refusal)) from None
        return Fetched(_ZIP)

    def _start(self, target: Target) -> str:
        what, export = (
            f"the export of {target.kind} {target.id}",
            self._api(target.kind).create_dataset_export,
        )

        def start() -> str:
            response = self._send(export, _FORMAT, target.id, save_images=True, location="local")
            if response.status != 409:
                self.server.check_status(what, response.status, response.headers, response.data)
            elif b'"rq_id"' not in response.data:
                raise PassingFault(f"{what} is already running", 5 * POLL_SECONDS)
            return self.server.decode(response.data, _Started, what).rq_id

        return self.server.retrying(start)

    def _await(self, id: str, target: Target) -> str:
        what, wait = f"the export of {target.kind} {target.id}", POLL_SECONDS / 8
        while True:
            request = self._get(what, _Request, self._api("request").retrieve, id)
            if request.status == "finished" and request.result_url:
                break
            if request.status not in ("queued", "started"):
                reason = self.server.scrub(request.message or request.status).strip()[-300:]
                raise TryAgainError(f"CVAT could not make {what}: {reason}")
            self.server.pause(wait, f"{what} is {request.status}")
            wait = min(2 * wait, POLL_SECONDS)
        url = urlsplit(urljoin(f"{self.remote.url}/", request.result_url))
        # Behind a proxy, the server may not know its own address.
        if not self.server.is_own(url.geturl()) and url.path.startswith("/api/"):
            return f"{self.remote.url}{url.path}?{url.query}"
        return url.geturl()

    def _download(self, url: str, cache: WritableFolder) -> None:
        self.server.download(url, cache, _ZIP, _MOST_ZIP_BYTES)
        try:
            with cache.open(_ZIP) as file:
                zipfile.ZipFile(file).close()
        except ZIP_FAULTS:
            raise PassingFault("the download is not a whole zip") from None

    def _list(self, kind: str, **filters: int) -> list[_Item]:
        items = []
        for number in range(1, _MOST_PAGES):
            call = self._api(kind.removesuffix("s")).list
            page = self._get(
                f"the list of {kind}", _Page, call, page=number, page_size=_PAGE_SIZE, **filters
            )
            items += page.results
            if not (page.next and page.results):
                break
        return sorted(items, key=lambda item: item.id)

    def _api(self, kind: str) -> Any:
        return getattr(self._client, f"{kind}s_api")

    def _get(
        self, what: str, kind: type[T], call: Callable[..., Any], *args: Any, **query: Any
    ) -> T:
        def get() -> T:
            response = self._send(call, *args, **query)
            self.server.check_status(what, response.status, response.headers, response.data)
            return self.server.decode(response.data, kind, what)

        return self.server.retrying(get)

    def _send(self, call: Callable[..., Any], *args: Any, **query: Any) -> Any:
        from cvat_sdk.api_client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        raw = {"_parse_response": False, "_check_status": False}
        try:
            _, response = call(*args, **query, **raw, _request_timeout=self.server.timeouts())
            # The body is read on first use, which can fail too.
            _ = response.data
        except (HTTPError, ApiException) as error:
            raise PassingFault(re.sub(r"<.*?>: ", "", str(error))) from None
        return response
