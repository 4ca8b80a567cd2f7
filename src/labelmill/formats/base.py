"""What a format supplies in order to be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from labelmill.formats.sources.listing import Listing
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample
from labelmill.storage.folder import Entry
from labelmill.storage.scratch import Scratch

T = TypeVar("T")
U = TypeVar("U")

# Enough to make a unit's overhead small, and few enough to share a modest set among workers.
IMAGES_PER_UNIT = 500


@dataclass(frozen=True)
class ReadContext:
    settings: Settings
    scratch: Scratch
    log: ReadLog
    labels_only: bool = False
    """Whether a sample is of use without its pixels."""


@dataclass(frozen=True)
class Evidence:
    files: Sequence[Entry]
    sure: bool
    """Whether the content was recognised, rather than just the names."""


@dataclass(frozen=True)
class Reader(Generic[U]):
    detect: Callable[[Listing], Evidence]
    divide: Callable[[Listing, Sequence[Entry], ReadContext], Iterator[U]]
    """Cut the annotation files into units that can be read side by side."""
    unit: type[U]
    read: Callable[[U, ReadContext], Iterator[Sample]]
    has_label_files: bool = False
    """Whether each image has one, which `divide` hands to `pair_labels`."""


AnyReader = Reader[Any]


def batches(items: Sequence[T], size: int = IMAGES_PER_UNIT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """A few items from all over the sequence."""
    return items[:: max(len(items) // count, 1)]
