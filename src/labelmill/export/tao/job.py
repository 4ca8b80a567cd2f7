"""From the arguments of TAO's dataset_convert to a job."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from labelmill.export.job import Job, destination_at, new_job
from labelmill.export.tao.folds import FoldPartitioner
from labelmill.export.tao.spec import Folds, parse_convert_spec, read_modifiers
from labelmill.export.tao.tagged import TaggedDestination
from labelmill.formats.sources import paths
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.options import Options, Settings, make_settings
from labelmill.model.text import decode_text
from labelmill.model.trainer import RecordLayout
from labelmill.rules.spec_text import Tree, parse_tree
from labelmill.storage.roots import Storage, absolute, scheme_of, split_url
from labelmill.trainers.base import find_trainer

_EXPERIMENT_PATHS = ("image_dir", "annotations_file", "results_dir")
_MOST_FOLDS, _MOST_SHARDS = 999, 99_999
# The trainers whose dataset_convert takes each form of arguments.
_SPEC_TRAINER, _MASK_TRAINER, _BOX_TRAINER = "tao-detectnet", "tao-mask-rcnn", "tao-efficientdet"


@dataclass
class _SpecReader:
    """Turns the paths in a spec into sources, and collects notes on the spec."""

    name: str
    settings: Settings
    storage: Storage = field(default_factory=Storage)
    root: str = ""
    findings: list[Finding] = field(default_factory=list)

    def adjusted(self, key: str, message: str) -> None:
        self.findings.append(codes.SPEC_ADJUSTED.at(f"{self.name}, {key}", message))

    def assumed(self, trainer: str, others: str) -> None:
        message = f"the records and the spec are for {trainer}; {others}"
        self.findings.append(codes.TRAINER_ASSUMED.at("--trainer", message))

    def read(self, path: str) -> str:
        try:
            url = absolute(self.settings.on_this_machine(path))
            data = self.storage.read(url, MAX_CONFIG_BYTES)
            return decode_text(data, os.path.basename(path), self.findings)
        except (OSError, BadInputError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"cannot read {path}: {reason}") from None

    def resolve(self, key: str, path: str, kind: str) -> str:
        if not path.strip():
            raise BadInputError(f"{key} is not set")
        path = self.settings.on_this_machine(path)
        is_whole = os.path.isabs(path) or scheme_of(path) or not self.root
        url = absolute(path if is_whole else f"{self.root}/{path}")
        if self.storage.kind(url) != kind:
            raise BadInputError(f"{key}: there is no {kind} {url}")
        return url

    def source(self, name: str, labels: str, key: str, images: str, suffix: str = "") -> Source:
        folder = self.resolve(key, images, "folder")
        root, under = self.root, folder[len(self.root) + 1 :]
        if not f"{folder}/".startswith(f"{root}/"):
            root, under = split_url(folder)
            self.adjusted(key, f"it is outside the root, so image_directory_path must be {root}")
        elif os.path.isabs(images):
            self.adjusted(
                key,
                "it is absolute, which would double the path in training; the records have it "
                f"relative to {root}, which is the image_directory_path to train with",
            )
        parent, only = split_url(labels)
        return Source(name, parent, root, only, images_under=under, images_suffix=suffix)


def job_from_spec(
    spec_path: str,
    prefix: str,
    validation_fold: int | None,
    class_names_file: str | None,
    options: Options,
) -> tuple[Job, list[Source]]:
    is_named = bool(options.get("trainer"))
    options = options | {"trainer": options.get("trainer") or _SPEC_TRAINER}
    settings = make_settings(options)
    layout = find_trainer(settings.trainer).facts.layout
    names_images = layout is RecordLayout.FRAME_PATH
    if not names_images and layout is not RecordLayout.FRAME_IMAGE:
        raise UsageError(f"{settings.trainer} takes no spec file; use -i, -a and -o")
    prefix = settings.on_this_machine(prefix)
    folder, tag = split_url(absolute(prefix))
    spec = _SpecReader(os.path.basename(spec_path), settings)
    if not is_named:
        others = "FasterRCNN and YOLO read them too, but SSD, DSSD and RetinaNet do not"
        spec.assumed(_SPEC_TRAINER, others)
    if prefix.endswith("/"):
        folder, tag = absolute(prefix), "data"
        spec.adjusted("-o", "it names a folder and no prefix, so the files start with data")
    try:
        parsed = parse_convert_spec(spec.read(spec_path))
        is_kitti = parsed.HasField("kitti_config")
        config = parsed.kitti_config if is_kitti else parsed.coco_config
        spec.root = spec.resolve("root_directory_path", config.root_directory_path, "folder")
        sources, division = (_kitti if is_kitti else _coco)(config, spec)
        modifiers = read_modifiers(parsed.sample_modifier_config)
        folds = Folds(prefix=tag, exempt=validation_fold, modifiers=modifiers, **division)
        if not all(0 <= count <= _MOST_SHARDS for count in folds.shards):
            raise BadInputError(f"num_shards runs from 0 to {_MOST_SHARDS:,}")
    except BadInputError as error:
        raise UsageError(f"{spec_path}: {error}") from None
    if validation_fold is not None and not 0 <= validation_fold < len(folds.shards):
        raise UsageError(f"--validation_fold runs from 0 to {len(folds.shards) - 1} for this spec")

    mapping = {folds.class_name(e.key): e.value.lower() for e in parsed.target_class_mapping}
    if names_images and mapping:
        spec.adjusted("target_class_mapping", "as in TAO, only the training spec's mapping counts")
        mapping = {}
    elif not names_images and not mapping and class_names_file:
        names = spec.read(class_names_file).splitlines()
        mapping = {folds.class_name(n): n.lower() for n in map(str.strip, names) if n}
    classes = sorted(set(mapping.values()))
    options |= {"format": "kitti" if is_kitti else "coco", "map": mapping}
    options |= {"keep_dontcare": names_images or "dontcare" in mapping, "classes": classes or None}
    job = _job(folder, folds, options, spec.findings)
    return replace(job, fixed_ids={name: n for n, name in enumerate(classes, 1)} or None), sources


def job_from_flags(
    image_dir: str,
    annotations: str,
    output: str,
    tag: str | None,
    shards: int,
    include_masks: bool,
    options: Options,
) -> tuple[Job, list[Source]]:
    trainer = options.get("trainer") or (_MASK_TRAINER if include_masks else _BOX_TRAINER)
    settings = make_settings({**options, "trainer": trainer})
    facts = find_trainer(settings.trainer).facts
    if facts.layout is not RecordLayout.IMAGE:
        raise UsageError(f"{settings.trainer} needs a spec file; use -d SPEC -o PREFIX")
    if not 1 <= shards <= _MOST_SHARDS:
        raise UsageError(f"--num_shards runs from 1 to {_MOST_SHARDS:,}")
    spec, output = _SpecReader("flags", settings), settings.on_this_machine(output)
    if include_masks and not options.get("trainer"):
        spec.assumed(trainer, f"{_BOX_TRAINER} reads them too, with a spec of its own")
    try:
        images = spec.resolve("--image_dir", image_dir, "folder")
        parent, name = split_url(spec.resolve("--annotations_file", annotations, "file"))
    except BadInputError as error:
        raise UsageError(str(error)) from None
    tag = tag or paths.stem_of(name)
    if "/" in tag:
        raise UsageError(f"--tag {tag} is not a file name; put the folder in -o")
    has_masks = include_masks or facts.masks == "needed"
    if not has_masks and not options.get("trainer"):
        message = "it is not given, so the records will not do for Mask R-CNN"
        spec.adjusted("--include_masks", message)
    masks = "require" if has_masks else "off"
    options = {**options, "trainer": trainer, "format": "coco", "masks": masks}
    folds = Folds(prefix=tag, mode="by-source", shards=[shards], sources=[name])
    source = Source(name, parent, images, name, images_under="")
    return _job(absolute(output), folds, options, spec.findings), [source]


def job_from_experiment(
    spec_path: str, overrides: Sequence[str], options: Options
) -> tuple[Job, list[Source]]:
    """TensorFlow 2's EfficientDet keeps the values in its training spec, and takes KEY=VALUE."""
    spec = _SpecReader(os.path.basename(spec_path), make_settings(options))
    pairs = (word.partition("=") for word in overrides)
    given = [(key.removeprefix("dataset_convert."), value) for key, _, value in pairs]
    try:
        tree = parse_tree(spec.read(spec_path))
        block = Tree([*given, *tree.block("dataset_convert").fields, *tree.fields])
        images, annotations, output = (block.text(key) or "" for key in _EXPERIMENT_PATHS)
        shards, masks = block.integer("num_shards") or 256, bool(block.flag("include_masks"))
        if not (images and annotations and output):
            raise BadInputError(f"dataset_convert needs {', '.join(_EXPERIMENT_PATHS)}")
    except BadInputError as error:
        raise UsageError(f"{spec_path}: {error}") from None
    options = {**options, "trainer": options.get("trainer") or _BOX_TRAINER}
    return job_from_flags(images, annotations, output, block.text("tag"), shards, masks, options)


