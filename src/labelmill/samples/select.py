"""The Select step: which samples are inspected, and what all their labels decide together."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct, structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.limits import MB
from labelmill.model.prepared import LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.renaming import Classes, own_ids
from labelmill.model.summary import Tally
from labelmill.model.text import list_briefly, plural
from labelmill.samples.classes import check_fixed_ids, source_classes, unused_renames
from labelmill.samples.duplicates import name_order
from labelmill.samples.facts import Facts
from labelmill.samples.inspect import InspectTask
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings, Notes
from labelmill.samples.passed_over import count_passed_over
from labelmill.samples.predicted import find_predicted, low_scores, without_image_lists
from labelmill.samples.repeats import once_each
from labelmill.samples.slots import Slot
from labelmill.samples.stage import Candidate, StagedBatch
from labelmill.samples.statistics import Statistics
from labelmill.samples.subset import Subset, Written, none_written
from labelmill.storage.tables import (
    Positions,
    Table,
    add_rows,
    distinct,
    flags_of,
    group_numbers,
    joined,
    rows_of,
    to_table,
    with_columns,
)

# A dataset is cut into about so many tasks, each within these sizes, and within one batch.
_TASKS, _LEAST_TASK_BYTES, _MOST_TASK_BYTES = 32, 8 * MB, 128 * MB
# In a store, each task makes about 40 requests for scratch files.
_LEAST_REMOTE_TASK_BYTES = 64 * MB


@dataclass
class History:
    """What earlier runs left. A first conversion, a check and `read` have none."""

    facts: Table = field(default_factory=lambda: to_table(Facts, ()))
    written: Written = none_written
    classes: Collection[str] = ()
    is_format_1: bool = False


class Selection(Struct):
    log: ReadLog
    stats: Statistics
    findings: str
    own_findings: str
    """Both are scratch names of tables of findings."""
    classes: Classes
    points: list[tuple[str, str]]
    """Each pair is a class and a keypoint that is labelled on one of its objects."""
    policy: LabelPolicy
    unused_lines: list[str]
    """The lines of --exclude that name no image. They may yet name a tile."""
    names: list[str]
    """The names of the sources' classes, before --map."""


def select_images(
    job: ReadJob, staged: Iterable[str], notes: Iterable[Notes], history: History
) -> tuple[list[str], str]:
    """Returns the scratch names of the tasks for Inspect, and that of a Selection."""
    scratch, log, stats = job.scratch, ReadLog(), Statistics()
    findings, own_findings = Findings(), Findings()
    for part in notes:
        findings.extend(part.log.findings)
        own_findings.extend(part.own_findings)
        part.log.findings = []
        log.extend(part.log)
        stats.merge(part.stats)

    def load(name: str) -> tuple[StagedBatch, Table]:
        return (batch := scratch.get(name, StagedBatch)), scratch.get_table(batch.candidates)

    tables, arrived, lost = [to_table(Candidate, ())], Tally(), findings.left_out()
    names, points = set[str](), set[tuple[str, str]]()
    for batch, table in scratch.folder.each(load, staged):
        add_rows(tables, table)
        names.update(batch.names)
        points.update(batch.points)
        findings.extend(batch.log.findings)
        arrived.images += batch.log.images
        arrived.objects += batch.log.objects
        log.images += batch.added.images
        log.objects += batch.added.objects
    _account_for_steps(log, lost, arrived)
    _settle_spare_classes(log, names.union(job.settings.classes or ()))
    predicted = find_predicted(candidates := joined(tables))
    candidates = without_image_lists(candidates, predicted, findings)
    candidates = once_each(candidates, job, findings, predicted)
    count_passed_over(candidates, job, log)

    subset = Subset(_with_facts(candidates, job, history), job.settings, findings, history.written)
    del candidates
    unused = subset.exclude(job.excluded)
    if job.command == "convert":
        subset.leave_out_incomplete()
    if amount := job.settings.sample:
        share = max(round(amount.amount * len(subset.images) / 100), 1)
        subset.sample(share if amount.is_percent else amount.allows(0))
    classes = _choose_classes(job, log, names, distinct(subset.images["classes"]), history.classes)
    policy = structs.replace(_label_policy(job, subset.images, log), predicted=predicted)
    findings.extend(low_scores(subset.images, predicted, job))
    findings.extend((*job.findings, *log.findings, *unused_renames(job.sources, log)))
    log.findings = []
    least = _LEAST_REMOTE_TASK_BYTES if scratch.folder.remote else _LEAST_TASK_BYTES
    tasks = [scratch.put(task) for task in _tasks(subset.images, policy, history, least)]
    job.progress.begin("Inspecting", len(subset.images))
    stored = scratch.put_table(findings.table), scratch.put_table(own_findings.table)
    own = sorted(own_ids(log.classes, names))
    selection = Selection(log, stats, *stored, classes, sorted(points), policy, sorted(unused), own)
    return tasks, scratch.put(selection)


