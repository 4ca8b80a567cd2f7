"""Streaming the samples that a caller gives into scratch files, which then serve as a source."""

import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise

from msgspec import structs

from labelmill.beam.arguments import BeamFlags, is_detached
from labelmill.beam.faults import explaining_faults
from labelmill.export.destination import Destination
from labelmill.export.overlap import refuse_replaced
from labelmill.formats.base import IMAGES_PER_UNIT
from labelmill.formats.given import (
    GIVEN,
    Spooled,
    describe_missing,
    from_parent,
    key_of,
    with_file_state,
)
from labelmill.formats.sources.source import Source
from labelmill.model.errors import UsageError
from labelmill.model.given import checked
from labelmill.model.keypoints import numbered
from labelmill.model.options import Settings
from labelmill.model.read_log import Detected, ReadLog
from labelmill.model.schema import Place, Sample, Skeleton, Span
from labelmill.samples.facts import file_identity
from labelmill.samples.inspect import mapper_for
from labelmill.samples.job import new_run
from labelmill.storage.roots import ZIP_PREFIX, Storage, absolute, scheme_of
from labelmill.storage.schemes import without_credentials
from labelmill.storage.scratch import Scratch
from labelmill.storage.tables import in_blocks

_FOR_FILES_ONLY = ("format", "images", "annotations")
# Each source is judged by itself, and many small ones would each show too little.
_MOST_SOURCES = 16


@contextmanager
def spooled(
    samples: Iterable[object], settings: Settings, destination: Destination | None = None
) -> Iterator[Source]:
    """Give a source that lasts until the block ends. A check has no `destination`."""
    for name in filter(lambda name: getattr(settings, name), _FOR_FILES_ONLY):
        raise UsageError(f"{name}= says how to read label files; leave it out with samples")
    flags, storage = BeamFlags(settings.beam), Storage(settings.storage_options)
    if not (flags["temp_location"] or (flags.works_here and not is_detached(settings))):
        raise UsageError("on a cluster, samples need --temp_location: a folder that workers reach")
    with (
        tempfile.TemporaryDirectory(prefix="labelmill-") as local,
        # An empty name gives a temporary database, which spills to disk.
        closing(sqlite3.connect("")) as seen,
    ):
        home, name = absolute(flags["temp_location"] or local), f"labelmill-{new_run()}"
        spool = _Spool(Scratch(storage, f"{home}/{name}"), seen, settings, destination)
        try:
            for block in in_blocks(spool.taken(samples), IMAGES_PER_UNIT):
                with explaining_faults():
                    spool.store(block)
            with explaining_faults():
                source = spool.source()
            yield source
        finally:
            if not is_detached(settings):
                with suppress(OSError):
                    storage.folder(home).remove_tree(name)


