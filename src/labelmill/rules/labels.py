"""Class ids, class names, masks and source ids against what the trainer makes of them."""

from collections import Counter
from collections.abc import Iterator

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.text import list_briefly, plural, quoted
from labelmill.model.trainer import RecordLayout, SourceIds
from labelmill.rules.base import UNPLACED, RuleContext, rule
from labelmill.samples.statistics import Statistics
from labelmill.storage.tables import group_numbers, occurrences, to_column, values_of

_EFFECT = "Mask R-CNN trains with zero loss, or fails with an index error"


def class_ids(context: RuleContext) -> tuple[set[int], str]:
    """The ids in use, and where they are."""
    if files := context.stats.files:
        ids = {id for file in files for id in file.class_ids}
        return ids, list_briefly(f.where for f in files if min(ids, default=1) in f.class_ids)
    used = context.stats.total().classes
    ids = {id for name, id in context.log.classes if id is not None and name in used}
    return ids, list_briefly(source.annotations for source in context.log.detected)


@rule(lambda c: class_ids(c)[0], "class ids from 0", codes.LABEL_ID_ZERO)
def id_zero(context: RuleContext) -> Iterator[Finding]:
    ids, where = class_ids(context)
    if min(ids) < 1:
        message = f"a class has id {min(ids)}, which trainers take for background and never learn"
        is_error = context.stats.files or context.trainer.layout is RecordLayout.IMAGE
        yield codes.LABEL_ID_ZERO.at(where, message).graded(is_error)


@rule(
    lambda c: (
        c.spec.num_classes is not None
        and (c.trainer.layout is RecordLayout.IMAGE or c.trainer.format == "coco")
    ),
    "too small a num_classes",
    codes.NUM_CLASSES,
)
def num_classes(context: RuleContext) -> Iterator[Finding]:
    trainer, given = context.trainer, context.spec.num_classes or 0
    highest = max(class_ids(context)[0], default=len(context.stats.total().classes))
    if given < (needed := max(highest, 1) + trainer.counts_background):
        plus = " plus one, for the background" if trainer.counts_background else ""
        message = (
            f"it is {given}, but {trainer.name} needs the highest id{plus}: {needed}. "
            "Classes past it get no target, and the loss stays at or near zero"
        )
        hint = f"Set num_classes: {needed}."
        yield codes.NUM_CLASSES.at(context.spec.where("num_classes"), message, hint)


@rule(
    lambda c: (
        c.trainer.masks == "needed"
        or any(file.with_masks for file in c.stats.files)
        or c.stats.total().masks
    )
)
def missing_masks(context: RuleContext) -> Iterator[Finding]:
    stats, is_needed = context.stats, context.trainer.masks == "needed"
    hint = (
        "Export the labels with masks (COCO from CVAT), then: "
        "labelmill convert SOURCE -o OUTPUT --masks require."
    )
    for file in filter(lambda file: file.without_masks, stats.files):
        message = f"{plural(file.without_masks, 'record')} with boxes but no image/object/mask"
        finding = codes.MASKS_MISSING.at(file.where, f"{message}; {_EFFECT}", hint)
        yield finding.graded(is_needed or not context.trainer)
    total = stats.total()
    if not stats.files and (lacking := total.objects - total.masks):
        message = f"{lacking:,} of {plural(total.objects, 'object')} have no mask; {_EFFECT}"
        if 2 * lacking <= total.objects:
            hint = f"{context.convert} --missing-masks box fills them from their boxes, "
            hint += "and --missing-masks drop leaves them out."
        yield codes.MASKS_MISSING.at(", ".join(stats.unmasked), message, hint).graded(is_needed)


@rule(lambda c: c.trainer.masks != "unused" and not any(file.drawn_masks for file in c.stats.files))
def blank_masks(context: RuleContext) -> Iterator[Finding]:
    if blank := [file.where for file in context.stats.files if file.blank_masks]:
        message = "every mask is blank, so the mask head learns nothing"
        yield codes.MASKS_MISSING.at(list_briefly(blank), message, "Correct what drew them.")