def _with_facts(candidates: Table, job: ReadJob, history: History) -> Table:
    """Add each image's row in the history's facts, if those still hold, and its SHA-256."""
    facts = history.facts
    rows = pc.index_in(candidates["file"], facts["file"].combine_chunks())
    # A strict decoder's complaint must not stop a run that asks for none.
    is_usable = facts["is_verified"] if job.settings.verify else pc.equal(facts["damage"], "")
    is_same = pc.equal(facts["state"].take(rows), candidates["state"])
    rows = pc.if_else(pc.and_(is_same, is_usable.take(rows)), rows, None)
    return with_columns(candidates, known=rows, sha256=facts["sha256"].take(rows))


def _tasks(
    candidates: Table, policy: LabelPolicy, history: History, least_bytes: int
) -> Iterator[InspectTask]:
    batches, sizes = group_numbers(candidates["batch"]), np.array(candidates["size"])
    order = np.lexsort((np.array(candidates["start"]), batches))
    task_bytes = np.clip(sizes.sum() // _TASKS, least_bytes, _MOST_TASK_BYTES)
    parts: list[Positions] = []
    for rows in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1) if len(order) else ():
        # Runners give each worker the same number of tasks, so a batch is cut into equal ones.
        ends = sizes[rows].cumsum()
        cuts = np.linspace(0, ends[-1], math.ceil(ends[-1] / task_bytes), endpoint=False)[1:]
        parts += filter(len, np.split(rows, ends.searchsorted(cuts, "right")))
    columns = candidates.select(["batch", "start", "end", "known"])
    numbers, series = name_order(candidates)
    for members in parts:
        rows = columns.take(members)
        facts = rows_of(Facts, history.facts.take(rows["known"].drop_null()))
        known = [
            next(facts) if is_known else None for is_known in flags_of(rows["known"].is_valid())
        ]
        yield InspectTask(
            slots=list(rows_of(Slot, rows)),
            known=known,
            numbers=numbers[members].tolist(),
            series=series[members].tolist(),
            pictures=len(order),
            policy=policy,
            for_format_1=history.is_format_1,
        )


def _choose_classes(
    job: ReadJob, log: ReadLog, names: set[str], used: Collection[str], earlier: Collection[str]
) -> Classes:
    """What convert refuses as wrong usage is an error finding for the other commands."""
    trainer, known = job.trainer, job.fixed_ids or earlier
    spell = str.lower if trainer.sorts_classes else str
    try:
        found = source_classes(own_ids(log.classes, names), job.settings, known, log.findings)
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


def _label_policy(job: ReadJob, candidates: Table, log: ReadLog) -> LabelPolicy:
    """A trainer needs a mask for every object or for none. A check takes masks as they are."""
    settings, counts = job.settings, np.array(candidates["objects"])
    objects, masked = int(counts.sum()), int(np.array(candidates["masks"]).sum())
    in_fractions = flags_of(candidates["has_fractions"])[counts > 0]
    fractions = bool(2 * in_fractions.sum() > len(in_fractions))
    required = settings.masks == "require" or job.trainer.masks == "needed"
    if settings.masks == "off" or (job.supports is not None and "mask" not in job.supports):
        return LabelPolicy(fractions=fractions)
    needs_all = (job.trainer and settings.to != "parquet") or settings.to == "yolo"
    if job.command == "check" or not (needs_all or required):
        return LabelPolicy(masked > 0, settings.missing_masks if masked else None, fractions)
    if 2 * masked >= objects or (required and settings.missing_masks):
        return LabelPolicy(True, settings.missing_masks or "box", fractions)
    if masked or required:
        kind = codes.MASKS_MISSING if required else codes.MASKS_FEW
        where = list_briefly(distinct(candidates["source"])) or "samples"
        share = f"only {masked:,}" if masked else "none"
        message = f"{share} of {plural(objects, 'object')} have a mask"
        log.findings.append(kind.at(where, message, flags="--missing-masks box" * required))
    return LabelPolicy(fractions=fractions)


def _settle_spare_classes(log: ReadLog, used: set[str]) -> None:
    log.classes += [pair for pair in log.spare_classes if pair[0] in used]
    if unused := {name for name, _ in log.spare_classes} - {name for name, _ in log.classes}:
        message = f"no object has {list_briefly(map(repr, sorted(unused)))}"
        log.findings.append(codes.CATEGORY_UNUSED.at("classes", message, count=len(unused)))
    log.spare_classes = []


def _account_for_steps(log: ReadLog, rejected: Tally, arrived: Tally) -> None:
    """A user's own step may have dropped or added samples and objects since they were read."""
    images = log.images - rejected.images - arrived.images
    objects = log.objects - rejected.objects - arrived.objects
    log.images -= min(images, 0)
    log.objects -= min(objects, 0)
    images, objects = max(images, 0), max(objects, 0)
    if images or objects:
        message = f"{plural(images, 'image')} and {plural(objects, 'object')} were dropped"
        dropped = codes.STEP_DROPPED.at("pipeline", message, images=images, objects=objects)
        log.findings.append(dropped)
