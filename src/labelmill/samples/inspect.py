"""The Inspect step: open each image whose facts are not known yet."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import ImageRef, Sample, Size
from labelmill.samples import slots
from labelmill.samples.facts import Facts, read_facts
from labelmill.samples.interpret import in_labelled_frame
from labelmill.samples.job import ReadJob
from labelmill.samples.resize import shrunk
from labelmill.samples.slots import Slot
from labelmill.storage.folder import ahead
from labelmill.storage.roots import Storage
from labelmill.storage.tables import rows_of, to_table

_PROGRESS_STEP = 50


class InspectTask(Struct):
    slots: list[Slot]
    known: list[Facts | None]
    """The facts that an earlier run found, for each slot."""
    numbers: list[int]
    series: list[int]
    """Both are those of each slot's Signature."""
    pictures: int
    """The number of pictures in all the tasks."""
    policy: LabelPolicy
    for_format_1: bool
    """Whether the images will be compared with an export of format 1."""


class InspectedBatch(Struct):
    task: str
    facts: str
    """The scratch name of a table with a row for each slot."""
    opened: int
    sizes: set[Size]
    """The sizes that the images would be written in. It is filled in only if they must agree."""


def inspect_batch(name: str, job: ReadJob) -> InspectedBatch:
    task = job.scratch.get(name, InspectTask)
    samples = list(slots.load(Sample, task.slots, job.scratch))
    unknown = [n for n, known in enumerate(task.known) if not known and samples[n].image.root]
    # Labels that come without pixels have no facts.
    facts = [known or Facts("", 0) for known in task.known]
    each = mapper_for((samples[n].image for n in unknown), job.storage)
    found = each(lambda n: read_facts(samples[n], job), unknown)
    for done, (n, own) in enumerate(zip(unknown, found, strict=True), 1):
        facts[n] = own
        if done % _PROGRESS_STEP == 0:
            job.progress.add(_PROGRESS_STEP)
    job.progress.add(len(samples) - len(unknown) // _PROGRESS_STEP * _PROGRESS_STEP)
    pairs = zip(samples, facts, strict=True) if job.needs_one_size else ()
    sizes = {_written_size(sample, own, job) for sample, own in pairs if not own.damage}
    return InspectedBatch(name, job.scratch.put_table(to_table(Facts, facts)), len(unknown), sizes)


def sizes_in(batches: Iterable[InspectedBatch]) -> set[Size]:
    return {size for batch in batches for size in batch.sizes}


def load_inspected(
    batch: InspectedBatch, task: InspectTask, job: ReadJob
) -> Iterator[tuple[Sample, Facts]]:
    facts = rows_of(Facts, job.scratch.get_table(batch.facts))
    return zip(slots.load(Sample, task.slots, job.scratch), facts, strict=True)


def mapper_for(images: Iterable[ImageRef], storage: Storage) -> Callable[..., Iterator[Any]]:
    """Choose a `map` that overlaps its calls if any of the images is on a remote store."""
    roots = {image.span.root if image.span else image.root for image in images}
    return ahead if any(storage.root(root).remote for root in roots) else map


def _written_size(sample: Sample, facts: Facts, job: ReadJob) -> Size:
    settings = job.settings_of(sample.source)
    image = in_labelled_frame(sample, facts.header, settings.exif, []).image
    size = facts.header.labelled_size((image.width, image.height), settings.exif)
    width, height = map(min, zip(size, settings.tile or size, strict=True))
    return shrunk((width, height), settings.max_side)
