"""Knowing, without reading the source, that an export is still what a sync would give."""

import msgspec

from labelmill.export.index import STAMP, SUMMARY
from labelmill.export.intact import lost_files, note_intact
from labelmill.export.job import Job
from labelmill.export.manifest import load_manifest
from labelmill.model.summary import Changes, Summary
from labelmill.storage import commit
from labelmill.storage.versions import current_export


def summary_if_intact(job: Job, stamp: str) -> Summary | None:
    """The summary of the current export, if it was made from this state and is all there."""
    folder = job.storage.folder(current_export(job.destination.root, job.storage))
    if folder.read_if_there(STAMP) != stamp.encode() or commit.is_unfinished(folder):
        return None
    manifest = load_manifest(folder)
    if manifest is None or lost_files(folder, manifest):
        return None
    note_intact(folder)
    stored = msgspec.json.decode(folder.read_if_there(SUMMARY) or b"null", type=Summary | None)
    summary = manifest.summary("unchanged", job.run)
    summary.output, summary.changes = folder.url, Changes()
    summary.shards_kept = sum(map(len, manifest.shards.values()))
    if stored:
        summary.patterns, summary.num_classes = stored.patterns, stored.num_classes
    return summary
