"""The report of a conversion."""

import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from labelmill.beam.faults import explaining_faults
from labelmill.commands.api.check import checking, run_check_job
from labelmill.commands.report.page import Conversion, write_report
from labelmill.export.job import Job
from labelmill.formats.sources.source import Source
from labelmill.model.options import Settings
from labelmill.model.registry import READERS
from labelmill.model.summary import Summary
from labelmill.rules.base import convert_command
from labelmill.rules.check_job import CheckJob
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.verdict import Verdict
from labelmill.samples.job import Progress, new_run
from labelmill.storage.scratch import Scratch

_AS_THEY_ARE: dict[str, Any] = {"max_side": None, "tile": None, "overlap": 0.0}
# Only for these is it worth reading the sources again.
_PICTURED = {
    *("box-clipped", "box-empty", "box-swapped", "mask-invalid", "mask-box-mismatch"),
    *("exif-ignored", "exif-rotated", "image-transcoded", "size-wrong"),
}


def report_conversion(
    url: str,
    job: Job,
    sources: Sequence[Source],
    summary: Summary,
    progress: Progress,
    command: Sequence[str],
) -> None:
    """Read back what was published, or the sources if nothing was, and write the page."""

    def run(check: CheckJob) -> Verdict:
        return run_check_job(
            replace(check, keeps_examples=True, tensorflow=False, progress=progress)
        )

    failed, found = summary.status == "failed", {group.code for group in summary.findings}
    with explaining_faults(), ExitStack() as stack:
        before = None
        is_read_back = not failed and job.settings.to in READERS
        if not is_read_back or found & _PICTURED:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="labelmill-"))
            scratch = Scratch(job.storage, f"{home}/{new_run()}")
            settings = replace(job.settings, beam=(), resize=None, letterbox=False, **_AS_THEY_ARE)
            before = run(
                CheckJob(
                    settings=settings, scratch=scratch, sources=list(sources), spec=TrainingSpec()
                )
            )
        if before and not is_read_back:
            verdict, exif = before, job.settings.exif
        else:
            output = checking([summary.output], _for_reading_back(job), None, None)
            verdict, exif = run(stack.enter_context(output)), "auto"
        offenders = before.offenders if before else []
        own = [e for e in offenders if e.finding and e.finding.code in found]
        made = Conversion(
            summary=summary,
            command=command or shlex.split(convert_command(sources)),
            offenders=own if is_read_back else [],
            exif=job.settings.exif,
            is_read_back=is_read_back,
        )
        write_report(url, verdict, job.storage, exif, made)


def _for_reading_back(job: Job) -> Settings:
    """Renames, filters and the like have been applied already."""
    given = job.settings
    return Settings(
        # Some trainers' records come with a KITTI folder for validation, which detection finds.
        format=None if given.to == "tfrecord" else given.to,
        mount=given.mounted_at(job.destination.root).mount,
        voc_origin=given.voc_origin,
        verify=given.verify,
        workers=given.workers,
        storage_options=given.storage_options,
    )
