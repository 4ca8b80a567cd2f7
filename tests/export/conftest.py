import importlib

import pytest

from labelmill.beam import transforms
from labelmill.export.plan import make_plan
from labelmill.export.publish import publish
from labelmill.export.stage import stage_samples
from labelmill.export.write_shard import write_shard
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import list_units, read_unit
from labelmill.model.read_log import ReadLog


def _read(_, sources, settings, scratch, progress):
    context = ReadContext(settings, scratch, ReadLog())
    units = [unit for source in sources for unit in list_units(source, context)]
    samples = [sample for unit in units for sample in read_unit(unit, context)]
    return samples, f"{scratch.url}/{scratch.put(context.log)}"


def _write(dataset, job):
    samples, log = dataset
    sequence, plan, tasks = make_plan(job, [stage_samples(samples, job)], [log])
    publish(job, sequence, plan, [write_shard(job, task)[0] for task in tasks])


@pytest.fixture
def without_runner(monkeypatch):
    """Makes convert call the graph's steps in turn. Beam takes most of a small run's time."""
    api = importlib.import_module("labelmill.api.convert")
    monkeypatch.setattr(api, "launch", lambda build, *_: build(None))
    monkeypatch.setattr(transforms, "read_sources", _read)
    monkeypatch.setattr(transforms, "write_dataset", _write)
