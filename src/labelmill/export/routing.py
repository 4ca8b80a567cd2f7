"""Samples on their way to their shards through a runner's shuffle.

A shard has a sample in nearly every scratch file, so on a store its writer would need a request
for each. Here each file is read once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import msgpack

from labelmill.export.dealing import ShardTask
from labelmill.export.job import Job
from labelmill.samples.stage import ByteRange, Staged

_Spans = list[tuple[int, int]]


def ask_for_samples(task_name: str, job: Job) -> tuple[list[tuple[str, bytes]], tuple[int, bytes]]:
    """What a shard needs of each scratch file, and what makes sure that it gets a writer."""
    task, spans = job.scratch.get(task_name, ShardTask), defaultdict[str, _Spans](list)
    for item in task.items:
        spans[item.slot.file].append((item.slot.start, item.slot.end))
    number = task.shard.number
    asked = [(file, msgpack.encode((number, each))) for file, each in spans.items()]
    return asked, (number, msgpack.encode((task_name, [])))


def send_samples(file: str, asked: Iterable[bytes], job: Job) -> Iterator[tuple[int, bytes]]:
    data = job.scratch.folder.read(file)
    for number, spans in (msgpack.decode(each, type=tuple[int, _Spans]) for each in asked):
        samples = [(ByteRange(file, start, end), data[start:end]) for start, end in spans]
        yield number, msgpack.encode(("", samples))


def receive_samples(parts: Iterable[bytes]) -> tuple[str, Staged]:
    """The scratch name of a shard's task, and its samples."""
    task_name, staged = "", Staged()
    for part in parts:
        name, samples = msgpack.decode(part, type=tuple[str, list[tuple[ByteRange, bytes]]])
        task_name = task_name or name
        staged.update(samples)
    return task_name, staged
