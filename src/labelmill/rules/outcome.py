"""Whether enough is left to train on. These decide whether convert publishes."""

from collections.abc import Iterator

import numpy as np

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.model.summary import Tally
from labelmill.model.text import plural
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import ALWAYS, RuleContext, rule
from labelmill.rules.health import divide_anew

_BESIDE_PINNED = (
    "A source that is given a split stays whole. Add a source as train=PATH or val=PATH, "
    "or give one without a split, so that train and val are drawn from it."
)


@rule(commands=("convert", "read"))
def error_budget(context: RuleContext) -> Iterator[Finding]:
    log, budget = context.log, context.job.settings.max_errors
    gained = context.stats.gained
    rejected = np.array(context.findings.with_effect("rejected")["images"])
    images, annotations = int(rejected.sum()), int((rejected == 0).sum())
    # A larger budget is no cure if it leaves nothing to write.
    flags = f"--max-errors {max(images, annotations)}" if context.stats.total().objects else ""
    for noun, count, total in (
        ("image", images, log.images - gained.images),
        ("annotation", annotations, log.objects - gained.objects),
    ):
        if count > (allowed := budget.allows(total)):
            message = (
                f"{count:,} of {plural(total, noun)} rejected, "
                f"and --max-errors {budget} allows {allowed:,}"
            )
            yield codes.TOO_MANY_ERRORS.at("--max-errors", message, flags=flags)


@rule(lambda c: not (c.has_failed or c.stats.segmented), commands=ALWAYS)
def nothing_to_learn(context: RuleContext) -> Iterator[Finding]:
    total, training = context.stats.total(), context.stats.total("train", UNSPLIT)
    is_check = context.job.command == "check"
    kind = codes.LABELS_MISSING if is_check else codes.NOTHING_TO_WRITE
    if not total.objects and is_check:
        message = "no image has an object, so the trainer has nothing to learn"
        yield kind.at(context.sources[0].name, message)
    elif not total.objects and any("Segmentation" in s.annotations for s in context.log.detected):
        hint = "Give --trainer model-garden-semantic, or --to voc."
        yield kind.at(
            "output", "the source has only class masks, and this output needs boxes", hint
        )
    elif not total.objects:
        yield kind.at("output", f"no {'object' if total.images else 'image'} is left to write")
    elif training.images and not training.objects:
        message = "no training image has an object, so the trainer has nothing to learn"
        yield kind.at("train", message, divide_anew(context))


@rule(lambda c: not c.trainer or c.trainer.layout is RecordLayout.IMAGE, commands=ALWAYS)
def only_crowds(context: RuleContext) -> Iterator[Finding]:
    training, trainer = context.stats.total("train", UNSPLIT), context.trainer
    total = context.stats.total()
    counts = training if training.images else total
    if not counts.objects or counts.crowds < counts.objects:
        return
    objects = "object" if total.objects == total.crowds else "training object"
    message = f"every {objects} is a crowd, which {trainer.name or 'a trainer'} skips"
    message += ", so it would learn nothing"
    if context.job.command == "check":
        finding = codes.OBJECTS_IGNORED.at("train", message, codes.CLEAR_CROWDS)
        yield finding.graded(trainer.skips_crowds)
    elif trainer.skips_crowds:
        yield codes.NOTHING_TO_WRITE.at("output", message, codes.CLEAR_CROWDS)


@rule(lambda c: c.must_not_shrink_from, commands=("convert",))
def shrinkage(context: RuleContext) -> Iterator[Finding]:
    """An unattended run must not replace a good export with what is left after an accident."""
    before, now = context.must_not_shrink_from or Tally(), context.stats.total()
    counts = ("image", before.images, now.images), ("object", before.objects, now.objects)
    for noun, was, left in counts:
        if 2 * left < was:
            message = f"it would go from {plural(was, noun)} to {left:,}"
            yield codes.EXPORT_SHRUNK.at("output", message)
            return


def _lacks_needed_val(context: RuleContext) -> bool:
    splits, job = context.stats.splits, context.job
    if not (context.trainer.needs_val and splits) or "val" in splits:
        return False
    # Otherwise a conversion draws a val from train, unless the user asks for none.
    is_undrawn = bool(job.pins) and "train" in splits and job.settings.val_split != 0
    return job.command == "check" or is_undrawn


@rule(_lacks_needed_val, commands=ALWAYS)
def no_validation(context: RuleContext) -> Iterator[Finding]:
    name = context.trainer.name
    message = f"there are no validation images, and {name} needs them to train"
    hint = f"Hold some out: {context.convert} --trainer {name} --val-split 20%."
    kind = codes.SPLIT_MISSING if context.job.command == "check" else codes.NOTHING_TO_WRITE
    yield kind.at("val", message, _BESIDE_PINNED if context.job.pins else hint).graded(True)


@rule(lambda c: c.stats.splits and c.stats.splits.keys() <= set(SPLITS), commands=ALWAYS)
def missing_splits(context: RuleContext) -> Iterator[Finding]:
    splits, total = context.stats.splits, context.stats.total()
    is_final = context.job.command == "convert"
    if is_final and (context.has_failed or not (context.trainer or context.needs_val)):
        return
    pinned = _BESIDE_PINNED if context.job.pins else None
    if "train" not in splits:
        can_draw = is_final and total.images > 1 and context.job.settings.val_split is None
        flags = "--val-split 20%" if can_draw and not pinned else ""
        hint = pinned or (None if is_final else divide_anew(context))
        yield codes.SPLIT_MISSING.at("train", "there are no training images", hint, flags=flags)
    if is_final and "val" not in splits and not _lacks_needed_val(context):
        yield codes.SPLIT_MISSING.at("val", "there are no validation images", pinned)
    for split, counts in splits.items() if is_final and not context.stats.segmented else ():
        if counts.objects == counts.crowds:
            message = f"its images have no objects{' but crowds' if counts.crowds else ''}"
            # If all are crowds, dividing anew would not help.
            hint = codes.CLEAR_CROWDS if total.objects == total.crowds else None
            yield codes.SPLIT_MISSING.at(split, message, hint)
