"""What a writer is given for one image, and what it gives back."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from msgspec import Struct

from labelmill.model.findings import Finding
from labelmill.model.schema import Runs, Sample

K = TypeVar("K")


class LabelPolicy(Struct, frozen=True):
    """What the whole dataset decides about each image's labels."""

    write: bool = False
    """Whether masks are kept."""
    missing: str | None = None
    """box, drop or fail; None leaves an object without a mask as it is."""
    fractions: bool = False
    """Whether most images have their coordinates as fractions."""


class Prepared(Struct):
    """A repaired sample with its pixels, in one frame."""

    sample: Sample
    data: bytes
    format: Literal["jpeg", "png"]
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


class Signs(Struct, omit_defaults=True, gc=False):
    """Counts that tell, over many images, whether the labels are wrong throughout."""

    counts: dict[str, int] = {}
    examples: dict[str, Finding] = {}
    """A case of each sign that points at a fault."""
    source: str = ""
    split: str = ""
    """The source's own."""

    def add(self, sign: str, example: Finding | None = None) -> None:
        self.counts[sign] = self.counts.get(sign, 0) + 1
        if example:
            self.examples.setdefault(sign, example)

    def merge(self, other: "Signs") -> None:
        add_to(self.counts, other.counts)
        for sign, example in other.examples.items():
            self.examples[sign] = min(self.examples.get(sign, example), example)


class ImageResult(Struct, omit_defaults=True, gc=False):
    """What became of one image. The index keeps it, so that later runs need not redo it."""

    record: str
    """A fingerprint of all that went into it."""
    written: bool = False
    name: str = ""
    start: int = 0
    end: int = 0
    """Where its record is in the shard file."""
    width: int = 0
    height: int = 0
    classes: dict[str, int] = {}
    masks: int = 0
    crowds: int = 0
    regions: int = 0
    """How many classes its class mask has."""
    lost: dict[str, int] = {}
    """What the output has no place for, by attribute."""
    files: list[FileInfo] = []
    fragment: str = ""
    findings: list[Finding] = []
    signs: Signs | None = None
    """None in an export from before there were any."""
    verified: bool = False
    retry: bool = False
    """Whether its bytes could not be had, which another run may manage."""


def add_to(counts: dict[K, int], more: Mapping[K, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count