@rule(
    lambda c: c.trainer.source_ids and RecordLayout.IMAGE in c.stats.layouts,
    "source ids that the trainer cannot parse",
    codes.SOURCE_ID,
    *UNPLACED,
)
def source_ids(context: RuleContext) -> Iterator[Finding]:
    roles, needs = context.roles, context.trainer.source_ids or SourceIds()
    hint = f"Convert again: {context.convert} writes sound ids, and a JSON that agrees."
    for role, file in [("train", f) for f in roles.train] + [("val", f) for f in roles.val]:
        ids = file.source_ids
        if odd := [id for id in ids if not (id.isascii() and id.isdecimal())]:
            first = next(filter(None, odd), "")
            what = f"is {quoted(first)}" if first else "is absent"
            message = f"image/source_id {what}; TAO and Model Garden parse it as a number, and stop"
            # A file of no known split may serve for either.
            is_parsed = role in needs.parsed_in or (file.split is None and needs.parsed_in)
            stops = (first and is_parsed) or ("" in odd and role in needs.required_in)
            yield codes.SOURCE_ID.at(file.where, message, hint, count=len(odd)).graded(stops)
        elif needs.as_float32 and (huge := [i for i in ids if float(i) > MAX_SOURCE_ID]):
            message = (
                f"image/source_id {huge[0]} is past {MAX_SOURCE_ID:,}; TAO rounds "
                "it, and evaluation stops on the unknown id"
            )
            finding = codes.SOURCE_ID.at(file.where, message, hint, count=len(huge))
            yield finding.graded(needs.parsed_in)
    given = to_column(id for file in roles.val for id in file.source_ids if id)
    if repeated := list_briefly(values_of(given.filter(occurrences(group_numbers(given)) == 1))):
        message = f"several records have image/source_id {repeated}; evaluation mixes them up"
        where = list_briefly(file.where for file in roles.val)
        yield codes.SOURCE_ID.at(where, message, hint).graded(needs.parsed_in)


@rule(
    lambda c: c.spec.mapping and c.trainer.sorts_classes,
    "classes that the mapping loses",
    codes.CLASS_MAPPING,
)
def class_mapping(context: RuleContext) -> Iterator[Finding]:
    mapping, where = context.spec.mapping or {}, context.spec.where("target_class_mapping")
    values = sorted({value.lower() for value in mapping.values()})
    for name in {*mapping, *values}.intersection(context.trainer.reserved_classes):
        message = f"{context.trainer.name} stops on a class named {name}"
        yield codes.CLASS_MAPPING.at(where, message, "Rename it.")
    if RecordLayout.FRAME_IMAGE in context.stats.layouts:
        yield from _check_baked_ids(values, context, where)
    else:
        yield from _check_keys(mapping, context.stats, where)


def _check_baked_ids(values: list[str], context: RuleContext, where: str) -> Iterator[Finding]:
    """The records' ids are the places of the sorted values at conversion."""
    # A class without a name goes by its id.
    named = {(id, name.lower()) for name, id in context.log.classes if id and name != str(id)}
    declared, highest = sorted(named), max(class_ids(context)[0], default=0)
    if highest > len(values) or not named <= set(enumerate(values, 1)):
        was = list_briefly(name for _, name in declared) if declared else plural(highest, "class")
        message = (
            f"its values are {list_briefly(values)}, but the records' ids were made "
            f"for {was}; classes are silently mixed up"
        )
        hint = "Use the mapping that the records were converted with."
        yield codes.CLASS_MAPPING.at(where, message, hint)


def _check_keys(mapping: dict[str, str], stats: Statistics, where: str) -> Iterator[Finding]:
    counts: Counter[str] = Counter()
    # Converters lower-case the names on their way into records.
    for name, count in stats.total().classes.items():
        counts[name if stats.files else name.lower()] += count
    unmapped = {name: counts[name] for name in counts.keys() - mapping.keys() - {"dontcare"}}
    keys = {key.lower() for key in mapping}
    if unmapped:
        message = (
            f"it has no key {list_briefly(map(repr, sorted(unmapped)))}, so "
            f"{plural(sum(unmapped.values()), 'object')} vanish silently"
        )
        # Leaving a class out can be meant. Missing it by its case, or missing all, cannot.
        is_error = counts.keys().isdisjoint(mapping) or keys & set(map(str.lower, unmapped))
        yield codes.CLASS_MAPPING.at(where, message).graded(is_error)
    fed = {value.lower() for key, value in mapping.items() if key in counts}
    if fed and (starved := sorted({value.lower() for value in mapping.values()} - fed)):
        message = f"no object maps to {list_briefly(map(repr, starved))}, so it is never learned"
        yield codes.CLASS_MAPPING.at(where, message, "Remove it, or correct its keys.").graded(
            False
        )
