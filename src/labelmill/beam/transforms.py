"""The graph. Transforms only wire, and only the names of scratch files are shuffled."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.typehints.decorators import IOTypeHints

from labelmill.beam import steps
from labelmill.export.job import Job, Progress, new_job, new_run
from labelmill.export.versions import aim_at_next_version
from labelmill.formats.reading import list_units, read_unit
from labelmill.model.schema import Sample
from labelmill.settings.options import Settings, make_settings
from labelmill.sources.source import Source, locate_sources
from labelmill.storage.roots import Storage, absolute
from labelmill.storage.scratch import Scratch

Location = str | os.PathLike[str]


class Dataset(NamedTuple):
    samples: Any
    """A PCollection of Sample. Sizes are as declared, since no image has been read yet."""
    notes: Any
    """What the readers found and counted, for WriteDataset."""


class _DatasetTransform(beam.PTransform):
    def default_type_hints(self) -> Any:
        # Beam would read them off expand(), and warn that a Dataset is not a PCollection.
        return IOTypeHints.empty()


class ReadDataset(_DatasetTransform):
    """Read folders, files or zips into a Dataset.

    Options are those of `labelmill.convert`. `scratch` is a folder that every worker can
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
        return read_sources(start, sources, self._settings, scratch, Progress())


class ReadVoc(ReadDataset):
    format = "voc"


class ReadKitti(ReadDataset):
    format = "kitti"


class ReadCoco(ReadDataset):
    format = "coco"


class MapSamples(_DatasetTransform):
    """Apply a function to each sample of a Dataset. It returns a sample, or None to drop it."""

    def __init__(self, function: Callable[[Sample], Sample | None]) -> None:
        super().__init__(f"MapSamples({getattr(function, '__name__', 'function')})")
        self._function = function

    def expand(self, dataset: Dataset) -> Dataset:
        return Dataset(dataset.samples | beam.FlatMap(_apply, self._function), dataset.notes)


class WriteDataset(_DatasetTransform):
    """Repair, split, shard, write and commit a Dataset, or a PCollection of samples.

    Options are those of `labelmill.convert`. The result holds the output's URL, once committed.
    """

    def __init__(self, output: Location, **options: Any) -> None:
        super().__init__(f"WriteDataset({os.path.basename(absolute(output))})")
        self._output = output
        self._settings = make_settings(options)

    def expand(self, dataset: Any) -> Any:
        if not isinstance(dataset, Dataset):
            dataset = Dataset(dataset, dataset.pipeline | "NoNotes" >> beam.Create([]))
        return write_dataset(dataset, aim_at_next_version(new_job(self._output, self._settings)))


def read_sources(
    start: Any, sources: Sequence[Source], settings: Settings, scratch: Scratch, progress: Progress
) -> Dataset:
    def noting(function: object) -> Any:
        step = beam.FlatMap(steps.with_notes, function, settings, scratch, progress)
        return step.with_outputs(steps.NOTES, main="main")

    listed = start | "Sources" >> beam.Create(sources) | "List" >> noting(list_units)
    read = listed.main | "SpreadUnits" >> beam.Reshuffle() | "Parse" >> noting(read_unit)
    return Dataset(read.main, (listed.notes, read.notes) | "Notes" >> beam.Flatten())


def write_dataset(dataset: Dataset, job: Job) -> Any:
    as_list = beam.pvalue.AsList
    staged = dataset.samples | "Spool" >> beam.ParDo(steps.StageSamples(job))
    plan = beam.FlatMap(steps.plan, job, as_list(staged), as_list(dataset.notes))
    planned = (
        staged.pipeline
        | "Once" >> beam.Create([None])
        | "Plan" >> plan.with_outputs(steps.TASKS, main="plan")
    )
    written = (
        planned.tasks
        | "SpreadShards" >> beam.Reshuffle()
        | "WriteShards" >> beam.Map(steps.write, job)
    )
    return planned.plan | "Commit" >> beam.Map(steps.commit, job, as_list(written))


def _apply(sample: Sample, function: Callable[[Sample], Sample | None]) -> Iterator[Sample]:
    if (result := function(sample)) is not None:
        yield result
