"""The last step: put the export together from the shards' receipts, and commit it or fail."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial

import msgspec

from labelmill.export import review
from labelmill.export.collect import collect, include_shards
from labelmill.export.index import (
    IMAGES,
    SHARDS,
    ShardEntry,
    json_lines,
)
from labelmill.export.job import SCRATCH, Job
from labelmill.export.manifest import FINDINGS, MANIFEST, Manifest, load_manifest, recorded_settings
from labelmill.export.plan import Plan
from labelmill.export.staging import Staging
from labelmill.export.unchanged import STAMP
from labelmill.export.versions import prune_versions, repeats_latest, switch_version
from labelmill.export.write_shard import Attempt
from labelmill.export.writers import make_writer
from labelmill.model import codes
from labelmill.model.findings import SEVERITIES, Finding, group_findings
from labelmill.model.schema import NOWHERE
from labelmill.model.summary import Changes, DataError, Summary, Tally
from labelmill.sources.paths import name_of
from labelmill.storage import commit
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.roots import split_url

SUMMARY = f"{WORK_FOLDER}/summary.json"
FAILED_FINDINGS = f"{WORK_FOLDER}/{FINDINGS}"


def publish(job: Job, sequence: int, plan_name: str, written: Iterable[Attempt]) -> None:
    """Safe to run twice, or late."""
    folder = job.folder
    if commit.claimant(folder, sequence) == job.run:
        commit.carry_out(folder, sequence)
    elif commit.latest_sequence(folder) >= sequence:
        raise commit.lost_race()
    elif journal := _assemble(job, job.scratch.get(plan_name, Plan), written):
        commit.commit(folder, sequence, job.run, journal)
    if job.settings.keep and commit.claimant(folder, sequence) == job.run:
        switch_version(job)
    for run in folder.names(SCRATCH):
        # A run that started later may be at work without the lock.
        if run <= job.run:
            folder.remove_tree(f"{SCRATCH}/{run}")


def load_summary(job: Job) -> Summary | None:
    data = job.folder.read_if_there(SUMMARY)
    summary = msgspec.json.decode(data, type=Summary) if data else None
    if summary is None or summary.run != job.run:
        return None
    # An unchanged export gets no version of its own.
    is_repeat = summary.status == "unchanged" and job.settings.keep
    folder = job.previous_folder if is_repeat else job.folder
    summary.output = folder.url
    if summary.spec_file:
        summary.spec = folder.read(summary.spec_file).decode()
    if job.folds:
        summary.output, home = split_url(job.output)
        summary.findings_file = f"{home}/{summary.findings_file}"
        summary.spec_file = summary.spec_file and f"{home}/{summary.spec_file}"
    return summary


def _assemble(job: Job, plan: Plan, written: Iterable[Attempt]) -> commit.Journal | None:
    """None if a new version would be the same as the last."""
    writer, findings = make_writer(job, plan.recipe.choices), plan.log.findings
    shards, contents = collect(job, plan, written, writer, findings)
    counts = review.total_counts(
        Tally(plan.log.images, plan.log.objects), contents.counts, findings
    )
    trainer = job.settings.trainer if writer.feeds_trainer else None
    findings += review.judge(counts, findings, job.settings, trainer)
    if job.refuses_shrinking and plan.before:
        findings += review.shrinkage(plan.before, counts.written)
    summary = Summary(
        status="failed",
        run=job.run,
        format=job.settings.to,
        trainer=trainer,
        sources=sorted(plan.log.detected, key=msgspec.structs.astuple),
        labels=writer.ids,
        masks=writer.masks,
        counts=counts,
        findings_file=FAILED_FINDINGS,
    )
    if any(finding.effect == "fatal" for finding in findings):
        _sort(findings)
        summary.findings = group_findings(findings)
        job.folder.write(FAILED_FINDINGS, b"".join(finding_lines(findings)))
        job.folder.write(SUMMARY, msgspec.json.encode(summary))
        raise DataError(summary)

    staging = Staging(job, plan.recipe.sequence)
    summary.patterns = {s: pattern for s in counts.splits if (pattern := writer.pattern(s))}
    findings += writer.review(contents)
    findings += review.missing_splits(counts) if writer.feeds_trainer and not job.folds else []
    findings += _foreign_matches(staging, list(summary.patterns.values()))
    _sort(findings)
    files = include_shards(staging, plan.recipe.sequence, shards)
    files += [staging.add(path, chunks) for path, chunks in writer.side_files(contents)]
    files.append(staging.add(FINDINGS, finding_lines(findings)))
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
    last_manifest = load_manifest(job.previous_folder) if job.settings.keep else staging.current
    is_unchanged = plan.changes == Changes() and all(
        s.planned.kept or not s.settled for s in shards
    )
    is_unchanged = is_unchanged and manifest.holds_same_as(last_manifest)
    if is_unchanged and job.settings.keep:
        is_unchanged = repeats_latest(job, manifest, partial(writer.spec, contents))
    if is_unchanged and last_manifest:
        manifest.changes = last_manifest.changes
    summary.status = "unchanged" if is_unchanged else "written"
    summary.changes = plan.changes if plan.before else None
    summary.shards_kept = sum(shard.planned.kept for shard in shards if shard.name)
    summary.shards_written = sum(not shard.planned.kept for shard in shards if shard.name)
    summary.findings, summary.findings_file = group_findings(findings), FINDINGS
    if spec:
        summary.spec_file, summary.num_classes = spec.path, spec.num_classes

    if is_unchanged and job.settings.keep:
        if job.previous_folder.read_if_there(STAMP) != job.stamp.encode():
            job.previous_folder.write(STAMP, job.stamp.encode())
        prune_versions(job)
        job.folder.write(SUMMARY, msgspec.json.encode(summary))
        return None

    entries = (
        ShardEntry(s.planned.split, s.planned.fingerprint, s.name, s.settled) for s in shards
    )
    last = [
        staging.stage(IMAGES, [job.scratch.folder.read(name_of(IMAGES))]),
        staging.stage(SHARDS, json_lines(entries)),
        staging.stage(STAMP, [job.stamp.encode()]),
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


def _foreign_matches(staging: Staging, patterns: Sequence[str]) -> list[Finding]:
    owned = staging.current.owned if staging.current else set()
    return [
        codes.FOREIGN_FILES.at(path, f"labelmill did not write it, but {pattern} matches it")
        for path in staging.present.keys() - owned
        for pattern in patterns
        if fnmatchcase(path, pattern) and path.count("/") == pattern.count("/")
    ]


def finding_lines(findings: Iterable[Finding]) -> Iterable[bytes]:
    """The lines of findings.jsonl, which gives a place only as text."""
    return json_lines(msgspec.structs.replace(f, place=NOWHERE, fault="") for f in findings)


def _sort(findings: list[Finding]) -> None:
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding))
