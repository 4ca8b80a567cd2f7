"""labelmill.convert"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from labelmill.beam.arguments import BeamFlags, is_detached, refuse_unreachable
from labelmill.beam.faults import explaining_faults
from labelmill.beam.launch import launch
from labelmill.commands.api.arguments import (
    Locations,
    as_locations,
    locations_or_samples,
    merge_options,
)
from labelmill.commands.api.spool import spooled
from labelmill.export.job import Job, destination_at, new_job
from labelmill.export.last_run import input_state, remember, summary_if_repeated
from labelmill.export.overlap import refuse_overlap
from labelmill.export.publish import load_summary
from labelmill.formats.sources.described import as_described
from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model.errors import LabelmillError, TryAgainError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.job_file import load_job_file
from labelmill.model.options import Options, Settings
from labelmill.model.schema import Sample
from labelmill.model.source_spec import SourceSpec
from labelmill.model.summary import DataError, Summary
from labelmill.samples.job import Progress
from labelmill.storage import commit
from labelmill.storage.lock import locked
from labelmill.storage.roots import Location, NoLookupStorage, Storage, absolute
from labelmill.storage.schemes import without_credentials


def convert(
    sources: Locations | Iterable[Sample] | None = None,
    output: Location | None = None,
    *,
    config: Location | None = None,
    report: Location | None = None,
    **options: Any,
) -> Summary:
    """Convert one source, several sources, or any iterable of samples, into `output`.

    Options have the names of the command's flags, with `format` for --from; `beam` takes Beam's
    flags. They win over those in the job file `config`. Raises DataError if the data kept the
    run from publishing, UsageError for wrong settings and TryAgainError for a passing fault.
    `report` is an HTML file to write, also when the data kept the run from publishing.
    """
    locations, samples = locations_or_samples(sources, may_be_empty=bool(config))
    if samples is None:
        job, located = prepare_conversion(locations, output, config, options)
        summary = run_conversion(job, located, report)
    else:
        job, _ = _job_and_sources(None, output, config, options)
        with spooled(samples, job.settings, job.destination) as source:
            summary = run_conversion(job, [source], report)
    if summary.status == "failed":
        raise DataError(summary)
    return summary


def prepare_conversion(
    sources: Locations | None, output: Location | None, config: Location | None, options: Options
) -> tuple[Job, list[Source]]:
    """Check all that can be checked before anything is written."""
    given = as_locations(sources)
    job, stored = _job_and_sources(given, output, config, options)
    with explaining_faults():
        described = [spec for spec in stored if not spec.path] if given else []
        return job, locate_for(job, given or stored, described)


def _job_and_sources(
    given: list[SourceSpec] | None,
    output: Location | None,
    config: Location | None,
    options: Options,
) -> tuple[Job, list[SourceSpec]]:
    """Returns the job file's sources too. `given` is None for samples, which take their place."""
    findings: list[Finding] = []
    stored = load_job_file(os.fspath(config), (), findings) if config else {}
    stored_sources, stored_output = stored.pop("sources", []), stored.pop("output", "")
    version, recipe = stored.pop("version", ""), stored.pop("export", None)
    settings = merge_options(stored, options)
    locations = [] if given is None else given or stored_sources
    with explaining_faults():
        job = prepare_job(output or stored_output, settings, locations)
        if recipe and not settings.fresh:
            job = replace(job, recipe=structs.replace(recipe, version=version))
            _require_list(job, recipe.images)
        return replace(job, findings=(*job.findings, *findings)), stored_sources


def _require_list(job: Job, url: str) -> None:
    refuse_unreachable(job.settings, [url])
    if job.storage.may_list and job.storage.kind(url) != "file":
        raise UsageError(
            f"the job file needs {without_credentials(url)}, which holds the splits and ids; copy "
            "it from the export, or give --fresh to draw new ones"
        )