def _kitti(config: Any, spec: _SpecReader) -> tuple[list[Source], dict[str, Any]]:
    extension = config.image_extension.strip() or ".png"
    if not extension.startswith("."):
        spec.adjusted("image_extension", f"it needs its dot here, so it is read as .{extension}")
        extension = f".{extension}"
    for key in ("point_clouds_dir", "calibrations_dir"):
        if getattr(config, key):
            spec.adjusted(key, "it is not read; the records hold images' labels only")
    labels = spec.resolve("label_dir_name", config.label_dir_name, "folder")
    name = paths.name_of(spec.root)
    source = spec.source(name, labels, "image_dir_name", config.image_dir_name, extension)
    mode, count = config.partition_mode.strip().lower(), config.num_partitions
    if mode == "random":
        if not 0 <= config.val_split < 100:
            raise BadInputError(f"val_split is {config.val_split:g}; it is a percentage under 100")
        if 0 < config.val_split < 1:
            spec.adjusted("val_split", f"it is a percentage: {config.val_split:g} is under 1%")
        if count != 2:
            spec.adjusted("num_partitions", f"random makes 2 partitions, not {count}")
        division = {"val_percent": config.val_split, "shards": [config.num_shards] * 2}
    elif mode == "sequence":
        if not 1 <= count <= _MOST_FOLDS:
            raise BadInputError(f"num_partitions is {count}; it runs from 1 to {_MOST_FOLDS}")
        key = "kitti_sequence_to_frames_file"
        sequences = spec.resolve(key, getattr(config, key), "file")
        division = {"sequences": sequences, "shards": [config.num_shards] * count}
    else:
        raise BadInputError(f'partition_mode is {mode!r}; set it to "random" or "sequence"')
    return [source], {"mode": mode, **division}


