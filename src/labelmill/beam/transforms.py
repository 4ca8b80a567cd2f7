"""The transforms for a pipeline of one's own."""

import atexit
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from labelmill.beam import steps
from labelmill.beam.faults import marking_faults
from labelmill.beam.graph import Dataset, read_sources, write_dataset
from labelmill.export.job import destination_at, new_job
from labelmill.export.overlap import refuse_overlap
from labelmill.formats.reading import UnitName
from labelmill.formats.sources.source import locate_sources
from labelmill.model.options import Settings, checked_together, make_settings, option_name
from labelmill.model.schema import Sample
from labelmill.samples.job import ReadJob, new_run
from labelmill.samples.notes import Notes
from labelmill.samples.user_steps import Step, apply_step, for_writing, in_pixels, settle_results
from labelmill.storage.roots import Location, Storage, absolute, split_url
from labelmill.storage.scratch import Scratch

# Only a reader can act on these.
_READERS_ONLY = ("format", "images", "keep_dontcare")


class _DatasetTransform(beam.PTransform):
    def default_type_hints(self) -> Any:
        # Beam would read them off expand(), and warn that a Dataset is not a PCollection.
        return beam.PTransform().default_type_hints()


class ReadDataset(_DatasetTransform):
    """Read folders, files or archives into a Dataset.

    Options are those of `labelmill.convert`. `map`, `classes` and `drop_empty` apply at once, and
    those for writing are handed on to WriteDataset. Each image is opened for its true size, so
    that coordinates are pixels. `scratch` is a folder that every worker can
    reach: by default the pipeline's temp_location, or else a temporary folder.
    """

    format: ClassVar[str | None] = None

    def __init__(self, *sources: Location, scratch: Location | None = None, **options: Any) -> None:
        names = ", ".join(os.path.basename(absolute(source)) for source in sources)
        super().__init__(f"{type(self).__name__}({names})")
        self._sources = [absolute(source) for source in sources]
        self._scratch = scratch
        self._settings = make_settings({"format": self.format, **options})

    def expand(self, start: Any) -> Dataset:
        storage = Storage(self._settings.storage_options)
        sources = locate_sources(self._sources, self._settings.images, storage)
        home = self._scratch or start.pipeline.options.view_as(GoogleCloudOptions).temp_location
        if not home:
            home = tempfile.mkdtemp(prefix="labelmill-")
            atexit.register(shutil.rmtree, home, ignore_errors=True)
        scratch = Scratch(storage, f"{absolute(home)}/{new_run()}")
        storage.unpack_into(scratch.url)
        job = ReadJob(command="read", settings=self._settings, scratch=scratch)
        dataset = read_sources(start, sources, job, steps.list_mapped, _parse_in_pixels)
        # They ride on the notes, which a user's own steps pass on as they are.
        dataset.notes.read_with, dataset.notes.read_from = self._settings, sources
        return dataset


class ReadVoc(ReadDataset):
    format = "voc"


class ReadKitti(ReadDataset):
    format = "kitti"


class ReadCoco(ReadDataset):
    format = "coco"


class MapSamples(_DatasetTransform):
    """Apply a function to each sample of a Dataset. It returns a sample, several, or None."""

    def __init__(self, function: Step) -> None:
        super().__init__(f"MapSamples({getattr(function, '__name__', 'function')})")
        self._function = function

    def expand(self, dataset: Dataset) -> Dataset:
        step = beam.FlatMap(_apply, self._function, getattr(dataset.notes, "read_with", Settings()))
        return Dataset(dataset.samples | step, dataset.notes)


class WriteDataset(_DatasetTransform):
    """Repair, split, shard, write and commit a Dataset, or a PCollection of samples.

    Options are those of `labelmill.convert`. The result holds the output's URL, once committed.
    """

    def __init__(self, output: Location, **options: Any) -> None:
        super().__init__(f"WriteDataset({os.path.basename(absolute(output))})")
        self._output = output
        self._options = {option_name(n): v for n, v in options.items() if v is not None}
        self._settings = make_settings(options)

    def expand(self, dataset: Any) -> Any:
        if not isinstance(dataset, Dataset):
            dataset = Dataset(dataset, dataset.pipeline | "NoNotes" >> beam.Create([]))
        settings = self._with_those_of(getattr(dataset.notes, "read_with", Settings()))
        destination = destination_at(self._output, settings, Storage(settings.storage_options))
        refuse_overlap(destination, getattr(dataset.notes, "read_from", ()))
        job = new_job(destination, settings).opened()
        stepped = dataset.samples | "CheckSamples" >> beam.Map(_for_writing, job.storage)
        unopened = dataset.notes | "Unopened" >> beam.FlatMap(_unopened, job.storage)
        samples = (stepped, unopened) | "AllSamples" >> beam.Flatten()
        return write_dataset(Dataset(samples, dataset.notes), job)

    def _with_those_of(self, reader: Settings) -> Settings:
        handed_on = reader.changed("read", "prepare", "write", "run")
        for name in self._options.keys() & _READERS_ONLY - handed_on.keys():
            warnings.warn(f"{name} has no effect here; give it to the reader", stacklevel=1)
        # The reader has applied these. A map must not apply twice.
        own = {n: getattr(self._settings, n) for n in self._options}
        own = {n: value for n, value in own.items() if (n, value) != ("map", reader.map)}
        inherited = {n: v for n, v in handed_on.items() if n not in ("map", "classes")}
        return checked_together(replace(self._settings, **{"map": {}, **inherited, **own}))


def _parse_in_pixels(unit: UnitName, job: ReadJob, notes: Notes) -> Iterator[Sample]:
    return in_pixels(steps.parse_mapped(unit, job, notes), job, notes)


def _apply(sample: Sample, function: Step, settings: Settings) -> list[Sample]:
    # A fault of the user's function keeps its own type and traceback.
    results = apply_step(sample, function)
    with marking_faults():
        return settle_results(sample, results, settings)


def _for_writing(sample: object, storage: Storage) -> Sample:
    with marking_faults():
        return for_writing(sample, storage)


def _unopened(url: str, storage: Storage) -> list[Sample]:
    folder, name = split_url(url)
    with marking_faults():
        return Scratch(storage, folder).get(name, Notes).unopened
