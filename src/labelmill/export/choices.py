"""What the whole dataset decides about classes and masks."""

from collections.abc import Sequence

from labelmill.export.index import Previous
from labelmill.export.job import Job
from labelmill.export.spool import Card
from labelmill.export.writers import writer_class
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.notes import Notes
from labelmill.model.text import plural, some
from labelmill.prepare import classes
from labelmill.prepare.objects import MaskPolicy
from labelmill.settings.options import Settings
from labelmill.trainers.table import TRAINERS


def class_ids(
    job: Job, cards: Sequence[Card], notes: Notes, names: set[str], previous: Previous
) -> dict[str, int]:
    earlier = previous.manifest.labels if previous.manifest else {}
    known = job.fixed_ids or earlier
    found = classes.source_classes(notes.classes, names, job.settings, known, notes.findings)
    used = {name for card in cards for name in card.classes}
    trainer = TRAINERS[job.settings.trainer]
    was_sorted = previous.manifest and TRAINERS[previous.manifest.settings["trainer"]].sorts_classes
    if trainer.name == "tao-faster-rcnn" and "background" in used:
        raise UsageError("tao-faster-rcnn refuses a class named background; rename it with --map")
    if trainer.sorts_classes and job.fixed_ids:
        lowered = {name.lower(): id for name, id in job.fixed_ids.items()}
        fixed = classes.check_fixed_ids(lowered, used)
        return classes.sorted_ids(fixed, fixed, "reorder --label-map or leave it out")
    if trainer.sorts_classes:
        used |= earlier.keys() if was_sorted else set()
        return classes.sorted_ids(used, earlier, "start over with --fresh, and train anew")
    if job.fixed_ids:
        return classes.check_fixed_ids(job.fixed_ids, used)
    if was_sorted:
        spellings = {name.lower(): name for name in found}
        earlier = {spellings.get(name, name): id for name, id in earlier.items()}
    return classes.number_classes(found, earlier, notes.findings)


def mask_policy(cards: Sequence[Card], settings: Settings, findings: list[Finding]) -> MaskPolicy:
    writer = writer_class(settings)
    objects, masked = sum(card.objects for card in cards), sum(card.masks for card in cards)
    required = settings.masks == "require" or TRAINERS[settings.trainer].needs_masks
    if settings.masks == "off" or "mask" not in writer.holds:
        return MaskPolicy(False, None)
    if not writer.feeds_trainer and not required:
        return MaskPolicy(masked > 0, settings.missing_masks if masked else None)
    if 2 * masked >= objects or (required and settings.missing_masks):
        return MaskPolicy(True, settings.missing_masks or "box")
    if masked or required:
        kind = codes.MASKS_MISSING if required else codes.MASKS_FEW
        where = some(sorted({card.source for card in cards})) or "samples"
        share = f"only {masked:,}" if masked else "none"
        findings.append(kind.at(where, f"{share} of {plural(objects, 'object')} have a mask"))
    return MaskPolicy(False, None)
