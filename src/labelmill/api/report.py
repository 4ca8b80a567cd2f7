"""The report of a conversion."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from labelmill.api.check import checking, run_check_job
from labelmill.beam.faults import explaining_faults
from labelmill.checks.job import CheckJob
from labelmill.checks.result import CheckResult
from labelmill.checks.spec import TrainingSpec
from labelmill.checks.verdict import Verdict
from labelmill.export.job import Job, Progress, new_run
from labelmill.model import codes
from labelmill.model.findings import FindingGroup
from labelmill.model.summary import Summary
from labelmill.report.page import Conversion, write_report
from labelmill.settings.options import Settings
from labelmill.settings.values import Mount
from labelmill.sources.source import Source
from labelmill.storage.scratch import Scratch

PUBLISHED_WITH_ERRORS = "The export was published, but it will not train as it stands."
# Only for these is it worth reading the sources again.
_PICTURED = {
    kind.code
    for kind in (
        *(codes.BOX_CLIPPED, codes.BOX_EMPTY, codes.BOX_SWAPPED),
        *(codes.MASK_INVALID, codes.MASK_BOX_MISMATCH),
        *(codes.EXIF_IGNORED, codes.EXIF_ROTATED, codes.IMAGE_TRANSCODED, codes.SIZE_WRONG),
    )
}


def report_conversion(
    url: str, job: Job, sources: Sequence[Source], summary: Summary, progress: str | None = None
) -> CheckResult:
    """Read back what was published, or the sources if nothing was, and write the page."""

    def run(check: CheckJob) -> Verdict:
        return run_check_job(
            replace(check, examples=True, tensorflow=False, progress=Progress(progress))
        )

    failed, found = summary.status == "failed", {group.code for group in summary.findings}
    with explaining_faults(), ExitStack() as stack:
        before = None
        if failed or found & _PICTURED:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="labelmill-"))
            scratch = Scratch(job.storage, f"{home}/{new_run()}")
            before = run(
                CheckJob(replace(job.settings, beam=()), list(sources), scratch, TrainingSpec())
            )
        if before and failed:
            verdict, exif = before, job.settings.exif
        else:
            output = checking([summary.output], _for_reading_back(job), None, None)
            verdict, exif = run(stack.enter_context(output)), "auto"
        offenders = before.offenders if before else []
        own = [e for e in offenders if e.finding and e.finding.code in found]
        write_report(url, verdict, job.storage, exif, Conversion(summary, own, job.settings.exif))
    return verdict.result


def errors_read_back(summary: Summary, result: CheckResult) -> list[FindingGroup]:
    """What will keep a published export from training."""
    is_published = summary.status != "failed"
    return [group for group in result.groups if is_published and group.severity == "error"]


def _for_reading_back(job: Job) -> Settings:
    """Renames, filters and the like have been applied already."""
    given = job.settings
    return Settings(
        # Some trainers' records come with a KITTI folder for validation, which detection finds.
        format=None if given.to == "tfrecord" else given.to,
        mount=tuple(Mount(mount.local or job.output, mount.container) for mount in given.mount),
        voc_origin=given.voc_origin,
        workers=given.workers,
        storage_options=given.storage_options,
    )
