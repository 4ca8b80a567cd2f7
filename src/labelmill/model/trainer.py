"""What is known of a trainer, as plain data. Its module in trainers/ fills this in."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal


class RecordLayout(Enum):
    """The three sets of keys that trainers read. The values are their names in messages."""

    IMAGE = "image/* records"
    FRAME_PATH = "frame/* records that name their images"
    FRAME_IMAGE = "frame/* records that hold their images"


@dataclass(frozen=True)
class ObjectLimit:
    """The most objects in an image that a trainer takes."""

    most: int
    field: str
    """The field of its spec that sets the limit."""
    drops_excess: bool = False
    """Whether it drops the rest silently. Otherwise it fails."""
    is_exclusive: bool = False
    """Whether it fails at the field's value, and not only above it."""
    is_certain: bool = True
    """False if the field has no default, and `most` is only its usual value."""
    counts_crowds: bool = True


@dataclass(frozen=True)
class SourceIds:
    """What a trainer does with image/source_id, by split."""

    parsed_in: tuple[str, ...] = ("train", "val")
    required_in: tuple[str, ...] = ("train", "val")
    as_float32: bool = True


@dataclass(frozen=True, kw_only=True)
class TrainerFacts:
    """The defaults ask for nothing, so a new trainer inherits no other's needs."""

    name: str
    format: str = "tfrecord"
    layout: RecordLayout | None = None
    masks: Literal["needed", "optional", "unused"] = "optional"
    binarises_masks: bool = False
    reads_float_masks: bool = False
    clips_16_bits: bool = False
    """Whether it loads 16-bit grey as white, as Pillow's convert("RGB") does."""
    sizes: Literal["resized", "one", "cropped", "unknown"] = "resized"
    """What becomes of images of several sizes. "one" means that it cannot take them."""
    least_side: float = 0.0
    """Thinner boxes, in pixels, are left out."""
    max_coordinate: float | None = None
    """It stops at a normalised coordinate above this."""
    skips_crowds: bool = False
    counts_background: bool = True
    """Whether num_classes is the highest id plus one."""
    sorts_classes: bool = False
    """Whether it derives the ids from the sorted, lower-cased names."""
    renumbers: bool = False
    """Whether ids must run from 1 without gaps."""
    learns_crowds: bool = False
    """Whether it would learn a crowd as one object."""
    needs_val: bool = False
    """Whether it cannot train without a val split, or would choose its model on test."""
    is_semantic: bool = False
    """Whether it trains on class masks."""
    reserved_classes: tuple[str, ...] = ()
    reads_class_text: bool = False
    """Whether it falls back on the class names where a record has no class ids."""
    object_limit: ObjectLimit | None = None
    source_ids: SourceIds | None = None
    required_keys: tuple[str, ...] = ()
    """It reads these keys as well as those that every trainer of its layout reads."""
    trusts_declared_size: bool = False
    needs_lower_case_extension: bool = False
    reads_compressed: bool = False
    skips_empty_files: bool = False
    too_few_files: Literal["hangs", "may hang"] | None = None
    """What happens with fewer record files than GPUs."""

    def __bool__(self) -> bool:
        return bool(self.name)


# When no trainer is named, whatever would stop some of them is worth a finding.
_UNUSED_IDS = SourceIds(parsed_in=(), required_in=())
ANY_TRAINER = TrainerFacts(
    name="", sizes="unknown", max_coordinate=1.1, source_ids=_UNUSED_IDS, too_few_files="hangs"
)
