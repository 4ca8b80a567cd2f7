"""What a format, or a trainer's record layout, supplies in order to be written."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

from msgspec import Struct

from labelmill.formats.container import Container
from labelmill.model.attributes import Attribute
from labelmill.model.findings import Finding
from labelmill.model.keypoints import joined
from labelmill.model.options import Settings
from labelmill.model.prepared import Encoded, ImageResult, LabelPolicy, Prepared
from labelmill.model.schema import Size, Skeleton
from labelmill.model.summary import SplitCounts

SideFile = tuple[str, Iterable[bytes]]


@dataclass(frozen=True)
class Shard:
    name: str | None
    """None if the format has no shard files."""
    rows: Callable[[], Iterable[ImageResult]]
    """The images that were written, read from storage on each call."""
    fragments: Callable[[], Iterable[str]]
    """One field of those, which is quicker to read."""


@dataclass(frozen=True)
class ExportContents:
    """A finished export, as the commit sees it."""

    counts: Mapping[str, SplitCounts]
    shards: Mapping[str, list[Shard]]
    largest_size: Size

    def rows(self, split: str) -> Iterator[ImageResult]:
        return (row for shard in self.shards[split] for row in shard.rows())

    def fragments(self, split: str) -> Iterator[str]:
        return itertools.chain.from_iterable(shard.fragments() for shard in self.shards[split])


@dataclass(frozen=True)
class SpecFile:
    """The data block of a training spec. It names absolute paths, so it has no checksum."""

    path: str
    text: str
    num_classes: int | None = None
    second: "SpecFile | None" = None
    """The same for another generation of the trainer."""


class ImageHome(Struct, frozen=True):
    """Where the images of records without pixels are."""

    root: str | None
    """None if they are copied into the output."""
    extension: str


class ExportPlan(Struct, frozen=True):
    """What the whole dataset decides for each image."""

    ids: dict[str, int]
    labels: LabelPolicy
    size: Size | None
    images: ImageHome | None
    sequence: int
    """The number of the commit that will publish it."""
    supercategories: dict[str, str] = {}
    skeletons: dict[str, Skeleton] = {}
    """By class, for those that have keypoints."""


class Locate(Protocol):
    def __call__(self, url: str = ...) -> str:
        """Where the trainer finds a folder of this machine; by default the output."""


class Writer(ABC):
    stored_name: ClassVar[str]
    """Goes into each record's fingerprint, so to change it rewrites every user's shards."""
    revision: ClassVar[int] = 0
    """Raise it when some images get other files. A stored export is then encoded once more, and
    only the files that differ are replaced."""
    supports: ClassVar[frozenset[Attribute]]
    container: ClassVar[type[Container]] = Container
    divides: ClassVar[bool] = False
    """Whether an unsplit source gets a validation split without being asked."""
    feeds_trainer: ClassVar[bool] = False

    def __init__(self, settings: Settings, plan: ExportPlan) -> None:
        self.settings = settings
        self.plan = plan
        self.ids = plan.ids
        self.masks = plan.labels.write

    def names_for(self, key: str, source: str) -> Iterator[str]:
        """Names for an image, the best first and without end. It gets the first free one."""
        yield key
        for number in itertools.count(1):
            yield f"{source or 'source'}{f'-{number}' if number > 1 else ''}/{key}"

    @cached_property
    def skeleton(self) -> Skeleton:
        """For a format in which every object has the same slots."""
        return joined(self.plan.skeletons[n] for n in self.ids if n in self.plan.skeletons)

    @cached_property
    def indices(self) -> dict[str, int]:
        """For a format that numbers its classes from 0, without gaps."""
        return {name: index for index, name in enumerate(self.ids)}

    def shared_token(self) -> list[object]:
        """What of the whole dataset is in every record. All are written again if it changes."""
        slots = [(name, each.points) for name, each in sorted(self.plan.skeletons.items())]
        return [slots, self.skeleton.points] if slots else []

    def class_token(self, name: str) -> object:
        """What stands for a class in the output. An image is written again if it changes."""
        return self.ids[name]

    @abstractmethod
    def encode(self, item: Prepared) -> Encoded: ...

    def encode_all(self, items: Sequence[Prepared]) -> list[Encoded]:
        """A few at a time, for a writer that gains by it."""
        return list(map(self.encode, items))

    def shard_name(self, split: str, index: int, count: int) -> str | None:
        return None

    def pattern(self, split: str) -> str | None:
        """A glob that matches the split's shards and nothing else of the export."""
        return None

    def folders(self, split: str) -> tuple[str, ...]:
        """The folders in which a trainer takes every image or text file for part of the split."""
        return ()

    @abstractmethod
    def side_files(self, contents: ExportContents) -> Iterable[SideFile]: ...

    def spec(self, contents: ExportContents, locate: Locate) -> SpecFile | None:
        return None

    def location_faults(self, locate: Locate) -> Iterable[Finding]:
        return ()

    def review(self, contents: ExportContents) -> Iterable[Finding]:
        return ()
