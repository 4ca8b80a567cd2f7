"""Class ids, class names, masks and source ids against what the trainer makes of them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from labelmill.checks import codes as check_codes
from labelmill.checks.job import CheckJob
from labelmill.checks.severity import graded
from labelmill.checks.spec_files import Roles
from labelmill.checks.statistics import SeenFile, Statistics
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.text import list_briefly, plural, quoted

_TAO = ("tao-mask-rcnn", "tao-efficientdet")
_RECONVERT = (
    "Convert again: labelmill convert PATH -o OUTPUT writes sound ids, and a JSON that agrees."
)


def class_ids(stats: Statistics) -> tuple[set[int], str]:
    """The ids in use, and where they are."""
    if stats.files:
        ids = {id for file in stats.files for id in file.class_ids}
        return ids, list_briefly(f.where for f in stats.files if min(ids, default=1) in f.class_ids)
    used = {item.name for image in stats.images for item in image.objects}
    ids = {id for name, id in stats.log.classes if id is not None and name in used}
    return ids, list_briefly(source.annotations for source in stats.log.detected)


def check_class_ids(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    (ids, where), trainer, given = class_ids(stats), job.trainer, job.spec.num_classes
    if min(ids, default=1) < 1:
        message = f"a class has id {min(ids)}, which trainers take for background and never learn"
        is_error = bool(stats.files or (trainer and trainer.layout == "C"))
        yield graded(check_codes.LABEL_ID_ZERO.at(where, message), is_error)
    names = {item.name for image in stats.images for item in image.objects}
    highest = max(ids, default=len(names) or int(bool(stats.log.objects)))
    if given is None or not trainer or trainer.layout != "C":
        return
    needed = max(highest, 1) + trainer.counts_background
    if given < needed:
        rule = (
            "the highest id plus one, for the background"
            if trainer.counts_background
            else "the highest id"
        )
        message = (
            f"it is {given}, but {trainer.name} needs {rule}: {needed}. "
            "Classes past it get no target, and the loss stays at or near zero"
        )
        yield check_codes.NUM_CLASSES.at(
            job.spec.where("num_classes"), message, f"Set num_classes: {needed}."
        )


def check_masks(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    hint = (
        "Export the labels with masks (COCO from CVAT), then: "
        "labelmill convert SOURCE -o OUTPUT --trainer tao-mask-rcnn."
    )
    consequence = "Mask R-CNN trains with zero loss, or fails with an index error"
    have = sum(file.with_masks for file in stats.files)
    for file in stats.files:
        if file.without_masks and (job.needs_masks or have):
            message = (
                f"{plural(file.without_masks, 'record')} with boxes but "
                f"no image/object/mask; {consequence}"
            )
            is_error = job.needs_masks or not job.trainer
            yield graded(codes.MASKS_MISSING.at(file.where, message, hint), is_error)
    if (
        have
        and job.needs_masks
        and job.spec.mask_type not in (None, "PNG_MASKS")
        and job.is_for("tf-od")
    ):
        message = (
            "the records hold PNGs, and without PNG_MASKS the reader fails with a type mismatch"
        )
        yield check_codes.SPEC_VALUE.at(
            job.spec.where("mask_type"), message, "Set mask_type: PNG_MASKS."
        )
    if stats.files:
        return
    objects = sum(len(image.objects) for image in stats.images)
    bare = [(i, n) for i in stats.images if (n := sum(not item.has_mask for item in i.objects))]
    lacking = sum(count for _, count in bare)
    if lacking and (job.needs_masks or lacking < objects):
        message = f"{lacking:,} of {plural(objects, 'object')} have no mask; {consequence}"
        if 2 * lacking <= objects:
            hint = (
                "labelmill convert PATH -o OUTPUT fills them from their boxes, "
                "or drops them with --missing-masks drop."
            )
        yield graded(
            codes.MASKS_MISSING.at(list_briefly(image.where for image, _ in bare), message, hint),
            job.needs_masks,
        )


def check_source_ids(job: CheckJob, roles: Roles) -> Iterator[Finding]:
    if job.is_for("tf-od") or job.spec.regenerates_ids:
        return
    for file in roles.train:
        yield from _unparsed_ids(file, job, is_val=False)
    for file in roles.val:
        yield from _unparsed_ids(file, job, is_val=True)
    uses = Counter(id for file in roles.val for id in file.source_ids if id)
    if repeated := [id for id, count in uses.items() if count > 1]:
        ids = list_briefly(repeated)
        message = f"several records have image/source_id {ids}; evaluation mixes them up"
        finding = codes.SOURCE_ID.at(
            list_briefly(file.where for file in roles.val), message, _RECONVERT
        )
        yield graded(finding, job.is_for(*_TAO, "model-garden"))


def _unparsed_ids(file: SeenFile, job: CheckJob, is_val: bool) -> Iterator[Finding]:
    if odd := [id for id in file.source_ids if not (id.isascii() and id.isdecimal())]:
        first = next(filter(None, odd), "")
        what = f"is {quoted(first)}" if first else "is absent"
        message = f"image/source_id {what}; TAO and Model Garden parse it as a number, and stop"
        if job.is_for("model-garden"):
            # It needs the key always, but parses it only in evaluation.
            stops = is_val or file.split is None or "" in odd
        else:
            # EfficientDet trains with a hash of the image where the id is absent.
            stops = job.is_for(*_TAO) and (bool(first) or is_val or job.is_for("tao-mask-rcnn"))
        yield graded(codes.SOURCE_ID.at(file.where, message, _RECONVERT, count=len(odd)), stops)
        return
    huge = [id for id in file.source_ids if float(id) > MAX_SOURCE_ID]
    if huge and not job.is_for("model-garden"):
        message = (
            f"image/source_id {huge[0]} is past {MAX_SOURCE_ID:,}; TAO rounds "
            "it, and evaluation stops on the unknown id"
        )
        finding = codes.SOURCE_ID.at(file.where, message, _RECONVERT, count=len(huge))
        yield graded(finding, job.is_for(*_TAO))


def check_label_map(
    ids: Mapping[str, int], text: str, job: CheckJob, stats: Statistics
) -> Iterator[Finding]:
    """The Object Detection API goes by the class text where there is one."""
    where = job.spec.where("label_map_path")
    texts = {name for file in stats.files for name in file.class_texts if name}
    # It matches display_name too, which parsing has dropped.
    if unknown := sorted(
        n for n in texts - ids.keys() if f'"{n}"' not in text and f"'{n}'" not in text
    ):
        message = (
            f"it lacks {list_briefly(map(repr, unknown))}, so those objects are discarded silently"
        )
        yield check_codes.CLASS_MAPPING.at(
            where, message, "Add them, spelled and cased as in the records."
        )
    if min(ids.values()) < 1:
        yield check_codes.LABEL_ID_ZERO.at(
            where, "it gives a class id 0, which is kept for the background"
        )


def check_mapping(job: CheckJob, stats: Statistics) -> Iterator[Finding]:
    mapping, trainer, where = job.spec.mapping, job.trainer, job.spec.where("target_class_mapping")
    if not (mapping and trainer and trainer.sorts_classes):
        return
    values = sorted({value.lower() for value in mapping.values()})
    if job.is_for("tao-faster-rcnn") and "background" in (*mapping, *values):
        yield check_codes.CLASS_MAPPING.at(
            where, "FasterRCNN stops on a class named background", "Rename it."
        )
    if any("B" in file.layouts for file in stats.files):
        yield from _check_baked_ids(values, stats, where)
    else:
        yield from _check_keys(mapping, stats, where)


def _check_baked_ids(values: list[str], stats: Statistics, where: str) -> Iterator[Finding]:
    """Layout B's ids are the places of the sorted values at conversion."""
    named = {(id, name) for name, id in stats.log.classes if id and not name.isdecimal()}
    declared, highest = sorted(named), max(class_ids(stats)[0], default=0)
    if highest > len(values) or (declared and declared != list(enumerate(values, 1))):
        was = list_briefly(name for _, name in declared) if declared else plural(highest, "class")
        message = (
            f"its values are {list_briefly(values)}, but the records' ids were made "
            f"for {was}; classes are silently mixed up"
        )
        hint = "Use the mapping that the records were converted with."
        yield check_codes.CLASS_MAPPING.at(where, message, hint)


def _check_keys(mapping: dict[str, str], stats: Statistics, where: str) -> Iterator[Finding]:
    names = (item.name for image in stats.images for item in image.objects)
    # Converters lower-case the names on their way into records.
    counts = Counter(names if stats.files else map(str.lower, names))
    unmapped = {
        name: count for name, count in counts.items() if name not in mapping and name != "dontcare"
    }
    keys = {key.lower() for key in mapping}
    if unmapped:
        message = (
            f"it has no key {list_briefly(map(repr, sorted(unmapped)))}, so "
            f"{plural(sum(unmapped.values()), 'object')} vanish silently"
        )
        # Leaving a class out can be meant. Missing it by its case, or missing all, cannot.
        is_error = not counts.keys() & mapping.keys() or any(
            name.lower() in keys for name in unmapped
        )
        yield graded(check_codes.CLASS_MAPPING.at(where, message), is_error)
    fed = {value.lower() for key, value in mapping.items() if key in counts}
    if fed and (starved := sorted({value.lower() for value in mapping.values()} - fed)):
        message = (
            f"no object maps to {list_briefly(map(repr, starved))}, which is then never learned"
        )
        yield graded(
            check_codes.CLASS_MAPPING.at(where, message, "Remove it, or correct its keys."), False
        )
