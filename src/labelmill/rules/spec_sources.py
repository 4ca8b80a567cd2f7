"""From a training spec to the files that the trainer will read."""

from dataclasses import replace

from msgspec import structs

from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model.errors import UsageError
from labelmill.model.options import Settings
from labelmill.model.schema import Split
from labelmill.rules.check_job import CheckJob
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.spec_paths import SpecPaths
from labelmill.storage.roots import Storage, path_under, split_url


def sources_of(spec: TrainingSpec, home: str, settings: Settings, storage: Storage) -> list[Source]:
    """Find its records and KITTI folders at its paths, or else near its own folder, `home`."""
    places = SpecPaths(settings, [home], storage)
    beside = [f"{home}/{name}" for name in storage.folder(home).names("")]
    matches = (
        places.matches(each.pattern, [] if each.pattern.endswith("/*") else beside)[0] or []
        for each in (*spec.train, *spec.val)
    )
    folders = sorted({split_url(url)[0] for urls in matches for url in urls})
    records = locate_sources(folders, settings.images, storage) if folders else []
    sources = [structs.replace(source, format="tfrecord") for source in records]
    for each in (each for each in spec.folders if each.labels and each.images):
        labels, images = (places.find(path, "folder")[0] for path in (each.labels, each.images))
        if labels and images and (sources or each.split == "train"):
            root, only = split_url(labels)
            name = f"{split_url(root)[1]}/{only}"
            source = Source(name, root, images, only, f"{each.split}: ", each.split)
            sources.append(structs.replace(source, images_under="", format="kitti"))
    if sources:
        return sources
    named = [each.pattern for each in spec.train] + [each.labels for each in spec.folders]
    if settings.mount and named:
        raise UsageError(
            f"{spec.name} names {named[0]}, but there is nothing at {places.local(named[0])[0]}; "
            "correct the path, or --mount"
        )
    raise UsageError(f"{spec.name} names no records that are here; give their PATH, or --mount")


def following_spec(job: CheckJob, is_own: bool) -> CheckJob:
    """Narrow the check to what its spec names. An export's own spec covers all of it."""
    job = _preferring_records(job)
    return _with_spec_images(job if is_own else _only_matched(job))


def _places(job: CheckJob) -> SpecPaths:
    return SpecPaths(job.settings, [source.root for source in job.sources], job.storage)


def _preferring_records(job: CheckJob) -> CheckJob:
    """A folder with labels and their records is checked for the records, if the spec names them."""
    if job.settings.format or job.exports or any(s.only or s.format for s in job.sources):
        return job
    places = _places(job)
    named = [url for each in job.spec.train for url in places.matches(each.pattern, [])[0] or []]
    if all(any(url.startswith(f"{source.root}/") for url in named) for source in job.sources):
        return replace(job, settings=replace(job.settings, format="tfrecord"))
    return job


def _with_spec_images(job: CheckJob) -> CheckJob:
    """Records without pixels get their images from where the spec says."""
    folders = {source.images for source in (*job.spec.train, *job.spec.val) if source.images}
    if job.settings.images or len(folders) != 1:
        return job
    root, _ = _places(job).find(folders.pop(), "folder")
    if root is None or root == "/":
        return job
    moved = [
        s if s.format == "kitti" else structs.replace(s, images_root=root) for s in job.sources
    ]
    return replace(job, sources=moved)


def _only_matched(job: CheckJob) -> CheckJob:
    """Leave out the record files in a folder that the spec's patterns do not match."""
    spec, places, storage = job.spec, _places(job), job.storage
    folders = [s.root for s in job.sources if not s.only and storage.kind(s.root) == "folder"]
    known = [f"{root}/{name}" for root in folders for name in storage.folder(root).names("")]
    # A file that is both trained and validated on gets no split.
    splits: dict[str, Split | None] = {}
    for is_val, each in [(False, s) for s in spec.train] + [(True, s) for s in spec.val]:
        # A pattern that is at fault gets a finding, and may have been meant for any file.
        if not (urls := places.matches(each.pattern, known)[0]):
            return job
        for url in urls:
            in_fold = spec.fold_marker and spec.fold_marker in url
            split: Split = "val" if is_val or in_fold else "train"
            splits[url] = split if splits.get(url, split) == split else None

    def narrowed(source: Source) -> Source:
        inside = {path_under(url, source.root): split for url, split in splits.items()}
        used = {path: split for path, split in inside.items() if path}
        return structs.replace(source, records=used) if used and not source.only else source

    return replace(job, sources=list(map(narrowed, job.sources))) if spec.train else job
