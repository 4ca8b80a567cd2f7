"""--keep: each export goes into a new version, and the oldest are removed."""

from collections.abc import Callable
from dataclasses import replace

from labelmill.export.index import lost_files
from labelmill.export.job import Job
from labelmill.export.manifest import MANIFEST, Manifest, load_manifest
from labelmill.formats.writer import Locate, SpecFile
from labelmill.model.errors import UsageError
from labelmill.settings.values import Mount
from labelmill.storage.folder import WORK_FOLDER, WritableFolder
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
    if not job.storage.may_list:
        return job
    _refuse_a_version(job)
    root = job.storage.folder(job.output)
    latest = latest_version(root)
    previous = job.previous and current_export(job.previous, job.storage)
    if not job.settings.keep:
        if latest:
            raise UsageError(f"{job.output} holds versions; add --keep, or name another folder")
        return replace(job, previous=previous)
    if not latest and root.size(LATEST) is not None:
        raise UsageError(f"{job.output}/{LATEST} is not labelmill's; move it away")
    finished = _finished_versions(root)
    # A first run that was killed just before the switch leaves version 1 without a pointer.
    if not latest and finished not in ([], [1]):
        raise UsageError(
            f"{job.output} holds {version_name(finished[0])} but no {LATEST}; put that name in a "
            f"file called {LATEST} to carry on from it, or name another folder"
        )
    if previous == job.output and load_manifest(root) is None:
        previous = f"{job.output}/{version_name(1)}" if finished else None
    # After a rollback there are versions beyond the latest, and they may be in use.
    number = latest + 1
    while number in finished:
        number += 1
    output = f"{job.output}/{version_name(number)}"
    # A mount of the output means the folder that holds the versions.
    mounts = tuple(Mount(m.local or job.output, m.container) for m in job.settings.mount)
    return replace(
        job, output=output, previous=previous, settings=replace(job.settings, mount=mounts)
    )


def switch_version(job: Job) -> None:
    """Point `latest` at the committed version. Safe to run twice, or late."""
    url, name = split_url(job.output)
    root, number = job.storage.folder(url), version_number(name)
    if (replaced := latest_version(root)) < number:
        point_at(root, number)
    prune_versions(job, replaced)


def prune_versions(job: Job, replaced: int = 0) -> None:
    """The version that the latest has `replaced` is the likeliest to be in use, so it goes last."""
    url = split_url(job.output)[0]
    root = job.storage.folder(url)
    latest = latest_version(root)
    older = [number for number in _finished_versions(root) if number < latest]
    kept = sorted(older, key=lambda number: number != replaced)[: (job.settings.keep or 1) - 1]
    for name in root.names(""):
        if 0 < version_number(name) < latest and version_number(name) not in kept:
            remove_version(job, f"{url}/{name}")


def repeats_latest(
    job: Job, manifest: Manifest, spec_at: Callable[[Locate], SpecFile | None]
) -> bool:
    """Whether the latest version can stand for a new one with the same records.

    A version is never amended, so whatever else differs needs a new one.
    """
    root = split_url(job.output)[0]
    if job.previous != f"{root}/{version_name(latest_version(job.storage.folder(root)))}":
        return False
    folder = job.previous_folder
    latest = load_manifest(folder)
    if latest is None or (latest.settings, latest.counts) != (manifest.settings, manifest.counts):
        return False
    spec = spec_at(replace(job, output=job.previous).locate)
    is_same_spec = spec is None or folder.read_if_there(spec.path) == spec.text.encode()
    return is_same_spec and not lost_files(folder, latest)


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


def _finished_versions(root: WritableFolder) -> list[int]:
    """The newest first."""
    names = filter(version_number, root.names(""))
    return sorted((version_number(n) for n in names if root.size(f"{n}/{MANIFEST}")), reverse=True)


def _refuse_a_version(job: Job) -> None:
    parent, name = split_url(job.output)
    if (name == LATEST or version_number(name)) and latest_version(job.storage.folder(parent)):
        raise UsageError(
            f"{job.output} is a version, and versions never change; give -o {parent} with --keep"
        )
