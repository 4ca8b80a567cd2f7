"""What a format supplies in order to be read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.registry import READERS, load
from labelmill.model.schema import Sample, Size
from labelmill.storage.folder import Entry
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import in_blocks

T = TypeVar("T")
U = TypeVar("U")

# Enough to make a unit's overhead small, and few enough to share a modest set among workers.
IMAGES_PER_UNIT = 500
_LARGE_FOLDER = 50


@dataclass(frozen=True)
class ReadContext:
    settings: Settings
    scratch: Scratch
    log: ReadLog
    labels_only: bool = False
    """Whether a sample is of use without its pixels."""
    sources: Sequence[Source] = ()
    """All the sources of the run. Predictions look among them for their dataset."""


@dataclass(frozen=True)
class Evidence:
    files: Files
    sure: bool
    """Whether the content was recognised, rather than just the names."""


@dataclass(frozen=True)
class Reader(Generic[U]):
    detect: Callable[[Listing], Evidence]
    divide: Callable[[Listing, Files, ReadContext], Iterator[U]]
    """Cut the annotation files into units that can be read side by side."""
    unit: type[U]
    read: Callable[[U, ReadContext], Iterator[Sample]]
    has_label_files: bool = False
    """Whether each image has one, which `divide` hands to `pair_labels`."""


AnyReader = Reader[Any]
# The format, and the scratch file that holds the unit.
UnitName = tuple[str, str]


def reader_of(format: str) -> AnyReader:
    reader: AnyReader = load(READERS[format])
    return reader


def describe_scaling(sample: Sample, size: Size) -> Finding:
    """Word the finding for labels that are scaled from their declared size to the true one."""
    image = sample.image
    message = (
        f"labelled at {image.width}x{image.height}, but {image.path} is {size[0]}x{size[1]}; "
        "the regions are scaled to it"
    )
    hint = "Check that it is the same picture, neither cropped nor turned."
    return codes.SIZE_WRONG.at(sample.place_of(), message, hint)


def batches(items: Iterable[T], size: int = IMAGES_PER_UNIT) -> Iterator[list[T]]:
    return in_blocks(items, size)


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """A few items from all over the sequence."""
    return items[:: max(len(items) // count, 1)]


def sniff(listing: Listing, suffix: str, looks_right: Callable[[Entry], object]) -> Files:
    """The documents with this suffix, but for large folders in which no sample looks right."""
    return listing.concat(
        files
        for files in listing.with_suffix(suffix).values()
        if len(files) < _LARGE_FOLDER or any(map(looks_right, spread(files, 8)))
    )
