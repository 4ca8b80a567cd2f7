"""Finds the dataset or export that a source of predictions belongs to."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
from msgspec import structs
from pyarrow import compute as pc

from labelmill.formats.accounting import choose_labels, divide_labels, find_labels
from labelmill.formats.base import ReadContext, reader_of
from labelmill.formats.comparison import true_size
from labelmill.formats.prediction_ids import Catalogue, Meaning, find_meaning
from labelmill.formats.predictions import CORNERS, Predictions, results_files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Match, image_ref
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.formats.yolo.config import config_near
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_CLASS_ID
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import NOWHERE, Sample
from labelmill.model.source_spec import with_own_options
from labelmill.storage.roots import ZIP_PREFIX
from labelmill.storage.versions import current_export

Classes = list[tuple[str, int | None]]
_HOW = (
    "its ids stand for the images and classes of a dataset, and none is found; give the dataset "
    "or export that the model was run on with --images, or as another source"
)


@dataclass
class Dataset:
    """The images that predictions may name, with the classes and the boxes of their labels."""

    source: Source
    log: ReadLog = field(default_factory=ReadLog)
    samples: list[Sample] = field(default_factory=list)
    """They have no objects. The first `labelled` are those that a label file lists."""
    labelled: int = 0
    names: dict[str, int] = field(default_factory=dict)
    """The names that the labels have, each with its number in `boxes`."""
    boxes: "array[float]" = field(default_factory=lambda: array("d"))
    """For each label, its sample's position, its name's number and its corners."""

    @property
    def classes(self) -> Classes:
        declared = [*self.log.classes, *(c for c in self.log.spare_classes if c[0] in self.names)]
        renames, named = self.source.renames, dict(declared)
        every: Classes = [*declared, *((name, None) for name in self.names if name not in named)]
        return [(renames.get(name, name), id) for name, id in every]

    def catalogue(self, context: ReadContext) -> Catalogue:
        classes = self.classes
        samples, positions = self.samples, {name: n for n, (name, _) in enumerate(classes)}
        splits = [s.split if n < self.labelled else "unlabelled" for n, s in enumerate(samples)]
        images = {
            "key": [sample.key for sample in samples],
            "source_id": [None if s.source_id is None else str(s.source_id) for s in samples],
            "split": pa.array(splits, pa.string()),
            "width": [sample.image.width for sample in samples],
            "height": [sample.image.height for sample in samples],
            "is_relative": [sample.is_relative for sample in samples],
        }
        rows, renames = np.asarray(self.boxes).reshape(-1, 6), self.source.renames
        own = np.array([positions[renames.get(name, name)] for name in self.names], np.int64)
        labels = {"image": rows[:, 0].astype(np.int64), "label": own[rows[:, 1].astype(np.int64)]}
        return Catalogue(
            images=pa.table(images),
            classes=classes,
            labels=pa.table(labels | dict(zip(CORNERS, rows[:, 2:].T, strict=True))),
            folder=context.scratch.storage.root(self.source.root),
            measure=cache(lambda row: true_size(samples[row], context)),
        )


class Surroundings:
    """The data around a source of predictions: at --images, among the sources, and beside it."""

    def __init__(self, listing: Listing, context: ReadContext) -> None:
        self._listing, self._context, self._source = listing, context, listing.source
        self._has_images = self._source.images_root != self._source.root

    def match(self, predictions: Predictions) -> tuple[Dataset, Meaning]:
        """Take the first dataset that fits. Raises BadInputError if none does."""
        faults = []
        for dataset in self._with_images(predictions):
            if not dataset.classes:
                dataset.log.classes = self.classes or _numbers(predictions)
            try:
                return dataset, find_meaning(predictions, dataset.catalogue(self._context))
            except BadInputError as error:
                faults += [error] if dataset.labelled or self._has_images else []
        raise faults[0] if faults else BadInputError(_HOW)

    @cached_property
    def classes(self) -> Classes:
        """Find the classes of images that have none: in --label-map, a data.yaml or a source."""
        storage = self._context.scratch.storage
        if given := self._context.settings.label_map:
            return list(read_label_map(given, storage, []).items())
        if names := config_near(self._source.images_root, storage).names:
            return [(name, index + 1) for index, name in sorted(names.items())]
        read = (_read(source, self._context) for source in self._others())
        return next((dataset.classes for dataset in read if dataset.classes), [])

    def _others(self) -> list[Source]:
        return [each for each in self._context.sources if each.name != self._source.name]

    def _with_images(self, predictions: Predictions) -> Iterator[Dataset]:
        """Yield the labelled datasets, or else the images alone."""
        own, storage = self._source, self._context.scratch.storage
        beside = Source(own.name, own.root, own.images_root, output=own.output)
        if self._has_images:
            root = own.images_root
            root = root if root.startswith(ZIP_PREFIX) else current_export(root, storage)
            sharing = [each for each in self._others() if each.images_root == own.images_root]
            sources = [Source(own.name, root, root, output=own.output), *sharing, beside]
        else:
            sources = [*self._others(), beside]
        has_labels = False
        # Saved rows are no labels of their own images.
        for source in (s for s in sources if not (predictions.are_rows and s is beside)):
            if (dataset := _read(source, self._context)).labelled:
                has_labels |= self._has_images or source is beside
                yield dataset
        if not has_labels and (images := _unlabelled(self._listing, set())):
            yield Dataset(beside, samples=images)


def _read(source: Source, context: ReadContext) -> Dataset:
    """Read a source's labels. Its faults are not those of the predictions, and go unreported."""
    dataset = Dataset(source)
    settings = replace(context.settings, format=None, annotations=None)
    context = replace(
        context, settings=with_own_options(settings, source.options), log=dataset.log, sources=()
    )
    with suppress(BadInputError):
        listing = Listing(source, context.scratch.storage, dataset.log, needs_all=False)
        listing = listing.narrowed(listing.candidates.without(results_files(listing)))
        listing = choose_labels(listing, context) or listing
        found = {format: files for format, files in find_labels(listing, context).items() if files}
        for format, name in divide_labels(listing, found, context):
            reader = reader_of(format)
            for sample in reader.read(context.scratch.get(name, reader.unit), context):
                for item in sample.objects:
                    number = dataset.names.setdefault(item.name, len(dataset.names))
                    dataset.boxes.extend((len(dataset.samples), number, *structs.astuple(item.box)))
                dataset.samples.append(sample.replace(objects=(), dont_care=(), regions=None))
        dataset.labelled = len(dataset.samples)
        dataset.samples += _unlabelled(listing, {sample.key for sample in dataset.samples})
    return dataset


def _unlabelled(listing: Listing, labelled: set[str]) -> list[Sample]:
    source = listing.source
    entries = listing.images.photographs.where(lambda path: source.key(path) not in labelled)
    images = (image_ref(source.images_root, Match([entry])) for entry in entries)
    return [source.sample(image, (), None, NOWHERE) for image in images]


def _numbers(predictions: Predictions) -> Classes:
    """Nothing names the classes, so each is named by its id."""
    ids = pc.unique(predictions.boxes["class_id"]).to_pylist()
    first, last = int(not predictions.are_rows and 0 not in ids), max(ids, default=0)
    return [(str(id), id + 1 - first) for id in range(first, min(last, MAX_CLASS_ID) + 1)]
