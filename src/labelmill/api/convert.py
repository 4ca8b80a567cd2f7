"""labelmill.convert"""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from labelmill.beam.arguments import BeamFlags, is_detached, refuse_unreachable
from labelmill.beam.faults import explaining_faults
from labelmill.beam.launch import launch
from labelmill.export.job import SCRATCH, Job, Progress, new_job
from labelmill.export.publish import FAILED_FINDINGS, load_summary
from labelmill.export.versions import aim_at_next_version, remove_version
from labelmill.model.errors import LabelmillError, TryAgainError, UsageError
from labelmill.model.summary import DataError, Summary
from labelmill.settings.job_file import load_job_file
from labelmill.settings.options import Settings, make_settings, option_name
from labelmill.sources.source import Source, locate_sources
from labelmill.storage import commit
from labelmill.storage.lock import locked
from labelmill.storage.roots import NoLookupStorage, Storage, absolute

Location = str | os.PathLike[str]


def convert(
    sources: Location | Iterable[Location] | None = None,
    output: Location | None = None,
    *,
    config: Location | None = None,
    report: Location | None = None,
    **options: Any,
) -> Summary:
    """Convert one source, or merge several, into `output`.

    Options have the names of the command's flags, with `format` for --from; `beam` takes Beam's
    flags. They win over those in the job file `config`. Raises DataError if the data kept the
    run from publishing, UsageError for wrong settings and TryAgainError for a passing fault.
    `report` is an HTML file to write, also when the data kept the run from publishing. The export
    is read back for it, and an error found then raises DataError although the export is published.
    """
    job, located = prepare_conversion(sources, output, config, options)
    if not report:
        return run_conversion(job, located)
    from labelmill.api.report import PUBLISHED_WITH_ERRORS, errors_read_back, report_conversion
    from labelmill.report.page import claim_report

    url = absolute(report)
    claim_report(url, job.storage)
    try:
        summary = run_conversion(job, located)
    except DataError as error:
        report_conversion(url, job, located, error.summary)
        raise
    if is_detached(job.settings):
        return summary
    if errors := errors_read_back(summary, report_conversion(url, job, located, summary)):
        summary.findings = [*errors, *summary.findings]
        fault = DataError(summary)
        fault.add_note(PUBLISHED_WITH_ERRORS)
        raise fault
    return summary


def as_locations(sources: Location | Iterable[Location] | None) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources or []
    return [os.fspath(source) for source in listed]


def prepare_conversion(
    sources: Location | Iterable[Location] | None,
    output: Location | None,
    config: Location | None,
    options: dict[str, Any],
) -> tuple[Job, list[Source]]:
    """Check all that can be checked before anything is written."""
    stored = load_job_file(os.fspath(config)) if config else {}
    stored_sources, stored_output = stored.pop("sources", []), stored.pop("output", "")
    settings = merge_options(stored, options)
    locations = as_locations(sources) or stored_sources
    with explaining_faults():
        job = prepare_job(output or stored_output, settings, locations)
        skip = [job.output, job.previous or job.output]
        return job, locate_sources(locations, settings.images, job.storage, skip)


def prepare_job(output: Location, settings: Settings, locations: Sequence[str]) -> Job:
    paths = (*locations, output, settings.images, settings.previous)
    refuse_unreachable(settings, [absolute(path) for path in paths if path])
    # Only the workers of a detached job need the right to read its buckets.
    is_blind = is_detached(settings) and not settings.keep
    return new_job(
        output, settings, (NoLookupStorage if is_blind else Storage)(settings.storage_options)
    )


def merge_options(stored: dict[str, Any], options: dict[str, Any]) -> Settings:
    """Flags win over a job file, and Beam's flags follow the file's."""
    given = {option_name(name): value for name, value in options.items() if value is not None}
    settings = make_settings({**stored, **given})
    if "beam" in stored and "beam" in given:
        return replace(settings, beam=make_settings({"beam": stored["beam"]}).beam + settings.beam)
    return settings


def run_conversion(job: Job, sources: Sequence[Source], progress: str | None = None) -> Summary:
    with explaining_faults(), lock_for(job):
        return convert_under_lock(replace(job, progress=Progress(progress)), sources)


def lock_for(job: Job) -> AbstractContextManager[None]:
    """A launcher that leaves could not hold it. The commit's sequence number guards those runs."""
    return nullcontext() if is_detached(job.settings) else locked(job.storage.folder(job.output))


def convert_under_lock(job: Job, sources: Sequence[Source]) -> Summary:
    if not job.settings.keep or is_detached(job.settings):
        return _run_graph(aim_at_next_version(job), sources)
    root, job = job.folder, aim_at_next_version(job)
    try:
        summary = _run_graph(job, sources)
    except DataError as error:
        root.copy_from(job.folder, FAILED_FINDINGS, FAILED_FINDINGS)
        remove_version(job, job.output)
        error.summary.output = root.url
        raise
    except UsageError:
        remove_version(job, job.output)
        raise
    root.remove(FAILED_FINDINGS)
    if summary.output != job.output:
        remove_version(job, job.output)
    return summary


def _run_graph(job: Job, sources: Sequence[Source]) -> Summary:
    def build(pipeline: Any) -> None:
        from labelmill.beam.transforms import read_sources, write_dataset

        write_dataset(read_sources(pipeline, sources, job.settings, job.scratch, job.progress), job)

    is_waited_for = not is_detached(job.settings)
    try:
        launch(build, job.settings, sources, job.output, job.previous or job.output)
    except BaseException as error:
        if is_waited_for:
            with suppress(OSError):
                _clear_up(job, error)
        raise
    summary = load_summary(job) if is_waited_for else None
    if summary:
        return summary
    if is_waited_for:
        raise TryAgainError(f"the job ended, but {job.output} holds no result of it; run it again")
    only_builds = BeamFlags(job.settings.beam).only_builds
    return Summary(status="built" if only_builds else "submitted", run=job.run, output=job.output)


def _clear_up(job: Job, error: BaseException) -> None:
    """Raises DataError if the commit failed the job, however the runner put it."""
    job.folder.remove_tree(f"{SCRATCH}/{job.run}")
    if not isinstance(error, LabelmillError) or commit.is_unfinished(job.folder):
        return
    summary = load_summary(job)
    has_failed = summary is not None and summary.status == "failed"
    # Shards are kept for the next run only when this one was cut short.
    if has_failed or not isinstance(error, TryAgainError):
        job.folder.remove_tree(commit.staging_folder(commit.latest_sequence(job.folder) + 1))
    if summary and has_failed:
        raise DataError(summary) from None
