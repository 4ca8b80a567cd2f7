"""The last step: put the export together from the shards' receipts, and commit it or fail."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

import msgspec

from labelmill.export import review
from labelmill.export.index import (
    IMAGES,
    SHARDS,
    ShardEntry,
    json_lines,
    load_receipt,
    receipt_path,
)
from labelmill.export.job import SCRATCH, Job
from labelmill.export.manifest import FINDINGS, MANIFEST, Manifest, recorded_settings
from labelmill.export.plan import Plan, PlannedShard
from labelmill.export.shard import is_settled, staged_file, staged_receipt, staged_records
from labelmill.export.staging import Staging
from labelmill.export.writers import make_writer
from labelmill.formats.paths import name_of
from labelmill.formats.writer import Contents, Shard, Writer
from labelmill.model import codes
from labelmill.model.findings import SEVERITIES, Finding, group_findings
from labelmill.model.prepared import FileInfo, Row
from labelmill.model.summary import Changes, DataError, SplitCounts, Summary, Tally
from labelmill.storage import commit
from labelmill.storage.folder import WORK_FOLDER, WritableFolder
from labelmill.storage.roots import split_url

SUMMARY = f"{WORK_FOLDER}/summary.json"
FAILED_FINDINGS = f"{WORK_FOLDER}/{FINDINGS}"


@dataclass
class _Finished:
    """A shard without its rows, which stay in storage."""

    planned: PlannedShard
    home: WritableFolder
    receipt: str
    size: int
    sha256: str
    has_images: bool
    settled: bool
    files: list[FileInfo]
    name: str | None = None


def publish(job: Job, sequence: int, plan_name: str) -> None:
    """Safe to run twice, or late."""
    folder = job.folder
    if commit.claimant(folder, sequence) == job.run:
        commit.carry_out(folder, sequence)
    elif commit.latest_sequence(folder) >= sequence:
        raise commit.lost_race()
    else:
        journal = _assemble(job, job.scratch.get(plan_name, Plan))
        commit.commit(folder, sequence, job.run, journal)
    for run in folder.names(SCRATCH):
        # A run that started later may be at work without the lock.
        if run <= job.run:
            folder.remove_tree(f"{SCRATCH}/{run}")


def load_summary(job: Job) -> Summary | None:
    data = job.folder.read_if_there(SUMMARY)
    summary = msgspec.json.decode(data, type=Summary) if data else None
    if summary is None or summary.run != job.run:
        return None
    summary.output = job.output
    if summary.spec_file:
        summary.spec = job.folder.read(summary.spec_file).decode()
    if job.folds:
        summary.output, home = split_url(job.output)
        summary.findings_file = f"{home}/{summary.findings_file}"
        summary.spec_file = summary.spec_file and f"{home}/{summary.spec_file}"
    return summary


def _assemble(job: Job, plan: Plan) -> commit.Journal:
    writer, findings = make_writer(job, plan.recipe.choices), plan.notes.findings
    shards, contents = _collect(job, plan, writer, findings)
    counts = review.total_counts(
        Tally(plan.notes.images, plan.notes.objects), contents.counts, findings
    )
    findings += review.judge(counts, findings, job.settings)
    summary = Summary(
        status="failed",
        run=job.run,
        format=job.settings.to,
        trainer=job.settings.trainer if writer.feeds_trainer else None,
        sources=sorted(plan.notes.detected, key=msgspec.structs.astuple),
        labels=writer.ids,
        masks=writer.masks,
        counts=counts,
        findings_file=FAILED_FINDINGS,
    )
    if any(finding.effect == "fatal" for finding in findings):
        _sort(findings)
        summary.findings = group_findings(findings)
        job.folder.write(FAILED_FINDINGS, b"".join(json_lines(findings)))
        job.folder.write(SUMMARY, msgspec.json.encode(summary))
        raise DataError(summary)

    staging = Staging(job, plan.recipe.sequence)
    summary.patterns = {s: pattern for s in counts.splits if (pattern := writer.pattern(s))}
    findings += writer.review(contents)
    findings += review.missing_splits(counts) if writer.feeds_trainer and not job.folds else []
    findings += _foreign_matches(staging, list(summary.patterns.values()))
    _sort(findings)
    files = _want_shards(staging, plan.recipe.sequence, shards)
    files += [staging.add(path, chunks) for path, chunks in writer.side_files(contents)]
    files.append(staging.add(FINDINGS, json_lines(findings)))
    spec = writer.spec(contents, job.locate)
    manifest = Manifest(
        settings=recorded_settings(job.settings),
        sources=summary.sources,
        labels=summary.labels,
        masks=summary.masks,
        counts=counts,
        changes=plan.changes,
        shards={
            split: [shard.name for shard in members if shard.name]
            for split, members in contents.shards.items()
        },
        spec=spec.path if spec else None,
        files=sorted(files, key=lambda file: file.path),
    )
    is_unchanged = not staging.changes_export and plan.changes == Changes()
    if is_unchanged and staging.current:
        manifest.changes = staging.current.changes
    summary.status = "unchanged" if is_unchanged else "written"
    summary.changes = plan.changes if plan.continues else None
    summary.shards_kept = sum(shard.planned.kept for shard in shards if shard.name)
    summary.shards_written = sum(not shard.planned.kept for shard in shards if shard.name)
    summary.findings, summary.findings_file = group_findings(findings), FINDINGS
    if spec:
        summary.spec_file, summary.num_classes = spec.path, spec.num_classes

    entries = (
        ShardEntry(s.planned.split, s.planned.fingerprint, s.name, s.settled) for s in shards
    )
    last = [
        staging.stage(IMAGES, [job.scratch.folder.read(name_of(IMAGES))]),
        staging.stage(SHARDS, json_lines(entries)),
        staging.stage(SUMMARY, [msgspec.json.encode(summary)]),
    ]
    closing = {spec.path: spec.text.encode()} if spec else {}
    for path, data in {**closing, MANIFEST: manifest.encode()}.items():
        if staging.current and job.folder.read_if_there(path) == data:
            staging.keep(path)
        else:
            last.append(staging.stage(path, [data]))
    journal = staging.journal(last)
    journal.removals.append(FAILED_FINDINGS)
    return journal


def _collect(
    job: Job, plan: Plan, writer: Writer, findings: list[Finding]
) -> tuple[list[_Finished], Contents]:
    """Read each receipt once, and keep only its totals and findings."""
    previous = job.previous_folder
    counts: dict[str, SplitCounts] = {}
    lost: Counter[str] = Counter()
    shards, width, height = [], 0, 0
    for planned in plan.shards:
        home, path = (
            (previous, receipt_path(planned.fingerprint))
            if planned.kept
            else (job.folder, staged_receipt(plan.recipe.sequence, planned.fingerprint))
        )
        receipt = load_receipt(home, path)
        findings += [finding for row in receipt.rows for finding in row.findings]
        if rows := [row for row in receipt.rows if row.written]:
            review.count_rows(rows, counts.setdefault(planned.split, SplitCounts()))
            width = max(width, *(row.width for row in rows))
            height = max(height, *(row.height for row in rows))
        for row in rows:
            lost.update(row.lost)
        files = [file for row in rows for file in row.files]
        settled = all(map(is_settled, receipt.rows))
        shards.append(
            _Finished(planned, home, path, receipt.size, receipt.sha256, bool(rows), settled, files)
        )
    findings += review.losses(lost)
    by_split = {}
    for split, split_counts in counts.items():
        members = [s for s in shards if s.planned.split == split and s.has_images]
        _name_shards(
            members, [writer.shard_name(split, n, len(members)) for n in range(len(members))]
        )
        split_counts.shards = sum(shard.name is not None for shard in members)
        by_split[split] = [Shard(s.name, partial(_written_rows, s)) for s in members]
    return shards, Contents(counts, by_split, (width, height))


def _name_shards(shards: Sequence[_Finished], names: Sequence[str | None]) -> None:
    """A kept shard keeps its name if it can, so that no move lands on a file still to be moved."""
    held = {shard.planned.earlier_file for shard in shards}.intersection(filter(None, names))
    free = (name for name in names if name not in held)
    for shard in shards:
        earlier = shard.planned.earlier_file
        shard.name = earlier if earlier in held else next(free)


def _written_rows(shard: _Finished) -> list[Row]:
    return [row for row in load_receipt(shard.home, shard.receipt).rows if row.written]


def _want_shards(staging: Staging, sequence: int, shards: Sequence[_Finished]) -> list[FileInfo]:
    files = []
    for shard in shards:
        fingerprint = shard.planned.fingerprint
        receipt = FileInfo(receipt_path(fingerprint), shard.home.size(shard.receipt) or 0, "")
        staging.want(receipt, staged_receipt(sequence, fingerprint), receipt.path)
        if shard.name:
            files.append(FileInfo(shard.name, shard.size, shard.sha256))
            staging.want(
                files[-1], staged_records(sequence, fingerprint), shard.planned.earlier_file
            )
        for file in shard.files:
            files.append(file)
            staging.want(file, staged_file(sequence, file), file.path)
    return files


def _foreign_matches(staging: Staging, patterns: Sequence[str]) -> list[Finding]:
    owned = staging.current.owned if staging.current else set()
    return [
        codes.FOREIGN_FILES.at(path, f"labelmill did not write it, but {pattern} matches it")
        for path in staging.present.keys() - owned
        for pattern in patterns
        if fnmatchcase(path, pattern) and path.count("/") == pattern.count("/")
    ]


def _sort(findings: list[Finding]) -> None:
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding))
