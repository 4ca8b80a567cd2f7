"""What the rules know of a dataset. Parts made by different workers merge in any order."""

import math
import zlib
from bisect import bisect_right
from typing import Literal

from msgspec import Struct, field, msgpack

from labelmill.model.findings import Finding
from labelmill.model.prepared import ImageResult, Signs, add_to
from labelmill.model.schema import SPLITS, UNSPLIT, Sample
from labelmill.model.summary import SplitCounts
from labelmill.model.trainer import ObjectLimit, RecordLayout

BOX_SIZE_EDGES = (0, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 65536)
# More boxes than this no longer move fitted anchors.
_BOXES_KEPT = 20_000
_PLACES_KEPT = 3

Step = Literal[
    "annotations", "manifest", "records", "index", "tensorflow", "mask values",
    "headers", "pixels", "boxes", "masks"
]  # fmt: skip
"""What workers do to one file, record or image."""


class ImageDigest(Struct, array_like=True, gc=False):
    digest: bytes
    key: str
    where: str
    split: str
    likeness: bytes
    slot: tuple[str, int, int]
    """Where its sample is staged, for a report to draw."""

    @property
    def order(self) -> tuple[tuple[int, str], str]:
        """Of two copies, the earlier is the original."""
        return split_order(self.split), self.where


class Copies(Struct):
    """What the keyed steps of a check found."""

    identical: list[tuple[ImageDigest, ImageDigest]] = []
    """Each copy with its original."""
    alike: list[tuple[ImageDigest, ImageDigest]] = []
    """The same for near-identical images. A copy may be listed with several."""
    leaks: list[Finding] = []
    """Among augmented copies."""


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
    splits: dict[str, SplitCounts] = {}
    sizes: dict[tuple[int, int], int] = {}
    """Images by width and height."""
    crowded: list[tuple[str, int]] = []
    """The images over the trainer's limit on objects, with their counts."""
    box_sizes: list[int] = field(default_factory=lambda: [0] * (len(BOX_SIZE_EDGES) - 1))
    boxes: list[tuple[int, float, float]] = []
    """A sample of them, each as a hash and its sides as shares of the image's."""
    segmented: int = 0
    """Images with a class mask that is not all background."""
    difficult: int = 0
    """Training objects that are difficult or occluded, which TAO takes for the same."""
    unmasked: list[str] = []
    """The first few images that have an object without a mask."""
    copies: Copies = field(default_factory=Copies)
    pairs: list[tuple[Finding, ImageDigest, ImageDigest]] = []
    """What the rules for copies found, each with the copy and its original."""
    files: list[RecordFileStats] = []
    signs: dict[tuple[str, str], Signs] = {}
    """By source and the source's own split."""
    done: set[Step] = set()
    skipped: set[Step] = set()

    def add_image(self, row: ImageResult, split: str, limit: ObjectLimit | None) -> None:
        """What a stored shard still tells of an image."""
        counts = self.splits.get(split) or self.splits.setdefault(split, SplitCounts())
        objects = sum(row.classes.values())
        _add_counts(counts, SplitCounts(1, objects, row.masks, row.crowds, 0, objects, row.classes))
        self.sizes[row.width, row.height] = self.sizes.get((row.width, row.height), 0) + 1
        self.segmented += row.regions > 0
        if limit and (count := objects - (not limit.counts_crowds) * row.crowds) > limit.most:
            self.crowded.append((row.name, count))

    def add_sample(self, sample: Sample, where: str, limit: ObjectLimit | None) -> None:
        split, image, objects = sample.split or UNSPLIT, sample.image, sample.objects
        self.add_image(row := image_result(sample, where), split, limit)
        if row.masks < len(objects) and (
            len(self.unmasked) < _PLACES_KEPT or where < self.unmasked[-1]
        ):
            self.unmasked = sorted([*self.unmasked, where])[:_PLACES_KEPT]
        seed = zlib.crc32(where.encode())
        for number, item in enumerate(objects):
            self.box_sizes[bisect_right(BOX_SIZE_EDGES, math.sqrt(item.box.area)) - 1] += 1
            sides = item.box.width / image.width, item.box.height / image.height
            self.boxes.append((zlib.crc32(b"%d" % number, seed), *sides))
            self.difficult += split in ("train", UNSPLIT) and (item.difficult or item.occluded > 0)

    def add_signs(self, signs: Signs) -> None:
        key = signs.source, signs.split
        if key not in self.signs:
            self.signs[key] = Signs(source=signs.source, split=signs.split)
        self.signs[key].merge(signs)

    def merge(self, other: "Statistics") -> None:
        for signs in other.signs.values():
            self.add_signs(signs)
        for split, counts in other.splits.items():
            _add_counts(self.splits.setdefault(split, SplitCounts()), counts)
        add_to(self.sizes, other.sizes)
        self.box_sizes = [a + b for a, b in zip(self.box_sizes, other.box_sizes, strict=True)]
        self.boxes += other.boxes
        if len(self.boxes) > 2 * _BOXES_KEPT:
            self._keep_sample_of_boxes()
        self.segmented += other.segmented
        self.difficult += other.difficult
        self.unmasked = sorted(self.unmasked + other.unmasked)[:_PLACES_KEPT]
        self.crowded += other.crowded
        self.files += other.files
        self.done |= other.done
        self.skipped |= other.skipped

    def put_in_order(self) -> None:
        """Call it after the last part has been merged."""
        self.splits = dict(sorted(self.splits.items(), key=lambda pair: split_order(pair[0])))
        for counts in self.splits.values():
            counts.classes = dict(sorted(counts.classes.items()))
        self.sizes = dict(sorted(self.sizes.items(), key=lambda pair: (-pair[1], pair[0])))
        self.files.sort(key=lambda file: file.where)
        self._keep_sample_of_boxes()

    def _keep_sample_of_boxes(self) -> None:
        self.boxes = sorted(self.boxes)[:_BOXES_KEPT]

    def total(self, *splits: str) -> SplitCounts:
        """Of these splits, or of all."""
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


def image_result(sample: Sample, name: str, record: str = "") -> ImageResult:
    """The counts of a prepared sample."""
    row = ImageResult(record, True, name, width=sample.image.width, height=sample.image.height)
    row.regions = len(set(sample.region_names))
    for item in sample.objects:
        row.classes[item.name] = row.classes.get(item.name, 0) + 1
        row.masks += item.mask is not None
        row.crowds += item.crowd
    return row


def split_order(split: str) -> tuple[int, str]:
    return SPLITS.index(split) if split in SPLITS else len(SPLITS), split


def _add_counts(total: SplitCounts, part: SplitCounts) -> None:
    total.images += part.images
    total.objects += part.objects
    total.masks += part.masks
    total.crowds += part.crowds
    total.most_objects = max(total.most_objects, part.most_objects)
    add_to(total.classes, part.classes)
