"""A repaired image: what its writer needs, and its row in the table that the plan is made from."""

import hashlib
from collections.abc import Sequence

from msgspec import Struct, structs

from labelmill.model.fingerprint import fingerprint, sample_digest
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.schema import Count, Place, Repeated, Runs, Sample, Size
from labelmill.samples import slots
from labelmill.samples.classes import class_counts, learnable_classes
from labelmill.samples.facts import Facts
from labelmill.samples.interpret import has_fractions
from labelmill.samples.job import ReadJob
from labelmill.samples.slots import Slot
from labelmill.storage.tables import Table, to_table


class Repaired(Struct, array_like=True):
    sample: Sample
    runs: list[Runs | None]
    """Each object's mask, drawn."""
    facts: Facts
    own_size: Size
    """The size of the image or tile before any resizing."""
    unrepaired: Sample | None
    """It is kept only for a report."""
    number: int = 0
    """The number of its picture's Signature."""
    lost: dict[str, int] = {}
    """The attributes that the output has no place for, with their counts."""
    mends: str = ""
    """The changes to its image file that no setting shows. They go into its fingerprint."""


class Format1Identity(Struct, array_like=True):
    """What an export of format 1 knew an image by."""

    digest: str
    checksum: str
    classes: list[str]


class ImageRow(Struct, gc=False):
    key: str
    source: Repeated
    place: Place
    path: str | None
    """The image file's path, or None if it is the same as the key."""
    picture: str | None
    """For a tile, the key of the whole image. For a step's copy, that of the original."""
    corner: int
    """It tells the tiles of one image apart, and is 0 for a whole image."""
    order: int
    """Records are stored in this order, which is stable and mixed enough to train on."""
    digest: str
    """It changes when the pixels or the labels do."""
    mends: Repeated
    sha256: bytes | None
    size: int
    split: Repeated | None
    group: Repeated | None
    source_id: Count
    """The id that the source gives it, or 0 if it has none that a trainer can use."""
    width: Count
    height: Count
    objects: Count
    masks: Count
    crowds: Count
    regions: Count
    """The number of classes in its class mask, or 0 if the output holds no class masks."""
    classes: list[Repeated]
    counts: list[Count]
    """The number of objects of each of `classes`."""
    learnable: list[Repeated]
    number: Count
    """The number of its picture's Signature."""
    is_predicted: bool
    format_1: Format1Identity | None
    batch: Repeated
    start: int
    end: int
    """The last three are the Slot of its Repaired."""

    @property
    def image_place(self) -> Place:
        return self.place.of_image(self.path or self.key) if self.sha256 else self.place


def store_repaired(
    pairs: Sequence[tuple[Sample, Repaired]], job: ReadJob, for_format_1: bool
) -> Table:
    """Each pair is a sample before its repair, and the result. The rows keep their order."""
    orders = [order_of((s.window.of if s.window else s.key).encode()) for s, _ in pairs]
    # A shard is a stretch of this order, so its images lie together in the file.
    in_order = sorted(range(len(pairs)), key=orders.__getitem__)
    stored = slots.store([_without_thumbnail(pairs[n][1]) for n in in_order], job.scratch)
    slot_of = dict(zip(in_order, stored, strict=True))
    rows = (_row(*pair, orders[n], slot_of[n], job, for_format_1) for n, pair in enumerate(pairs))
    return to_table(ImageRow, rows)


def order_of(name: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest()) - (1 << 63)


def _without_thumbnail(repaired: Repaired) -> Repaired:
    return structs.replace(repaired, facts=structs.replace(repaired.facts, thumbnail=None))


def _row(
    origin: Sample, repaired: Repaired, order: int, slot: Slot, job: ReadJob, for_format_1: bool
) -> ImageRow:
    sample, facts = repaired.sample, repaired.facts
    image, window, counts = sample.image, sample.window, class_counts(sample)
    own_id = sample.source_id or 0
    holds_regions = job.supports is None or "class mask" in job.supports
    return ImageRow(
        key=sample.key,
        source=sample.source,
        place=sample.place_of(),
        path=None if image.path == sample.key else image.path,
        picture=sample.origin or (window.of if window else None),
        corner=1 + (window.top << 32 | window.left) if window else 0,
        order=order,
        digest=sample_digest(origin, facts.sha256) if job.command == "convert" else "",
        mends=repaired.mends,
        sha256=facts.sha256,
        size=image.size,
        split=sample.split,
        group=sample.group,
        source_id=own_id if 0 < own_id <= MAX_SOURCE_ID else 0,
        width=image.width,
        height=image.height,
        objects=len(sample.objects),
        masks=sum(item.mask is not None for item in sample.objects),
        crowds=sum(item.crowd for item in sample.objects),
        regions=len(set(sample.region_names)) if holds_regions else 0,
        classes=list(counts),
        counts=list(counts.values()),
        learnable=learnable_classes(sample),
        number=repaired.number,
        is_predicted=sample.is_predicted,
        format_1=_format_1_identity(origin) if for_format_1 else None,
        batch=slot.batch,
        start=slot.start,
        end=slot.end,
    )


def _format_1_identity(sample: Sample) -> Format1Identity:
    image = sample.image
    digest = sample_digest(sample, image.size, image.stamp)
    digest = fingerprint(digest, "fractions") if has_fractions(sample) else digest
    return Format1Identity(digest, image.checksum, list(class_counts(sample)))
