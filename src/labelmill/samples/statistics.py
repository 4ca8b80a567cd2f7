"""What the rules know of a dataset. Parts made by different workers merge in any order."""

import math
import zlib
from bisect import bisect_right
from collections import Counter
from typing import Literal

from msgspec import Struct, field, msgpack

from labelmill.model.prepared import LabelEvidence, add_to
from labelmill.model.schema import SPLITS, UNSPLIT, Place, Sample, Size
from labelmill.model.summary import SplitCounts, Tally
from labelmill.model.trainer import RecordLayout

BOX_SIZE_EDGES = (0, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 65536)
# More boxes than this no longer move fitted anchors.
_BOXES_KEPT = 20_000

Step = Literal[
    "annotations", "manifest", "records", "index", "tensorflow", "mask values",
    "headers", "pixels", "boxes", "masks"
]  # fmt: skip
"""What workers do to one file, record or image."""


class ImageFile(Struct, frozen=True, array_like=True):
    """What decides whether records can name an image where it is."""

    root: str
    extension: str
    obstacle: str
    """Why a trainer could not open the file there, or empty if it could."""


class RecordFileStats(Struct):
    url: str
    where: str
    split: str | None
    records: int = 0
    layouts: set[RecordLayout] = set()
    class_ids: set[int] = set()
    class_texts: set[str] = set()
    named_ids: set[tuple[str, int]] = set()
    packed_ids: bytes = b"\x90"
    packed_frames: bytes = b"\x90"
    """Both are MessagePack lists, which take a fraction of the memory."""
    with_masks: int = 0
    """Records that have boxes and masks."""
    without_masks: int = 0
    """Records that have boxes and no masks."""
    drawn_masks: int = 0
    blank_masks: int = 0
    is_empty: bool = False
    used_tensorflow: bool = False

    @property
    def source_ids(self) -> list[str]:
        return msgpack.decode(self.packed_ids, type=list[str])

    @source_ids.setter
    def source_ids(self, ids: list[str]) -> None:
        self.packed_ids = msgpack.encode(ids)

    @property
    def frames(self) -> list[str]:
        """The frame/id of each record that names its image."""
        return msgpack.decode(self.packed_frames, type=list[str])

    @frames.setter
    def frames(self, frames: list[str]) -> None:
        self.packed_frames = msgpack.encode(frames)


class Statistics(Struct):
    """The first five fields are counted from the table of images, and the rest by the workers."""

    splits: dict[str, SplitCounts] = {}
    sizes: dict[Size, int] = {}
    """The number of images of each size, the commonest first."""
    crowded: list[tuple[str, int]] = []
    """The images over the trainer's limit on objects, with their counts."""
    segmented: int = 0
    """The number of images whose class mask is not all background."""
    unmasked: list[str] = []
    """The first few images that have an object without a mask."""
    box_sizes: list[int] = field(default_factory=lambda: [0] * (len(BOX_SIZE_EDGES) - 1))
    boxes: list[tuple[int, float, float]] = []
    """A sample of the boxes, each as a hash and its sides as shares of the image's."""
    difficult: int = 0
    """Training objects that are difficult or occluded, which TAO takes for the same."""
    files: list[RecordFileStats] = []
    image_files: set[ImageFile] = set()
    bitmaps: set[Place] = set()
    """The places of the BMP images that records hold."""
    evidence: dict[tuple[str, str], LabelEvidence] = {}
    """The key is a source and the split that it gives."""
    gained: Tally = field(default_factory=Tally)
    """Tiles add so many images and objects to those that were read."""
    done: set[Step] = set()
    skipped: set[Step] = set()

    def add_boxes(self, sample: Sample) -> None:
        image, seed = sample.image, zlib.crc32(f"{sample.key} {sample.place}".encode())
        trains = sample.split in ("train", UNSPLIT, None)
        for number, item in enumerate(sample.objects):
            self.box_sizes[bisect_right(BOX_SIZE_EDGES, math.sqrt(item.box.area)) - 1] += 1
            sides = item.box.width / image.width, item.box.height / image.height
            self.boxes.append((zlib.crc32(b"%d" % number, seed), *sides))
            self.difficult += trains and (item.difficult or item.occluded > 0)

    def add_evidence(self, evidence: LabelEvidence) -> None:
        key = evidence.source, evidence.split
        if key not in self.evidence:
            self.evidence[key] = LabelEvidence(source=evidence.source, split=evidence.split)
        self.evidence[key].merge(evidence)

    def evidence_by_source(self) -> dict[str, LabelEvidence]:
        sources: dict[str, LabelEvidence] = {}
        for (source, _), part in sorted(self.evidence.items()):
            sources.setdefault(source, LabelEvidence(source=source)).merge(part)
        return sources

    def counts_by_source(self) -> dict[str, Counter[str]]:
        return {name: Counter(each.counts) for name, each in self.evidence_by_source().items()}

    def merge(self, other: "Statistics") -> None:
        for evidence in other.evidence.values():
            self.add_evidence(evidence)
        self.box_sizes = [a + b for a, b in zip(self.box_sizes, other.box_sizes, strict=True)]
        self.boxes += other.boxes
        if len(self.boxes) > 2 * _BOXES_KEPT:
            self._keep_sample_of_boxes()
        self.difficult += other.difficult
        self.gained.images += other.gained.images
        self.gained.objects += other.gained.objects
        self.files += other.files
        self.image_files |= other.image_files
        self.bitmaps |= other.bitmaps
        self.done |= other.done
        self.skipped |= other.skipped

    def put_in_order(self) -> None:
        """Call it after the last part has been merged."""
        self.files.sort(key=lambda file: file.where)
        self._keep_sample_of_boxes()

    def _keep_sample_of_boxes(self) -> None:
        self.boxes = sorted(self.boxes)[:_BOXES_KEPT]

    def total(self, *splits: str) -> SplitCounts:
        """Add up these splits, or all if none is named."""
        total = SplitCounts()
        for split, counts in self.splits.items():
            if split in (splits or self.splits):
                _add_counts(total, counts)
        return total

    def did(self, step: Step) -> bool:
        """Whether the step was done, and to everything that it concerns."""
        return step in self.done and step not in self.skipped

    @property
    def layouts(self) -> set[RecordLayout]:
        return {layout for file in self.files for layout in file.layouts}

    @property
    def size_names(self) -> list[str]:
        return [f"{width}x{height}" for width, height in self.sizes]


def split_order(split: str) -> tuple[int, str]:
    return SPLITS.index(split) if split in SPLITS else len(SPLITS), split


def _add_counts(total: SplitCounts, part: SplitCounts) -> None:
    total.images += part.images
    total.objects += part.objects
    total.masks += part.masks
    total.crowds += part.crowds
    total.most_objects = max(total.most_objects, part.most_objects)
    add_to(total.classes, part.classes)
