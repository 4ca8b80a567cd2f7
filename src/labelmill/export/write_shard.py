"""Writing one shard. This is where pixels are read and masks are drawn."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec
from msgspec import structs

from labelmill.export.dealing import PlannedImage, ShardTask
from labelmill.export.index import ShardResult, load_shard_result, shard_result_path
from labelmill.export.job import Job
from labelmill.export.written import (
    RESULT,
    ShardCount,
    Written,
    is_settled,
    records_beside,
    staged_file,
)
from labelmill.formats.container import HashingFile
from labelmill.formats.writer import Writer
from labelmill.model.attributes import count_lost
from labelmill.model.findings import Finding
from labelmill.model.limits import MB
from labelmill.model.prepared import Encoded, FileInfo, ImageResult, Prepared
from labelmill.model.schema import Sample
from labelmill.rules.statistics import image_result
from labelmill.samples.prepare import Fetched, fetch_image, prepare
from labelmill.samples.stage import Staged, decode_sample, fetch_staged
from labelmill.storage.commit import staging_folder
from labelmill.storage.folder import ahead

_PROGRESS_STEP = 50
_BLOCK_IMAGES, _BLOCK_BYTES = 16, 2 * MB
_encode_row = msgspec.json.Encoder().encode
# An earlier result with its record, or a sample with its image.
_Fetched = tuple[ImageResult, Any] | tuple[Sample, Fetched]


def write_shard(job: Job, task_name: str, staged: Staged | None = None) -> Written:
    """`staged` holds its samples, unless they are to be fetched from the scratch files.

    Two attempts may run at once, so each has files of its own. The result is stored last, so an
    attempt that has one is complete.
    """
    task, folder = job.scratch.get(task_name, ShardTask), job.destination.folder
    if task.shard.kept:
        path = shard_result_path(task.shard.fingerprint)
        return _recount(job, task, path, load_shard_result(job.destination.previous_folder, path))
    home = f"{staging_folder(task.plan.sequence)}/{task.shard.fingerprint}"
    for path in (f"{home}/{name}" for name in folder.names(home) if name.endswith(RESULT)):
        result = load_shard_result(folder, path)
        is_usable = all(is_settled(row, job.settings.verify) for row in result.rows)
        if is_usable and folder.size(records_beside(path)) == result.size:
            job.progress.add("written", len(task.items))
            return _recount(job, task, path, result)
    path, rows = f"{home}/{uuid.uuid4().hex}{RESULT}", list[msgspec.Raw]()
    writer, count = (
        job.partitioner.make_writer(job.settings, task.plan),
        ShardCount(job, task, path),
    )
    # The plan may have chosen a size that the user did not ask for.
    job = replace(job, settings=replace(job.settings, resize=task.plan.size))
    if staged is None:
        staged = fetch_staged((item.slot for item in task.items), job.scratch)
    with folder.create(records_beside(path)) as opened:
        container = writer.container(file := HashingFile(opened))
        for row, record in _outcomes(job, task, staged, writer):
            row.start = file.tell()
            if record is not None:
                container.append(record)
            row.end = file.tell()
            count.add(row)
            rows.append(msgspec.Raw(_encode_row(row)))
            if len(rows) % _PROGRESS_STEP == 0:
                job.progress.add("written", _PROGRESS_STEP)
        container.close()
    job.progress.add("written", len(rows) % _PROGRESS_STEP)
    size, sha256 = file.tell(), file.sha256.hexdigest()
    folder.write(path, msgspec.json.encode(ShardResult(cast(Any, rows), size, sha256)))
    return count.finish(size, sha256)


def _recount(job: Job, task: ShardTask, path: str, result: ShardResult) -> Written:
    count = ShardCount(job, task, path)
    for row in result.rows:
        count.add(row)
    return count.finish(result.size, result.sha256)


def _outcomes(
    job: Job, task: ShardTask, staged: Staged, writer: Writer
) -> Iterator[tuple[ImageResult, Any]]:
    folder, previous = job.destination.folder, job.destination.previous_folder
    results = (load_shard_result(previous, shard_result_path(s)) for s in task.earlier_files)
    rows = (row for result in results for row in result.rows)
    earlier = {row.record: row for row in rows if is_settled(row, job.settings.verify)}

    def fetch(item: PlannedImage) -> _Fetched:
        if item.reuse and (row := earlier.get(item.record)):
            path = task.earlier_files[item.reuse]
            if path is None or not row.written:
                return structs.replace(row), None
            if (record := writer.container.reuse(previous, path, row.start, row.end)) is not None:
                return structs.replace(row), record
        sample = decode_sample(staged[item.slot])
        return sample, fetch_image(sample, job.storage)

    def store(pair: tuple[ImageResult, Encoded]) -> tuple[ImageResult, Any]:
        row, encoded = pair
        for info, data in zip(row.files, encoded.files.values(), strict=False):
            folder.write(staged_file(task.plan.sequence, info), data)
        return row, encoded.record

    is_remote = previous.remote or any(map(partial(_is_remote, job, staged), task.items[:8]))
    fetched = ahead(fetch, task.items) if is_remote else map(fetch, task.items)
    blocks = _blocks(zip(task.items, fetched, strict=True))
    return folder.each(store, (pair for b in blocks for pair in _encode(b, job, task, writer)))


def _blocks(
    pairs: Iterable[tuple[PlannedImage, _Fetched]],
) -> Iterator[list[tuple[PlannedImage, _Fetched]]]:
    """One piece of work on several images in a row is quicker than each image by itself."""
    block, size = [], 0
    for pair in pairs:
        block.append(pair)
        size += len(pair[1][1]) if isinstance(pair[1][1], bytes) else 0
        if len(block) == _BLOCK_IMAGES or size > _BLOCK_BYTES:
            yield block
            block, size = [], 0
    yield block


def _encode(
    block: list[tuple[PlannedImage, _Fetched]], job: Job, task: ShardTask, writer: Writer
) -> list[tuple[ImageResult, Encoded]]:
    outcomes = [
        (subject, Encoded(data))
        if isinstance(subject, ImageResult)
        else _prepare(item, subject, data, job, task, writer)
        for item, (subject, data) in block
    ]
    encoded = iter(writer.encode_all([each for _, each in outcomes if isinstance(each, Prepared)]))
    return [
        (row, _noted(row, next(encoded)) if isinstance(each, Prepared) else each)
        for row, each in outcomes
    ]


def _prepare(
    item: PlannedImage, sample: Sample, data: Fetched, job: Job, task: ShardTask, writer: Writer
) -> tuple[ImageResult, Prepared | Encoded]:
    findings: list[Finding] = []
    repaired, signs = prepare(sample, data, job, task.plan.labels, findings)
    if repaired is None:
        retry = isinstance(data, Finding)
        return ImageResult(item.record, findings=findings, signs=signs, retry=retry), Encoded()
    row, image = image_result(repaired.sample, item.name, item.record), repaired.image
    row.regions *= "class mask" in writer.supports
    row.lost, row.findings = count_lost(sample, writer.supports), findings
    row.signs, row.verified = signs, job.settings.verify
    pixels = image.data, image.format, repaired.runs
    return row, Prepared(repaired.sample, *pixels, task.shard.split, item.source_id, item.name)


def _noted(row: ImageResult, encoded: Encoded) -> Encoded:
    for path, content in encoded.files.items():
        row.files.append(FileInfo(path, len(content), hashlib.sha256(content).hexdigest()))
    row.lost |= encoded.lost
    row.findings += encoded.findings
    row.fragment = encoded.fragment
    return encoded


def _is_remote(job: Job, staged: Staged, item: PlannedImage) -> bool:
    image = decode_sample(staged[item.slot]).image
    return job.storage.root(image.span.root if image.span else image.root).remote
