"""--keep: each export goes into a new version, and the oldest are removed."""

from dataclasses import replace

from labelmill.export.job import Job
from labelmill.export.manifest import MANIFEST, load_manifest
from labelmill.model.errors import UsageError
from labelmill.settings.values import Mount
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.roots import split_url
from labelmill.storage.versions import (
    LATEST,
    current_export,
    latest_version,
    point_at,
    version_name,
    version_number,
)


def aim_at_next_version(job: Job) -> Job:
    """Call it under the lock. Without --keep, it only makes sure that there are no versions."""
    root = job.storage.folder(job.output)
    latest = latest_version(root)
    previous = job.previous and current_export(job.previous, job.storage)
    if not job.settings.keep:
        if latest:
            raise UsageError(f"{job.output} holds versions; add --keep, or name another folder")
        return replace(job, previous=previous)
    if not latest and root.size(LATEST) is not None:
        raise UsageError(f"{job.output}/{LATEST} is not labelmill's; move it away")
    output = f"{job.output}/{version_name(latest + 1)}"
    if previous == job.output and load_manifest(root) is None:
        previous = None
    # A mount of the output means the folder that holds the versions.
    mounts = tuple(Mount(m.local or job.output, m.container) for m in job.settings.mount)
    return replace(
        job, output=output, previous=previous, settings=replace(job.settings, mount=mounts)
    )


def switch_version(job: Job) -> None:
    """Point `latest` at the committed version. Safe to run twice, or late."""
    url, name = split_url(job.output)
    root, number = job.storage.folder(url), version_number(name)
    if latest_version(root) < number:
        point_at(root, number)
    for old in root.names(""):
        if 0 < version_number(old) <= number - (job.settings.keep or 1):
            remove_version(job, f"{url}/{old}")


def remove_version(job: Job, url: str) -> None:
    """Only what labelmill wrote, and the manifest last, so that a cut removal is taken up again."""
    folder = job.storage.folder(url)
    manifest = load_manifest(folder)
    list(folder.each(folder.remove, manifest.owned - {MANIFEST} if manifest else ()))
    folder.remove_tree(WORK_FOLDER)
    parent, name = split_url(url)
    # From the parent, this removes the version's folder too if it is now empty.
    if manifest or folder.size(MANIFEST) is None:
        job.storage.folder(parent).remove(f"{name}/{MANIFEST}")
