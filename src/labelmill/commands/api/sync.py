"""One unattended run: ask the tools whether anything changed, fetch, convert, publish."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from msgspec import structs

import labelmill
from labelmill.beam.faults import explaining_faults
from labelmill.commands.api.arguments import merge_options
from labelmill.commands.api.convert import convert_under_lock, locate_for, lock_for, prepare_job
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.unchanged import summary_if_intact
from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model import values
from labelmill.model.errors import BadInputError, LabelmillError, TryAgainError, UsageError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from labelmill.model.options import Options
from labelmill.model.remote_options import parse_duration, parse_remote
from labelmill.model.summary import Summary
from labelmill.remotes.base import Target, Tool
from labelmill.remotes.cache import cache_name, refresh
from labelmill.remotes.cvat import Cvat
from labelmill.remotes.label_studio import LabelStudio
from labelmill.samples.job import NO_PROGRESS, Progress

_TOOLS: dict[str, type[Tool]] = {"cvat": Cvat, "label_studio": LabelStudio}
_DEFAULT_DEADLINE = "6h"


class _Overdue(KeyboardInterrupt):
    """Of a kind that no step takes for a fault in the data."""


def sync(
    config: str,
    output: str | None,
    options: Options,
    deadline: str | None = None,
    allow_shrink: bool = False,
    force: bool = False,
    progress: Progress = NO_PROGRESS,
) -> Summary:
    stored = load_job_file(config, SYNC_KEYS)
    own = {
        key: stored.pop(key, None) for key in (*SYNC_KEYS, "sources", "output", "version", "export")
    }
    with _blaming("--deadline" if deadline else f"{config}: deadline"):
        seconds = parse_duration(deadline or own["deadline"] or _DEFAULT_DEADLINE)
    with _blaming(f"{config}: allow_shrink"):
        allow_shrink = values.flag(own["allow_shrink"]) or allow_shrink
    remotes, folder = [], os.path.dirname(os.path.abspath(config))
    for key in _TOOLS:
        if own[key] is not None:
            with _blaming(f"{config}: {key}"):
                remotes.append(parse_remote(key, own[key], folder))
    if not (remotes or own["sources"]):
        raise UsageError(f"{config} names nothing to sync from; add cvat, label_studio or sources")
    end = time.monotonic() + seconds
    with _within(seconds), explaining_faults(), ExitStack() as stack:
        tools = [_TOOLS[remote.tool](remote, end) for remote in remotes]
        for tool in tools:
            stack.callback(tool.server.close)
        settings = merge_options(stored, options)
        job = prepare_job(output or own["output"] or "", settings, own["sources"] or [])
        job = replace(job, refuses_shrinking=not allow_shrink, progress=progress)
        sources = locate_for(job, own["sources"]) if own["sources"] else []
        stack.enter_context(lock_for(job))
        return _sync(job, tools, sources, force)


def _sync(job: Job, tools: Sequence[Tool], sources: list[Source], force: bool) -> Summary:
    # Taken before fetching, so that an edit made meanwhile shows as a change next time.
    wanted = [(tool, target) for tool in tools for target in tool.targets()]
    if not (wanted or sources):
        raise LabelmillError(
            "CVAT has no completed work, so nothing was published; a task counts once all its jobs "
            "are at the stage acceptance and in the state completed, or leave out only_completed"
            if any(tool.remote.only_completed for tool in tools)
            else "CVAT has no task with frames, so nothing was published"
        )
    state = fingerprint(
        labelmill.__version__,
        [(tool.remote.url, cache_name(tool, target), target.state) for tool, target in wanted],
        (recorded_settings(job.settings), job.fixed_ids, job.locate(), job.settings.keep),
        job.excluded,
    )
    # A folder has no cheaper way to tell of a change than an incremental conversion.
    if not (sources or force or job.settings.fresh) and (summary := summary_if_intact(job, state)):
        return summary
    cache = refresh(job.destination.root, wanted, job.storage, force)
    is_whole, is_several = not (cache.faults or sources), len(wanted) + len(sources) > 1
    first_of_task: dict[int, str] = {}
    for tool, target in wanted:
        source = _source(job, tool, target, cache.files[cache_name(tool, target)], is_several)
        sources.append(source)
        if target.part_of is not None:
            job.same_roots[source.root] = first_of_task.setdefault(target.part_of, source.root)
    job = replace(
        job,
        findings=(*job.findings, *cache.faults, *cache.notes),
        stamp=state if is_whole else "",
    )
    return convert_under_lock(job, sources)


def _source(job: Job, tool: Tool, target: Target, file: str, is_one_of_several: bool) -> Source:
    (source,), name = locate_sources([file], None, job.storage), cache_name(tool, target)
    # A path does not name its task, so --group-by is tried on the task's name too.
    whole = name if target.part_of is None else f"cvat-task-{target.part_of}"
    is_group = job.settings.group_by and re.search(job.settings.group_by, whole)
    return structs.replace(
        source,
        name=name,
        prefix=f"{name}: " * is_one_of_several,
        format=tool.format,
        group=whole if is_group and target.kind != "project" else None,
        crowd_classes=target.crowd_classes,
        spare_classes=target.spare_classes,
    )


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise UsageError(f"{place}: {error}") from None


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    """Only the main thread can be interrupted. Elsewhere the deadline binds the servers alone."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    has_passed = threading.Event()

    def interrupt(number: int, frame: object) -> None:
        has_passed.set()
        raise _Overdue

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except (_Overdue, Exception):
        # Beam replaces what is raised inside a step with an exception of its own.
        if not has_passed.is_set():
            raise
        message = f"the deadline of {seconds:g} s has passed; the next run carries on"
        raise TryAgainError(message) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
