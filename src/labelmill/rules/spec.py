"""What a training spec says about its data, under one set of names for all trainers.

Fields of one trainer alone are read from `tree` by that trainer's rules.
A field that the spec leaves out is None. That is never a fault, since specs come in parts.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from labelmill.model.schema import Size, Split
from labelmill.model.text import parse_number
from labelmill.model.trainer import TrainerFacts
from labelmill.rules.spec_text import Tree

_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+")
_FOLDER_BLOCKS: dict[str, Split] = {"data_sources": "train", "validation_data_sources": "val"}
_TRAIN_BLOCKS = ("data_sources", "train_input_reader", "train_data")
_VAL_BLOCKS = (
    "validation_data_source",
    "validation_data_sources",
    "eval_input_reader",
    "validation_data",
)


class DataSource(Struct, frozen=True):
    key: str
    pattern: str
    images: str | None = None


class KittiFolders(Struct, frozen=True):
    """A data source that the trainer reads without records."""

    key: str
    split: Split
    labels: str
    images: str


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    name: str = "spec"
    trainer: str | None = None
    tree: Tree = field(default_factory=Tree)
    train: Sequence[DataSource] = ()
    val: Sequence[DataSource] = ()
    val_json: str | None = None
    folders: Sequence[KittiFolders] = ()
    num_classes: int | None = None
    size: Size | None = None
    """The network's input, as width and height."""
    object_limit: int | None = None
    extension: str | None = None
    validation_fold: int | None = None
    mapping: dict[str, str] | None = None

    @property
    def fold_marker(self) -> str | None:
        """TAO validates on the files that have this text in their path."""
        return None if self.validation_fold is None else f"fold-{self.validation_fold:03d}-of-"

    def where(self, key: str) -> str:
        return f"{self.name}, {key}"


def read_spec(tree: Tree, name: str, trainer: TrainerFacts) -> TrainingSpec:
    renames = tree.blocks("target_class_mapping")
    pairs = [(block.text("key") or "", block.text("value") or "") for block in renames]
    return TrainingSpec(
        name=name,
        trainer=trainer.name or None,
        tree=tree,
        train=_data_sources(tree, ("training_file_pattern", "train_tfrecords"), _TRAIN_BLOCKS),
        val=_data_sources(tree, ("validation_file_pattern", "val_tfrecords"), _VAL_BLOCKS),
        val_json=tree.text("val_json_file", "validation_json_file", "annotation_file") or None,
        folders=list(_folders(tree)),
        num_classes=tree.integer("num_classes"),
        size=_size(tree),
        object_limit=tree.integer(trainer.object_limit.field) if trainer.object_limit else None,
        extension=tree.text("image_extension"),
        validation_fold=tree.integer("validation_fold"),
        mapping=dict(pairs) or None,
    )


def _folders(tree: Tree) -> Iterator[KittiFolders]:
    for key, split in _FOLDER_BLOCKS.items():
        for block in (block for block in tree.blocks(key) if not block.has("tfrecords_path")):
            labels, images = block.text("label_directory_path"), block.text("image_directory_path")
            yield KittiFolders(key, split, labels or "", images or "")


def numbers_in(text: str, what: str) -> list[float]:
    return [parse_number(number, what) for number in _NUMBER.findall(text)]


def _data_sources(tree: Tree, fields: Sequence[str], blocks: Sequence[str]) -> list[DataSource]:
    found = [DataSource(key, text) for key in fields for text in tree.texts(key)]
    for block in tree.blocks(*blocks):
        key, images = "tfrecords_path", block.text("image_directory_path")
        found += [DataSource(key, pattern, images) for pattern in block.texts(key)]
        patterns = (part for text in block.texts("input_path") for part in text.split(","))
        found += [DataSource("input_path", pattern.strip()) for pattern in patterns]
    return [source for source in found if source.pattern]


def _size(tree: Tree) -> tuple[int, int] | None:
    for prefix in ("output_image_", "output_"):
        width, height = tree.integer(f"{prefix}width"), tree.integer(f"{prefix}height")
        if width is not None and height is not None:
            return width, height
    text = " ".join(tree.texts("image_size", "input_size"))
    sides = list(map(int, numbers_in(text, "image_size")))[:2]
    # These two give the height first, or one side for both.
    return (sides[-1], sides[0]) if sides else None
