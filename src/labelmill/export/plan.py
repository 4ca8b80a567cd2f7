"""The one step that sees every image: classes, splits, ids, and which image goes in which shard."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct, structs

from labelmill.export.assign import assign_images
from labelmill.export.dealing import Dealer
from labelmill.export.destination import Destination
from labelmill.export.identity import match_earlier, with_checksums
from labelmill.export.index import CHANGES, IMAGES, Assignment, Previous, json_lines, load_previous
from labelmill.export.job import Job
from labelmill.export.manifest import Manifest, later_options
from labelmill.formats.sources import paths
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.summary import Changes, Tally
from labelmill.model.text import clean_name, plural
from labelmill.samples.classes import check_fixed_ids, number_classes, sorted_ids
from labelmill.samples.logs import StoredLog, load_log, store_log
from labelmill.samples.probe import image_home, target_size
from labelmill.samples.select import (
    Selection,
    choose_classes,
    choose_skeletons,
    label_policy,
    select_samples,
)
from labelmill.samples.stage import SampleSummary
from labelmill.storage import commit
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import SpillList
from labelmill.trainers.base import find_trainer, writer_class

# Raise this when the same sample and settings would give another record.
_RECORD_VERSION = 1
_NAMES_SHOWN = 5


class CommitTask(Struct):
    plan: ExportPlan
    log: StoredLog
    changes: Changes
    before: Tally | None
    """What the previous export holds, if there is one."""
    changed_images: dict[str, list[str]]
    """The first few of each kind."""


def make_plan(job: Job, staged: Iterable[str], logs: Iterable[str]) -> tuple[int, str, list[str]]:
    """Returns the sequence number, and the scratch names of the commit's and the shards' tasks."""
    sequence = commit.finish_pending(job.destination.folder)
    previous = _previous(job.destination)
    previous.images = with_checksums(previous.images, job.former_roots, job.storage)

    def written(summaries: Sequence[SampleSummary]) -> list[bool]:
        return [bool(line and line.shard) for line in match_earlier(summaries, previous.images)]

    logged = job.scratch.folder.each(partial(_log_at, job.storage), logs)
    selection = select_samples(job, staged, logged, written)
    selection.summaries = job.partitioner.arrange(selection, job.storage)
    log, findings = selection.log, selection.log.findings
    probes, supports = selection.totals.probes, writer_class(job.settings).supports
    plan = ExportPlan(
        _class_ids(job, selection, previous.manifest),
        label_policy(job, selection, "mask" in supports),
        target_size(probes, job, findings),
        image_home(probes, job, findings),
        sequence,
        _supercategories(log, job.settings.map),
        choose_skeletons(job, selection) if "keypoint" in supports else {},
    )
    writer = job.partitioner.make_writer(job.settings, plan)
    earlier = match_earlier(selection.summaries, previous.images)
    only_source = log.detected[0].name if len(log.detected) == 1 else ""
    images, dealer = SpillList[Assignment](Assignment), Dealer(job, plan, previous, only_source)
    added, changed = SpillList[str](str), SpillList[str](str)
    record_of = _record_fingerprints(writer)
    for summary, image, before in assign_images(job, selection, previous, earlier, writer):
        image.record = record_of(summary, image)
        images.append(image)
        dealer.add(summary, image, before)
        if before is None or not before.shard:
            added.append(image.key)
        elif before.record != image.record:
            changed.append(image.key)
    tasks, shards = dealer.deal()

    removed = SpillList[str](str, (image.key for image in earlier.gone if image.shard))
    named = {"added": added, "changed": changed, "removed": removed}
    changes = Changes(*map(len, named.values()))
    with job.scratch.folder.create(paths.name_of(IMAGES)) as file:
        placed = zip(images, shards, strict=True)
        file.writelines(json_lines(structs.replace(image, shard=shard) for image, shard in placed))
        file.writelines(json_lines(structs.replace(i, record="", shard="") for i in earlier.gone))
    findings += _lost_unseen(log, changes, job.settings)
    log.classes, log.supercategories, log.skeletons = [], [], []
    held, shown = previous.manifest.counts.written if previous.manifest else None, {}
    if held:
        shown = {kind: keys[:_NAMES_SHOWN] for kind, keys in named.items() if keys}
        lines = ({"change": kind, "image": key} for kind, keys in named.items() for key in keys)
        with job.scratch.folder.create(paths.name_of(CHANGES)) as file:
            file.writelines(json_lines(lines))
    task = CommitTask(plan, store_log(log, job.scratch), changes, held, shown)
    return sequence, job.scratch.put(task), tasks


def _log_at(storage: Storage, url: str) -> ReadLog:
    """A reader in a user's own pipeline has a scratch folder of its own."""
    folder, name = split_url(url)
    scratch = Scratch(storage, folder)
    return load_log(scratch.get(name, StoredLog), scratch)


