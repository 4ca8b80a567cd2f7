"""Each store's library has exceptions of its own. Here they become the built-in ones.

s3fs and gcsfs retry passing errors themselves, with back-off, so what arrives here has persisted.
"""

import errno
from typing import Any, Self

from labelmill.model.errors import UsageError

# By name, since the libraries are optional.
_NO_CREDENTIALS = {
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "SSOTokenLoadError"),
    *("DefaultCredentialsError", "RefreshError"),
}
_MISUSE = {"ParamValidationError", "InvalidRegionError", "TypeError"}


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
            except (FileNotFoundError, IsADirectoryError, NotImplementedError):
                raise
            except Exception as error:
                raise _translated(error, self._url) from error

        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _translated(error: Exception, url: str) -> Exception:
    kind = type(error).__name__
    reason = " ".join((getattr(error, "strerror", None) or str(error) or kind).split()).rstrip(".")
    if kind in _NO_CREDENTIALS:
        return UsageError(
            f"{url}: no usable credentials ({reason}); set them in the environment, "
            "or under storage_options in a job file"
        )
    if kind in _MISUSE:
        return UsageError(f"{url}: {reason}; check the URL and its storage_options")
    is_refused = getattr(error, "code", None) in (401, 403) or reason.startswith("Forbidden")
    if is_refused or isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, reason, url)
    return OSError(getattr(error, "errno", None) or errno.EIO, reason, url)
