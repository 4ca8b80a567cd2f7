"""A share of one COCO file, as a worker gets it."""

from collections.abc import Sequence

from msgspec import Struct

from labelmill.formats.coco.document import Id
from labelmill.formats.sources.source import Source
from labelmill.model.schema import ImageRef, Place, Split
from labelmill.storage.folder import Entry


class Listed(Struct, array_like=True, gc=False):
    id: Id | None
    image: ImageRef
    split: Split | None
    annotations: bytes = b"[]"
    """A JSON list."""
    keypoints: bytes = b"[]"
    """Its annotations in the keypoints file that goes with this one."""
    png: Entry | None = None
    """Its panoptic segments."""

    @property
    def place(self) -> str:
        return f"image {self.id}"


class CocoUnit(Struct):
    source: Source
    where: Place
    categories: list[tuple[Id, str | None]]
    images: Sequence[Listed]
    points: dict[str, tuple[str, ...]] = {}
    stuff: set[str] | None = None
    """Set for a panoptic file."""
