"""Each store's library has exceptions of its own. Here they become the built-in ones.

s3fs and gcsfs retry passing errors themselves, with back-off, so what arrives here has persisted.
"""

import errno
import re
from typing import Any, Self

from labelmill.model.errors import UsageError
from labelmill.storage.schemes import without_credentials

# By name, since the libraries are optional.
_NO_CREDENTIALS = re.compile(
    r"(No|Partial|Default)CredentialsError|ProfileNotFound|SSOTokenLoadError|RefreshError"
    r"|ClientAuthenticationError"
)
_MISUSE = {"ParamValidationError", "InvalidRegionError", "TypeError"}
_BAD_REQUEST = re.compile(r"^Bad Request|requester.pays|invalid", re.I)


class ErrorMappingProxy:
    """Stands in for a file system or an open file, and translates what its methods raise."""

    def __init__(self, target: Any, url: str) -> None:
        self.target, self._url = target, url

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.target, name)
        if not callable(member):
            return member

        def call(*arguments: object, **options: object) -> object:
            try:
                return member(*arguments, **options)
            except FileNotFoundError as error:
                # Over HTTP, fsspec gives this for any fault, with the true one as its cause.
                cause = error.__cause__
                is_http = type(cause).__module__.startswith("aiohttp")
                if is_http and isinstance(cause, Exception) and _status(cause) not in (404, 410):
                    raise _translated(cause, self._url) from cause
                raise
            except (IsADirectoryError, NotImplementedError):
                raise
            except Exception as error:
                raise _translated(error, self._url) from error

        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _status(error: Exception) -> object:
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next(filter(None, statuses), None)


def _translated(error: Exception, url: str) -> Exception:
    kind = type(error).__name__
    reason = " ".join((getattr(error, "strerror", None) or str(error) or kind).split()).rstrip(".")
    url, reason, status = without_credentials(url), without_credentials(reason), _status(error)
    if _NO_CREDENTIALS.fullmatch(kind):
        return UsageError(
            f"{url}: no usable credentials ({reason}); set them in the environment, "
            "or under storage_options in a job file"
        )
    # gcsfs gives a ValueError for some answers of 400, which no second try will change.
    if kind in _MISUSE or status == 400 or (kind == "ValueError" and _BAD_REQUEST.search(reason)):
        return UsageError(f"{url}: {reason}; check the URL and its storage_options")
    is_refused = status in (401, 403) or reason.startswith("Forbidden")
    if is_refused or isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, reason, url)
    return OSError(getattr(error, "errno", None) or errno.EIO, reason, url)
