"""What the shards hold, counted by their writers and merged on the way to the commit."""

from collections import Counter

from msgspec import Struct, field

from labelmill.export.dealing import PlannedShard, ShardTask
from labelmill.export.job import Job
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.prepared import FileInfo, ImageResult, Signs, add_to
from labelmill.rules.statistics import Statistics
from labelmill.storage.commit import staging_folder

RESULT = ".result"


class FinishedShard(Struct):
    """A shard's result without its rows, which stay in storage."""

    planned: PlannedShard
    result: str
    """Where that is: in the previous export if the shard is kept, and else in staging."""
    size: int = 0
    sha256: str = ""
    has_images: bool = False
    has_files: bool = False
    settled: bool = True
    judged: bool = True
    verified: bool = True
    findings: str = ""
    """The scratch file that holds them, if there are any."""
    name: str | None = None


class Written(Struct):
    shards: list[FinishedShard] = []
    stats: Statistics = field(default_factory=Statistics)
    lost: dict[str, int] = {}
    """What the output has no place for, by attribute."""
    severities: dict[str, int] = {}
    """How many findings there are of each."""

    def merge(self, other: "Written") -> None:
        self.shards += other.shards
        self.stats.merge(other.stats)
        add_to(self.lost, other.lost)
        add_to(self.severities, other.severities)


class ShardCount:
    def __init__(self, job: Job, task: ShardTask, result: str) -> None:
        self._job, self._only_source = job, task.only_source
        self._shard, self._findings = FinishedShard(task.shard, result), list[Finding]()
        self._written = Written([self._shard])

    def add(self, row: ImageResult) -> None:
        shard, stats = self._shard, self._written.stats
        self._findings += row.findings
        stats.add_signs(row.signs or self._taken_as_sound(row))
        shard.settled &= is_settled(row)
        shard.judged &= row.signs is not None
        if row.written:
            stats.add_image(row, shard.planned.split, self._job.trainer.object_limit)
            add_to(self._written.lost, row.lost)
            shard.has_images = True
            shard.has_files |= bool(row.files)
            shard.verified &= row.verified

    def finish(self, size: int, sha256: str) -> Written:
        self._shard.size, self._shard.sha256 = size, sha256
        if self._findings:
            self._shard.findings = self._job.scratch.put(self._findings)
            self._written.severities = dict(Counter(f.severity for f in self._findings).items())
        return self._written

    def _taken_as_sound(self, row: ImageResult) -> Signs:
        """For a result of release 0.1.0, which is kept only if its export showed no signs."""
        counts = {
            "images": 1,
            "sized": 1,
            "boxes": sum(row.classes.values()),
            "outlined": row.masks,
        }
        return Signs(counts, source=self._only_source)


def records_beside(result: str) -> str:
    return f"{result.removesuffix(RESULT)}.records"


def staged_file(sequence: int, file: FileInfo) -> str:
    return f"{staging_folder(sequence)}/files/{fingerprint(file)}"


def is_settled(row: ImageResult, verify: bool = False) -> bool:
    """Whether the result can stand in a later run, which may `verify`."""
    is_unread = row.findings and any(f.code == codes.IMAGE_UNREADABLE.code for f in row.findings)
    return not (row.retry or is_unread or (verify and row.written and not row.verified))
