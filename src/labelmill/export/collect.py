"""Giving the finished shards their names, and their files a place in the commit."""

from collections.abc import Iterator, Sequence
from functools import partial

from labelmill.export.index import load_shard_result, shard_result_path
from labelmill.export.job import Job
from labelmill.export.staging import Staging
from labelmill.export.written import FinishedShard, Written, records_beside, staged_file
from labelmill.formats.writer import ExportContents, Shard, Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.prepared import FileInfo, ImageResult
from labelmill.storage.blocks import load_blocks
from labelmill.storage.folder import WritableFolder


def collect(
    job: Job, written: Written, writer: Writer, findings: list[Finding]
) -> tuple[list[FinishedShard], ExportContents]:
    """The shards in their order. Their findings are added to `findings`."""
    shards = sorted(written.shards, key=lambda shard: shard.planned.number)
    stats, lost = written.stats, written.lost
    names = (shard.findings for shard in shards if shard.findings)
    findings += load_blocks(names, list[Finding], job.scratch)
    if listed := ", ".join(f"{name} ({count:,})" for name, count in sorted(lost.items())):
        findings.append(codes.NOT_CARRIED.at("output", f"it has no place for: {listed}"))
    stats.put_in_order()
    by_split = {}
    for split, counts in stats.splits.items():
        members = [s for s in shards if s.planned.split == split and s.has_images]
        count = len(members)
        _name_shards(members, [writer.shard_name(split, n, count) for n in range(count)])
        counts.shards = sum(shard.name is not None for shard in members)
        by_split[split] = [Shard(s.name, partial(_written_rows, job, s)) for s in members]
    width, height = (max((size[axis] for size in stats.sizes), default=0) for axis in (0, 1))
    return shards, ExportContents(stats.splits, by_split, (width, height))


def _name_shards(shards: Sequence[FinishedShard], names: Sequence[str | None]) -> None:
    """A kept shard keeps its name if it can, so that no move lands on a file still to be moved."""
    held = {shard.planned.earlier_file for shard in shards}.intersection(filter(None, names))
    free = (name for name in names if name not in held)
    for shard in shards:
        earlier = shard.planned.earlier_file
        shard.name = earlier if earlier in held else next(free)


def _home(job: Job, shard: FinishedShard) -> WritableFolder:
    return job.destination.previous_folder if shard.planned.kept else job.destination.folder


def _written_rows(job: Job, shard: FinishedShard) -> list[ImageResult]:
    return [row for row in load_shard_result(_home(job, shard), shard.result).rows if row.written]


def include_shards(job: Job, staging: Staging, shards: list[FinishedShard]) -> Iterator[FileInfo]:
    for shard in shards:
        size, is_kept = _home(job, shard).size(shard.result) or 0, shard.planned.kept
        result = FileInfo(shard_result_path(shard.planned.fingerprint), size, "")
        staging.include(result, "" if is_kept else shard.result, result.path)
        if shard.name:
            yield (file := FileInfo(shard.name, shard.size, shard.sha256))
            staged = "" if is_kept else records_beside(shard.result)
            staging.include(file, staged, shard.planned.earlier_file)
        for row in _written_rows(job, shard) if shard.has_files else ():
            for file in row.files:
                yield file
                staging.include(file, staged_file(staging.sequence, file), file.path)
