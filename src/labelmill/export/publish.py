"""The last steps: put the export together from the shards' results, and commit it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, starmap

import msgspec
from pyarrow import compute as pc

from labelmill.export import index
from labelmill.export.collect import collect, shard_files
from labelmill.export.describe import changed_settings, describe_export
from labelmill.export.destination import Destination
from labelmill.export.failure import record_failure
from labelmill.export.intact import note_intact
from labelmill.export.job import SCRATCH, Job
from labelmill.export.manifest import FINDINGS, load_manifest
from labelmill.export.plan import PLANNED_CHANGES, PLANNED_IMAGES, CommitTask
from labelmill.export.staging import Include, Staging
from labelmill.export.write_shard import FinishedShard
from labelmill.formats.parquet.card import CARD, card_for
from labelmill.formats.sources import paths
from labelmill.formats.writer import SpecFile, Writer
from labelmill.formats.yolo.caches import caches_of, is_cache, outdated_caches
from labelmill.model import codes
from labelmill.model.findings import Finding, group_findings
from labelmill.model.limits import MB
from labelmill.model.prepared import FileInfo
from labelmill.model.summary import Changes, DataError, Summary
from labelmill.samples.notes import Findings
from labelmill.storage import commit
from labelmill.storage.exports import INDEXED_IMAGES, MANIFEST
from labelmill.storage.folder import Entry, WritableFolder
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.tables import Column, Table, joined, rows_of, to_table, values_of
from labelmill.storage.versions import latest_version, version_name

_Closing = dict[str, Callable[[], Iterable[bytes]]]
"""The files that are put in place last, each with what gives its text."""


def claim_commit(
    job: Job, sequence: int, task_name: str, shards: Iterable[FinishedShard]
) -> list[str]:
    """Returns the parts of the commit, for `move_files`. All three steps may run twice, or late."""
    folder = job.destination.folder
    if commit.claimant(folder, sequence) != job.run and not load_summary(job):
        if commit.latest_sequence(folder) >= sequence:
            raise commit.lost_race()
        # A step must leave its side input as it is, and the commit names the shards.
        copies = sorted(map(copy, shards), key=lambda shard: shard.planned.number)
        _claim(job, job.scratch.get(task_name, CommitTask), copies)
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
        note_intact(folder)
    else:
        destination.abandon()
    if job.settings.keep and job.settings.to == "parquet":
        _name_latest_version(destination)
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


def _claim(job: Job, task: CommitTask, shards: list[FinishedShard]) -> None:
    destination, manifest, sequence = job.destination, task.manifest, task.plan.sequence
    writer, staging = job.partitioner.make_writer(job.settings, task.plan), Staging(job, sequence)
    findings = Findings(job.scratch.get_table(task.findings))
    contents = collect(job, task, shards, writer, findings)
    patterns = {split: pattern for split in contents.counts if (pattern := writer.pattern(split))}
    findings.extend(chain(writer.review(contents), writer.location_faults(job.locate)))
    side_files = starmap(staging.stage, writer.side_files(contents))
    files = to_table(Include, chain(shard_files(job, sequence, shards), side_files))
    others = describe_export(job, staging, manifest, shards, files, findings)
    findings.sort()
    others.append(staging.stage(FINDINGS, findings.lines()))
    files = joined([files, to_table(Include, others)], ["path"])
    if foreign := _read_by_trainer(staging.foreign, files["path"], writer, contents.counts):
        findings.extend(foreign)
        record_failure(job, manifest, findings)
        return
    manifest.files = files.select(FileInfo.__struct_fields__).filter(pc.field("sha256") != "")
    manifest.shards = {s: [x.name for x in held if x.name] for s, held in contents.shards.items()}
    spec = writer.spec(contents, job.locate)
    specs = [each for each in (spec, spec and spec.second) if each]
    manifest.spec = spec.path if spec else None
    manifest.second_spec = specs[1].path if specs[1:] else msgspec.UNSET

    def spec_at(home: str) -> SpecFile | None:
        return writer.spec(contents, lambda url="": job.locate(url or home))

    changes = manifest.changes
    # A new revision of the writer keeps no shard, though it may give the same files.
    is_revised = staging.current and staging.current.revision != manifest.revision
    is_same = changes == Changes() and (is_revised or all(s.planned.kept for s in shards))
    if repeated := destination.repeated(manifest, spec_at) if is_same else None:
        manifest.changes = repeated.changes
    summary = manifest.summary("unchanged" if repeated else "written", job.run)
    if task.changed_images is not None:
        summary.changes, summary.changed_images = changes, task.changed_images
    summary.changed_settings = changed_settings(job, staging, manifest)
    summary.shards_kept = sum(bool(shard.planned.kept) for shard in shards if shard.name)
    summary.shards_written = sum(not shard.planned.kept for shard in shards if shard.name)
    summary.findings, summary.patterns = group_findings(findings), patterns
    summary.num_classes = spec.num_classes if spec else None
    if repeated and destination.stay_at_latest(job.stamp):
        destination.home.write(index.SUMMARY, msgspec.json.encode(summary))
        return
    closing: _Closing = {each.path: partial(list, [each.text.encode()]) for each in specs}
    if summary.changes and not repeated:
        closing[index.CHANGES] = partial(_planned, job, PLANNED_CHANGES)
    closing[MANIFEST] = manifest.encode
    last, kept = _stage_index(job, staging, shards, summary), [index.CHANGES] * bool(repeated)
    for path, text in closing.items():
        if staging.current and _holds(destination.folder, path, text()):
            kept.append(path)
        else:
            last.append(staging.stage(path, text()))
    journal = staging.journal(files, last, kept)
    if job.settings.to == "yolo":
        journal.removals += _stale_caches(destination.folder, staging, files, journal.removals)
    journal.removals.append(index.FAILED_FINDINGS)
    commit.claim(destination.folder, sequence, job.run, journal)


def _stale_caches(
    folder: WritableFolder, staging: Staging, files: Table, removals: list[str]
) -> list[str]:
    """Find Ultralytics' caches of files that change in this commit, or did in an earlier one."""
    if not any(map(is_cache, staging.foreign)):
        return []
    stale = caches_of(chain(values_of(staging.not_in_place(files)["path"]), removals))
    if not folder.remote:
        times = {entry.path: int(entry.stamp) for entry in rows_of(Entry, folder.files())}
        stale |= outdated_caches(times).keys() & caches_of(values_of(files["path"]))
    return sorted(stale & staging.foreign)


