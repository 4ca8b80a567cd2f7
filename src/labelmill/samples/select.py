"""The decisions that need every sample: which are kept, their classes, and their masks."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
from msgspec import Struct, structs

from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.keypoints import joined
from labelmill.model.prepared import LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Skeleton
from labelmill.model.summary import Tally
from labelmill.model.text import list_briefly, plural
from labelmill.samples.classes import Classes, check_fixed_ids, own_ids, source_classes
from labelmill.samples.job import ReadJob
from labelmill.samples.logs import growing_log
from labelmill.samples.probe import Probe
from labelmill.samples.repeats import once_each
from labelmill.samples.stage import SampleSummary, StagedBatch, file_identity
from labelmill.samples.subset import choose_images, chooses_images
from labelmill.storage.hashed import HashSet
from labelmill.storage.spill import spilling


@dataclass
class Selection:
    summaries: Sequence[SampleSummary]
    """One for each image file, in an order that does not depend on who read what."""
    log: ReadLog
    names: set[str]
    """The class names that were read, before --map."""
    points: set[tuple[str, str]] = field(default_factory=set)
    """Each keypoint that is labelled anywhere, after its class."""

    @cached_property
    def totals(self) -> "Totals":
        """Of the summaries as they are when it is first asked for."""
        totals = Totals()
        for summary in self.summaries:
            totals.classes.update(summary.classes)
            totals.sources.add(summary.source)
            totals.objects += summary.objects
            totals.masks += summary.masks
            totals.labelled += summary.objects > 0
            totals.in_fractions += summary.objects > 0 and summary.has_fractions
            if summary.probe:
                totals.probes.add(summary.probe)
        return totals


class Totals(Struct):
    classes: set[str] = set()
    sources: set[str] = set()
    probes: set[Probe] = set()
    objects: int = 0
    masks: int = 0
    labelled: int = 0
    """Images that have an object."""
    in_fractions: int = 0


def select_samples(
    job: ReadJob,
    staged: Iterable[str],
    logs: Iterable[ReadLog],
    written: Callable[[Sequence[SampleSummary]], list[bool]] = lambda each: [False] * len(each),
) -> Selection:
    """`written` tells for each whether a previous export holds it."""
    log, arrived = growing_log(), growing_log()
    log.findings += job.findings
    for part in logs:
        log.extend(part)
    gained, found = Tally(), spilling(Finding)
    names, points = set[str](), set[tuple[str, str]]()

    def load(batch: StagedBatch) -> list[SampleSummary]:
        names.update(batch.names)
        points.update(batch.points)
        arrived.extend(batch.log)
        gained.images += batch.gained.images
        gained.objects += batch.gained.objects
        return batch.summaries

    batches = job.scratch.folder.each(lambda name: job.scratch.get(name, StagedBatch), staged)
    summaries = once_each(chain.from_iterable(map(load, batches)), job, found)
    _account_for_steps(log, arrived)
    log.images, log.objects = log.images + gained.images, log.objects + gained.objects
    log.signs += arrived.signs
    log.findings += arrived.findings
    _settle_spare_classes(log, names.union(job.settings.classes or ()))
    log.findings += found
    claimed = HashSet(summary.file for summary in (summaries if log.unlabelled else ()))
    met = HashSet()
    for image in filter(met.add, log.unlabelled):
        if file_identity(job.storage, image.root, image.path) not in claimed:
            log.reject(codes.IMAGE_UNLABELLED.at(image.place, "it has no label file", images=1))
    log.unlabelled = []
    if chooses_images(job):
        summaries = choose_images(job, summaries, np.array(written(summaries), bool), log.findings)
    return Selection(summaries, log, names, points)


def choose_classes(job: ReadJob, selection: Selection, earlier: Collection[str] = ()) -> Classes:
    """What convert refuses as wrong usage is an error finding for the other commands."""
    log, trainer, used = selection.log, job.trainer, selection.totals.classes
    spell = str.lower if trainer.sorts_classes else str
    try:
        known = job.fixed_ids or earlier
        found = source_classes(
            own_ids(log.classes, selection.names), job.settings, known, log.findings
        )
        for name in set(map(spell, used)).intersection(trainer.reserved_classes):
            raise UsageError(f"{trainer.name} refuses a class named {name}; rename it with --map")
        if job.fixed_ids:
            fixed = {spell(name): id for name, id in job.fixed_ids.items()}
            check_fixed_ids(fixed, set(map(spell, used)))
    except UsageError as error:
        if job.command == "convert":
            raise
        hint = "Correct the option or the class: convert refuses this."
        log.findings.append(codes.CLASS_MAPPING.at("classes", str(error), hint))
        return {}
    return found


def choose_skeletons(job: ReadJob, selection: Selection) -> dict[str, Skeleton]:
    """Of the classes that have a labelled point. The source's order comes before name order."""
    parts: dict[str, list[Skeleton]] = {name: [] for name, _ in sorted(selection.points)}
    for name, skeleton in sorted(set(selection.log.skeletons)):
        parts.get(job.settings.map.get(name, name), []).append(skeleton)
    for name, point in sorted(
        selection.points,
        key=lambda pair: (pair[0], pair[1].zfill(9) if pair[1].isdecimal() else pair[1]),
    ):
        parts[name].append(Skeleton((point,)))
    return {name: joined(skeletons) for name, skeletons in parts.items()}


