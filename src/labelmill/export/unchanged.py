"""Knowing, without reading the source, that an export is still what a sync would give."""

from labelmill.export.index import lost_files
from labelmill.export.job import Job
from labelmill.export.manifest import FINDINGS, load_manifest
from labelmill.model.summary import Changes, Summary
from labelmill.storage import commit
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.versions import current_export

STAMP = f"{WORK_FOLDER}/stamp"


def summary_if_intact(job: Job, stamp: str) -> Summary | None:
    """The summary of the current export, if it was made from this state and is all there."""
    folder = job.storage.folder(current_export(job.output, job.storage))
    if folder.read_if_there(STAMP) != stamp.encode() or commit.is_unfinished(folder):
        return None
    manifest = load_manifest(folder)
    if manifest is None or lost_files(folder, manifest):
        return None
    return Summary(
        status="unchanged",
        run=job.run,
        output=folder.url,
        format=manifest.settings["to"],
        trainer=manifest.settings["trainer"] if manifest.spec else None,
        sources=manifest.sources,
        labels=manifest.labels,
        masks=manifest.masks,
        counts=manifest.counts,
        changes=Changes(),
        shards_kept=sum(map(len, manifest.shards.values())),
        findings_file=FINDINGS,
        spec_file=manifest.spec,
    )
