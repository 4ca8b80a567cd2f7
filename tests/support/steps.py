"""The graphs' steps, called in turn."""

import importlib
from collections import defaultdict

import msgspec

from labelmill.beam import checking, steps, transforms
from labelmill.export.plan import make_plan
from labelmill.export.publish import claim_commit, move_files, publish
from labelmill.export.write_shard import write_shard
from labelmill.export.written import Written
from labelmill.formats.base import ReadContext
from labelmill.formats.reading import list_units, read_unit
from labelmill.rules.copies import find_alike, find_identical
from labelmill.rules.inspection import Inspected, inspect_batch
from labelmill.rules.reading import list_check_units, parse_unit, select_for_check
from labelmill.rules.verdict import VERDICT, judge
from labelmill.samples.contents import sizes_in, with_contents
from labelmill.samples.logs import growing_log, store_log
from labelmill.samples.stage import stage_samples


def _read(_, sources, job):
    scratch = job.scratch
    context = ReadContext(job.settings, scratch, growing_log())
    units = [unit for source in sources for unit in list_units(source, context)]
    samples = [sample for unit in units for sample in read_unit(unit, context)]
    return samples, f"{scratch.url}/{scratch.put(store_log(context.log, scratch))}"


def _merged(total, parts):
    for part in parts:
        total.merge(part)
    return total


def _grouped(lists):
    groups = defaultdict(list)
    for key, data in (pair for pairs in lists for pair in pairs):
        groups[key].append(data)
    return groups.items()


def _write(dataset, job):
    samples, log = dataset
    batch = stage_samples(samples, job)
    shared = steps.sizes_to_compare(sizes_in(batch), job)
    staged = with_contents(job.scratch.put(batch), shared, job)
    sequence, plan, tasks = make_plan(job, [staged], [log])
    written = _merged(Written(), (write_shard(job, task) for task in tasks))
    for part in claim_commit(job, sequence, plan, written):
        move_files(job, part)
    publish(job, sequence)


def _check(_, job):
    units, listed = zip(*(list_check_units(source, job) for source in job.sources), strict=True)
    parsed = [parse_unit(unit, job) for of_source in units for unit in of_source]
    tasks, selected = select_for_check(job, [*listed, *parsed])
    inspected = [inspect_batch(task, job) for task in tasks]
    identical = [find_identical(*each, job) for each in _grouped(pair[0] for pair in inspected)]
    alike = [find_alike(*each, job) for each in _grouped(pair[0] for pair in identical)]
    merged = _merged(Inspected(), (pair[1] for pair in inspected))
    verdict = judge(job, selected, merged, [*(pair[1] for pair in identical), *alike])
    job.scratch.folder.write(VERDICT, msgspec.msgpack.encode(verdict))


def bypass_runner(monkeypatch):
    for name in ("convert", "check"):
        api = importlib.import_module(f"labelmill.commands.api.{name}")
        monkeypatch.setattr(api, "launch", lambda build, *_: build(None))
    monkeypatch.setattr(transforms, "read_sources", _read)
    monkeypatch.setattr(transforms, "write_dataset", _write)
    monkeypatch.setattr(checking, "check_sources", _check)