def label_policy(job: ReadJob, selection: Selection, holds_masks: bool = True) -> LabelPolicy:
    totals = selection.totals
    policy = _mask_policy(job, selection) if holds_masks else LabelPolicy()
    return structs.replace(policy, fractions=2 * totals.in_fractions > totals.labelled)


def _mask_policy(job: ReadJob, selection: Selection) -> LabelPolicy:
    """A trainer needs a mask for every object or for none. A check takes masks as they are."""
    settings, objects, masked = job.settings, selection.totals.objects, selection.totals.masks
    required = settings.masks == "require" or job.trainer.masks == "needed"
    if settings.masks == "off":
        return LabelPolicy()
    if job.command == "check" or not (job.trainer or required):
        return LabelPolicy(masked > 0, settings.missing_masks if masked else None)
    if 2 * masked >= objects or (required and settings.missing_masks):
        return LabelPolicy(True, settings.missing_masks or "box")
    if masked or required:
        kind = codes.MASKS_MISSING if required else codes.MASKS_FEW
        where = list_briefly(sorted(selection.totals.sources)) or "samples"
        share = f"only {masked:,}" if masked else "none"
        message = f"{share} of {plural(objects, 'object')} have a mask"
        selection.log.findings.append(kind.at(where, message))
    return LabelPolicy()


def _settle_spare_classes(log: ReadLog, used: set[str]) -> None:
    log.classes += [pair for pair in log.spare_classes if pair[0] in used]
    if unused := {name for name, _ in log.spare_classes} - {name for name, _ in log.classes}:
        message = f"no object has {list_briefly(map(repr, sorted(unused)))}"
        log.findings.append(codes.CATEGORY_UNUSED.at("classes", message, count=len(unused)))
    log.spare_classes = []


def _account_for_steps(log: ReadLog, arrived: ReadLog) -> None:
    """A user's own step may have dropped or added samples and objects since they were read."""
    images = log.images - sum(f.images for f in log.findings) - arrived.images
    objects = log.objects - sum(f.objects for f in log.findings) - arrived.objects
    log.images -= min(images, 0)
    log.objects -= min(objects, 0)
    images, objects = max(images, 0), max(objects, 0)
    if images or objects:
        message = f"{plural(images, 'image')} and {plural(objects, 'object')} were dropped"
        dropped = codes.STEP_DROPPED.at("pipeline", message, images=images, objects=objects)
        log.findings.append(dropped)
