"""Record files, image sizes and object counts against what the trainer takes."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding, Severity
from labelmill.model.schema import Place
from labelmill.model.text import list_briefly, plural
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import ALWAYS, UNPLACED, Rule, RuleContext, rule
from labelmill.rules.spec import TrainingSpec

_LARGE_INPUT = 1_000_000
# Mask R-CNN's own recipe: 0.02 for a batch of 16, scaled with the batch.
_RATE_PER_IMAGE = 0.02 / 16


@rule(
    lambda c: c.trainer and c.stats.layouts,
    "records of another trainer's layout",
    codes.WRONG_LAYOUT,
)
def layout(context: RuleContext) -> Iterator[Finding]:
    trainer = context.trainer
    hint = f"Convert for it: {context.convert} --trainer {trainer.name}."
    for file in context.stats.files:
        if others := sorted(each.value for each in file.layouts if each is not trainer.layout):
            message = f"it has {others[0]}, and {trainer.name} will not find the keys that it needs"
            yield codes.WRONG_LAYOUT.at(file.where, message, hint)


@rule(lambda c: any(file.is_empty for file in c.stats.files))
def empty_files(context: RuleContext) -> Iterator[Finding]:
    series = defaultdict(list)
    for file in context.stats.files:
        series[re.sub(r"\d+", "0", file.where)].append(file)
    for files in series.values():
        # Converters that have fewer images than shards leave the last shards empty.
        counts = [file.records for file in files]
        is_spare = max(counts) == 1 and counts == sorted(counts, reverse=True)
        layouts = {layout for file in files for layout in file.layouts}
        is_skipped = is_spare or context.trainer.skips_empty_files
        is_harmless = layouts == {RecordLayout.IMAGE} and is_skipped
        effect = "a GPU that is dealt it starves, and TAO's loader may crash"
        message = f"the file is empty; {'the loader passes over it' if is_harmless else effect}"
        hint = "Delete it, or copy it again if it should hold records."
        for file in filter(lambda file: file.is_empty, files):
            finding = codes.CORRUPT_RECORD.at(Place(file.where, "offset 0"), message, hint)
            yield finding.graded(not is_harmless)


@rule(
    lambda c: c.stats.layouts and c.gpus > 1,
    "too few shards for {gpus} GPUs",
    codes.TOO_FEW_SHARDS,
    *UNPLACED,
)
def shards(context: RuleContext) -> Iterator[Finding]:
    # The loaders of frame/* records share out records rather than files.
    files = [f for f in context.roles.train if f.records and f.layouts <= {RecordLayout.IMAGE}]
    gpus, outcome = context.gpus, context.trainer.too_few_files
    if not (files and outcome):
        return
    where = list_briefly(file.where for file in files)
    hint = f"Shard again: {context.convert} --shards {math.ceil(8 / gpus) * gpus}."
    if len(files) < gpus:
        message = (
            f"{plural(len(files), 'training file')} for {gpus} GPUs; each GPU reads whole "
            "files, so one gets no data and training hangs"
        )
        if outcome == "may hang":
            message += ", if each GPU has an input pipeline of its own"
        yield codes.TOO_FEW_SHARDS.at(where, message, hint).graded(outcome == "hangs")
    elif len(files) % gpus and len(files) < 4 * gpus:
        message = (
            f"Advice: {len(files)} training files do not divide among "
            f"{gpus} GPUs, so some images are seen more often"
        )
        yield codes.ADVICE.at(where, message, hint)


@rule(
    lambda c: c.trainer.sizes != "resized",
    "mixed image sizes",
    codes.MIXED_IMAGE_SIZES,
    is_conclusive=lambda c: c.trainer,
)
def mixed_sizes(context: RuleContext) -> Iterator[Finding]:
    name, sizes = context.trainer.name, context.stats.size_names
    outcomes: dict[str, tuple[Severity, str]] = {
        "one": ("error", f"{name} is reported to reach NaN when the size differs between batches"),
        "cropped": ("warning", f"{name} will crop or pad some"),
        "unknown": ("info", "this matters only to a trainer that does not resize them"),
    }
    severity, effect = outcomes[context.trainer.sizes]
    if len(sizes) > 1:
        hint = f"Make them one size: {context.convert} --resize 416x416 --letterbox."
        message = f"there are {len(sizes):,} sizes: {list_briefly(sizes)}; {effect}"
        finding = codes.MIXED_IMAGE_SIZES.at("images", message, hint)
        yield structs.replace(finding, severity=severity)


@rule(
    lambda c: c.trainer.object_limit,
    "too many objects in an image",
    codes.TOO_MANY_OBJECTS,
    commands=ALWAYS,
)
def object_limit(context: RuleContext) -> Iterator[Finding]:
    limit, crowded = context.trainer.object_limit, context.stats.crowded
    assert limit is not None
    field = limit.field
    effect = context.trainer.name + (" drops the rest silently" if limit.drops_excess else " fails")
    # Convert writes a spec with the limit raised.
    is_check, most = context.job.command == "check", max((n for _, n in crowded), default=0)
    hint = f"Set {field}: {most + limit.is_exclusive}." if is_check else None
    for where, count in crowded:
        message = f"it has {count} objects; past {limit.most}, {effect} unless {field} is raised"
        stops = is_check and limit.is_certain and not limit.drops_excess
        yield codes.TOO_MANY_OBJECTS.at(where, message, hint).graded(stops)


def input_size_rule(step_of: Callable[[TrainingSpec], int]) -> Rule:
    """Make the rule for a network whose input sides must be multiples of a step."""

    @rule(lambda c: c.spec.size, "an unfit input size", codes.INPUT_SIZE)
    def multiples(context: RuleContext) -> Iterator[Finding]:
        size, step = context.spec.size or (0, 0), step_of(context.spec)
        if any(side < step or side % step for side in size):
            width, height = (max(round(side / step), 1) * step for side in size)
            message = f"{size[0]}x{size[1]} is not in multiples of {step}, so no model can be built"
            hint = f"Use width {width} and height {height}."
            yield codes.INPUT_SIZE.at(context.spec.where("input size"), message, hint)

    return multiples


def large_input(context: RuleContext) -> Iterator[Finding]:
    width, height = context.spec.size or (0, 0)
    if width * height > _LARGE_INPUT:
        message = (
            f"Advice: an input of {width}x{height} takes much "
            "memory, and running out of it can look like a crash"
        )
        hint = "Try half the size, or a smaller batch."
        yield codes.ADVICE.at(context.spec.where("input size"), message, hint)


def high_learning_rate(spec: TrainingSpec, rate: float | None, batch: int) -> Iterator[Finding]:
    if rate and batch and rate > 2 * (usual := _RATE_PER_IMAGE * batch):
        message = (
            f"Advice: a learning rate of {rate:g} is high for a batch "
            f"of {batch}, and can give NaN loss on sound data"
        )
        hint = f"Try {usual:.2g}, with a warm-up."
        yield codes.ADVICE.at(spec.where("learning rate"), message, hint)


def evaluation_batch(context: RuleContext) -> Iterator[Finding]:
    """These trainers drop a batch that is not full."""
    batch, roles = _evaluation_batch_size(context.spec), context.roles
    if roles.is_complete and 0 < (count := sum(file.records for file in roles.val)) < batch:
        message = f"it is {batch}, but {plural(count, 'validation record')} fill no batch"
        hint = f"Set it to {count} or less, or hold out more with --val-split."
        where = context.spec.where("evaluation batch size")
        yield codes.SPEC_VALUE.at(where, f"{message}, so evaluation crashes", hint)


def _evaluation_batch_size(spec: TrainingSpec) -> int:
    block = spec.tree.block("evaluate", "eval_config")
    return spec.tree.integer("eval_batch_size") or block.integer("batch_size") or 0


def record_counts(context: RuleContext, shared_by: int = 1) -> Iterator[Finding]:
    """Check TAO's eval_samples and num_examples_per_epoch, which may be `shared_by` the GPUs."""
    spec, roles, evaluate = context.spec, context.roles, context.spec.tree.block("evaluate")
    # 0 stands for a count that is not known.
    known = (roles.train, roles.val) if roles.is_complete else ([], [])
    train, val = (sum(file.records for file in files) for files in known)
    holder = evaluate if evaluate.has("num_samples") else spec.tree
    samples = holder.integer("eval_samples", "num_samples")
    batch = _evaluation_batch_size(spec)
    where = spec.where("eval_samples")
    if samples is not None and samples < batch:
        message = f"it is {samples}, less than the batch of {batch}, so the trainer stops"
        yield codes.SPEC_VALUE.at(where, message, "Raise it, or lower eval_batch_size.")
    elif 0 < val < (samples or 0):
        message = f"it is {samples}, but there are only {plural(val, 'validation record')}"
        yield codes.SPEC_VALUE.at(where, message, f"Set eval_samples: {val}.").graded(False)
    given, right = spec.tree.integer("num_examples_per_epoch"), train // shared_by
    where = spec.where("num_examples_per_epoch")
    hint = f"Set num_examples_per_epoch: {right or 'the number of training images'}."
    if given is not None and given <= 0:
        yield codes.SPEC_VALUE.at(where, f"it is {given}, so the trainer stops", hint)
    elif given and right and not 0.9 * right <= given <= 1.1 * train:
        images = plural(train, "training image")
        message = f"it is {given} for {images}, so an epoch is not one pass over the data"
        yield codes.SPEC_VALUE.at(where, message, hint).graded(False)
