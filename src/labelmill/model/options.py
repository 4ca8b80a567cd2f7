"""Every option of a conversion, stated once for flags, keyword arguments and job files."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Literal

from labelmill.model import codes, values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.limits import MAX_SIDE
from labelmill.model.registry import DEFAULT_TRAINER, READERS, TRAINERS, WRITERS, load
from labelmill.model.schema import Size
from labelmill.model.trainer import TrainerFacts
from labelmill.model.values import Budget, Mount

Options = dict[str, Any]
"""As the user gave them, not yet checked."""
Stage = Literal["read", "prepare", "write", "run"]
"""read: how the sources are understood. prepare: what is done to each sample. write: how the
export is laid out. run: how the work is carried out, which changes nothing in the export."""

_RIVALS = (
    ("resize", "max_side"),
    ("fold", "val_split"),
    ("fold", "test_split"),
    ("renumber", "label_map"),
)
_LEAST_TILE, _MOST_OVERLAP = 8, 0.9
# "from" is a keyword in Python.
_ALIASES = {"from": "format"}


@dataclass(frozen=True)
class Option:
    stage: Stage
    parse: Callable[[object], object]
    metavar: str | None
    """None for a switch."""
    help: str | None
    """None if there is no flag for it."""
    repeats: bool = False
    is_path: bool = False


def option(
    stage: Stage,
    default: object,
    parse: Callable[[object], object],
    metavar: str | None = None,
    help: str | None = None,
    **traits: bool,
) -> Any:
    # Those without a flag may hold credentials, so they stay out of repr.
    metadata = {"option": Option(stage, parse, metavar, help, **traits)}
    return field(default_factory=partial(copy, default), repr=bool(help), metadata=metadata)


def choice(stage: Stage, default: object, choices: Iterable[str], metavar: str, help: str) -> Any:
    return option(stage, default, values.one_of(*choices), metavar, f"{help}: {', '.join(choices)}")


def switch(stage: Stage, help: str) -> Any:
    return option(stage, False, values.flag, None, help)


def _losses(value: object) -> tuple[str, ...]:
    lossy = sorted(kind.code for kind in codes.LOSSY)
    return tuple(sorted(set(map(values.one_of(*lossy), values.texts(value)))))


@dataclass(frozen=True, kw_only=True)
class Settings:
    format: str | None = choice("read", None, READERS, "FORMAT", "the sources' format (detected)")
    images: str | None = option(
        "read", None, values.text, "DIR", "where the images are (detected)", is_path=True
    )
    annotations: tuple[str, ...] | None = option(
        "read",
        None,
        values.texts,
        "PATH",
        "read only the labels at this path in a source",
        repeats=True,
    )
    reading: tuple[str, ...] = option(
        "read", (), values.texts, "NAME", "how to read what could mean several things", repeats=True
    )
    to: str = choice("write", "tfrecord", WRITERS, "FORMAT", "what to write (tfrecord)")
    trainer: str = choice(
        "write", DEFAULT_TRAINER, TRAINERS, "NAME", f"who will read it ({DEFAULT_TRAINER})"
    )
    val_split: float | None = option(
        "write", None, values.share, "SHARE", "divide train and val anew: 0.2, 20% or 20"
    )
    test_split: float | None = option("write", None, values.share, "SHARE", "draw a new test split")
    seed: int = option("write", 0, values.whole_number(0, 2**53), "N", "seed of new splits (0)")
    group_by: str | None = option(
        "write", None, values.pattern, "REGEX", "paths with the same match stay in one split"
    )
    near_duplicates: str = choice(
        "write", "group", ("group", "ignore"), "ACTION", "keep them in one drawn split (group)"
    )
    shards: int | None = option(
        "write", None, values.whole_number(1, 99_999), "N", "files per split (automatic)"
    )
    masks: str = choice("prepare", "auto", ("auto", "require", "off"), "MODE", "write masks (auto)")
    missing_masks: str | None = choice(
        "prepare", None, ("box", "drop", "fail"), "ACTION", "for an object without a mask (box)"
    )
    map: Mapping[str, str] = option(
        "prepare", {}, values.renames, "OLD=NEW", "rename or merge a class", repeats=True
    )
    classes: tuple[str, ...] | None = option(
        "prepare", None, values.names, "A,B", "keep only these classes, after --map"
    )
    label_map: str | Mapping[str, int] | None = option(
        "read", None, values.path_or_ids, "FILE", "fix the class ids", is_path=True
    )
    resize: Size | None = option(
        "prepare", None, values.size, "WxH", "resize pixels, boxes and masks"
    )
    letterbox: bool = switch("prepare", "keep shapes when resizing, with black bars")
    max_side: int | None = option(
        "prepare", None, values.whole_number(1, MAX_SIDE), "N", "shrink larger images, in shape"
    )
    tile: Size | None = option("prepare", None, values.size, "WxH", "cut images into tiles")
    overlap: float = option("prepare", 0.0, values.share, "SHARE", "by which tiles overlap (0)")
    min_box: float | None = option(
        "prepare", None, values.pixels, "N", "leave out objects under N pixels wide or high"
    )
    min_score: float | None = option(
        "prepare", None, values.score, "S", "leave out predicted objects that score less"
    )
    drop_difficult: bool = switch("prepare", "leave out objects marked as difficult")
    exclude: str | tuple[str, ...] | None = option(
        "write",
        None,
        values.path_or_lines,
        "FILE",
        "leave out these images, one a line",
        is_path=True,
    )
    dedupe: bool = switch("write", "write identical images once")
    sample: Budget | None = option(
        "write", None, values.amount, "N|SHARE", "write only so many images, which later runs keep"
    )
    max_background: float | None = option(
        "write", None, values.share, "SHARE", "the most images without objects, of those written"
    )
    fold: tuple[int, int] | None = option(
        "write", None, values.fold, "K/N", "validate on the K-th of N equal parts"
    )
    renumber: bool = switch("write", "number the classes that are written from 1, without gaps")
    mount: tuple[Mount, ...] = option(
        "run",
        (),
        values.mounts,
        "[LOCAL:]PATH",
        "where the trainer sees LOCAL (the output)",
        repeats=True,
    )
    exif: str = choice(
        "read", "auto", ("auto", "upright", "stored"), "FRAME", "the labels' frame (auto)"
    )
    voc_origin: int = option(
        "read", 0, values.whole_number(0, 1), "0|1", "1 for VOC's 1-based corners (0)"
    )
    drop_empty: bool = switch("prepare", "leave out images without objects")
    keep_dontcare: bool = switch("read", "make KITTI's DontCare a class")
    boxes: str = choice(
        "read",
        "auto",
        ("auto", "xywh", "xyxy", "from-masks"),
        "FORM",
        "how to take COCO's bbox (auto)",
    )
    declared_size: str = choice(
        "read", "auto", ("auto", "scale", "ignore"), "ACTION", "for labels of another size (auto)"
    )
    crowds: str = choice(
        "read",
        "auto",
        ("auto", "keep", "objects", "drop"),
        "ACTION",
        "for objects marked as crowds (auto)",
    )
    stretch: bool = switch("prepare", "bring 16-bit images to 8 bits, over the range that they use")
    keep_16_bit: bool = switch("write", "leave 16-bit images so, unless --stretch is given")
    verify: bool = option("write", True, values.flag, None, "decode every image strictly (on)")
    max_errors: Budget = option(
        "write",
        Budget(1, True),
        values.budget,
        "N|N%",
        "images, and annotations, that may be rejected (1%)",
    )
    allow_loss: tuple[str, ...] = option(
        "write", (), _losses, "CODE", "lift the ceiling on this lossy finding", repeats=True
    )
    previous: str | None = option(
        "write", None, values.text, "PATH", "continue this export (the output)", is_path=True
    )
    fresh: bool = switch("run", "forget earlier splits, ids and shards")
    keep: int | None = option(
        "run", None, values.whole_number(1, 100_000), "N", "write versions, and keep the last N"
    )
    workers: int | None = option(
        "run", None, values.whole_number(1, 1024), "N", "local processes (automatic)"
    )
    detach: bool = switch("run", "submit to the cluster, and do not wait")
    shared_paths: bool = switch("run", "the cluster's workers mount local paths")
    beam: tuple[str, ...] = option("run", (), values.beam_arguments)
    storage_options: Mapping[str, Mapping[str, Any]] = option("run", {}, values.storage_options)

    @property
    def reads_masks(self) -> bool:
        return self.masks != "off" or self.boxes == "from-masks"

    @property
    def facts(self) -> TrainerFacts:
        facts: TrainerFacts = load(TRAINERS[self.trainer]).facts
        return facts

    @cached_property
    def reads_class_masks(self) -> bool:
        """They are costly, so only for an output that holds them."""
        is_voc = self.to == "voc" and self.trainer == DEFAULT_TRAINER and self.masks != "off"
        return is_voc or self.facts.is_semantic

    @cached_property
    def drops_crowds(self) -> bool:
        is_unmarked = self.to == "kitti" or self.facts.learns_crowds
        return self.crowds == "drop" or self.to == "yolo" or (self.crowds == "auto" and is_unmarked)

    def changed(self, *stages: Stage) -> dict[str, Any]:
        """The options of these stages that are not at their defaults."""
        given = {name: getattr(self, name) for name in options_of(*stages)}
        return {name: value for name, value in given.items() if value != getattr(_DEFAULTS, name)}

    def on_this_machine(self, path: str) -> str:
        """A path of the trainer's container. One that lies in a mounted folder here stays."""
        placed = [mount for mount in self.mount if mount.local]
        for mount in sorted(placed, key=lambda mount: -len(mount.container)):
            inside = f"{path}/".startswith(f"{mount.container}/")
            if inside and not any(other.covers(path) for other in placed):
                return f"{mount.local}{path[len(mount.container) :]}"
        return path

    def mounted_at(self, folder: str) -> "Settings":
        """With `folder` as the local side of each mount that names none."""
        return replace(self, mount=tuple(Mount(m.local or folder, m.container) for m in self.mount))


OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Settings)}
_DEFAULTS = Settings()


def options_of(*stages: Stage, without: Iterable[str] = ()) -> list[str]:
    return [name for name in OPTIONS if OPTIONS[name].stage in stages and name not in without]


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
            close = suggestion(option_name(name.rstrip("_")), OPTIONS)
            raise UsageError(f"there is no option {spelling!r}{close}")
        if value is not None:
            try:
                parsed[name] = OPTIONS[name].parse(value)
            except BadInputError as error:
                label = flag_of(name) if OPTIONS[name].help else name
                raise UsageError(f"{label}: {error}") from None
    parsed.setdefault("to", load(TRAINERS[parsed.get("trainer", DEFAULT_TRAINER)]).facts.format)
    return checked_together(Settings(**parsed))


def checked_together(settings: Settings) -> Settings:
    trainer = settings.facts
    if (settings.val_split or 0) + (settings.test_split or 0) >= 1:
        raise UsageError("--val-split and --test-split leave no image for training; lower one")
    if trainer.masks == "needed" and settings.masks == "off":
        raise UsageError(f"{trainer.name} cannot train without masks; leave out --masks off")
    if trainer.name != DEFAULT_TRAINER and settings.to != trainer.format:
        raise UsageError(f"{trainer.name} reads {trainer.format}; leave out --to or --trainer")
    if settings.letterbox and not settings.resize:
        raise UsageError("--letterbox needs a size; add --resize WxH")
    for first, second in _RIVALS:
        if {first, second} <= settings.changed("read", "prepare", "write").keys():
            raise UsageError(
                f"{flag_of(first)} and {flag_of(second)} decide the same; give only one"
            )
    if settings.overlap and not settings.tile:
        raise UsageError("--overlap is for tiles; add --tile WxH")
    if settings.overlap > _MOST_OVERLAP or min(settings.tile or [_LEAST_TILE]) < _LEAST_TILE:
        raise UsageError(
            f"a tile has at least {_LEAST_TILE} pixels a side, "
            f"and overlaps by at most {_MOST_OVERLAP:.0%}"
        )
    if settings.fresh and settings.previous:
        raise UsageError("--fresh starts over and --previous continues; give only one")
    return settings
