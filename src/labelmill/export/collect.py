"""Adding up the shards' receipts, and giving the shards their names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from labelmill.export import review
from labelmill.export.index import (
    load_shard_result,
    shard_result_path,
)
from labelmill.export.job import Job
from labelmill.export.plan import Plan, PlannedShard
from labelmill.export.staging import Staging
from labelmill.export.write_shard import Attempt, is_settled, staged_file
from labelmill.formats.writer import ExportContents, Shard, Writer
from labelmill.model.findings import Finding
from labelmill.model.prepared import FileInfo, ImageResult
from labelmill.model.summary import SplitCounts
from labelmill.storage.folder import WritableFolder


@dataclass
class Finished:
    """A shard without its rows, which stay in storage."""

    planned: PlannedShard
    home: WritableFolder
    receipt: str
    records: str
    """Where they are staged, unless the shard is kept."""
    size: int
    sha256: str
    has_images: bool
    settled: bool
    files: list[FileInfo]
    name: str | None = None


def collect(
    job: Job, plan: Plan, written: Iterable[Attempt], writer: Writer, findings: list[Finding]
) -> tuple[list[Finished], ExportContents]:
    """Read each receipt once, and keep only its totals and findings."""
    previous, attempts = job.previous_folder, {attempt.shard: attempt for attempt in written}
    counts: dict[str, SplitCounts] = {}
    lost: Counter[str] = Counter()
    shards, width, height = [], 0, 0
    for planned in plan.shards:
        if planned.kept:
            home, path, records = previous, shard_result_path(planned.fingerprint), ""
        else:
            attempt = attempts[planned.fingerprint]
            home, path, records = job.folder, attempt.receipt, attempt.records
        receipt = load_shard_result(home, path)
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
            Finished(
                planned,
                home,
                path,
                records,
                receipt.size,
                receipt.sha256,
                bool(rows),
                settled,
                files,
            )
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
    return shards, ExportContents(counts, by_split, (width, height))


def _name_shards(shards: Sequence[Finished], names: Sequence[str | None]) -> None:
    """A kept shard keeps its name if it can, so that no move lands on a file still to be moved."""
    held = {shard.planned.earlier_file for shard in shards}.intersection(filter(None, names))
    free = (name for name in names if name not in held)
    for shard in shards:
        earlier = shard.planned.earlier_file
        shard.name = earlier if earlier in held else next(free)


def _written_rows(shard: Finished) -> list[ImageResult]:
    return [row for row in load_shard_result(shard.home, shard.receipt).rows if row.written]


def include_shards(staging: Staging, sequence: int, shards: Sequence[Finished]) -> list[FileInfo]:
    files = []
    for shard in shards:
        size = shard.home.size(shard.receipt) or 0
        receipt = FileInfo(shard_result_path(shard.planned.fingerprint), size, "")
        staging.include(receipt, "" if shard.planned.kept else shard.receipt, receipt.path)
        if shard.name:
            files.append(FileInfo(shard.name, shard.size, shard.sha256))
            staging.include(files[-1], shard.records, shard.planned.earlier_file)
        for file in shard.files:
            files.append(file)
            staging.include(file, staged_file(sequence, file), file.path)
    return files
