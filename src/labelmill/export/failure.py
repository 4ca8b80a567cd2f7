"""What a run leaves behind if faults in the data stop it."""

import msgspec

from labelmill.export import index
from labelmill.export.job import Job
from labelmill.export.manifest import Manifest
from labelmill.model.findings import group_findings
from labelmill.samples.notes import Findings


def record_failure(job: Job, manifest: Manifest, findings: Findings) -> None:
    """Save the summary and the findings beside the export, which stays as it was."""
    findings.sort()
    summary = manifest.summary("failed", job.run)
    summary.trainer = job.trainer.name or None
    summary.findings, summary.findings_file = group_findings(findings), index.FAILED_FINDINGS
    with job.destination.home.create(index.FAILED_FINDINGS) as file:
        file.writelines(findings.lines())
    job.destination.home.write(index.SUMMARY, msgspec.json.encode(summary))
