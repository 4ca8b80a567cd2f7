"""Giving the finished shards their names, and their files a place in the commit."""

from collections.abc import Iterator, Sequence
from functools import partial

from labelmill.export.index import load_fragments, load_shard_result, shard_result_path
from labelmill.export.job import Job
from labelmill.export.plan import CommitTask
from labelmill.export.staging import Include
from labelmill.export.write_shard import FinishedShard, records_beside, staged_file
from labelmill.formats.writer import ExportContents, Shard, Writer
from labelmill.model import codes
from labelmill.model.prepared import ImageResult, add_to
from labelmill.samples.notes import Findings
from labelmill.storage.folder import WritableFolder


def collect(
    job: Job, task: CommitTask, shards: list[FinishedShard], writer: Writer, findings: Findings
) -> ExportContents:
    """Name the shards, which are in their order, and add their findings to `findings`."""
    lost, by_split, splits = dict[str, int](), {}, task.manifest.counts.splits
    for shard in shards:
        add_to(lost, shard.lost)
        findings.extend(Findings(job.scratch.get_table(shard.findings)) if shard.findings else ())
    if listed := ", ".join(f"{name} ({count:,})" for name, count in sorted(lost.items())):
        findings.append(codes.NOT_CARRIED.at("output", f"it has no place for: {listed}"))
    for split, counts in splits.items():
        members = [shard for shard in shards if shard.planned.split == split]
        count = len(members)
        _name_shards(members, [writer.shard_name(split, n, count) for n in range(count)])
        counts.shards = sum(shard.name is not None for shard in members)
        by_split[split] = [
            Shard(s.name, partial(_rows, job, s), partial(_fragments, job, s)) for s in members
        ]
    return ExportContents(splits, by_split, task.largest_size)


def _name_shards(shards: Sequence[FinishedShard], names: Sequence[str | None]) -> None:
    """A kept shard keeps its name if it can, so that no move lands on a file still to be moved."""
    held = set(map(_earlier_file, shards)).intersection(filter(None, names))
    free = (name for name in names if name not in held)
    for shard in shards:
        shard.name = earlier if (earlier := _earlier_file(shard)) in held else next(free)


def _earlier_file(shard: FinishedShard) -> str | None:
    return shard.planned.kept.file if shard.planned.kept else None


def _home(job: Job, shard: FinishedShard) -> WritableFolder:
    return job.destination.folder if shard.is_staged else job.destination.previous_folder


def _rows(job: Job, shard: FinishedShard) -> Iterator[ImageResult]:
    return load_shard_result(_home(job, shard), shard.result).rows


def _fragments(job: Job, shard: FinishedShard) -> Iterator[str]:
    return load_fragments(_home(job, shard), shard.result)


def shard_files(job: Job, sequence: int, shards: list[FinishedShard]) -> Iterator[Include]:
    for shard in shards:
        path, staged = shard_result_path(shard.planned.fingerprint), shard.result * shard.is_staged
        yield Include(path, shard.result_size, "", staged, shard.result)
        if shard.name:
            staged = "" if shard.planned.kept else records_beside(shard.result)
            yield Include(shard.name, shard.size, shard.sha256, staged, _earlier_file(shard))
        for row in _rows(job, shard) if shard.has_files else ():
            for file in row.files or ():
                staged = staged_file(sequence, file)
                yield Include(file.path, file.size, file.sha256, staged, file.path)
