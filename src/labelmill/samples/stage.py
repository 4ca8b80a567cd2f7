"""Samples wait in scratch files between reading and writing. Planning sees only summaries."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import attrgetter

import msgspec
from msgspec import Struct, field

from labelmill.model.fingerprint import fingerprint, sample_digest
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import ImageRef, Place, Sample, Window
from labelmill.model.summary import Tally
from labelmill.samples.classes import map_classes, rename_classes
from labelmill.samples.interpret import has_fractions, interpret
from labelmill.samples.job import ReadJob
from labelmill.samples.probe import Probe, probe_image
from labelmill.samples.regions import with_regions
from labelmill.samples.tiles import cut_into_tiles
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import in_blocks

SAMPLES_PER_BATCH = 1000
# Reading past this much unwanted data is cheaper than a second request.
_REMOTE_GAP, _LOCAL_GAP = 256_000, 4096
_encode, _name = msgspec.msgpack.Encoder().encode, attrgetter("name")
decode_sample = msgspec.msgpack.Decoder(Sample).decode


class ByteRange(Struct, frozen=True, array_like=True, order=True, gc=False):
    file: str
    start: int
    end: int


Staged = dict[ByteRange, bytes]
"""Encoded samples."""


class SampleSummary(Struct, array_like=True, gc=False):
    """All that planning needs to know of one sample."""

    key: str
    source: str
    order: bytes
    """Its place in the stored order: stable, and mixed enough to train on."""
    digest: str
    """Changes when its pixels or labels do."""
    file: str
    """Tells whether two samples have one image file."""
    split: str | None
    group: str | None
    source_id: int | None
    classes: dict[str, int]
    learnable: list[str]
    """The classes that it has other than as crowds, which trainers and evaluation skip."""
    objects: int
    masks: int
    place: Place
    slot: ByteRange
    probe: Probe | None
    image: ImageRef
    has_fractions: bool
    window: Window | None
    content: str = ""
    """What has been read of the image in the search for identical files."""

    @property
    def size(self) -> int:
        return self.image.size

    @property
    def checksum(self) -> str:
        return self.image.checksum


class StagedBatch(Struct):
    summaries: list[SampleSummary]
    log: ReadLog
    """Its counts are of the samples that arrived here."""
    names: list[str]
    """The class names that arrived, before --map."""
    points: list[tuple[str, str]] = []
    """Each keypoint that is labelled anywhere, after its class."""
    gained: Tally = field(default_factory=Tally)
    """How many more images and objects there are for being cut into tiles."""


def stage_all(samples: Iterable[Sample], job: ReadJob) -> list[str]:
    batches = in_blocks(samples, SAMPLES_PER_BATCH)
    return [job.scratch.put(stage_samples(batch, job)) for batch in batches]


def stage_samples(samples: Sequence[Sample], job: ReadJob) -> StagedBatch:
    """Its summaries are in the samples' order."""
    if job.respell:
        samples = [rename_classes(sample, job.respell) for sample in samples]
    log = ReadLog(images=len(samples), objects=sum(len(sample.objects) for sample in samples))
    read = (interpret(sample, job, log.findings) for sample in samples)
    kept, gained = (
        list(filter(None, (map_classes(s, job.settings, log.findings) for s in read))),
        Tally(),
    )
    if job.settings.tile:
        kept, gained = cut_into_tiles(kept, job, log)
    if job.trainer.is_semantic:
        kept = list(filter(None, (with_regions(sample, log.findings) for sample in kept)))
    if job.command == "convert" and job.trainer.sorts_classes:
        kept = [rename_classes(sample, str.lower) for sample in kept]
    names = {item.name for sample in samples for item in sample.objects}
    names.update(name for sample in samples for name in sample.region_names)
    points = {(o.name, p.name) for sample in kept for o in sample.objects for p in o.keypoints}
    return StagedBatch(store_samples(kept, job), log, sorted(names), sorted(points), gained)


def store_samples(kept: Sequence[Sample], job: ReadJob) -> list[SampleSummary]:
    orders, encoded = (
        [_order(sample.window.of if sample.window else sample.key) for sample in kept],
        list(map(_encode, kept)),
    )
    # A shard is a stretch of this order, so its samples lie together in the file.
    stored = sorted(range(len(kept)), key=orders.__getitem__)
    file = job.scratch.put_bytes(b"".join(encoded[n] for n in stored))
    ends = dict(zip(stored, accumulate(len(encoded[n]) for n in stored), strict=True))
    slots = [ByteRange(file, ends[n] - len(data), ends[n]) for n, data in enumerate(encoded)]
    probes = [probe_image(sample, job) if job.command == "convert" else None for sample in kept]
    return list(map(partial(_summary, job), kept, orders, slots, probes))


def load_staged(slots: Sequence[ByteRange], scratch: Scratch) -> Iterator[Sample]:
    staged = fetch_staged(slots, scratch)
    return (decode_sample(staged[slot]) for slot in slots)


def fetch_staged(slots: Iterable[ByteRange], scratch: Scratch) -> Staged:
    """The encoded samples, with neighbours fetched together."""
    folder = scratch.folder
    gap = _REMOTE_GAP if folder.remote else _LOCAL_GAP
    stretches: dict[str, list[list[ByteRange]]] = defaultdict(list)
    for slot in sorted(slots, key=attrgetter("start")):
        in_file = stretches[slot.file]
        if not in_file or slot.start - in_file[-1][-1].end > gap:
            in_file.append([])
        in_file[-1].append(slot)

    def fetch(stretch: list[ByteRange]) -> list[tuple[ByteRange, bytes]]:
        start = stretch[0].start
        data = folder.read(stretch[0].file, start, stretch[-1].end)
        return [(slot, data[slot.start - start : slot.end - start]) for slot in stretch]

    fetched = folder.each(fetch, [stretch for found in stretches.values() for stretch in found])
    return {slot: data for pairs in fetched for slot, data in pairs}


def _order(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=8).digest()


def _summary(
    job: ReadJob, sample: Sample, order: bytes, slot: ByteRange, probe: Probe | None
) -> SampleSummary:
    image, digest, in_fractions = sample.image, sample_digest(sample), has_fractions(sample)
    # Records name one image by the same name and bytes, wherever they stand in a split.
    embedded = sample.source, sample.split, image.path, image.size, image.stamp
    root, window = job.same_roots.get(image.root, image.root), sample.window
    file = fingerprint(embedded) if image.span else file_identity(job.storage, root, image.path)
    classes, learnable, masks = dict.fromkeys(sample.region_names, 0), set(sample.region_names), 0
    for item in sorted(sample.objects, key=_name):
        classes[item.name] = classes.get(item.name, 0) + 1
        masks += item.mask is not None
        if not item.crowd:
            learnable.add(item.name)
    return SampleSummary(
        sample.key,
        sample.source,
        order,
        # Release 0.1.0 took fractions for pixels, so its records of them must not be kept.
        fingerprint(digest, "fractions") if in_fractions else digest,
        fingerprint(file, window.left, window.top) if window else file,
        sample.split,
        sample.group,
        sample.source_id,
        classes,
        sorted(learnable),
        len(sample.objects),
        masks,
        sample.place_of(),
        slot,
        probe,
        image,
        in_fractions,
        window,
    )


def file_identity(storage: Storage, root: str, path: str) -> str:
    """The same through a link to its folder. Links to one file may stand for several images."""
    folder, name = split_url(f"{root}/{path}")
    return fingerprint(f"{storage.real_path(folder)}/{name}")
