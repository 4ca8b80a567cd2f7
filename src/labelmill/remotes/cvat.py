"""CVAT, through its own client library."""

import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from msgspec import Struct

from labelmill.formats.background import is_background
from labelmill.model import codes
from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.remote_options import Remote
from labelmill.model.text import clean_name
from labelmill.remotes.base import Fetched, Target, Tool
from labelmill.remotes.cvat_shapes import LEFT_OUT, Annotations, export_losses
from labelmill.remotes.http import IDENTITY, PassingFault, Refused
from labelmill.storage.archive import ZIP_FAULTS
from labelmill.storage.folder import WritableFolder

T = TypeVar("T")

POLL_SECONDS = 2.0
_COCO, _XML, _ZIP = "COCO 1.0", "CVAT for images 1.1", "export.zip"
_PAGE_SIZE, _MOST_PAGES = 100, 10_000
_MOST_ZIP_BYTES = 1 << 42
_LISTINGS = 3
_EXPIRED, _NOT_OFFERED = (400, 404), (400, 405)
_LEGACY_KEY = re.compile(r"[0-9a-f]{40}")


# These replace the client's own models, which refuse other versions of the server.
class _Attribute(Struct):
    name: str = ""
    input_type: str = ""


class _Count(Struct):
    count: int | None = None


class _Item(Struct):
    """A project, task, job or label."""

    id: int
    name: str | None = None
    type: str | None = None
    updated_date: str | None = None
    subset: str | None = None
    status: str | None = None
    stage: str | None = None
    state: str | None = None
    size: int | None = None
    mode: str | None = None
    organization: int | None = None
    organization_id: int | None = None
    project_id: int | None = None
    task_id: int | None = None
    tasks: _Count | None = None
    attributes: list[_Attribute] = []

    @property
    def is_completed(self) -> bool:
        """CVAT derives a job's status from its stage and state, and a task's from its jobs."""
        if self.status:
            return self.status == "completed"
        return (self.stage, self.state) == ("acceptance", "completed")


