"""The images that records name, which the trainer opens as DIRECTORY/frame/id.EXTENSION."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Place
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import UNPLACED, Roles, RuleContext, rule
from labelmill.rules.spec import TrainingSpec
from labelmill.samples.statistics import RecordFileStats
from labelmill.storage.images import IMAGE_SUFFIXES
from labelmill.storage.roots import ZIP_PREFIX, Storage, split_url


class _Images:
    """Lists only the subfolders that frames name, since the root may be /."""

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
            files = self._storage.root(self._root).files()["path"].to_pylist()
            return [paths.name_of(path) for path in files if paths.folder_of(path) == folder]
        url = f"{self._root.rstrip('/')}/{folder}"
        is_there = self._storage.kind(url) == "folder"
        return list(self._storage.folder(url).names("")) if is_there else []


@rule(lambda c: c.spec.extension)
def extension(context: RuleContext) -> Iterator[Finding]:
    given, where = context.spec.extension or "", context.spec.where("image_extension")
    if given.startswith("."):
        message = f"it is {given!r}, so the trainer looks for files such as image.{given}"
        hint = f'Write image_extension: "{given.lstrip(".")}", without the dot.'
        yield codes.EXTENSION_DOT.at(where, message, hint)
    is_usual = given.lstrip(".") in ("jpg", "jpeg", "png")
    if context.trainer.needs_lower_case_extension and not is_usual:
        yield codes.SPEC_VALUE.at(where, f"{context.trainer.name} takes jpg, jpeg or png only")


@rule(
    lambda c: RecordLayout.FRAME_PATH in c.stats.layouts,
    "image paths that do not open",
    codes.IMAGE_PATH,
    codes.EXTENSION_DOT,
    *UNPLACED,
    is_conclusive=lambda c: c.spec.extension and c.stats.did("headers"),
)
def frame_paths(context: RuleContext) -> Iterator[Finding]:
    suffix = (context.spec.extension or "").lstrip(".")
    images_in = cache(partial(_Images, storage=context.job.storage))
    unplaced = set()
    for file in (file for file in context.stats.files if file.frames):
        directory = _image_directory(file, context.spec, context.roles)
        images = _place(directory, file, context, images_in) if directory else None
        if directory and not images:
            unplaced.add(directory)
        start = (directory or "<image_directory_path>").rstrip("/")
        for number, frame in enumerate(file.frames, 1):
            if images and suffix:
                cause = _why_absent(frame, suffix, images)
            else:
                cause = _flaw(frame, [suffix]) if start else None
            if cause:
                message = f"the trainer will fail to open {start}/{frame}.{suffix or '<extension>'}"
                where = Place(file.where, f"record {number}")
                yield codes.IMAGE_PATH.at(where, f"{message}: {cause}")
    for directory in sorted(unplaced):
        message = f"{directory} is not on this machine, so the images were not opened"
        yield codes.PATH_UNVERIFIED.at(context.spec.where("image_directory_path"), message)


def _image_directory(file: RecordFileStats, spec: TrainingSpec, roles: Roles) -> str | None:
    if file.url in roles.source_of:
        return roles.source_of[file.url].images
    if roles.source_of:
        # The spec does not use this file.
        return None
    sources = spec.val if file.split == "val" and spec.val else spec.train
    return sources[0].images if sources else None


def _place(
    directory: str, file: RecordFileStats, context: RuleContext, images_in: Callable[..., _Images]
) -> _Images | None:
    """A folder that is only a guess counts if it holds one of the file's images."""
    root, is_certain = context.places.find(directory, "folder")
    if is_certain:
        return images_in(root)
    if context.job.settings.images:
        return images_in(context.sources[0].images_root)
    nearby = [source.root for source in context.sources if not source.root.startswith(ZIP_PREFIX)]
    for guess in filter(None, [root, *nearby, *(split_url(url)[0] for url in nearby)]):
        if any(map(images_in(guess).extensions_of, file.frames)):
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
