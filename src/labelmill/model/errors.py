"""The ways in which a run can end badly, each with its exit status."""


class LabelmillError(Exception):
    """A fault that the user can act on. Its text is the whole story."""

    exit_status = 1


class UsageError(LabelmillError):
    """Wrong usage or settings."""

    exit_status = 2


class TryAgainError(LabelmillError):
    """A passing fault: the same command may work later."""

    exit_status = 75


class BadInputError(ValueError):
    """Raised while parsing, and turned into a finding by whoever knows the place."""


def describe_error(error: Exception) -> str:
    """What is wrong with a file, without the absolute path that the system's errors quote."""
    if isinstance(error, OSError):
        is_gone = isinstance(error, FileNotFoundError)
        return f"the file cannot be opened: {'it is gone' if is_gone else 'permission denied'}"
    return str(error)
