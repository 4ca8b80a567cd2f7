"""TAO's DetectNet_v2."""

import re
from collections.abc import Iterator
from dataclasses import replace

from labelmill.formats.kitti.writer import one_word
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.text import list_briefly
from labelmill.model.trainer import RecordLayout, TrainerFacts
from labelmill.rules.base import RuleContext, rule
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.training import input_size_rule, large_input
from labelmill.trainers.base import Trainer
from labelmill.trainers.frame_records import FramePathRecords, frame_facts

# NVIDIA's own spec pads KITTI's images by up to 24 pixels.
_HARMLESS_PADDING, _SLIGHT_CROP = 32, 16
# Each class gives its name to TensorFlow variables.
_NOT_IN_SCOPE = re.compile(r"[^a-z0-9_./-]")


def _configure(facts: TrainerFacts, spec: TrainingSpec) -> TrainerFacts:
    if spec.tree.flag("enable_auto_resize"):
        return replace(facts, sizes="resized")
    return replace(facts, sizes="cropped") if spec.size else facts


@rule(lambda c: c.trainer.sizes == "cropped" and c.stats.sizes)
def crop(context: RuleContext) -> Iterator[Finding]:
    width, height = context.spec.size or (0, 0)
    margins = [margin for w, h in context.stats.sizes for margin in (width - w, height - h)]
    cropped, is_padded = -min(margins), max(margins) > _HARMLESS_PADDING
    if cropped > 0 or is_padded:
        message = (
            f"it is {width}x{height}, but the images are {list_briefly(context.stats.size_names)}; "
            "DetectNet_v2 crops or pads them, and does not resize"
        )
        hint = (
            f"Set enable_auto_resize: true, or: {context.convert} "
            f"--trainer tao-detectnet --resize {width}x{height}."
        )
        finding = codes.INPUT_SIZE.at(context.spec.where("input size"), message, hint)
        yield finding.graded(cropped >= _SLIGHT_CROP or is_padded)


def _scope_name(name: str) -> str:
    return _NOT_IN_SCOPE.sub("_", one_word(name).lower())


@rule(lambda c: c.spec.mapping or c.spec.tree.has("cost_function_config"))
def target_classes(context: RuleContext) -> Iterator[Finding]:
    """The cost function's list decides which classes are learned."""
    spec, where = context.spec, context.spec.where("cost_function_config")
    values = {value.lower() for value in (spec.mapping or {}).values()}
    blocks = spec.tree.block("cost_function_config").blocks("target_classes")
    costed = {text.lower() for block in blocks for key, text in block.fields if key == "name"}
    for name in sorted(name for name in values | costed if _NOT_IN_SCOPE.search(name)):
        message = f'{name!r} stops training with "not a valid scope name"'
        hint = f'Use "{_scope_name(name)}" as its value, and in the other blocks.'
        yield codes.CLASS_MAPPING.at(spec.where("target_class_mapping"), message, hint)
    hint = "Name the same classes in it as in the values of target_class_mapping."
    if costed and (lost := sorted(values - costed)):
        message = f"it lacks {list_briefly(map(repr, lost))}, so those objects are never learned"
        yield codes.CLASS_MAPPING.at(where, message, hint)
    if values and (idle := sorted(costed - values)):
        names = list_briefly(map(repr, idle))
        message = f"no value of the mapping is {names}, so it has no objects"
        yield codes.CLASS_MAPPING.at(where, message, hint).graded(False)


TRAINER = Trainer(
    facts=frame_facts(
        "tao-detectnet", RecordLayout.FRAME_PATH, counts_background=False, sizes="unknown"
    ),
    writer=FramePathRecords,
    template="tao-detectnet.txt",
    spell_class=_scope_name,
    blocks=("bbox_rasterizer_config", "cost_function_config"),
    fields=("output_image_width",),
    resembles=lambda tree: tree.has("data_sources") and tree.has("image_extension"),
    configure=_configure,
    rules=(input_size_rule(lambda spec: 16), crop, target_classes, rule()(large_input)),
)
