"""Running a graph to its end. Beam is imported only once the workers have been started."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from labelmill.beam.arguments import BeamFlags, is_detached, refuse_unreachable
from labelmill.beam.faults import marked_fault
from labelmill.beam.quiet import quiet
from labelmill.beam.workers import WorkerPool, available_cores, end_spare
from labelmill.formats.sources.source import Source
from labelmill.model.errors import LabelmillError, TryAgainError, UsageError
from labelmill.model.limits import MB
from labelmill.model.options import Settings
from labelmill.storage.local import LocalFolder
from labelmill.storage.roots import ZIP_PREFIX, scheme_of, split_url
from labelmill.storage.schemes import without_credentials

# Below these, starting worker processes takes longer than the work that they would share.
_SMALL_FILES, _SMALL_BYTES = 1500, 250 * MB


def launch(
    build: Callable[[Any], object], settings: Settings, sources: Sequence[Source], *others: str
) -> None:
    """`others` are the further URLs that the workers must reach."""
    roots = {root for s in sources for root in (s.root, s.images_root, *s.other_roots)}
    refuse_unreachable(settings, sorted({*roots, *others}))
    schemes = set(filter(None, map(scheme_of, (*roots, *others))))
    flags = BeamFlags(settings.beam)
    workers = 1 if "memory" in schemes else settings.workers or flags.workers
    if flags.runner == "local" and not workers:
        workers = 1 if _are_small(sources, roots) else available_cores()
    pool = WorkerPool(workers) if flags.runner == "local" and workers and workers > 1 else None
    end_spare()
    try:
        with quiet():
            from labelmill.beam.local.flags import sort_arguments
            from labelmill.beam.runners import Pipeline

            if settings.beam and (words := sort_arguments(settings.beam)[1]):
                raise UsageError(f"{words[0]!r} is not one of Beam's options")
            pipeline = Pipeline(settings.beam, workers=workers, _pool=pool, _schemes=schemes)
            build(pipeline)
            _run(pipeline, flags, waits=not is_detached(settings))
    finally:
        if pool:
            pool.close()


def _run(pipeline: Any, flags: BeamFlags, waits: bool) -> None:
    result = None
    try:
        result = pipeline.run()
        if waits:
            result.wait_until_finish()
    except KeyboardInterrupt:
        if result is not None and flags.runner != "local":
            with suppress(Exception):
                result.cancel()
        raise
    except Exception as error:
        if fault := marked_fault(error):
            raise fault from None
        if flags.runner == "local" or isinstance(error, LabelmillError):
            raise
        raise _cluster_fault(error, flags["runner"], is_submitted=result is not None) from None


def _cluster_fault(error: Exception, runner: str, is_submitted: bool) -> LabelmillError:
    lines = [line.strip() for line in str(error).splitlines() if not line.startswith("\tat ")]
    reason = without_credentials(" ".join(lines)) or type(error).__name__
    if len(reason) > 900:
        reason = f"{reason[:300]} ... {reason[-500:]}"
    if is_submitted:
        return TryAgainError(f"the job failed on the {runner}: {reason}")
    is_refused = isinstance(error, ValueError) or getattr(error, "code", 0) in (400, 401, 403, 404)
    kind = UsageError if is_refused else TryAgainError
    return kind(f"the job could not be submitted to the {runner}: {reason}")


def _are_small(sources: Sequence[Source], roots: set[str]) -> bool:
    if len(sources) == 1 and (extent := sources[0].extent):
        is_local = not any(map(scheme_of, roots))
        return is_local and extent[0] < _SMALL_FILES and extent[1] < _SMALL_BYTES
    return all(map(_is_small, roots))


def _is_small(root: str) -> bool:
    """Count a bounded number of local files. A remote source never counts as small."""
    if scheme_of(root):
        return False
    if root.startswith(ZIP_PREFIX):
        parent, name = split_url(root.removeprefix(ZIP_PREFIX))
        return (LocalFolder(parent).size(name) or 0) < _SMALL_BYTES / 5
    sizes = [entry.size for entry in islice(LocalFolder(root).walk(), _SMALL_FILES)]
    return len(sizes) < _SMALL_FILES and sum(sizes) < _SMALL_BYTES
