"""Adding up the shards' results, and giving the shards their names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from labelmill.export.index import load_shard_result, shard_result_path
from labelmill.export.job import Job
from labelmill.export.plan import CommitTask, PlannedShard
from labelmill.export.staging import Staging
from labelmill.export.write_shard import Attempt, is_settled, staged_file
from labelmill.formats.writer import ExportContents, Shard, Writer
from labelmill.model import codes
from labelmill.model.prepared import FileInfo, ImageResult, Signs
from labelmill.model.read_log import ReadLog
from labelmill.rules.statistics import Statistics
from labelmill.storage.folder import WritableFolder


@dataclass
class FinishedShard:
    """A shard's result without its rows, which stay in storage."""

    planned: PlannedShard
    home: WritableFolder
    result: str
    records: str
    """Where they are staged, unless the shard is kept."""
    size: int
    sha256: str
    has_images: bool
    settled: bool
    judged: bool
    verified: bool
    files: list[FileInfo]
    name: str | None = None


def collect(
    job: Job, task: CommitTask, written: Iterable[Attempt], writer: Writer
) -> tuple[list[FinishedShard], Statistics, ExportContents]:
    """Read each shard's result once, and keep only its totals and findings."""
    destination, attempts = job.destination, {attempt.shard: attempt for attempt in written}
    shards, stats, lost, findings = [], Statistics(), Counter[str](), task.log.findings
    for planned in task.shards:
        if planned.kept:
            home, records = destination.previous_folder, ""
            path = shard_result_path(planned.fingerprint)
        else:
            attempt = attempts[planned.fingerprint]
            home, path, records = destination.folder, attempt.result, attempt.records
        result = load_shard_result(home, path)
        findings += [finding for row in result.rows for finding in row.findings]
        for row in result.rows:
            stats.add_signs(row.signs or _taken_as_sound(row, task.log))
        rows = [row for row in result.rows if row.written]
        for row in rows:
            stats.add_image(row, planned.split, job.trainer.object_limit)
            lost.update(row.lost)
        files = [file for row in rows for file in row.files]
        facts = result.size, result.sha256, bool(rows), all(map(is_settled, result.rows))
        checks = all(row.signs for row in result.rows), all(row.verified for row in rows)
        shards.append(FinishedShard(planned, home, path, records, *facts, *checks, files))
    if listed := ", ".join(f"{name} ({count:,})" for name, count in sorted(lost.items())):
        findings.append(codes.NOT_CARRIED.at("output", f"it has no place for: {listed}"))
    stats.put_in_order()
    by_split = {}
    for split, counts in stats.splits.items():
        members = [s for s in shards if s.planned.split == split and s.has_images]
        count = len(members)
        _name_shards(members, [writer.shard_name(split, n, count) for n in range(count)])
        counts.shards = sum(shard.name is not None for shard in members)
        by_split[split] = [Shard(s.name, partial(_written_rows, s)) for s in members]
    width, height = (max((size[axis] for size in stats.sizes), default=0) for axis in (0, 1))
    return shards, stats, ExportContents(stats.splits, by_split, (width, height))


def _taken_as_sound(row: ImageResult, log: ReadLog) -> Signs:
    """For a result of release 0.1.0. Had its export shown signs, it would not have been kept."""
    counts = {"images": 1, "sized": 1, "boxes": sum(row.classes.values()), "outlined": row.masks}
    return Signs(counts, source=log.detected[0].name if len(log.detected) == 1 else "")


def _name_shards(shards: Sequence[FinishedShard], names: Sequence[str | None]) -> None:
    """A kept shard keeps its name if it can, so that no move lands on a file still to be moved."""
    held = {shard.planned.earlier_file for shard in shards}.intersection(filter(None, names))
    free = (name for name in names if name not in held)
    for shard in shards:
        earlier = shard.planned.earlier_file
        shard.name = earlier if earlier in held else next(free)


def _written_rows(shard: FinishedShard) -> list[ImageResult]:
    return [row for row in load_shard_result(shard.home, shard.result).rows if row.written]


def include_shards(staging: Staging, sequence: int, shards: list[FinishedShard]) -> list[FileInfo]:
    files = []
    for shard in shards:
        size = shard.home.size(shard.result) or 0
        result = FileInfo(shard_result_path(shard.planned.fingerprint), size, "")
        staging.include(result, "" if shard.planned.kept else shard.result, result.path)
        if shard.name:
            files.append(FileInfo(shard.name, shard.size, shard.sha256))
            staging.include(files[-1], shard.records, shard.planned.earlier_file)
        for file in shard.files:
            files.append(file)
            staging.include(file, staged_file(sequence, file), file.path)
    return files
