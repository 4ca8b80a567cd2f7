"""Running a graph to its end. Beam is imported only once the workers have been started."""

import gc
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from labelmill.beam.arguments import asked_workers, runner_kind
from labelmill.beam.faults import marked_fault
from labelmill.beam.quiet import quiet
from labelmill.beam.workers import WorkerPool, available_cores
from labelmill.formats.source import Source
from labelmill.model.errors import UsageError
from labelmill.model.limits import MB
from labelmill.settings.options import Settings
from labelmill.storage.local import LocalFolder
from labelmill.storage.roots import ZIP_PREFIX, scheme_of, split_url

# Below these, starting worker processes takes longer than the work that they would share.
_SMALL_FILES, _SMALL_BYTES = 1500, 250 * MB


def count_workers(settings: Settings, sources: Sequence[Source], *others: str) -> int:
    roots = {root for source in sources for root in (source.root, source.images_root)}
    if any(scheme_of(url) == "memory" for url in (*roots, *others)):
        return 1
    asked = settings.workers or asked_workers(settings.beam)
    return asked or (1 if all(map(_is_small, roots)) else available_cores())


def launch(build: Callable[[Any], object], settings: Settings, workers: int) -> None:
    is_local = runner_kind(settings.beam) == "local"
    pool = WorkerPool(workers) if is_local and workers > 1 else None
    try:
        with quiet():
            collects = gc.isenabled()
            gc.disable()
            try:
                from labelmill.beam.runners import Pipeline, sort_arguments
            finally:
                if collects:
                    gc.enable()
            if settings.beam and (words := sort_arguments(settings.beam)[1]):
                raise UsageError(f"{words[0]!r} is not one of Beam's options")
            pipeline = Pipeline(settings.beam, workers=workers, _pool=pool)
            build(pipeline)
            try:
                pipeline.run().wait_until_finish()
            except Exception as error:
                if fault := marked_fault(error):
                    raise fault from None
                raise
    finally:
        if pool:
            pool.close()


def _is_small(root: str) -> bool:
    """Looks at a bounded number of files, and at none that are remote."""
    if scheme_of(root):
        return False
    if root.startswith(ZIP_PREFIX):
        parent, name = split_url(root.removeprefix(ZIP_PREFIX))
        return (LocalFolder(parent).size(name) or 0) < _SMALL_BYTES / 5
    sizes = [entry.size for entry in islice(LocalFolder(root).walk(), _SMALL_FILES)]
    return len(sizes) < _SMALL_FILES and sum(sizes) < _SMALL_BYTES