def prepare_job(output: Location, settings: Settings, locations: Sequence[SourceSpec]) -> Job:
    paths = (*(each.path for each in locations), output, settings.images, settings.previous)
    refuse_unreachable(settings, [absolute(path) for path in paths if path])
    # Only the workers of a detached job need the right to read its buckets.
    is_blind = is_detached(settings) and not settings.keep
    storage = (NoLookupStorage if is_blind else Storage)(settings.storage_options)
    return new_job(destination_at(output, settings, storage), settings)


def locate_for(
    job: Job, locations: Sequence[SourceSpec], described: Sequence[SourceSpec] = ()
) -> list[Source]:
    sources = locate_sources(locations, job.settings.images, job.storage, job.destination.root)
    if described:
        sources = as_described(sources, described, bool(job.settings.images), job.storage)
    refuse_overlap(job.destination, sources)
    return sources


def run_conversion(
    job: Job,
    sources: Sequence[Source],
    report: Location | None = None,
    progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(Progress()),
    show: Callable[[Summary], object] = lambda summary: None,
    command: Sequence[str] = (),
) -> Summary:
    """Return the summary, also of a run that failed. The report repeats the user's `command`."""
    if report:
        # Imported late, since it takes the whole of check with it.
        from labelmill.commands.api.report import report_conversion
        from labelmill.commands.report.page import claim_report

        claim_report(absolute(report), job.storage)
    with explaining_faults(), lock_for(job), progress() as counts:
        state = None if job.recipe else input_state(job, sources)
        if not (summary := summary_if_repeated(job, state) if state else None):
            summary = convert_under_lock(replace(job, progress=counts), sources)
            if state:
                remember(job, state, structs.replace(summary, changed_settings={}))
    # Shown first, so that no fault of the page can hide what was published.
    show(summary)
    if report and not is_detached(job.settings):
        with progress() as counts:
            report_conversion(absolute(report), job, sources, summary, counts, command)
    return summary


def lock_for(job: Job) -> AbstractContextManager[None]:
    """A launcher that leaves could not hold it. The commit's sequence number guards those runs."""
    return nullcontext() if is_detached(job.settings) else locked(job.destination.home)


def convert_under_lock(job: Job, sources: Sequence[Source]) -> Summary:
    def build(pipeline: Any) -> None:
        from labelmill.beam.graph import read_sources, write_dataset

        write_dataset(read_sources(pipeline, sources, job), job)

    job = replace(job.opened(), sources=sources)
    if job.storage.may_list and any(
        source.holds(job.destination.url, job.storage) for source in sources
    ):
        # Until a cut commit has its manifest, its files would be taken for the source's.
        commit.finish_pending(job.destination.folder)
    url, is_waited_for = job.destination.url, not is_detached(job.settings)
    try:
        launch(build, job.settings, sources, url, job.destination.previous or url)
    except BaseException as error:
        with suppress(OSError):
            if is_waited_for and (failed := _clear_up(job, error)):
                return failed
        raise
    if not is_waited_for:
        only_builds = BeamFlags(job.settings.beam).only_builds
        return Summary(status="built" if only_builds else "submitted", run=job.run, output=url)
    if summary := load_summary(job):
        return summary
    raise TryAgainError(f"the job ended, but {url} holds no result of it; run it again")


def _clear_up(job: Job, error: BaseException) -> Summary | None:
    """Returns the summary if the commit failed the job, however the runner put it."""
    folder = job.destination.folder
    job.destination.home.remove_tree(job.scratch_path)
    if not isinstance(error, LabelmillError) or commit.is_unfinished(folder):
        return None
    summary = load_summary(job)
    failed = summary if summary and summary.status == "failed" else None
    # Shards are kept for the next run only when this one was cut short.
    if failed or not isinstance(error, TryAgainError):
        folder.remove_tree(commit.staging_folder(commit.latest_sequence(folder) + 1))
        job.destination.abandon()
    return failed
