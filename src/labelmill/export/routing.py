"""Samples on their way to their shards through a runner's shuffle.

A shard has a sample in nearly every scratch file, so on a store its writer would need a request
for each. Here each file is read once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import msgpack

from labelmill.export.job import Job
from labelmill.export.shard_tasks import ShardTask
from labelmill.samples.slots import Encoded, Slot

_Spans = list[tuple[int, int]]


def ask_for_samples(task_name: str, job: Job) -> tuple[list[tuple[str, bytes]], tuple[int, bytes]]:
    """Ask each scratch file for its part. Also emit the task, since a kept shard needs no part."""
    task, spans = job.scratch.get(task_name, ShardTask), defaultdict[str, _Spans](list)
    for item in task.items:
        spans[item.batch].append((item.start, item.end))
    number = task.shard.number
    asked = [(file, msgpack.encode((number, each))) for file, each in spans.items()]
    return asked, (number, msgpack.encode((task_name, [])))


def send_samples(file: str, asked: Iterable[bytes], job: Job) -> Iterator[tuple[int, bytes]]:
    data = job.scratch.folder.read(file)
    for number, spans in (msgpack.decode(each, type=tuple[int, _Spans]) for each in asked):
        samples = [(Slot(file, start, end), data[start:end]) for start, end in spans]
        yield number, msgpack.encode(("", samples))


def receive_samples(parts: Iterable[bytes]) -> tuple[str, Encoded]:
    """Returns the scratch name of a shard's task, and its samples."""
    task_name, staged = "", Encoded()
    for part in parts:
        name, samples = msgpack.decode(part, type=tuple[str, list[tuple[Slot, bytes]]])
        task_name = task_name or name
        staged.update(samples)
    return task_name, staged
