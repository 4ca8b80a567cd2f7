"""What a format, or a trainer's record layout, supplies in order to be written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from labelmill.model.findings import Finding
from labelmill.model.prepared import Encoded, Prepared, Row
from labelmill.model.summary import SplitCounts
from labelmill.model.traits import Trait
from labelmill.settings.options import Settings

SideFile = tuple[str, Iterable[bytes]]


@dataclass(frozen=True)
class Shard:
    name: str | None
    """None if the format has no shard files."""
    rows: Callable[[], list[Row]]
    """The images that were written, read from storage on each call."""


@dataclass(frozen=True)
class Contents:
    """A finished export, as the commit sees it."""

    counts: Mapping[str, SplitCounts]
    shards: Mapping[str, list[Shard]]
    largest_size: tuple[int, int]

    def rows(self, split: str) -> Iterator[Row]:
        return (row for shard in self.shards[split] for row in shard.rows())

    def fragments(self, split: str) -> Iterator[str]:
        return (row.fragment for row in self.rows(split))


@dataclass(frozen=True)
class Spec:
    """The data block of a training spec. It names absolute paths, so it has no checksum."""

    path: str
    text: str
    num_classes: int | None = None


class Writer(ABC):
    feeds_trainer: ClassVar[bool] = False
    """A trainer needs a validation split, and a mask for every object or for none."""
    holds: ClassVar[frozenset[Trait]]

    def __init__(self, settings: Settings, ids: Mapping[str, int], masks: bool) -> None:
        self.settings = settings
        self.ids = ids
        self.masks = masks

    def name_for(self, key: str) -> str:
        """The name that an image would like in the export. The planner makes it unique."""
        return key

    @abstractmethod
    def encode(self, item: Prepared) -> Encoded: ...

    def shard_name(self, split: str, index: int, count: int) -> str | None:
        return None

    def pattern(self, split: str) -> str | None:
        """A glob that matches the split's shards and nothing else of the export."""
        return None

    @abstractmethod
    def side_files(self, contents: Contents) -> Iterable[SideFile]: ...

    def spec(self, contents: Contents, location: str) -> Spec | None:
        """`location` is where the trainer will find the output."""
        return None

    def review(self, contents: Contents) -> Iterable[Finding]:
        return ()