def _coco(config: Any, spec: _SpecReader) -> tuple[list[Source], dict[str, Any]]:
    count, shards = len(config.annotation_files), list(config.num_shards) or [0]
    if not 0 < count == len(config.img_dir_names) == (config.num_partitions or count):
        raise BadInputError(
            f"it has {count} annotation_files, {len(config.img_dir_names)} img_dir_names and "
            f"num_partitions {config.num_partitions}; make the three agree"
        )
    if len(shards) not in (1, count):
        raise BadInputError(f"num_shards has {len(shards)} values; give 1 or {count}")
    sources = []
    pairs = zip(config.annotation_files, config.img_dir_names, strict=True)
    for number, (file, images) in enumerate(pairs):
        labels = spec.resolve("annotation_files", file, "file")
        sources.append(spec.source(f"partition {number}", labels, "img_dir_names", images))
    names, shards = [source.name for source in sources], shards * (count // len(shards))
    division = {"mode": "by-source", "sources": names, "shards": shards, "squeezes_names": True}
    return sources, division


def _job(folder: str, folds: Folds, options: Options, findings: list[Finding]) -> Job:
    # TAO's rules assign every fold anew, so nothing of an earlier run is kept.
    settings = make_settings({**options, "fresh": True})
    root = destination_at(folder, settings, storage := Storage()).root
    job = new_job(TaggedDestination(storage, root, None, folds.prefix), settings)
    job = replace(job, partitioner=FoldPartitioner(folds), findings=(*job.findings, *findings))
    return replace(job, respell=folds.class_name) if job.trainer.sorts_classes else job
