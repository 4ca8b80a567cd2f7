"""Reading a source with its own options, map and split."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from labelmill.formats.base import ReadContext
from labelmill.formats.sources.source import Source
from labelmill.model.read_log import ReadLog
from labelmill.model.renaming import merge_classes, own_ids, rename_classes
from labelmill.model.schema import Sample
from labelmill.model.source_spec import with_own_options

T = TypeVar("T")


def with_options_of(
    source: Source, context: ReadContext, read: Callable[[ReadContext], Iterable[T]]
) -> Iterator[T]:
    """Call `read` with the source's settings, and apply its map to the classes that it declares."""
    if not (source.options or source.pinned):
        yield from read(context)
        return
    settings = with_own_options(context.settings, source.options)
    # A reader takes a name that either map holds as one that the user knows of.
    settings, log = replace(settings, map={**settings.map, **source.renames}), ReadLog()
    yield from read(replace(context, settings=settings, log=log))
    _rename_declared(log, source)
    if source.pinned:
        log.detected = [structs.replace(d, splits=f"all {source.pinned}") for d in log.detected]
    context.log.extend(log)


def samples_of(
    source: Source, context: ReadContext, read: Callable[[ReadContext], Iterable[Sample]]
) -> Iterator[Sample]:
    """Yield the samples that `read` gives, with the source's map and split applied."""
    renames, used = source.renames, set[str]()
    for sample in with_options_of(source, context, read):
        if renames:
            used.update(sample.region_names, (item.name for item in sample.objects))
            sample = rename_classes(sample, lambda name: renames.get(name, name))
        yield sample.replace(split=source.pinned) if source.pinned else sample
    context.log.renamed += [(source.name, name) for name in used & renames.keys()]


def _rename_declared(log: ReadLog, source: Source) -> None:
    if not (renames := source.renames):
        return
    log.renamed += [(source.name, n) for n, _ in log.classes + log.spare_classes if n in renames]
    merged = merge_classes(own_ids(log.classes), renames)
    log.classes = [(name, id) for name, ids in merged.items() for id in ids]
    log.spare_classes = [(renames.get(name, name), id) for name, id in log.spare_classes]
    log.skeletons = [(renames.get(name, name), each) for name, each in log.skeletons]
    log.supercategories = [(renames.get(name, name), each) for name, each in log.supercategories]
