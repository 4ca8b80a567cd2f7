"""Shards, sizes, anchors and limits against the trainer and its spec."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from labelmill.checks import codes as check_codes
from labelmill.checks.health import image_sizes
from labelmill.checks.job import CheckJob
from labelmill.checks.severity import graded
from labelmill.checks.spec import ANCHOR_FIELDS, TrainingSpec
from labelmill.checks.spec_files import Roles
from labelmill.checks.statistics import Statistics
from labelmill.model import codes
from labelmill.model.findings import Finding, Severity
from labelmill.model.text import list_briefly, plural
from labelmill.trainers.anchors import fit_anchors, mean_iou

# Mask R-CNN's own recipe: 0.02 for a batch of 16, scaled with the batch.
_RATE_PER_IMAGE = 0.02 / 16
_LARGE_INPUT = 1_000_000
_FIT_MARGIN = 0.15
# NVIDIA's own DetectNet_v2 spec pads KITTI's images by up to 24 pixels.
_HARMLESS_PADDING, _SLIGHT_CROP = 32, 16


def check_layout(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    trainer = job.trainer
    for file in stats.files if trainer else ():
        if trainer and file.layouts - {trainer.layout}:
            message = (
                f"it has layout {min(file.layouts - {trainer.layout})}, and "
                f"{trainer.name} will not find the keys that it needs"
            )
            hint = f"Convert for it: labelmill convert PATH -o OUTPUT --trainer {trainer.name}."
            yield check_codes.WRONG_LAYOUT.at(file.where, message, hint)


def check_shards(job: CheckJob, roles: Roles) -> Iterator[Finding]:
    # Layouts A and B, and Model Garden, share out records rather than files.
    files = [file for file in roles.train if file.records and file.layouts <= {"C"}]
    if not files or job.gpus == 1 or job.is_for("model-garden"):
        return
    where, count = list_briefly(file.where for file in files), math.ceil(8 / job.gpus) * job.gpus
    hint = f"Shard again: labelmill convert PATH -o OUTPUT --shards {count}."
    if len(files) < job.gpus:
        message = (
            f"{plural(len(files), 'training file')} for {job.gpus} GPUs; each GPU reads whole "
            "files, so one gets no data and training hangs"
        )
        if job.is_for("tf-od"):
            message = f"{message}, if each GPU has an input pipeline of its own"
        yield graded(check_codes.TOO_FEW_SHARDS.at(where, message, hint), not job.is_for("tf-od"))
    elif len(files) % job.gpus and len(files) < 4 * job.gpus:
        message = (
            f"Advice: {len(files)} training files do not divide among "
            f"{job.gpus} GPUs, so some images are seen more often"
        )
        yield check_codes.ADVICE.at(where, message, hint)


def check_sizes(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    spec = job.spec
    is_cropped = bool(job.is_for("tao-detectnet") and spec.size and not spec.resizes)
    if spec.size:
        yield from _check_multiples(spec.size, job)
    if spec.size and is_cropped:
        yield from _check_crop(spec.size, job, stats)
    yield from _check_one_size(job, stats, is_cropped)


def _check_multiples(size: tuple[int, int], job: CheckJob) -> Iterator[Finding]:
    step = {
        "tao-yolo": 32,
        "tao-detectnet": 16,
        "tao-mask-rcnn": 2 ** max(min(job.spec.max_level or 6, 16), 0),
    }.get(job.spec.trainer or "")
    if step and any(side < step or side % step for side in size):
        width, height = (max(round(side / step), 1) * step for side in size)
        message = f"{size[0]}x{size[1]} is not in multiples of {step}, so the model cannot be built"
        hint = f"Use width {width} and height {height}."
        yield check_codes.INPUT_SIZE.at(job.spec.where("input size"), message, hint)


def _check_crop(size: tuple[int, int], job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    width, height = size
    margins = [m for i in stats.images for m in (width - i.width, height - i.height)]
    cropped, padded = -min(margins, default=0), max(margins, default=0)
    if cropped <= 0 and padded <= _HARMLESS_PADDING:
        return
    listed = list_briefly(size for size, _ in image_sizes(stats.images).most_common())
    message = (
        f"it is {width}x{height}, but the images are {listed}; "
        "DetectNet_v2 crops or pads them, and does not resize"
    )
    hint = (
        "Set enable_auto_resize: true, or: labelmill convert PATH -o OUTPUT "
        f"--trainer tao-detectnet --resize {width}x{height}."
    )
    finding = check_codes.INPUT_SIZE.at(job.spec.where("input size"), message, hint)
    yield graded(finding, cropped >= _SLIGHT_CROP or padded > _HARMLESS_PADDING)


def _check_one_size(job: CheckJob, stats: Statistics, is_cropped: bool) -> Iterator[Finding]:
    sizes = image_sizes(stats.images)
    if len(sizes) < 2:
        return
    severity: Severity
    if job.trainer and job.trainer.needs_one_size:
        severity = "error"
        effect = "DL4J's YOLO is reported to reach NaN when the size differs between batches"
    elif is_cropped:
        severity, effect = "warning", "DetectNet_v2 will crop or pad some"
    elif job.trainer and (job.spec.resizes or not job.is_for("tao-detectnet")):
        return
    else:
        severity, effect = "info", "only DL4J, and DetectNet_v2 without enable_auto_resize, mind"
    listed = list_briefly(size for size, _ in sizes.most_common())
    hint = "Make them one size: labelmill convert PATH -o OUTPUT --resize 416x416 --letterbox."
    message = f"there are {len(sizes):,} sizes: {listed}; {effect}"
    yield structs.replace(codes.MIXED_IMAGE_SIZES.at("images", message, hint), severity=severity)


def check_anchors(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    yield from _check_anchor_groups(job)
    yield from _check_anchor_fit(job, stats)


def _check_anchor_groups(job: CheckJob) -> Iterator[Finding]:
    spec = job.spec
    for name, pairs in spec.anchors.items():
        if not pairs:
            message = 'it is not a list such as "[(w, h), (w, h)]", so the trainer stops'
            yield check_codes.ANCHOR_GROUPS.at(spec.where(name), message)
    is_tiny = spec.architecture == "cspdarknet_tiny"
    wanted = ANCHOR_FIELDS[1:] if is_tiny else ANCHOR_FIELDS
    is_known = is_tiny or (spec.is_yolo_v4 and spec.architecture)
    if is_known and spec.anchors and spec.anchors.keys() != set(wanted):
        message = f"{spec.architecture} takes exactly {', '.join(wanted)}, and refuses this spec"
        yield check_codes.ANCHOR_GROUPS.at(spec.where("anchors"), message)


def _check_anchor_fit(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    spec = job.spec
    anchors = np.array([pair for group in spec.anchors.values() for pair in group]).reshape(-1, 2)
    if not (spec.size and len(anchors) and min(spec.size) > 0):
        return
    width, height = spec.size
    sides = [
        (o.width * width / i.width, o.height * height / i.height)
        for i in stats.images
        for o in i.objects
        if i.width and i.height
    ]
    boxes = np.array(sides[:: len(sides) // 20_000 + 1]).reshape(-1, 2)
    if not len(boxes):
        return
    fit = mean_iou(boxes, anchors)
    # A few boxes can be fitted far better than any real anchors would fit them.
    best = min(mean_iou(boxes, fit_anchors(boxes, min(len(anchors), len(boxes), 12), 0)), 0.75)
    if fit < best - _FIT_MARGIN:
        message = (
            f"their mean IoU with the boxes at {width}x{height} is {fit:.2f}, where "
            f"{best:.2f} can be had; boxes are learned slowly"
        )
        hint = (
            f"Compute them: labelmill anchors PATH --size {width}x{height} --count {len(anchors)}."
        )
        yield check_codes.ANCHOR_FIT.at(spec.where("anchors"), message, hint)


def check_object_limit(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    spec, trainer = job.spec, job.trainer
    if not trainer or trainer.object_limit is None:
        return
    is_strict = job.is_for("tao-efficientdet")
    # To TAO's Mask R-CNN and EfficientDet, 0 means unset.
    stated = spec.object_limit if job.is_for("tao-faster-rcnn") else spec.object_limit or None
    limit = trainer.object_limit if stated is None else stated - is_strict
    skips = spec.skips_crowds and job.is_for("tao-mask-rcnn")
    counts = [(sum(not (skips and o.crowd) for o in i.objects), i.where) for i in stats.images]
    most = max((count for count, _ in counts), default=0)
    # FasterRCNN has no default: its limit is in a part of the spec that may not have been given.
    stops = trainer.over_limit == "fails" and not (job.is_for("tao-faster-rcnn") and stated is None)
    for count, where in counts:
        if count > limit:
            message = (
                f"it has {count} objects, and past {limit} {trainer.name} {trainer.over_limit}"
            )
            hint = f"Set {trainer.limit_field}: {most + is_strict}."
            yield graded(codes.TOO_MANY_OBJECTS.at(where, message, hint), stops)


def check_ignored_objects(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    spec = job.spec
    objects = [
        item for image in stats.images if image.split in ("train", None) for item in image.objects
    ]
    if (
        job.is_for("tao-yolo")
        and spec.trains_on_difficult is False
        and (lost := sum(o.difficult for o in objects))
    ):
        message = (
            f"it is not true, so YOLO drops {lost:,} of "
            f"{plural(len(objects), 'object')} as occluded or difficult"
        )
        finding = check_codes.OBJECTS_IGNORED.at(
            spec.where("include_difficult_in_training"), message, "Set it to true."
        )
        yield graded(finding, lost == len(objects))
    crowds = sum(item.crowd for item in objects)
    # skip_crowd_during_training is read from TAO's specs only.
    has_field = job.is_for("tao-mask-rcnn", "tao-efficientdet") and bool(spec.train)
    keeps_crowds = has_field and not spec.skips_crowds
    if crowds and keeps_crowds and job.is_for("tao-mask-rcnn"):
        message = f"it is not true, so {plural(crowds, 'crowd')} will be learned as single objects"
        yield graded(
            check_codes.SPEC_VALUE.at(
                spec.where("skip_crowd_during_training"), message, "Set it to true."
            ),
            False,
        )
    elif objects and crowds == len(objects) and (not job.trainer or job.trainer.layout == "C"):
        message = "every training object is a crowd, which trainers skip, so nothing is learned"
        finding = check_codes.OBJECTS_IGNORED.at("train", message, codes.CLEAR_CROWDS)
        yield graded(finding, bool(job.trainer and job.trainer.skips_crowds) and not keeps_crowds)


def check_counts(job: CheckJob, roles: Roles) -> Iterator[Finding]:
    if not job.is_for("tao-mask-rcnn", "tao-efficientdet"):
        return
    for name in job.spec.lacks:
        message = "it is absent, and EfficientDet requires it"
        yield check_codes.SPEC_VALUE.at(job.spec.where(name), message, "Add it to dataset_config.")
    # 0 stands for a count that is not known.
    train, val = (
        sum(file.records for file in files) if roles.is_complete else 0
        for files in (roles.train, roles.val)
    )
    yield from _check_eval_samples(job.spec, val)
    yield from _check_epoch(job, train)


def _check_eval_samples(spec: TrainingSpec, records: int) -> Iterator[Finding]:
    samples, where = spec.eval_samples, spec.where("eval_samples")
    if samples is None:
        return
    if samples < (spec.eval_batch or 0):
        message = f"it is {samples}, less than the batch of {spec.eval_batch}, so the trainer stops"
        yield check_codes.SPEC_VALUE.at(where, message, "Raise it, or lower eval_batch_size.")
    elif 0 < records < samples:
        have = plural(records, "validation record")
        message = f"it is {samples}, but evaluation runs out after {have}"
        hint = f"Set eval_samples: {records}."
        yield graded(check_codes.SPEC_VALUE.at(where, message, hint), False)


def _check_epoch(job: CheckJob, images: int) -> Iterator[Finding]:
    given, where = job.spec.examples_per_epoch, job.spec.where("num_examples_per_epoch")
    right = images // job.gpus if job.is_for("tao-mask-rcnn") else images
    if given is None:
        return
    hint = f"Set num_examples_per_epoch: {right or 'the number of training images'}."
    if given <= 0:
        yield check_codes.SPEC_VALUE.at(where, f"it is {given}, so the trainer stops", hint)
    elif right and not 0.9 * right <= given <= 1.1 * images:
        message = (
            f"it is {given} for {plural(images, 'training image')}, "
            "so an epoch is not one pass over the data"
        )
        yield graded(check_codes.SPEC_VALUE.at(where, message, hint), False)


def give_advice(job: CheckJob) -> Iterator[Finding]:
    spec = job.spec
    if spec.learning_rate and spec.batch and job.is_for("tao-mask-rcnn", "model-garden"):
        batch = spec.batch * (1 if job.is_for("model-garden") else job.gpus)
        if spec.learning_rate > 2 * (usual := _RATE_PER_IMAGE * batch):
            message = (
                f"Advice: a learning rate of {spec.learning_rate:g} is high for a batch "
                f"of {batch}, and can give NaN loss on sound data"
            )
            hint = f"Try {usual:.2g}, with a warm-up."
            yield check_codes.ADVICE.at(spec.where("learning rate"), message, hint)
    if (
        spec.size
        and spec.size[0] * spec.size[1] > _LARGE_INPUT
        and job.is_for("tao-yolo", "tao-detectnet")
    ):
        message = (
            f"Advice: an input of {spec.size[0]}x{spec.size[1]} takes much "
            "memory, and running out of it can look like a crash"
        )
        yield check_codes.ADVICE.at(
            spec.where("input size"), message, "Try half the size, or a smaller batch."
        )