class _Page(Struct):
    count: int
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
    format = ""
    """It is COCO or CVAT's XML, and is detected."""

    def __init__(self, remote: Remote, deadline: float) -> None:
        try:
            from cvat_sdk.api_client import ApiClient, Configuration
        except ImportError:
            raise UsageError(
                "syncing from CVAT needs the cvat-sdk package; "
                "install labelmill with its [cvat] extra"
            ) from None
        super().__init__(remote, deadline)
        self._in_xml: set[Target] = set()
        scheme = "Token" if _LEGACY_KEY.fullmatch(self.token) else "Bearer"
        self.server.headers["Authorization"] = f"{scheme} {self.token}"
        configuration = Configuration(host=remote.url)
        # We retry by ourselves, and a redirect must not carry the token elsewhere.
        configuration.retries = False
        _follow_proxy(configuration, remote.url)
        # CVAT refuses a request that names an organization twice.
        self._lister = ApiClient(configuration, headers=dict(self.server.headers))
        if remote.organization is not None:
            self.server.headers["X-Organization"] = remote.organization
        self._client = ApiClient(configuration, headers=dict(self.server.headers))
        self._lister.user_agent = self._client.user_agent = IDENTITY["User-Agent"]

    def targets(self) -> list[Target]:
        found: dict[tuple[str, int | None], Target] = {}
        for kind, id in self.remote.targets:
            own = self._item(kind, id)
            labels = self._list("label", own, **{f"{kind}_id": id})
            # A project's own export numbers the frames of its videos anew when a task is deleted.
            each, items = ("task", self._tasks(own)) if kind == "project" else (kind, [own])
            for item in items:
                is_wanted = item.is_completed or not self.remote.only_completed
                # Projects come first, then tasks. A job in one of them is exported with it.
                if is_wanted and ("task", item.task_id) not in found:
                    target = found.setdefault((each, item.id), _target(each, item, labels))
                    if _needs_xml(labels):
                        self._in_xml.add(target)
        return list(found.values())

    def _item(self, kind: str, id: int) -> _Item:
        return self._get(f"{kind} {id}", _Item, self._api(kind).retrieve, id)

    def _tasks(self, project: _Item) -> list[_Item]:
        """List the tasks that have frames. CVAT silently omits those that the user may not see."""
        for _ in range(_LISTINGS):
            tasks = self._list("task", project, project_id=project.id)
            count = project.tasks and project.tasks.count
            if count is None or count == len(tasks):
                return [task for task in tasks if task.size != 0 and task.mode != ""]
            # Somebody may have added or deleted one meanwhile.
            project = self._item("project", project.id)
        raise UsageError(
            f"project {project.id} has {count} tasks, but CVAT lists {len(tasks)} for this token; "
            "use a token of the project's owner or assignee, or of a maintainer of its organization"
        )

    def fetch(self, target: Target, cache: WritableFolder, force: bool) -> Fetched:
        if target in self._in_xml:
            try:
                self._export(target, _XML, cache)
                return Fetched(_ZIP)
            except Refused as refusal:
                # A server may have the format switched off.
                if refusal.status not in _NOT_OFFERED:
                    raise
        self._export(target, _COCO, cache)
        return Fetched(_ZIP, notes=self._losses(target))

    def _export(self, target: Target, format: str, cache: WritableFolder) -> None:
        what = f"the export of {target.kind} {target.id}"
        for is_last in (False, False, True):
            id = self.server.retrying(self._start, target, format, what)
            try:
                url = self._result_url(self._await(id, what), what)
                self.server.retrying(self._download, url, cache)
                break
            except Refused as refusal:
                # The request, or its file, has expired; so start again.
                if refusal.status not in _EXPIRED:
                    raise
                if is_last:
                    raise TryAgainError(f"CVAT keeps losing {what}: {refusal}") from None

    def _losses(self, target: Target) -> list[Finding]:
        where, call = f"{target.kind} {target.id}", self._api(target.kind).retrieve_annotations
        try:
            shapes = self._get(f"the shapes of {where}", Annotations, call, target.id)
        except Refused as refusal:
            message = f"its shapes could not be looked at for groups and skeletons: {refusal}"
            return [codes.SHAPES_LOST.at(where, message)]
        return list(export_losses(shapes, where))

    def _start(self, target: Target, format: str, what: str) -> str:
        export = self._api(target.kind).create_dataset_export
        response = self._send(export, format, target.id, save_images=True, location="local")
        if response.status != 409:
            return self._decode(response, _Started, what).rq_id
        wait = 5 * POLL_SECONDS
        if b'"rq_id"' in response.data:
            # The running export may lack the latest edits, so wait for it and start another.
            with suppress(Refused):
                self._await(self.server.decode(response.data, _Started, what).rq_id, what)
                wait = POLL_SECONDS / 8
        raise PassingFault(f"{what} is already running", wait)

    def _await(self, id: str, what: str) -> _Request:
        wait = POLL_SECONDS / 8
        while True:
            request = self._get(what, _Request, self._api("request").retrieve, id)
            if request.status not in ("queued", "started"):
                return request
            self.server.pause(wait, f"{what} is {request.status}")
            wait = min(2 * wait, POLL_SECONDS)

    def _result_url(self, request: _Request, what: str) -> str:
        if request.status != "finished" or not request.result_url:
            reason = request.message or f"it is {request.status}, with no file"
            reason = self.server.scrub(reason).strip()[-300:]
            raise TryAgainError(f"CVAT could not make {what}: {reason}")
        try:
            url = urlsplit(urljoin(f"{self.remote.url}/", request.result_url))
        except ValueError:
            raise TryAgainError(f"CVAT gave an address for {what} that is not a URL") from None
        # Behind a proxy, the server may not know its own address.
        path = url.path.removeprefix(urlsplit(self.remote.url).path + "/").lstrip("/")
        if path.startswith("api/"):
            return f"{self.remote.url}/{path}?{url.query}"
        return url.geturl()

    def _download(self, url: str, cache: WritableFolder) -> None:
        self.server.download(url, cache, _ZIP, _MOST_ZIP_BYTES)
        try:
            with cache.open(_ZIP) as file:
                zipfile.ZipFile(file).close()
        except ZIP_FAULTS:
            raise PassingFault("the download is not a whole zip") from None

    def _list(self, kind: str, owner: _Item, **filters: int) -> list[_Item]:
        what, call = f"the list of {kind}s", getattr(self._lister, f"{kind}s_api").list
        # CVAT lists only the items of the organization that the request names.
        if organization := owner.organization_id or owner.organization:
            filters["org_id"] = organization
        # Pages shift when somebody adds or deletes meanwhile, and an item could be missed.
        shifted = PassingFault(f"{what} changed while it was read")

        def read() -> list[_Item]:
            pages: list[_Page] = []
            while not pages or (pages[-1].next and pages[-1].results):
                query = {"page": len(pages) + 1, "page_size": _PAGE_SIZE, **filters}
                try:
                    pages.append(self._get(what, _Page, call, **query))
                except Refused as refusal:
                    raise (shifted if pages and refusal.status == 404 else refusal) from None
                if pages[-1].count != pages[0].count:
                    raise shifted
                if len(pages) > _MOST_PAGES:
                    raise UsageError(f"{what} has over {_MOST_PAGES:,} pages; name tasks instead")
            return [item for page in pages for item in page.results]

        return sorted(self.server.retrying(read), key=lambda item: item.id)

    def _api(self, kind: str) -> Any:
        return getattr(self._client, f"{kind}s_api")

    def _get(self, what: str, kind: type[T], call: Any, *args: Any, **query: Any) -> T:
        return self.server.retrying(
            lambda: self._decode(self._send(call, *args, **query), kind, what)
        )

    def _decode(self, response: Any, kind: type[T], what: str) -> T:
        self.server.check_status(what, response.status, response.headers, response.data)
        return self.server.decode(response.data, kind, what)

    def _send(self, call: Callable[..., Any], *args: Any, **query: Any) -> Any:
        from urllib3.exceptions import HTTPError

        raw = {"_parse_response": False, "_check_status": False}
        try:
            _, response = call(*args, **query, **raw, _request_timeout=self.server.timeouts())
            # The body is read on first use, which can fail too.
            _ = response.data
        except (HTTPError, AttributeError) as error:
            # The client wraps a TLS fault, and then trips over the wrapper's missing body.
            cause: BaseException | None = error
            while cause and not isinstance(cause, HTTPError):
                cause = cause.__context__
            if cause is None:
                raise
            reason = re.sub(r"(<.*?>|\w+Connection\w*\(.*?\)): ", "", str(cause))
            raise self.server.connection_fault(reason) from None
        return response


