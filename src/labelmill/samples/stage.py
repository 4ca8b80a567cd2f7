"""The Stage step: map classes, and save the samples with a row for each in a table."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from labelmill.model.read_log import ReadLog
from labelmill.model.renaming import rename_classes
from labelmill.model.schema import Count, Place, Repeated, Sample, Split
from labelmill.model.scores import Scores
from labelmill.model.summary import Tally
from labelmill.samples import slots
from labelmill.samples.classes import class_counts, learnable_classes, map_classes
from labelmill.samples.duplicates import name_parts
from labelmill.samples.facts import file_of, state_of
from labelmill.samples.interpret import has_fractions, interpret
from labelmill.samples.job import ReadJob
from labelmill.samples.regions import with_regions
from labelmill.storage.tables import Table, in_blocks, to_table, with_columns

SAMPLES_PER_BATCH = 1000


class Candidate(Struct, gc=False):
    """What is known of a sample before its image is opened."""

    key: str
    source: Repeated
    place: Place
    file: str
    state: int
    """`file` and `state` are those of its image's Facts."""
    variant: Repeated
    size: int
    split: Split | None
    objects: Count
    masks: Count
    classes: list[Repeated]
    learnable: list[Repeated]
    has_fractions: bool
    scores: Scores | None
    batch: Repeated
    start: int
    end: int
    """These three are its Slot."""
    before: str | None = None
    frame: int | None = None
    after: str | None = None
    """These three are the `name_parts` of its key."""


class StagedBatch(Struct):
    candidates: str
    """The scratch name of their table."""
    log: ReadLog
    """Its counts are of the samples that arrived here."""
    names: list[str]
    """The class names that arrived, before --map."""
    points: list[tuple[str, str]]
    """Each pair is a class and a keypoint that is labelled on one of its objects."""
    added: Tally
    """Users' steps added so many images and objects to those that were read."""


def stage_all(samples: Iterable[Sample], job: ReadJob) -> list[str]:
    return [stage_samples(batch, job) for batch in in_blocks(samples, SAMPLES_PER_BATCH)]


def stage_samples(samples: Sequence[Sample], job: ReadJob) -> str:
    """Returns the scratch name of a StagedBatch."""
    if job.respell:
        samples = [rename_classes(sample, job.respell) for sample in samples]
    log = ReadLog(images=len(samples), objects=sum(len(sample.objects) for sample in samples))
    read = (interpret(s, job.settings_of(s.source), log.findings) for s in samples)
    kept = list(
        filter(None, (map_classes(s, job.settings_of(s.source), log.findings) for s in read))
    )
    if job.trainer.is_semantic:
        kept = list(filter(None, (with_regions(sample, log.findings) for sample in kept)))
    names = {item.name for sample in samples for item in sample.objects}
    names.update(name for sample in samples for name in sample.region_names)
    points = {(o.name, p.name) for sample in kept for o in sample.objects for p in o.keypoints}
    candidates = job.scratch.put_table(store_candidates(kept, job))
    added = Tally(sum(s.added[0] for s in samples), sum(s.added[1] for s in samples))
    return job.scratch.put(StagedBatch(candidates, log, sorted(names), sorted(points), added))


def store_candidates(samples: Sequence[Sample], job: ReadJob) -> Table:
    rows = (
        Candidate(
            key=sample.key,
            source=sample.source,
            place=sample.place_of(),
            file=file_of(sample, job),
            state=state_of(sample.image),
            variant=sample.variant,
            size=sample.image.size,
            split=sample.split,
            objects=len(sample.objects),
            masks=sum(item.mask is not None for item in sample.objects),
            classes=list(class_counts(sample)),
            learnable=learnable_classes(sample),
            has_fractions=has_fractions(sample),
            scores=Scores.of(item.score for item in sample.objects),
            batch=slot.batch,
            start=slot.start,
            end=slot.end,
        )
        for sample, slot in zip(samples, slots.store(samples, job.scratch), strict=True)
    )
    table = to_table(Candidate, rows)
    return with_columns(table, **name_parts(table["key"]))
