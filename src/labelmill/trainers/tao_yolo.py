"""TAO's YOLOv3, YOLOv4 and YOLOv4-tiny."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import UNSPLIT
from labelmill.model.text import plural
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import RuleContext, rule, shown_path
from labelmill.rules.spec import TrainingSpec, numbers_in
from labelmill.rules.training import input_size_rule, large_input
from labelmill.trainers.anchors import fit_anchors, mean_iou
from labelmill.trainers.base import Trainer
from labelmill.trainers.frame_records import FramePathRecords, frame_facts

_ANCHOR_FIELDS = ("small_anchor_shape", "mid_anchor_shape", "big_anchor_shape")
_FIT_MARGIN = 0.15


def _complete(spec: TrainingSpec) -> TrainingSpec:
    has_folders = any(each.split == "val" for each in spec.folders)
    names_validation = spec.validation_fold is not None or spec.val or has_folders
    return spec if names_validation else replace(spec, validation_fold=0)


def _anchors(spec: TrainingSpec) -> dict[str, list[float]]:
    """Read each field as width, height, width and so on; as empty if it holds no pairs."""
    texts = {name: spec.tree.text(name) for name in _ANCHOR_FIELDS}
    given = {name: numbers_in(text, name) for name, text in texts.items() if text}
    return {name: [] if len(sides) % 2 else sides for name, sides in given.items()}


@rule(lambda c: _anchors(c.spec))
def anchor_groups(context: RuleContext) -> Iterator[Finding]:
    spec, groups = context.spec, _anchors(context.spec)
    architecture = spec.tree.text("arch")
    for name in (name for name, sides in groups.items() if not sides):
        message = 'it is not a list such as "[(w, h), (w, h)]", so the trainer stops'
        yield codes.ANCHOR_GROUPS.at(spec.where(name), message)
    is_tiny = architecture == "cspdarknet_tiny"
    wanted = _ANCHOR_FIELDS[1:] if is_tiny else _ANCHOR_FIELDS
    is_known = is_tiny or (spec.tree.has("yolov4_config") and architecture)
    if is_known and groups.keys() != set(wanted):
        message = f"{architecture} takes exactly {', '.join(wanted)}, and refuses this spec"
        yield codes.ANCHOR_GROUPS.at(spec.where("anchors"), message)


@rule(
    lambda c: any(_anchors(c.spec).values()) and min(c.spec.size or [0]) > 0 and c.stats.boxes,
    "unfit anchors",
    codes.ANCHOR_FIT,
    codes.ANCHOR_GROUPS,
)
def anchor_fit(context: RuleContext) -> Iterator[Finding]:
    width, height = context.spec.size or (0, 0)
    anchors = np.concatenate(list(_anchors(context.spec).values())).reshape(-1, 2)
    boxes = np.array(context.stats.boxes)[:, 1:] * (width, height)
    fit = mean_iou(boxes, anchors)
    # A few boxes can be fitted far better than any real anchors would fit them.
    best = min(mean_iou(boxes, fit_anchors(boxes, min(len(anchors), len(boxes), 12), 0)), 0.75)
    if fit < best - _FIT_MARGIN:
        message = (
            f"their mean IoU with the boxes at {width}x{height} is {fit:.2f}, where "
            f"{best:.2f} can be had; boxes are learned slowly"
        )
        flags = f"--size {width}x{height} --count {len(anchors)}"
        hint = f"Compute them: labelmill anchors {shown_path(context.sources)} {flags}."
        yield codes.ANCHOR_FIT.at(context.spec.where("anchors"), message, hint)


@rule(lambda c: c.stats.difficult)
def dropped_difficult(context: RuleContext) -> Iterator[Finding]:
    name, tree, lost = "include_difficult_in_training", context.spec.tree, context.stats.difficult
    if tree.has("dataset_config", name) and not tree.flag(name):
        objects = context.stats.total("train", UNSPLIT).objects
        share = f"{lost:,} of {plural(objects, 'object')}"
        message = f"it is not true, so YOLO drops {share} as occluded or difficult"
        finding = codes.OBJECTS_IGNORED.at(context.spec.where(name), message, "Set it to true.")
        yield finding.graded(lost == objects)


TRAINER = Trainer(
    facts=frame_facts(
        "tao-yolo",
        RecordLayout.FRAME_PATH,
        counts_background=False,
        required_keys=("target/occlusion",),
    ),
    writer=FramePathRecords,
    template="tao-yolo.txt",
    blocks=("yolov3_config", "yolov4_config"),
    fields=_ANCHOR_FIELDS,
    resembles=lambda tree: (
        tree.has("data_sources")
        and tree.has("image_extension")
        and tree.has("include_difficult_in_training", "validation_data_sources")
    ),
    complete_spec=_complete,
    rules=(
        input_size_rule(lambda spec: 32),
        rule()(large_input),
        anchor_groups,
        anchor_fit,
        dropped_difficult,
    ),
)
