"""The last steps: put the export together from the shards' results, and commit it or fail."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, starmap

import msgspec

from labelmill.export import index
from labelmill.export.collect import collect, include_shards
from labelmill.export.index import whole_lines
from labelmill.export.job import SCRATCH, Job
from labelmill.export.manifest import FINDINGS, Manifest, recorded_settings
from labelmill.export.plan import CommitTask
from labelmill.export.staging import Staging
from labelmill.export.written import FinishedShard, Written
from labelmill.formats.sources.paths import name_of
from labelmill.formats.writer import SpecFile
from labelmill.model import codes
from labelmill.model.findings import SEVERITIES, Finding, group_findings
from labelmill.model.prepared import FileInfo
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import NOWHERE
from labelmill.model.summary import Changes, Counts, DataError, Summary, Tally
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext
from labelmill.rules.statistics import Statistics
from labelmill.samples.logs import load_log
from labelmill.storage import commit
from labelmill.storage.exports import MANIFEST
from labelmill.storage.folder import WritableFolder
from labelmill.storage.spill import spill_sorted
from labelmill.trainers.base import find_trainer

_Closing = dict[str, Callable[[], Iterable[bytes]]]
"""The files that are put in place last, each with what gives its text."""


def claim_commit(job: Job, sequence: int, task_name: str, written: Written) -> list[str]:
    """Returns the parts of the commit, for `move_files`. All three steps may run twice, or late."""
    folder = job.destination.folder
    if commit.claimant(folder, sequence) != job.run and not load_summary(job):
        if commit.latest_sequence(folder) >= sequence:
            raise commit.lost_race()
        _conclude(job, job.scratch.get(task_name, CommitTask), written)
    is_ours = commit.claimant(folder, sequence) == job.run
    return commit.pending_parts(folder, sequence) if is_ours else []


def move_files(job: Job, part: str) -> None:
    commit.move_part(job.destination.folder, part)


def publish(job: Job, sequence: int) -> None:
    """Once the parts have been moved, put the manifest in place and clear up."""
    destination, folder = job.destination, job.destination.folder
    if commit.claimant(folder, sequence) == job.run:
        commit.carry_out(folder, sequence, parts_are_moved=True)
        destination.finish()
    else:
        destination.abandon()
    for run in destination.home.names(SCRATCH):
        # A run that started later may be at work without the lock.
        if run <= job.run:
            destination.home.remove_tree(f"{SCRATCH}/{run}")
    if (summary := load_summary(job)) and summary.status == "failed":
        raise DataError(summary)


def load_summary(job: Job) -> Summary | None:
    """None if this run has come to no end."""
    for folder in (job.destination.home, job.destination.folder):
        data = folder.read_if_there(index.SUMMARY)
        if data and (summary := msgspec.json.decode(data, type=Summary)).run == job.run:
            job.destination.show(summary)
            return summary
    return None


def _conclude(job: Job, task: CommitTask, written: Written) -> None:
    """Apply the rules, and then claim the commit, or store a summary that says why not."""
    destination, log = job.destination, load_log(task.log, job.scratch)
    writer = job.partitioner.make_writer(job.settings, task.plan)
    (shards, contents), stats = collect(job, written, writer, log.findings), written.stats
    counts = _counts(log, stats)
    floor = task.before if job.refuses_shrinking else None
    context = RuleContext(job, stats, log, must_not_shrink_from=floor)
    apply_rules(context, find_trainer(job.settings.trainer).rules)
    manifest = Manifest(
        settings=recorded_settings(job.settings),
        sources=sorted(log.detected, key=msgspec.structs.astuple),
        labels=writer.ids,
        masks=writer.masks,
        keypoints=writer.skeleton.points or msgspec.UNSET,
        counts=counts,
        changes=task.changes,
        shards={
            s: [shard.name for shard in held if shard.name] for s, held in contents.shards.items()
        },
        spec=None,
        files=[],
    )
    if context.has_failed:
        _record_failure(job, manifest.summary("failed", job.run), log.findings)
        return

    staging = Staging(job, task.plan.sequence)
    patterns = {split: pattern for split in counts.splits if (pattern := writer.pattern(split))}
    foreign = _foreign_matches(staging.foreign, list(patterns.values()))
    own = chain(writer.review(contents), writer.location_faults(job.locate), foreign)
    findings = _sorted(chain(log.findings, own))
    others = chain(writer.side_files(contents), [(FINDINGS, finding_lines(findings))])
    files = chain(include_shards(job, staging, shards), starmap(staging.add, others))
    manifest.files = spill_sorted(FileInfo, files, lambda file: file.path)
    spec = writer.spec(contents, job.locate)
    manifest.spec = spec.path if spec else None
    specs = [each for each in (spec, spec and spec.second) if each]
    manifest.second_spec = specs[1].path if specs[1:] else msgspec.UNSET

    def spec_at(home: str) -> SpecFile | None:
        return writer.spec(contents, lambda url="": job.locate(url or home))

    is_same = task.changes == Changes() and all(s.planned.kept or not s.settled for s in shards)
    if repeated := destination.repeated(manifest, spec_at) if is_same else None:
        manifest.changes = repeated.changes
    summary = manifest.summary("unchanged" if repeated else "written", job.run)
    summary.changes = task.changes if task.before else None
    summary.changed_images = task.changed_images
    summary.shards_kept = sum(shard.planned.kept for shard in shards if shard.name)
    summary.shards_written = sum(not shard.planned.kept for shard in shards if shard.name)
    summary.findings, summary.patterns = group_findings(findings), patterns
    summary.num_classes = spec.num_classes if spec else None
    if repeated and destination.stay_at_latest(job.stamp):
        destination.home.write(index.SUMMARY, msgspec.json.encode(summary))
    else:
        closing: _Closing = {each.path: partial(list, [each.text.encode()]) for each in specs}
        if repeated:
            staging.keep(index.CHANGES)
        elif task.before:
            closing[index.CHANGES] = partial(
                whole_lines, job.scratch.folder, name_of(index.CHANGES)
            )
        journal = _journal(job, staging, shards, summary, closing | {MANIFEST: manifest.encode})
        commit.claim(destination.folder, task.plan.sequence, job.run, journal)


def _counts(log: ReadLog, stats: Statistics) -> Counts:
    read, total = Tally(log.images, log.objects), stats.total()
    left_out = Tally(sum(f.images for f in log.findings), sum(f.objects for f in log.findings))
    if read != Tally(total.images + left_out.images, total.objects + left_out.objects):
        raise AssertionError(f"read {read}, but wrote {total} and left out {left_out}")
    return Counts(read, Tally(total.images, total.objects), left_out, stats.splits)


def _record_failure(job: Job, summary: Summary, found: Iterable[Finding]) -> None:
    findings = _sorted(found)
    summary.trainer = job.trainer.name or None
    summary.findings, summary.findings_file = group_findings(findings), index.FAILED_FINDINGS
    with job.destination.home.create(index.FAILED_FINDINGS) as file:
        file.writelines(finding_lines(findings))
    job.destination.home.write(index.SUMMARY, msgspec.json.encode(summary))


def _journal(
    job: Job,
    staging: Staging,
    shards: list[FinishedShard],
    summary: Summary,
    closing: _Closing,
) -> commit.Journal:
    entries = (
        index.ShardEntry(
            s.planned.split, s.planned.fingerprint, s.name, s.settled, s.judged, s.verified
        )
        for s in shards
    )
    last = [
        staging.stage(index.IMAGES, whole_lines(job.scratch.folder, name_of(index.IMAGES))),
        staging.stage(index.SHARDS, index.json_lines(entries)),
        staging.stage(index.STAMP, [job.stamp.encode()]),
        staging.stage(index.SUMMARY, [msgspec.json.encode(summary)]),
    ]
    for path, text in closing.items():
        if staging.current and _holds(job.destination.folder, path, text()):
            staging.keep(path)
        else:
            last.append(staging.stage(path, text()))
    journal = staging.journal(last)
    journal.removals.append(index.FAILED_FINDINGS)
    return journal


def _holds(folder: WritableFolder, path: str, chunks: Iterable[bytes]) -> bool:
    with (
        suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError),
        folder.open(path) as file,
    ):
        return all(file.read(len(chunk)) == chunk for chunk in chunks) and not file.read(1)
    return False


def _foreign_matches(foreign: Iterable[str], patterns: Sequence[str]) -> list[Finding]:
    return [
        codes.FOREIGN_FILES.at(path, f"labelmill did not write it, but {pattern} matches it")
        for path in foreign
        for pattern in patterns
        if fnmatchcase(path, pattern) and path.count("/") == pattern.count("/")
    ]


def finding_lines(findings: Iterable[Finding]) -> Iterable[bytes]:
    """The lines of findings.jsonl, which gives a place only as text."""
    return index.json_lines(msgspec.structs.replace(f, place=NOWHERE, fault="") for f in findings)


def _sorted(findings: Iterable[Finding]) -> Sequence[Finding]:
    return spill_sorted(Finding, findings, lambda each: (SEVERITIES.index(each.severity), each))
