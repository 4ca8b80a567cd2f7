"""Writing one shard. This is where pixels are read and masks are drawn."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

import msgspec
from msgspec import structs

from labelmill.export.index import ShardResult, load_shard_result, shard_result_path
from labelmill.export.job import Job
from labelmill.export.plan import Item, ShardTask
from labelmill.export.stage import ByteRange, fetch_staged
from labelmill.export.writers import make_writer
from labelmill.formats.tfrecord.framing import frame, unframe
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.attributes import count_lost
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.prepared import Encoded, FileInfo, ImageResult, Prepared
from labelmill.model.schema import Sample
from labelmill.samples.prepare import fetch_image, repair
from labelmill.storage.commit import staging_folder
from labelmill.storage.folder import ahead

_PROGRESS_STEP = 50
_decode_sample = msgspec.msgpack.Decoder(Sample).decode

# An earlier row with its record, or a sample with its image.
_Fetched = tuple[ImageResult, bytes | None] | tuple[Sample, bytes | Finding]


class Attempt(NamedTuple):
    """One writing of a shard. Two may run at once, so each has files of its own."""

    shard: str
    stem: str

    @property
    def records(self) -> str:
        return f"{self.stem}.records"

    @property
    def receipt(self) -> str:
        return f"{self.stem}.receipt"


def staged_file(sequence: int, file: FileInfo) -> str:
    return f"{staging_folder(sequence)}/files/{fingerprint(file)}"


def is_settled(row: ImageResult) -> bool:
    return all(finding.code != codes.IMAGE_UNREADABLE.code for finding in row.findings)


def write_shard(job: Job, task_name: str) -> tuple[Attempt, ShardResult]:
    """The receipt is written last, so that it vouches for the rest."""
    task, folder = job.scratch.get(task_name, ShardTask), job.folder
    home = f"{staging_folder(task.recipe.sequence)}/{task.fingerprint}"
    for name in folder.names(home):
        if name.endswith(".receipt"):
            attempt = Attempt(task.fingerprint, f"{home}/{name.removesuffix('.receipt')}")
            receipt = load_shard_result(folder, attempt.receipt)
            if folder.size(attempt.records) == receipt.size and all(map(is_settled, receipt.rows)):
                job.progress.add("written", len(task.items))
                return attempt, receipt
    attempt = Attempt(task.fingerprint, f"{home}/{uuid.uuid4().hex}")
    with folder.create(attempt.records) as file:
        receipt = _stream(_outcomes(job, task), file, job)
    folder.write(attempt.receipt, msgspec.json.encode(receipt))
    return attempt, receipt


def _stream(
    outcomes: Iterator[tuple[ImageResult, bytes | None]], file: IO[bytes], job: Job
) -> ShardResult:
    rows, size, digest = [], 0, hashlib.sha256()
    for row, record in outcomes:
        row.start = size
        for piece in frame(record) if record else ():
            file.write(piece)
            digest.update(piece)
            size += len(piece)
        row.end = size
        rows.append(row)
        if len(rows) % _PROGRESS_STEP == 0:
            job.progress.add("written", _PROGRESS_STEP)
    job.progress.add("written", len(rows) % _PROGRESS_STEP)
    return ShardResult(rows, size, digest.hexdigest())


def _outcomes(job: Job, task: ShardTask) -> Iterator[tuple[ImageResult, bytes | None]]:
    writer = make_writer(job, task.recipe.choices)
    staged = fetch_staged((item.slot for item in task.items), job.scratch)
    previous = job.previous_folder
    earlier = {
        row.record: row
        for shard in task.earlier_files
        for row in load_shard_result(previous, shard_result_path(shard)).rows
        if is_settled(row)
    }

    def fetch(item: Item) -> _Fetched:
        if item.reuse and (row := earlier.get(item.record)):
            path = task.earlier_files[item.reuse]
            if path is None or row.start == row.end:
                return structs.replace(row), None
            if record := unframe(previous.read(path, row.start, row.end)):
                return structs.replace(row), record
        sample = _decode_sample(staged[item.slot])
        return sample, fetch_image(sample, job.storage)

    def encode(pair: tuple[Item, _Fetched]) -> tuple[ImageResult, Encoded]:
        item, (subject, data) = pair
        if isinstance(subject, ImageResult):
            assert not isinstance(data, Finding)
            return subject, Encoded(data)
        assert data is not None
        return _encode(item, subject, data, task, writer)

    def store(pair: tuple[ImageResult, Encoded]) -> tuple[ImageResult, bytes | None]:
        row, encoded = pair
        for info, data in zip(row.files, encoded.files.values(), strict=False):
            job.folder.write(staged_file(task.recipe.sequence, info), data)
        return row, encoded.record

    is_remote = previous.remote or any(map(partial(_is_remote, job, staged), task.items[:8]))
    fetched = ahead(fetch, task.items) if is_remote else map(fetch, task.items)
    return job.folder.each(store, map(encode, zip(task.items, fetched, strict=True)))


def _encode(
    item: Item, sample: Sample, data: bytes | Finding, task: ShardTask, writer: Writer
) -> tuple[ImageResult, Encoded]:
    findings: list[Finding] = []
    repaired = repair(
        sample,
        data,
        writer.settings,
        task.recipe.masks,
        findings,
        writer.choices.size,
        writer.least_side,
    )
    if repaired is None:
        return ImageResult(item.record, findings=findings), Encoded()
    lost = count_lost(sample, writer.supports)
    sample, picture = repaired.sample, repaired.picture
    encoded = writer.encode(
        Prepared(
            sample,
            picture.data,
            picture.format,
            repaired.runs,
            task.split,
            item.source_id,
            item.name,
        )
    )
    row = ImageResult(
        item.record,
        written=True,
        name=item.name,
        width=picture.width,
        height=picture.height,
        classes=dict(Counter(o.name for o in sample.objects)),
        masks=sum(runs is not None for runs in repaired.runs),
        crowds=sum(o.crowd for o in sample.objects),
        lost=lost | encoded.lost,
        files=[
            FileInfo(p, len(d), hashlib.sha256(d).hexdigest()) for p, d in encoded.files.items()
        ],
        fragment=encoded.fragment,
        findings=findings + encoded.findings,
    )
    return row, encoded


def _is_remote(job: Job, staged: dict[ByteRange, bytes], item: Item) -> bool:
    image = _decode_sample(staged[item.slot]).image
    return job.storage.root(image.span.root if image.span else image.root).remote
