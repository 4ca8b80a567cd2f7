"""Carrying a user-facing fault from a worker to the launcher.

Runners pass on only the text of an exception, so the exit status travels inside the text.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from labelmill.model.errors import LabelmillError, TryAgainError, UsageError
from labelmill.storage.schemes import without_credentials

_MARKED = re.compile(r"\[labelmill exit (\d+)\] (.*?) \[end\]", re.S)
_BY_STATUS = {kind.exit_status: kind for kind in (LabelmillError, UsageError, TryAgainError)}
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def marking_faults() -> Iterator[None]:
    try:
        with explaining_faults():
            yield
    except LabelmillError as error:
        raise RuntimeError(f"[labelmill exit {error.exit_status}] {error} [end]") from None


@contextmanager
def explaining_faults() -> Iterator[None]:
    """Turn faults of the disk or the network into messages. Other exceptions are bugs."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        reason = without_credentials(f"{place}{error.strerror or error}")
        if error.errno in _OUT_OF_SPACE:
            raise TryAgainError(f"the disk is full ({reason}); free some space") from None
        if isinstance(error, PermissionError | NotADirectoryError) or error.errno == errno.EROFS:
            raise UsageError(f"{reason}; check the path and your rights to it") from None
        raise TryAgainError(f"reading or writing failed ({reason}); try again") from None


def marked_fault(error: BaseException) -> LabelmillError | None:
    found = _MARKED.findall(str(error))
    return _BY_STATUS[int(found[-1][0])](found[-1][1]) if found else None
