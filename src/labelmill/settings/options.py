"""Every option of a conversion, stated once for flags, keyword arguments and job files."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from labelmill.model.errors import BadInputError, UsageError
from labelmill.settings import values
from labelmill.settings.values import Budget, Mount

SOURCE_FORMATS = ("voc", "kitti", "coco", "tfrecord", "label-studio")
OUTPUT_FORMATS = ("tfrecord", "coco", "voc", "kitti")
TRAINER_NAMES = (
    "tf-od",
    "model-garden",
    "tao-mask-rcnn",
    "tao-efficientdet",
    "tao-detectnet",
    "tao-yolo",
    "tao-faster-rcnn",
    "tao-ssd",
    "tao-dssd",
    "tao-retinanet",
    "dl4j-yolo",
)

# "from" is a keyword in Python.
_ALIASES = {"from": "format", "from_": "format"}


@dataclass(frozen=True)
class Option:
    parse: Callable[[object], object]
    metavar: str | None
    """None for a switch."""
    help: str | None
    """None if there is no flag for it."""
    repeats: bool = False
    is_path: bool = False


def option(
    parse: Callable[[object], object], metavar: str | None, help: str | None, **traits: bool
) -> dict[str, Option]:
    return {"option": Option(parse, metavar, help, **traits)}


def choice(choices: tuple[str, ...], metavar: str, help: str) -> dict[str, Option]:
    return option(values.one_of(*choices), metavar, f"{help}: {', '.join(choices)}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    format: str | None = field(
        default=None, metadata=choice(SOURCE_FORMATS, "FORMAT", "the sources' format (detected)")
    )
    images: str | None = field(
        default=None,
        metadata=option(values.text, "DIR", "where the images are (detected)", is_path=True),
    )
    to: str = field(
        default="tfrecord", metadata=choice(OUTPUT_FORMATS, "FORMAT", "what to write (tfrecord)")
    )
    trainer: str = field(
        default="tf-od", metadata=choice(TRAINER_NAMES, "NAME", "who will read it (tf-od)")
    )
    val_split: float | None = field(
        default=None,
        metadata=option(values.share, "SHARE", "divide train and val anew: 0.2, 20% or 20"),
    )
    test_split: float | None = field(
        default=None, metadata=option(values.share, "SHARE", "draw a new test split")
    )
    seed: int = field(
        default=0, metadata=option(values.whole_number(0, 2**53), "N", "seed of new splits (0)")
    )
    group_by: str | None = field(
        default=None,
        metadata=option(values.pattern, "REGEX", "paths with the same match stay in one split"),
    )
    shards: int | None = field(
        default=None,
        metadata=option(values.whole_number(1, 99_999), "N", "files per split (automatic)"),
    )
    masks: str = field(
        default="auto", metadata=choice(("auto", "require", "off"), "MODE", "write masks (auto)")
    )
    missing_masks: str | None = field(
        default=None,
        metadata=choice(("box", "drop", "fail"), "ACTION", "for an object without a mask (box)"),
    )
    map: Mapping[str, str] = field(
        default_factory=dict,
        metadata=option(values.renames, "OLD=NEW", "rename or merge a class", repeats=True),
    )
    classes: tuple[str, ...] | None = field(
        default=None, metadata=option(values.names, "A,B", "keep only these classes, after --map")
    )
    label_map: str | None = field(
        default=None, metadata=option(values.text, "FILE", "fix the class ids", is_path=True)
    )
    resize: tuple[int, int] | None = field(
        default=None, metadata=option(values.size, "WxH", "resize pixels, boxes and masks")
    )
    letterbox: bool = field(
        default=False,
        metadata=option(values.flag, None, "keep shapes when resizing, with black bars"),
    )
    mount: tuple[Mount, ...] = field(
        default=(),
        metadata=option(
            values.mounts,
            "[LOCAL:]PATH",
            "where the trainer's container sees LOCAL (the output)",
            repeats=True,
        ),
    )
    exif: str = field(
        default="auto",
        metadata=choice(("auto", "upright", "stored"), "FRAME", "the labels' frame (auto)"),
    )
    voc_origin: int = field(
        default=0,
        metadata=option(values.whole_number(0, 1), "0|1", "1 for VOC's 1-based corners (0)"),
    )
    drop_empty: bool = field(
        default=False, metadata=option(values.flag, None, "leave out images without objects")
    )
    keep_dontcare: bool = field(
        default=False, metadata=option(values.flag, None, "make KITTI's DontCare a class")
    )
    max_errors: Budget = field(
        default_factory=lambda: Budget(1, is_percent=True),
        metadata=option(
            values.budget, "N|N%", "images, and annotations, that may be rejected (1%)"
        ),
    )
    previous: str | None = field(
        default=None,
        metadata=option(values.text, "PATH", "continue this export (the output)", is_path=True),
    )
    fresh: bool = field(
        default=False, metadata=option(values.flag, None, "forget earlier splits, ids and shards")
    )
    keep: int | None = field(
        default=None,
        metadata=option(
            values.whole_number(1, 100_000), "N", "write versions, and keep the last N"
        ),
    )
    workers: int | None = field(
        default=None,
        metadata=option(values.whole_number(1, 1024), "N", "local processes (automatic)"),
    )
    detach: bool = field(
        default=False, metadata=option(values.flag, None, "submit to the cluster, and do not wait")
    )
    shared_paths: bool = field(
        default=False, metadata=option(values.flag, None, "the cluster's workers mount local paths")
    )
    beam: tuple[str, ...] = field(
        default=(), repr=False, metadata=option(values.beam_arguments, None, None)
    )
    storage_options: Mapping[str, Mapping[str, Any]] = field(
        default_factory=dict, repr=False, metadata=option(values.storage_options, None, None)
    )


OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Settings)}


def option_name(spelling: str) -> str:
    name = spelling.strip().lower().lstrip("-").replace("-", "_")
    return _ALIASES.get(name, name)


def flag_of(name: str) -> str:
    return "--from" if name == "format" else f"--{name.replace('_', '-')}"


def suggestion(word: str, known: Iterable[str]) -> str:
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]}?" if close else ""


def make_settings(given: Mapping[str, object]) -> Settings:
    """Check options from any origin. None stands for an option that was not given."""
    parsed: dict[str, Any] = {}
    for spelling, value in given.items():
        name = option_name(spelling)
        if name not in OPTIONS:
            raise UsageError(f"there is no option {spelling!r}{suggestion(name, OPTIONS)}")
        if value is not None:
            try:
                parsed[name] = OPTIONS[name].parse(value)
            except BadInputError as error:
                label = flag_of(name) if OPTIONS[name].help else name
                raise UsageError(f"{label}: {error}") from None
    if parsed.get("trainer") == "dl4j-yolo":
        parsed.setdefault("to", "voc")
    settings = Settings(**parsed)
    _check_together(settings)
    return settings


def _check_together(settings: Settings) -> None:
    if (settings.val_split or 0) + (settings.test_split or 0) >= 1:
        raise UsageError("--val-split and --test-split leave no image for training; lower one")
    if settings.trainer == "tao-mask-rcnn" and settings.masks == "off":
        raise UsageError("tao-mask-rcnn cannot train without masks; leave out --masks off")
    wanted = "voc" if settings.trainer == "dl4j-yolo" else "tfrecord"
    if settings.trainer != "tf-od" and settings.to != wanted:
        raise UsageError(f"{settings.trainer} reads {wanted}; leave out --to or --trainer")
    if settings.letterbox and not settings.resize:
        raise UsageError("--letterbox needs a size; add --resize WxH")
    if settings.fresh and settings.previous:
        raise UsageError("--fresh starts over and --previous continues; give only one")