def _needs_xml(labels: list[_Item]) -> bool:
    """CVAT's COCO export omits skeletons, and the z-order by which a background cuts holes."""
    return any(label.type == "skeleton" or is_background(label.name or "") for label in labels)


def _target(kind: str, item: _Item, labels: list[_Item]) -> Target:
    def names(test: Callable[[_Item], object]) -> tuple[str, ...]:
        return tuple(clean_name(label.name or "") for label in labels if test(label))

    notes = []
    if kind == "job" and item.type not in (None, "annotation"):
        message = f"its type is {item.type}; a frame that two jobs hold is written once"
        notes.append(codes.JOB_REPEATS.at(f"job {item.id}", message))
    return Target(
        kind=kind,
        id=item.id,
        state=fingerprint(item, labels) + _XML * _needs_xml(labels),
        part_of=item.task_id,
        # With this checkbox, the masks that are not ticked are exported as polygons.
        crowd_classes=names(lambda label: _Attribute("is_crowd", "checkbox") in label.attributes),
        spare_classes=names(lambda label: label.type in (*LEFT_OUT, "tag")),
        notes=tuple(notes),
    )


def _follow_proxy(configuration: Any, url: str) -> None:
    """The client ignores $HTTPS_PROXY and the like, which the download honours."""
    from urllib3 import make_headers

    server, proxies = urlsplit(url), getproxies()
    address = proxies.get(server.scheme) or proxies.get("all")
    if address and not proxy_bypass(server.netloc):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        login, _, host = proxy.netloc.rpartition("@")
        configuration.proxy = f"{proxy.scheme}://{host}"
        configuration.proxy_headers = make_headers(proxy_basic_auth=unquote(login) or None)
