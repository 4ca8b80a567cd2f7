"""What the whole dataset decides about classes and masks."""

from collections.abc import Sequence

from labelmill.export.index import Previous
from labelmill.export.job import Job
from labelmill.export.stage import SampleSummary
from labelmill.export.writers import writer_class
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.text import list_briefly, plural
from labelmill.samples import classes
from labelmill.samples.objects import MaskPolicy
from labelmill.settings.options import Settings
from labelmill.trainers.table import TRAINERS


def class_ids(
    job: Job, summaries: Sequence[SampleSummary], log: ReadLog, names: set[str], previous: Previous
) -> dict[str, int]:
    earlier = previous.manifest.labels if previous.manifest else {}
    known = job.fixed_ids or earlier
    found = classes.source_classes(log.classes, names, job.settings, known, log.findings)
    used = {name for summary in summaries for name in summary.classes}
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
    return classes.number_classes(found, earlier, log.findings)


def mask_policy(
    summaries: Sequence[SampleSummary], settings: Settings, findings: list[Finding]
) -> MaskPolicy:
    writer = writer_class(settings)
    objects, masked = (
        sum(summary.objects for summary in summaries),
        sum(summary.masks for summary in summaries),
    )
    required = settings.masks == "require" or TRAINERS[settings.trainer].needs_masks
    if settings.masks == "off" or "mask" not in writer.supports:
        return MaskPolicy(False, None)
    if not writer.feeds_trainer and not required:
        return MaskPolicy(masked > 0, settings.missing_masks if masked else None)
    if 2 * masked >= objects or (required and settings.missing_masks):
        return MaskPolicy(True, settings.missing_masks or "box")
    if masked or required:
        kind = codes.MASKS_MISSING if required else codes.MASKS_FEW
        where = list_briefly(sorted({summary.source for summary in summaries})) or "samples"
        share = f"only {masked:,}" if masked else "none"
        findings.append(kind.at(where, f"{share} of {plural(objects, 'object')} have a mask"))
    return MaskPolicy(False, None)
