"""The graphs' steps, called in turn."""

import importlib

import msgspec

from labelmill.beam import checking, transforms
from labelmill.checks.inspection import inspect_batch
from labelmill.checks.reading import list_check_units, parse_unit, select_for_check
from labelmill.checks.verdict import VERDICT, judge
from labelmill.export.plan import make_plan
from labelmill.export.publish import publish
from labelmill.export.write_shard import write_shard
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import list_units, read_unit
from labelmill.model.read_log import ReadLog
from labelmill.samples.stage import stage_samples


def _read(_, sources, job):
    scratch = job.scratch
    context = ReadContext(job.settings, scratch, ReadLog())
    units = [unit for source in sources for unit in list_units(source, context)]
    samples = [sample for unit in units for sample in read_unit(unit, context)]
    return samples, f"{scratch.url}/{scratch.put(context.log)}"


def _write(dataset, job):
    samples, log = dataset
    sequence, plan, tasks = make_plan(job, [stage_samples(samples, job)], [log])
    publish(job, sequence, plan, [write_shard(job, task)[0] for task in tasks])


def _check(_, job):
    units, listed = zip(*(list_check_units(source, job) for source in job.sources), strict=True)
    parsed = [parse_unit(unit, job) for of_source in units for unit in of_source]
    tasks, selected = select_for_check(job, [*listed, *parsed])
    verdict = judge(job, selected, [inspect_batch(task, job) for task in tasks])
    job.scratch.folder.write(VERDICT, msgspec.msgpack.encode(verdict))


def bypass_runner(monkeypatch):
    for name in ("convert", "check"):
        api = importlib.import_module(f"labelmill.api.{name}")
        monkeypatch.setattr(api, "launch", lambda build, *_: build(None))
    monkeypatch.setattr(transforms, "read_sources", _read)
    monkeypatch.setattr(transforms, "write_dataset", _write)
    monkeypatch.setattr(checking, "check_sources", _check)
