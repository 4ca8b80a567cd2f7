"""labelmill.convert"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from labelmill.beam.faults import explaining_faults
from labelmill.beam.launch import count_workers, launch
from labelmill.export.job import SCRATCH, Job, Progress, new_job
from labelmill.export.publish import FAILED_FINDINGS, load_summary
from labelmill.export.versions import aim_at_next_version, remove_version
from labelmill.formats.source import Source, locate_sources
from labelmill.model.errors import LabelmillError, UsageError
from labelmill.model.summary import DataError, Summary
from labelmill.settings.job_file import load_job_file
from labelmill.settings.options import Settings, make_settings, option_name
from labelmill.storage import commit
from labelmill.storage.lock import locked
from labelmill.storage.roots import absolute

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
    `report` is an HTML file to write, also when the data kept the run from publishing.
    """
    job, located = prepare_conversion(sources, output, config, options)
    if not report:
        return run_conversion(job, located)
    from labelmill.api.report import report_conversion
    from labelmill.report.page import claim_report

    url = absolute(report)
    claim_report(url, job.storage)
    try:
        summary = run_conversion(job, located)
    except DataError as error:
        report_conversion(url, job, located, error.summary)
        raise
    if summary.status != "submitted":
        report_conversion(url, job, located, summary)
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
    with explaining_faults():
        job = new_job(output or stored_output, settings)
        locations = as_locations(sources) or stored_sources
        skip = [job.output, job.previous or job.output]
        return job, locate_sources(locations, settings.images, job.storage, skip)


def merge_options(stored: dict[str, Any], options: dict[str, Any]) -> Settings:
    """Flags win over a job file, and Beam's flags follow the file's."""
    given = {option_name(name): value for name, value in options.items() if value is not None}
    settings = make_settings({**stored, **given})
    if "beam" in stored and "beam" in given:
        return replace(settings, beam=make_settings({"beam": stored["beam"]}).beam + settings.beam)
    return settings


def run_conversion(job: Job, sources: Sequence[Source], progress: str | None = None) -> Summary:
    with explaining_faults(), locked(job.storage.folder(job.output)):
        return convert_under_lock(replace(job, progress=Progress(progress)), sources)


def convert_under_lock(job: Job, sources: Sequence[Source]) -> Summary:
    root, job = job.folder, aim_at_next_version(job)
    if not job.settings.keep:
        return _run_graph(job, sources)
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

    try:
        launch(build, job.settings, count_workers(job.settings, sources, job.output))
    except BaseException as error:
        with suppress(OSError):
            job.folder.remove_tree(f"{SCRATCH}/{job.run}")
        is_verdict = isinstance(error, LabelmillError) and error.exit_status in (1, 2)
        if is_verdict and not commit.is_unfinished(job.folder):
            # Shards are kept for the next run only when this one was cut short.
            job.folder.remove_tree(commit.staging_folder(commit.latest_sequence(job.folder) + 1))
            if (summary := load_summary(job)) and summary.status == "failed":
                raise DataError(summary) from None
        raise
    return load_summary(job) or Summary(status="submitted", run=job.run, output=job.output)
