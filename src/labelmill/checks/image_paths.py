"""Layout A's images, opened by the trainer's rule: directory/ + frame/id + . + extension."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from labelmill.checks import codes
from labelmill.checks.job import CheckJob
from labelmill.checks.spec_files import Roles
from labelmill.checks.spec_paths import SpecPaths
from labelmill.checks.statistics import SeenFile, Statistics
from labelmill.model.findings import Finding
from labelmill.sources import paths
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.roots import ZIP_PREFIX, Storage, split_url


class _Images:
    """The files under a folder, which is listed only where frames point: it may be /."""

    def __init__(self, root: str | None, storage: Storage) -> None:
        self._root, self._storage = root, storage
        self._extensions: dict[str, dict[str, set[str]]] = {}

    def extensions_of(self, frame: str) -> set[str]:
        *folders, stem = [part for part in frame.split("/") if part not in ("", ".")] or [""]
        folder = "/".join(folders)
        if folder not in self._extensions:
            self._extensions[folder] = {}
            for name in self._names(folder):
                start, _, extension = name.rpartition(".")
                self._extensions[folder].setdefault(start, set()).add(extension)
        return self._extensions[folder].get(stem, set())

    def _names(self, folder: str) -> list[str]:
        if self._root is None or "\0" in folder:
            return []
        if self._root.startswith(ZIP_PREFIX):
            entries = self._storage.root(self._root).files()
            return [paths.name_of(e.path) for e in entries if paths.folder_of(e.path) == folder]
        url = f"{self._root.rstrip('/')}/{folder}"
        is_there = self._storage.kind(url) == "folder"
        return list(self._storage.folder(url).names("")) if is_there else []


def check_image_paths(
    job: CheckJob, stats: Statistics, roles: Roles, places: SpecPaths
) -> Iterator[Finding]:
    yield from _check_extension(job)
    extension = (job.spec.extension or "").lstrip(".")
    images_in = cache(partial(_Images, storage=job.storage))
    unplaced = set()
    for file in (file for file in stats.files if file.frames):
        directory = _image_directory(file, job, roles)
        images = _place(directory, file, job, places, images_in) if directory else None
        if directory and not images:
            unplaced.add(directory)
        start = (directory or "<image_directory_path>").rstrip("/")
        for number, (frame, _, _) in enumerate(file.frames, 1):
            if images and extension:
                cause = _why_absent(frame, extension, images)
            else:
                cause = _flaw(frame, [extension]) if start else None
            if cause:
                opened = f"{start}/{frame}.{extension or '<extension>'}"
                message = f"the trainer will fail to open {opened}: {cause}"
                yield codes.IMAGE_PATH.at(f"{file.where}, record {number}", message)
    for directory in sorted(unplaced):
        message = f"{directory} is not on this machine, so the images were not opened"
        yield codes.PATH_UNVERIFIED.at(job.spec.where("image_directory_path"), message)


def _check_extension(job: CheckJob) -> Iterator[Finding]:
    given, where = job.spec.extension, job.spec.where("image_extension")
    if given is None:
        return
    if given.startswith("."):
        message = f"it is {given!r}, so the trainer looks for files such as image.{given}"
        hint = f'Write image_extension: "{given.lstrip(".")}", without the dot.'
        yield codes.EXTENSION_DOT.at(where, message, hint)
    if job.is_for("tao-faster-rcnn") and given.lstrip(".") not in ("jpg", "jpeg", "png"):
        yield codes.SPEC_VALUE.at(where, "FasterRCNN takes jpg, jpeg or png only")


def _image_directory(file: SeenFile, job: CheckJob, roles: Roles) -> str | None:
    if file.url in roles.source_of:
        return roles.source_of[file.url].images
    if roles.source_of:
        # The spec does not use this file.
        return None
    sources = job.spec.val if file.split == "val" and job.spec.val else job.spec.train
    return sources[0].images if sources else None


def _place(
    directory: str,
    file: SeenFile,
    job: CheckJob,
    places: SpecPaths,
    images_in: Callable[[str | None], _Images],
) -> _Images | None:
    """A folder that is only a guess counts if it holds one of the file's images."""
    root, is_certain = places.find(directory, "folder")
    if is_certain:
        return images_in(root)
    if job.settings.images:
        return images_in(job.sources[0].images_root)
    nearby = [source.root for source in job.sources if not source.root.startswith(ZIP_PREFIX)]
    for guess in filter(None, [root, *nearby, *(split_url(url)[0] for url in nearby)]):
        if any(images_in(guess).extensions_of(frame) for frame, _, _ in file.frames):
            return images_in(guess)
    return None


def _why_absent(frame: str, extension: str, images: _Images) -> str | None:
    found = images.extensions_of(frame)
    if extension in found:
        return None
    if others := sorted(other for other in found if other.lower() in IMAGE_SUFFIXES):
        return f"the file ends in .{others[0]}"
    return _flaw(frame, list(IMAGE_SUFFIXES)) or "there is no such file"


def _flaw(frame: str, extensions: list[str]) -> str | None:
    if frame.startswith("/") or frame[1:3] in (":\\", ":/"):
        return "frame/id is absolute"
    suffix = paths.suffix_of(frame)
    return "frame/id ends in an extension" if suffix and suffix in extensions else None