class _Spool:
    def __init__(
        self,
        scratch: Scratch,
        seen: sqlite3.Connection,
        settings: Settings,
        destination: Destination | None,
    ) -> None:
        self._scratch, self._seen, self._destination = scratch, seen, destination
        self._settings = settings
        self._units, self._log, self._sources = list[str](), ReadLog(), set[str]()
        self._roots: dict[str | None, str] = {}
        self._folders = set[str]()
        self._images = self._bytes = 0
        # For each class and keypoint, these are the keypoints that were given just before it.
        self._points: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        seen.execute("CREATE TABLE files (file TEXT PRIMARY KEY, number INTEGER)")
        seen.execute("CREATE TABLE keys (source TEXT, key TEXT, PRIMARY KEY (source, key))")

    def taken(self, samples: Iterable[object]) -> Iterator[tuple[int, Sample]]:
        """Check each sample as it comes, since a generator may use its arrays again."""
        for number, given in enumerate(samples):
            sample = checked(given, f"sample {number}")
            if sample.window:
                raise UsageError(
                    f"sample {number} ({sample.key}) is a tile; give tile= to convert, not to read"
                )
            if sample.first_key is None:
                # It comes from `read`, which has settled its size and given each file once.
                sample = sample.replace(first_key="", is_size_binding=bool(sample.framing))
            with explaining_faults():
                sample = self._with_lasting_image(sample, number)
            yield number, sample.replace(source=sample.source or GIVEN)

    def store(self, block: list[tuple[int, Sample]]) -> None:
        # A Storage remembers every folder that it has opened, so each block has its own.
        storage, kept = Storage(self._settings.storage_options), []
        each = mapper_for((sample.image for _, sample in block), storage)
        found = each(lambda pair: with_file_state(pair[1], storage), block)
        for (number, given), sample in zip(block, found, strict=True):
            if sample:
                self._refuse_repeat(sample, number, storage)
                kept.append(self._apart_from_namesakes(sample, number))
                self._note(sample)
            elif self._destination and self._settings.max_errors == Settings().max_errors:
                url = without_credentials(f"{given.image.root}/{given.image.path}")
                raise UsageError(
                    f"sample {number} ({given.key}): there is no file {url}; correct the path, "
                    "or give max_errors=N to leave out up to N such images"
                )
            else:
                self._log.reject(describe_missing(given))
        if self._destination:
            files = (sample.image.span or sample.image for sample in kept)
            refuse_replaced(self._destination, {f"{file.root}/{file.path}" for file in files})
        self._units.append(self._scratch.put(kept))

    def source(self) -> Source:
        log, url = self._log, self._scratch.url
        log.detected = [
            Detected(name, "Python", "samples", "as the samples name them", "as the samples give")
            for name in sorted(self._sources or {GIVEN})
        ]
        log.skeletons = [(name, _skeleton(order)) for name, order in sorted(self._points.items())]
        return Source(
            GIVEN,
            root=url,
            images_root=url,
            only=self._scratch.put(Spooled(self._units, log)),
            images_under="",
            format=GIVEN,
            other_roots=tuple(self._roots.values()),
            extent=(self._images, self._bytes),
        )

    def _with_lasting_image(self, sample: Sample, number: int) -> Sample:
        """`read` unpacks some images to a temporary folder, which it removes when its loop ends."""
        span = sample.image.span
        if not (span and span.root.startswith(f"{tempfile.gettempdir()}/labelmill-")):
            return sample
        try:
            data = self._scratch.storage.read_image(sample.image)
        except FileNotFoundError:
            raise UsageError(
                f"sample {number} ({sample.key}): its image was unpacked only until the loop over "
                "labelmill.read ended; pass a generator over read(...), and not a list"
            ) from None
        span = Span(self._scratch.url, self._scratch.put_bytes(data), 0, len(data))
        return sample.replace(image=structs.replace(sample.image, span=span))

    def _refuse_repeat(self, sample: Sample, number: int, storage: Storage) -> None:
        image = sample.image
        file = repr((file_identity(storage, image.root, image.path), image.span, sample.variant))
        if earlier := self._seen.execute(
            "SELECT number FROM files WHERE file=?", [file]
        ).fetchone():
            raise UsageError(
                f"sample {number} ({sample.key}) has the same image as sample {earlier[0]}; "
                "put its objects into one sample, or give each its own key to write it twice"
            )
        self._seen.execute("INSERT INTO files VALUES (?, ?)", [file, number])

    def _apart_from_namesakes(self, sample: Sample, number: int) -> Sample:
        """A file whose key is taken counts as from another source, named after its folders.

        Its key stays, so an export keeps its name whichever of the namesakes comes first.
        """
        result, image = sample, sample.image
        # The splits of a record file may use one name for several images.
        while not (self._claim(result) or image.span):
            if sample.key != key_of(sample.image) or not (longer := from_parent(image)):
                raise UsageError(
                    f"sample {number} ({sample.key}): an earlier sample has this key; "
                    "give each its own"
                )
            image, path = longer, key_of(longer)
            folders = path.removesuffix(f"/{sample.key}")
            if folders in self._folders or len(self._folders) < _MOST_SOURCES:
                self._folders.add(folders)
                place = sample.place if sample.place.file else Place(path)
                result = sample.replace(source=folders, place=place)
            else:
                result = sample.replace(image=image, key=path, first_key=path)
        return result

    def _claim(self, sample: Sample) -> bool:
        row = [sample.source, sample.key]
        return bool(self._seen.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", row).rowcount)

    def _note(self, sample: Sample) -> None:
        root = (sample.image.span or sample.image).root
        self._roots.setdefault(scheme_of(root), root.removeprefix(ZIP_PREFIX))
        self._sources.add(sample.source)
        self._images += 1
        self._bytes += sample.image.size
        for item in sample.objects:
            for before, point in pairwise([None, *item.keypoints]):
                if point:
                    self._points[item.name][point.name].update([before.name] if before else [])


def _skeleton(before: dict[str, set[str]]) -> Skeleton:
    """Keypoints keep the order that the objects agree on, and else take that of their names."""
    if all(name.isdecimal() and len(name) < 4 for name in before):
        # A number is a slot, which stays even if no object has labelled it.
        slots = numbered(max(map(int, before)))
        if before.keys() <= set(slots):
            return Skeleton(slots)
    order: list[str] = []
    waiting = sorted(before, key=lambda name: (len(name) * name.isdecimal(), name))
    while waiting:
        placed = set(order)
        order.append(next((name for name in waiting if before[name] <= placed), waiting[0]))
        waiting.remove(order[-1])
    return Skeleton(tuple(order))
