"""An HTTP client that retries, and sends its token to one server only."""

import email.utils
import ipaddress
import random
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from typing import Any, TypeVar

import httpx
import msgspec

from labelmill.model.errors import TryAgainError, UsageError
from labelmill.model.limits import MB
from labelmill.storage.folder import WritableFolder, check_size

T = TypeVar("T")

# Common firewall rules block a request without a User-Agent.
IDENTITY = {"User-Agent": f"labelmill/{version('labelmill')}"}
ATTEMPTS = 6
FIRST_WAIT = 1.0
_MOST_REDIRECTS = 5
_CONNECT_SECONDS, _READ_SECONDS = 15, 300
_PASSING = (408, 425, 429, 500, 502, 503, 504)


class PassingFault(Exception):
    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait
        """The server asks for a pause of this many seconds."""


class Refused(UsageError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Server:
    def __init__(self, name: str, url: str, deadline: float) -> None:
        """`deadline` is a time.monotonic()."""
        self.name, self.url, self.deadline = name, url, deadline
        self.headers: dict[str, str] = {}
        """These go only to this server's origin."""
        self.secrets: list[str] = []
        self._client = httpx.Client(follow_redirects=False, verify=_trust())

    def close(self) -> None:
        self._client.close()

    def timeouts(self) -> tuple[float, float]:
        left = max(self.deadline - time.monotonic(), 0.01)
        return min(_CONNECT_SECONDS, left), min(_READ_SECONDS, left)

    def pause(self, seconds: float, reason: str) -> None:
        if time.monotonic() + seconds >= self.deadline:
            message = f"the deadline would pass while waiting for {self.name}: {reason}"
            raise TryAgainError(self.scrub(message))
        time.sleep(seconds)

    def retrying(self, action: Callable[..., T], *args: Any) -> T:
        attempt = 0.0
        while True:
            try:
                return action(*args)
            except PassingFault as fault:
                # A server that says when to come back is waited for, up to the deadline.
                attempt += 1 if fault.wait is None else 0.1
                if attempt >= ATTEMPTS:
                    raise TryAgainError(
                        self.scrub(f"{self.name} at {self.url} keeps failing: {fault}")
                    ) from None
                backoff = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
                self.pause(backoff if fault.wait is None else fault.wait, str(fault))

    def check_status(self, what: str, status: int, headers: Mapping[str, str], body: bytes) -> None:
        if 200 <= status < 300:
            return
        text = " ".join(self.scrub(body.decode(errors="replace")).split())
        detail = "" if not text or text.startswith("<") else f" ({text[:200]})"
        if status in _PASSING:
            raise PassingFault(f"{what} gave {status}{detail}", _retry_after(headers))
        fixes = {
            401: "check the token, which may have expired",
            403: "check the token's rights, and the organization",
            404: "check the url and the id",
            405: "the server has this switched off",
        }
        fix = fixes.get(status, "check the job file")
        if status < 400:
            # The message omits the query, which may hold a signature.
            place = self.scrub(headers.get("Location", "")).partition("?")[0][:200]
            fix = f"it points to {place}, so check the url" if place else "check the url"
        raise Refused(f"{self.name} answered {status} to {what}{detail}; {fix}", status)

    def json(self, path: str, kind: type[T], body: object = None, **query: Any) -> T:
        def ask() -> T:
            with self._request(f"{self.url}{path}", query, body) as response:
                return self.decode(response.read(), kind, path)

        return self.retrying(ask)

    def decode(self, data: bytes, kind: type[T], what: str) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except (ValueError, RecursionError) as error:
            message = f"{self.url} does not answer {what} as {self.name} would ({error})"
            raise UsageError(self.scrub(f"{message}; check the url")) from None

    def download(self, url: str, folder: WritableFolder, path: str, limit: int) -> None:
        """Try once. The file appears whole or not at all."""
        with self._request(url) as response, folder.create(path) as file:
            size = 0
            for chunk in response.iter_bytes(MB):
                check_size(size := size + len(chunk), limit)
                file.write(chunk)

    def is_own(self, url: str) -> bool:
        try:
            ours, theirs = httpx.URL(self.url), httpx.URL(url)
        except httpx.InvalidURL:
            return False
        return (ours.scheme, ours.host, ours.port) == (theirs.scheme, theirs.host, theirs.port)

    def connection_fault(self, reason: str) -> Exception:
        if "CERTIFICATE_VERIFY_FAILED" not in reason:
            return PassingFault(reason)
        fix = "if it is your own authority's, name that authority's file in $SSL_CERT_FILE"
        return Refused(self.scrub(f"a certificate is not trusted ({reason}); {fix}"))

    def scrub(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def _request(
        self, url: str, query: dict[str, Any] | None = None, body: object = None
    ) -> Iterator[httpx.Response]:
        connect, read = self.timeouts()
        try:
            # Messages omit the query, which may hold a signature.
            what = httpx.URL(url).path
            for _ in range(_MOST_REDIRECTS + 1):
                is_own, host = self.is_own(url), httpx.URL(url).host
                if not is_own and (body is not None or _is_link_local(host)):
                    raise Refused(f"{what} leads to {host}, which is not followed; check the url")
                request = httpx.Request(
                    "GET" if body is None else "POST",
                    url,
                    params=query or None,
                    json=body,
                    headers=IDENTITY | self.headers if is_own else IDENTITY,
                    extensions={"timeout": httpx.Timeout(read, connect=connect).as_dict()},
                )
                with closing(self._client.send(request, stream=True)) as response:
                    if response.has_redirect_location:
                        url, query = str(request.url.join(response.headers["location"])), None
                        continue
                    if response.status_code in (401, 403) and not is_own:
                        raise Refused(
                            f"{request.url.netloc.decode()} answered {response.status_code} to "
                            f"{what}; the token goes only to {self.url}",
                            403,
                        )
                    if not response.is_success:
                        start = next(response.iter_bytes(4096), b"")
                        self.check_status(what, response.status_code, response.headers, start)
                    yield response
                    return
            raise Refused(f"{what} redirects more than {_MOST_REDIRECTS} times; check the url")
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise Refused("an address is not an http(s) URL") from None
        except httpx.RequestError as error:
            raise self.connection_fault(f"{what}: {str(error) or type(error).__name__}") from None


@cache
def _trust() -> ssl.SSLContext:
    """Trust the system's certificate authorities too, since a company adds its own there."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return max(float(value), 0.1)
    with suppress(ValueError, TypeError):
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0.1)
    return None


def _is_link_local(host: str) -> bool:
    """Anybody can set a task's image URL, so it must not reach a cloud's metadata service."""
    try:
        return ipaddress.ip_address(host).is_link_local
    except ValueError:
        return host.rstrip(".") in ("metadata", "metadata.google.internal")