def _name_latest_version(destination: Destination) -> None:
    """Tell `datasets` which version to load from a folder of Parquet versions."""
    if number := latest_version(destination.home):
        version = version_name(number)
        manifest = load_manifest(destination.storage.folder(f"{destination.root}/{version}"))
        if manifest and manifest.settings["to"] == "parquet":
            destination.home.write(CARD, card_for(version, manifest.counts.splits))


def _stage_index(
    job: Job, staging: Staging, shards: list[FinishedShard], summary: Summary
) -> list[Include]:
    entries = (
        index.ShardEntry(s.planned.split, name, s.name, index.shard_result_path(name))
        for s in shards
        for name in [s.planned.fingerprint]
    )
    return [
        staging.stage(INDEXED_IMAGES, _planned(job, PLANNED_IMAGES)),
        staging.stage(index.SHARDS, [index.parquet_bytes([to_table(index.ShardEntry, entries)])]),
        staging.stage(index.STAMP, [job.stamp.encode()]),
        staging.stage(index.SUMMARY, [msgspec.json.encode(summary)]),
    ]


def _planned(job: Job, name: str) -> Iterator[bytes]:
    with job.scratch.folder.open(name) as file:
        yield from iter(partial(file.read, MB), b"")


def _holds(folder: WritableFolder, path: str, chunks: Iterable[bytes]) -> bool:
    with (
        suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError),
        folder.open(path) as file,
    ):
        return all(file.read(len(chunk)) == chunk for chunk in chunks) and not file.read(1)
    return False


def _read_by_trainer(
    foreign: set[str], own: Column, writer: Writer, splits: Iterable[str]
) -> list[Finding]:
    """Find the files that labelmill did not write, and that would pass for part of a split."""
    findings, others = [], sorted(foreign.difference(values_of(own))) if foreign else []
    for split in splits:
        pattern, folders = writer.pattern(split), tuple(f"{f}/" for f in writer.folders(split))
        for path in others:
            matches = (
                pattern and fnmatchcase(path, pattern) and path.count("/") == pattern.count("/")
            )
            is_data = paths.suffix_of(path) in (*IMAGE_SUFFIXES, "txt")
            if matches or (path.startswith(folders) and is_data):
                message = f"labelmill did not write it, but it would be read as part of {split}"
                findings.append(codes.FOREIGN_FILES.at(path, message))
    return findings
