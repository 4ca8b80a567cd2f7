"""What a writer is given for one image, and what it gives back."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from msgspec import Struct

from labelmill.model.findings import Finding
from labelmill.model.schema import Runs, Sample
from labelmill.model.scores import Predicted

K = TypeVar("K")


class LabelPolicy(Struct, frozen=True):
    """What the whole dataset decides about each image's labels."""

    write: bool = False
    """Whether masks are kept."""
    missing: str | None = None
    """box, drop or fail; None leaves an object without a mask as it is."""
    fractions: bool = False
    """Whether most images have their coordinates as fractions."""
    predicted: Predicted = Predicted()


class Prepared(Struct):
    """A repaired sample with its pixels, in one frame."""

    sample: Sample
    data: bytes
    format: Literal["jpeg", "png"]
    sha256: bytes
    """The digest of `data`."""
    runs: list[Runs | None]
    """Each object's mask, drawn."""
    split: str
    source_id: int
    name: str
    """A relative path that no other image of the export has."""


class Encoded(Struct):
    record: Any = None
    """Goes into the shard file, in the form that the writer's container takes."""
    files: dict[str, bytes] = {}
    """Files of their own, by path in the output."""
    fragment: str = ""
    """This image's share of the files that are put together in the commit."""
    findings: list[Finding] = []
    lost: dict[str, int] = {}
    """Losses that depend on more than the attributes that the writer supports."""


class FileInfo(Struct, frozen=True, gc=False):
    path: str
    size: int
    sha256: str


class LabelEvidence(Struct, omit_defaults=True, gc=False):
    """Counts that tell, over many images, whether the labels are wrong throughout."""

    counts: dict[str, int] = {}
    examples: dict[str, Finding] = {}
    """The first case of each clue that points at a fault."""
    source: str = ""
    split: str = ""
    """The split that the source gives."""

    def add(self, clue: str, example: Finding | None = None) -> None:
        self.counts[clue] = self.counts.get(clue, 0) + 1
        if example:
            self.examples.setdefault(clue, example)

    def merge(self, other: "LabelEvidence") -> None:
        add_to(self.counts, other.counts)
        for clue, example in other.examples.items():
            self.examples[clue] = min(self.examples.get(clue, example), example)


class ImageResult(Struct, gc=False):
    """What a shard's writer did with one image. The index keeps it for later runs."""

    name: str = ""
    start: int = 0
    end: int = 0
    """The record lies between these bytes of the shard file."""
    masks: int = 0
    regions: int = 0
    """The number of classes in its class mask."""
    lost: dict[str, int] | None = None
    """The attributes that the output has no place for, with their counts."""
    files: list[FileInfo] | None = None
    fragment: str = ""
    findings: list[Finding] | None = None


def add_to(counts: dict[K, int], more: Mapping[K, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count
