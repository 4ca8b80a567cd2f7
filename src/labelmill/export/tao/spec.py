"""The spec files of TAO's dataset_convert, and what they ask of the planner."""

from typing import Any, Literal

from google.protobuf import text_format
from msgspec import Struct

from labelmill.formats.tfrecord.protos import message_classes
from labelmill.model.errors import BadInputError
from labelmill.model.text import unix_lines

_ConvertSpec = message_classes(
    {
        "Rename": {"key": "string", "value": "string"},
        "Ratio": {"key": "string", "value": "float"},
        "Kitti": {
            **dict.fromkeys(("root_directory_path", "image_dir_name", "label_dir_name"), "string"),
            **dict.fromkeys(("point_clouds_dir", "calibrations_dir"), "string"),
            **dict.fromkeys(("image_extension", "partition_mode"), "string"),
            "kitti_sequence_to_frames_file": "string",
            "num_partitions": "int64",
            "num_shards": "int64",
            "val_split": "float",
        },
        "Coco": {
            "root_directory_path": "string",
            "img_dir_names": "[string]",
            "annotation_files": "[string]",
            "num_partitions": "int64",
            "num_shards": "[int64]",
        },
        "Modifiers": {
            "filter_samples_containing_only": "[string]",
            "dominant_target_classes": "[string]",
            "minimum_target_class_imbalance": "[Ratio]",
            "num_duplicates": "int64",
            "max_training_samples": "int64",
            "source_to_target_class_mapping": "[Rename]",
        },
        "ConvertSpec": {
            "kitti_config": "Kitti",
            "coco_config": "Coco",
            "sample_modifier_config": "Modifiers",
            "image_directory_path": "string",
            "target_class_mapping": "[Rename]",
        },
    }
)["ConvertSpec"]

MAX_DUPLICATES = 1000


class Modifiers(Struct, frozen=True):
    """The values of sample_modifier_config."""

    targets: dict[str, str] = {}
    not_alone: list[str] = []
    dominant: list[str] = []
    imbalance: dict[str, float] = {}
    duplicates: int = 0
    most_samples: int = 0


class Folds(Struct, frozen=True, kw_only=True):
    """TAO's way of dividing and naming, in place of train, val and test."""

    prefix: str
    mode: Literal["random", "sequence", "by-source"]
    shards: list[int]
    """Each fold has this many shards. 0 means one file, with no shard number in its name."""
    val_percent: float = 0
    sequences: str = ""
    """The URL of the JSON that lists each sequence's frames."""
    sources: list[str] = []
    exempt: int | None = None
    """The fold that the modifiers leave alone."""
    modifiers: Modifiers = Modifiers()
    squeezes_names: bool = False
    """Whether class names lose their spaces and non-ASCII letters, as with coco_config."""

    @property
    def held_out(self) -> int | None:
        """The fold for validation."""
        is_one_fold = len(self.shards) == 1
        if is_one_fold or (self.mode == "random" and not self.val_percent):
            return None
        return self.exempt or 0

    def class_name(self, name: str) -> str:
        squeezed = "".join(c for c in name if c.isascii() and c != " ")
        return ((squeezed or name) if self.squeezes_names else name).lower()


def fold_name(number: int) -> str:
    return f"fold-{number:03d}"


def fold_number(name: str) -> int:
    return int(name.removeprefix("fold-"))


def parse_convert_spec(text: str) -> Any:
    try:
        spec = text_format.Merge(unix_lines(text), _ConvertSpec())
    except text_format.ParseError as error:
        reason = str(error).partition(" : ")[2].rpartition("': ")[2]
        if "\u201c" in text:
            reason += " (it has curly quotes; use straight ones)"
        raise BadInputError(f"line {error.GetLine()}: {reason}") from None
    if spec.HasField("kitti_config") == spec.HasField("coco_config"):
        raise BadInputError("it needs one kitti_config or one coco_config block")
    return spec


def read_modifiers(config: Any) -> Modifiers:
    modifiers = Modifiers(
        {e.key.lower(): e.value.lower() for e in config.source_to_target_class_mapping},
        [name.lower() for name in config.filter_samples_containing_only],
        [name.lower() for name in config.dominant_target_classes],
        {entry.key.lower(): entry.value for entry in config.minimum_target_class_imbalance},
        config.num_duplicates,
        config.max_training_samples,
    )
    for name in (*modifiers.not_alone, *modifiers.dominant):
        if name not in modifiers.targets.values():
            raise BadInputError(
                f"sample_modifier_config names {name!r}, which is no value of its "
                "source_to_target_class_mapping; add it there"
            )
    if not 0 <= modifiers.duplicates <= MAX_DUPLICATES or modifiers.most_samples < 0:
        raise BadInputError(
            f"num_duplicates runs from 0 to {MAX_DUPLICATES:,}, and max_training_samples from 0"
        )
    return modifiers
