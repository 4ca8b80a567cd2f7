"""The Write step for one shard. This is where pixels are copied and masks are drawn."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec import Struct, msgpack

from labelmill.export.index import ShardResult, load_shard_result
from labelmill.export.job import Job
from labelmill.export.known_facts import FACTS
from labelmill.export.previous import load_stored_result
from labelmill.export.shard_tasks import PlannedImage, PlannedShard, ShardTask
from labelmill.formats.container import HashingFile
from labelmill.formats.writer import Writer
from labelmill.model.errors import BadInputError, LabelmillError, TryAgainError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.limits import MB
from labelmill.model.prepared import Encoded, FileInfo, ImageResult, Prepared, add_to
from labelmill.model.schema import ImageRef
from labelmill.samples import slots
from labelmill.samples.image_rows import Repaired
from labelmill.samples.inspect import mapper_for
from labelmill.samples.pixels import render
from labelmill.storage.commit import staging_folder
from labelmill.storage.folder import ahead
from labelmill.storage.local import LocalFolder
from labelmill.storage.tables import to_table

_RESULT = ".result"
_PROGRESS_STEP = 50
_BLOCK_IMAGES, _BLOCK_BYTES = 16, 2 * MB
_decode = msgpack.Decoder(Repaired).decode
_Part = tuple[PlannedImage, Repaired | tuple[ImageResult, Any]]
"""An image with its repaired labels, or with the row and the record of an earlier shard."""
_Outcome = tuple[ImageResult, Prepared | Encoded]


class FinishedShard(Struct):
    """A shard's result without its rows, which stay in storage."""

    planned: PlannedShard
    result: str
    """The path of its ShardResult."""
    result_size: int
    is_staged: bool
    """Whether that is in staging, and not in the previous export."""
    size: int
    sha256: str
    has_files: bool = False
    lost: dict[str, int] = {}
    """The attributes that the output has no place for, with their counts."""
    findings: str = ""
    """The scratch name of their table, if there are any."""
    name: str | None = None


def write_shard(job: Job, task_name: str, encoded: slots.Encoded | None = None) -> FinishedShard:
    """`encoded` holds its images, unless they are to be fetched from the scratch files.

    Two attempts may run at once, so each has files of its own. The result is stored last, so an
    attempt that has one is complete.
    """
    task, folder = job.scratch.get(task_name, ShardTask), job.destination.folder
    home = f"{staging_folder(task.plan.sequence)}/{task.shard.fingerprint}"
    path = f"{home}/{uuid.uuid4().hex}{_RESULT}"
    if kept := task.shard.kept:
        result = load_stored_result(job.destination.previous_folder, kept)
        if kept.result.endswith(".parquet"):
            return _finished(job, task, kept.result, result, is_staged=False)
    else:
        earlier = folder.names(home) if task.was_begun else []
        for other in (f"{home}/{name}" for name in earlier if name.endswith(_RESULT)):
            result = load_shard_result(folder, other)
            if folder.size(records_beside(other)) == result.size:
                job.progress.add(len(task.items))
                return _finished(job, task, other, result, is_staged=True)
        if encoded is None:
            encoded = slots.fetch((item.slot for item in task.items), job.scratch)
        with folder.create(records_beside(path)) as opened:
            rows = to_table(ImageResult, _write(job, task, encoded, file := HashingFile(opened)))
        result = ShardResult(rows, file.tell(), file.sha256.hexdigest())
    folder.write(path, stored := result.encode())
    return _finished(job, task, path, result, is_staged=True, stored_size=len(stored))


def records_beside(result: str) -> str:
    return f"{result.removesuffix(_RESULT)}.records"


def staged_file(sequence: int, file: FileInfo) -> str:
    return f"{staging_folder(sequence)}/files/{fingerprint(file)}"


def _finished(
    job: Job, task: ShardTask, path: str, result: ShardResult, is_staged: bool, stored_size: int = 0
) -> FinishedShard:
    home = job.destination.folder if is_staged else job.destination.previous_folder
    stored_size = stored_size or home.size(path) or 0
    shard = FinishedShard(task.shard, path, stored_size, is_staged, result.size, result.sha256)
    findings: list[Finding] = []
    for row in result.rows:
        add_to(shard.lost, row.lost or {})
        findings += row.findings or ()
        shard.has_files |= bool(row.files)
    shard.findings = job.scratch.put_table(to_table(Finding, findings)) if findings else ""
    return shard


def _write(
    job: Job, task: ShardTask, encoded: slots.Encoded, file: HashingFile
) -> Iterator[ImageResult]:
    writer, folder = job.partitioner.make_writer(job.settings, task.plan), job.destination.folder

    def store(pair: tuple[ImageResult, Encoded]) -> tuple[ImageResult, Encoded]:
        for info, data in zip(pair[0].files or (), pair[1].files.values(), strict=False):
            folder.write(staged_file(task.plan.sequence, info), data)
        return pair

    container, fetched = writer.container(file), _fetch(job, task, encoded, writer)
    outcomes = (each for parts, files in fetched for each in _prepare(parts, files, job, task))
    pairs = (pair for block in _blocks(outcomes) for pair in _encode(block, writer))
    for done, (row, result) in enumerate(folder.each(store, pairs), 1):
        row.start = file.tell()
        if result.record is not None:
            container.append(result.record)
        row.end = file.tell()
        yield row
        if done % _PROGRESS_STEP == 0:
            job.progress.add(_PROGRESS_STEP)
    container.close()
    job.progress.add(len(task.items) % _PROGRESS_STEP)