def _record_fingerprints(writer: Writer) -> Callable[[SampleSummary, Assignment], str]:
    style, home = _style(writer), writer.plan.images
    tokens = {name: writer.class_token(name) for name in writer.plan.ids}

    def record_of(summary: SampleSummary, image: Assignment) -> str:
        own = [tokens[name] for name in summary.classes]
        facts = summary.digest, summary.key, image.name, image.split, image.source_id, own
        # The key is the same in either Unicode form, but a record that names the file is not.
        path = summary.image.path
        spelling = [path] if home and home.root and paths.normal(path) != path else []
        return fingerprint(style, *facts, *spelling)

    return record_of


def _previous(destination: Destination) -> Previous:
    if destination.previous is None:
        return Previous()
    url, folder = destination.previous, destination.previous_folder
    previous = load_previous(folder)
    if url != destination.url and (previous.manifest is None or commit.is_unfinished(folder)):
        raise UsageError(f"--previous: {url} is not a finished labelmill export")
    return previous


def _class_ids(job: Job, selection: Selection, manifest: Manifest | None) -> dict[str, int]:
    earlier = manifest.labels if manifest else {}
    # Release 0.1.0 kept no-break spaces. Such a class keeps its id under the plain name.
    earlier = {n if clean_name(n) in earlier else clean_name(n): id for n, id in earlier.items()}
    found = choose_classes(job, selection, earlier)
    if job.settings.renumber and not job.trainer.sorts_classes:
        used = {name: found[name] for name in selection.totals.classes if name in found}
        if manifest and manifest.settings.get("renumber"):
            return number_classes(used, earlier, [])
        return {name: n for n, name in enumerate(number_classes(used, {}, []), 1)}
    was_sorted = manifest and find_trainer(manifest.settings["trainer"]).facts.sorts_classes
    if job.trainer.sorts_classes and job.fixed_ids:
        fixed = {name.lower(): id for name, id in job.fixed_ids.items()}
        return sorted_ids(fixed, fixed, "reorder --label-map or leave it out")
    if job.trainer.sorts_classes:
        known = selection.totals.classes.union(earlier if was_sorted else ())
        return sorted_ids(known, earlier, "start over with --fresh, and train anew")
    if job.fixed_ids:
        return check_fixed_ids(job.fixed_ids)
    if was_sorted:
        spellings = {name.lower(): name for name in found}
        earlier = {spellings.get(name, name): id for name, id in earlier.items()}
    ids = number_classes(found, earlier, selection.log.findings)
    if job.trainer.renumbers and not earlier:
        return {name: number for number, name in enumerate(ids, 1)}
    return ids


def _supercategories(log: ReadLog, renames: Mapping[str, str]) -> dict[str, str]:
    """A merged class takes that of its namesake, or else the first in name order."""
    pairs = sorted(log.supercategories, key=lambda pair: (pair[0] in renames, pair), reverse=True)
    return {renames.get(name, name): parent for name, parent in pairs}


def _lost_unseen(log: ReadLog, changes: Changes, settings: Settings) -> Iterator[Finding]:
    """Images may be gone only because the way to them is."""
    unreached = [finding for finding in log.findings if finding.code == codes.LINK_BROKEN.code]
    if unreached and changes.removed and settings.max_errors.is_percent:
        message = f"it leads nowhere, and {plural(changes.removed, 'image')} would leave the export"
        yield codes.SOURCE_INCOMPLETE.at(min(unreached).place, message)


def _style(writer: Writer) -> str:
    """All that reaches a record other than through its sample."""
    settings, plan, home = writer.settings, writer.plan, writer.plan.images
    masks = {"write": plan.labels.write, "missing": plan.labels.missing}
    return fingerprint(
        _RECORD_VERSION,
        writer.stored_name,
        (settings.exif, settings.drop_empty, settings.letterbox, settings.voc_origin),
        (masks, plan.size, home and (bool(home.root), home.extension)),
        *["fractions"] * plan.labels.fractions,
        *later_options(settings, "read", "prepare").items(),
        *writer.shared_token(),
    )
