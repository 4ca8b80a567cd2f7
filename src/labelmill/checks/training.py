"""Shards, sizes, anchors and limits against the trainer and its spec."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from labelmill.checks import codes as check_codes
from labelmill.checks.health import image_sizes
from labelmill.checks.job import CheckJob
from labelmill.checks.severity import graded
from labelmill.checks.spec import ANCHOR_FIELDS
from labelmill.checks.spec_files import Roles
from labelmill.checks.survey import Survey
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.text import plural, some
from labelmill.prepare.anchors import fit_anchors, mean_iou

# Mask R-CNN's own recipe: 0.02 for a batch of 16, scaled with the batch.
_RATE_PER_IMAGE = 0.02 / 16
_LARGE_INPUT = 1_000_000
_FIT_MARGIN = 0.15


def check_layout(job: CheckJob, survey: Survey) -> Iterator[Finding]:
    trainer = job.trainer
    for file in survey.files if trainer else ():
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
    where, count = some(file.where for file in files), max(8, job.gpus) // job.gpus * job.gpus
    hint = f"Shard again: labelmill convert PATH -o OUTPUT --shards {count}."
    if len(files) < job.gpus:
        message = (
            f"{plural(len(files), 'training file')} for {job.gpus} GPUs; each GPU reads whole "
            "files, so one gets no data and training hangs"
        )
        yield check_codes.TOO_FEW_SHARDS.at(where, message, hint)
    elif len(files) % job.gpus and len(files) < 4 * job.gpus:
        message = (
            f"Advice: {len(files)} training files do not divide among "
            f"{job.gpus} GPUs, so some images are seen more often"
        )
        yield check_codes.ADVICE.at(where, message, hint)


def check_sizes(job: CheckJob, survey: Survey) -> Iterator[Finding]:
    spec, sizes = job.spec, image_sizes(survey.images)
    listed = some(size for size, _ in sizes.most_common())
    step = {
        "tao-yolo": 32,
        "tao-detectnet": 16,
        "tao-mask-rcnn": 2 ** min(spec.max_level or 6, 16),
    }.get(spec.trainer or "")
    if spec.size and step and any(side < step or side % step for side in spec.size):
        width, height = (max(round(side / step), 1) * step for side in spec.size)
        message = (
            f"{spec.size[0]}x{spec.size[1]} is not in multiples of "
            f"{step}, so the model cannot be built"
        )
        yield check_codes.INPUT_SIZE.at(
            spec.where("input size"), message, f"Use width {width} and height {height}."
        )
    is_cropped = job.is_for("tao-detectnet") and spec.size and not spec.resizes
    if is_cropped and spec.size:
        # Padding up to the next multiple of 16 loses nothing.
        odd = [
            i
            for i in survey.images
            if not all(0 <= a - b < 16 for a, b in zip(spec.size, (i.width, i.height), strict=True))
        ]
        if odd:
            message = (
                f"it is {spec.size[0]}x{spec.size[1]}, but the images are {listed}; "
                "DetectNet_v2 crops or pads them, and does not resize"
            )
            hint = (
                "Set enable_auto_resize: true, or: labelmill convert PATH -o OUTPUT "
                f"--trainer tao-detectnet --resize {spec.size[0]}x{spec.size[1]}."
            )
            yield check_codes.INPUT_SIZE.at(spec.where("input size"), message, hint)
    if len(sizes) > 1:
        hint = "Make them one size: labelmill convert PATH -o OUTPUT --resize 416x416 --letterbox."
        finding = codes.MIXED_IMAGE_SIZES.at(
            "images", f"there are {len(sizes):,} sizes: {listed}", hint
        )
        if job.trainer and job.trainer.needs_one_size:
            message = (
                f"{finding.message}; DL4J's YOLO is reported to reach NaN "
                "when the size differs between batches"
            )
            yield structs.replace(finding, severity="error", message=message)
        elif is_cropped:
            yield structs.replace(
                finding, message=f"{finding.message}; DetectNet_v2 will crop some"
            )
        else:
            message = (
                f"{finding.message}; only DL4J, and DetectNet_v2 without enable_auto_resize, mind"
            )
            yield structs.replace(finding, severity="info", message=message)


def check_anchors(job: CheckJob, survey: Survey) -> Iterator[Finding]:
    spec = job.spec
    if spec.architecture and job.is_for("tao-yolo") and spec.anchors:
        is_tiny = spec.is_yolo_v4 and spec.architecture == "cspdarknet_tiny"
        wanted = set(ANCHOR_FIELDS[is_tiny:])
        if spec.anchors.keys() != wanted:
            message = (
                f"{spec.architecture} takes exactly "
                f"{', '.join(sorted(wanted))}, and refuses this spec"
            )
            yield check_codes.ANCHOR_GROUPS.at(spec.where("anchors"), message)
    anchors = np.array([pair for group in spec.anchors.values() for pair in group]).reshape(-1, 2)
    if not (spec.size and len(anchors) and min(spec.size) > 0):
        return
    width, height = spec.size
    sides = [
        (o.width * width / i.width, o.height * height / i.height)
        for i in survey.images
        for o in i.objects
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


def check_object_limit(job: CheckJob, survey: Survey) -> Iterator[Finding]:
    spec, trainer = job.spec, job.trainer
    if not trainer or trainer.object_limit is None:
        return
    is_strict = job.is_for("tao-efficientdet")
    # To TAO's Mask R-CNN and EfficientDet, 0 means unset.
    stated = spec.object_limit if job.is_for("tao-faster-rcnn") else spec.object_limit or None
    limit = trainer.object_limit if stated is None else stated - is_strict
    skips = spec.skips_crowds and job.is_for("tao-mask-rcnn")
    counts = [(sum(not (skips and o.crowd) for o in i.objects), i.where) for i in survey.images]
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


def check_ignored_objects(job: CheckJob, survey: Survey) -> Iterator[Finding]:
    spec = job.spec
    objects = [
        item for image in survey.images if image.split in ("train", None) for item in image.objects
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
    if crowds and job.is_for("tao-mask-rcnn") and spec.train and not spec.skips_crowds:
        message = f"it is not true, so {plural(crowds, 'crowd')} will be learned as single objects"
        yield graded(
            check_codes.SPEC_VALUE.at(
                spec.where("skip_crowd_during_training"), message, "Set it to true."
            ),
            False,
        )
    elif objects and crowds == len(objects) and (not job.trainer or job.trainer.layout == "C"):
        message = "every training object is a crowd, which trainers skip, so nothing is learned"
        yield check_codes.OBJECTS_IGNORED.at("train", message, "Clear iscrowd on single objects.")


def check_counts(job: CheckJob, roles: Roles) -> Iterator[Finding]:
    spec = job.spec
    if not job.is_for("tao-mask-rcnn", "tao-efficientdet"):
        return
    samples, where = spec.eval_samples, spec.where("eval_samples")
    train, val = (
        sum(file.records for file in files) * roles.is_complete
        for files in (roles.train, roles.val)
    )
    if samples is not None and samples < (spec.eval_batch or 0):
        message = (
            f"it is {samples}, less than eval_batch_size {spec.eval_batch}, so the trainer stops"
        )
        yield check_codes.SPEC_VALUE.at(where, message, "Raise it, or lower eval_batch_size.")
    elif samples and 0 < val < samples:
        message = (
            f"it is {samples}, but there are "
            f"{plural(val, 'validation record')}, so evaluation runs "
            "out"
        )
        yield graded(check_codes.SPEC_VALUE.at(where, message, f"Set eval_samples: {val}."), False)
    given, right = (
        spec.examples_per_epoch,
        train // (job.gpus if job.is_for("tao-mask-rcnn") else 1),
    )
    if given is not None and (given <= 0 or (right and not 0.9 * right <= given <= 1.1 * train)):
        consequence = (
            "the trainer stops" if given <= 0 else "an epoch is not one pass over the data"
        )
        finding = check_codes.SPEC_VALUE.at(
            spec.where("num_examples_per_epoch"),
            f"it is {given} for {plural(train, 'training image')}, so {consequence}",
            f"Set num_examples_per_epoch: {max(right, 1)}.",
        )
        yield graded(finding, given <= 0)


def give_advice(job: CheckJob) -> Iterator[Finding]:
    spec = job.spec
    if (
        spec.learning_rate
        and spec.batch
        and job.is_for("tao-mask-rcnn", "tao-efficientdet", "model-garden")
    ):
        batch = spec.batch * (1 if job.is_for("model-garden") else job.gpus)
        if spec.learning_rate > 2 * (usual := _RATE_PER_IMAGE * batch):
            message = (
                f"Advice: a learning rate of {spec.learning_rate:g} is high for a batch "
                f"of {batch}, and can give NaN loss on sound data"
            )
            yield check_codes.ADVICE.at(
                spec.where("learning rate"), message, f"Try {usual:.2g}, with a warm-up."
            )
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