def _fetch(
    job: Job, task: ShardTask, encoded: slots.Encoded, writer: Writer
) -> Iterator[tuple[list[_Part], dict[str, bytes]]]:
    """Yield images that follow each other, such as tiles, with the bytes of each of their files."""
    previous = job.destination.previous_folder
    results = (load_stored_result(previous, shard) for shard in task.earlier.values())
    earlier = {row.name: row for result in results for row in result.rows}

    def part(item: PlannedImage) -> _Part:
        if item.reuse >= 0 and (row := earlier.get(item.name)):
            path = task.earlier[item.reuse].file
            record = path and writer.container.reuse(previous, path, row)
            if path is None or record is not None:
                return item, (row, record)
        return item, _decode(encoded[item.slot])

    def fetch(items: list[PlannedImage]) -> tuple[list[_Part], dict[str, bytes]]:
        parts = list(map(part, items))
        wanted = {each.facts.file: each for _, each in parts if isinstance(each, Repaired)}
        return parts, {file: _read(each, job) for file, each in wanted.items()}

    images = (_decode(encoded[item.slot]).sample.image for item in task.items[:8])
    each = ahead if previous.remote else mapper_for(images, job.storage)
    return each(fetch, (list(items) for _, items in groupby(task.items, lambda item: item.order)))


def _read(repaired: Repaired, job: Job) -> bytes:
    try:
        data = job.storage.read_image(repaired.sample.image)
    except (BadInputError, FileNotFoundError, PermissionError):
        data = b""
    is_proved = data and _is_as_listed(repaired.sample.image, job)
    if not is_proved and hashlib.sha256(data).digest() != repaired.facts.sha256:
        # The kept facts may be what is out of date, if a store's listing hides a change.
        job.destination.home.remove(FACTS)
        where = repaired.sample.image_place()
        raise TryAgainError(f"{where} has changed or gone since it was inspected; try again")
    return data


def _is_as_listed(image: ImageRef, job: Job) -> bool:
    """Whether a file on disk still has the change time that it had before it was inspected."""
    if image.span or not isinstance(folder := job.storage.root(image.root), LocalFolder):
        return False
    now, listed = folder.entry(image.path), (image.size, image.stamp, image.change_time)
    return now is not None and (now.size, now.stamp, now.change_time) == listed


def _prepare(
    parts: list[_Part], files: dict[str, bytes], job: Job, task: ShardTask
) -> Iterator[_Outcome]:
    new = [each for _, each in parts if isinstance(each, Repaired)]
    pixels = {
        file: render(data, [r for r in new if r.facts.file == file], job.settings)
        for file, data in files.items()
    }
    for item, each in parts:
        if not isinstance(each, Repaired):
            yield each[0], Encoded(each[1])
            continue
        sample, facts = each.sample, each.facts
        try:
            data, format = next(pixels[facts.file])
        except BadInputError as error:
            fix = "leave out --no-verify, so that all such images are found and left out"
            fix = "replace it, or name it in --exclude" if job.settings.verify else fix
            raise LabelmillError(f"{sample.image_place()}: {error}; {fix}") from None
        sha256 = facts.sha256 if data is files[facts.file] else None
        sha256 = sha256 or hashlib.sha256(data).digest()
        row = ImageResult(item.name, masks=sum(o.mask is not None for o in sample.objects))
        row.regions = len(set(sample.region_names)) * ("class mask" in (job.supports or ()))
        row.lost = each.lost or None
        place = task.shard.split, item.source_id, item.name
        yield row, Prepared(sample, data, format, sha256, each.runs, *place)


def _blocks(outcomes: Iterable[_Outcome]) -> Iterator[list[_Outcome]]:
    """One piece of work on several images in a row is quicker than each image by itself."""
    block, size = [], 0
    for outcome in outcomes:
        block.append(outcome)
        size += len(outcome[1].data) if isinstance(outcome[1], Prepared) else 0
        if len(block) == _BLOCK_IMAGES or size > _BLOCK_BYTES:
            yield block
            block, size = [], 0
    yield block


def _encode(block: list[_Outcome], writer: Writer) -> Iterator[tuple[ImageResult, Encoded]]:
    new = iter(writer.encode_all([each for _, each in block if isinstance(each, Prepared)]))
    for row, each in block:
        if isinstance(each, Prepared):
            each = next(new)
            row.files = [_described(*file) for file in each.files.items()] or None
            row.lost = (row.lost or {}) | each.lost or None
            row.findings, row.fragment = each.findings or None, each.fragment
        yield row, each


def _described(path: str, content: bytes) -> FileInfo:
    return FileInfo(path, len(content), hashlib.sha256(content).hexdigest())
