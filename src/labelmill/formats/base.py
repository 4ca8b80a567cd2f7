"""What a format supplies in order to be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from labelmill.formats.source import Listing
from labelmill.model.notes import Notes
from labelmill.model.schema import Sample
from labelmill.settings.options import Settings
from labelmill.storage.folder import Entry
from labelmill.storage.scratch import Scratch

T = TypeVar("T")
U = TypeVar("U")

# Enough to make a unit's overhead small, and few enough to share a modest set among workers.
IMAGES_PER_UNIT = 500


@dataclass(frozen=True)
class Context:
    settings: Settings
    scratch: Scratch
    notes: Notes
    labels_only: bool = False
    """Whether a sample is of use without its pixels."""


@dataclass(frozen=True)
class Evidence:
    files: list[Entry]
    sure: bool
    """Whether the content was recognised, rather than just the names."""


@dataclass(frozen=True)
class Reader(Generic[U]):
    detect: Callable[[Listing], Evidence]
    divide: Callable[[Listing, list[Entry], Context], Iterator[U]]
    """Cut the annotation files into units that can be read side by side."""
    unit: type[U]
    read: Callable[[U, Context], Iterator[Sample]]


AnyReader = Reader[Any]


def batches(items: Sequence[T], size: int = IMAGES_PER_UNIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def why(error: Exception) -> str:
    """What is wrong with a file, without the absolute path that the system's errors quote."""
    if isinstance(error, OSError):
        is_gone = isinstance(error, FileNotFoundError)
        return f"the file cannot be opened: {'it is gone' if is_gone else 'permission denied'}"
    return str(error)


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """A few items from all over the sequence."""
    return items[:: max(len(items) // count, 1)]
