"""What a writer is given for one image, and what it gives back."""

from typing import Any, Literal

from msgspec import Struct

from labelmill.model.findings import Finding
from labelmill.model.schema import Runs, Sample


class MaskPolicy(Struct, frozen=True):
    write: bool = False
    missing: str | None = None
    """box, drop or fail; None leaves an object without a mask as it is."""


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
    lost: dict[str, int] = {}
    """What the output has no place for, by attribute."""
    files: list[FileInfo] = []
    fragment: str = ""
    findings: list[Finding] = []
